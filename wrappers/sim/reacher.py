"""The built-in Reacher as a ``Scene`` and as Gymnasium envs, with its renderer and derived features."""

import math
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from ..gymnasium_env import SceneEnv, SceneVectorEnv
from ..render import Canvas, View
from ..scene import Parameters, sample_parameters
from ..step import Flags, Floats, Image, State
from . import reacher_physics as physics
from .algebra import BODY_SIZE, Row, Y, add, cross, inline, kernel, load, quat_at, rotate, scale, sub, vec_at
from .simulator import DARK, GOAL, GOAL_LIT, GRID, HAND, LIMB, SHADOW, Simulator

NUM_FEATURES = 12
ARM_SPACING, MAX_ARMS = 22.0, 100
FLOOR = -14.5
"""Height of the rendered floor, just below a hanging hand. The physics has no floor."""
_AT_REST = np.array([np.concatenate(physics.UPPER_AT_REST), np.concatenate(physics.LOWER_AT_REST)])


@inline
def _compute_features(obs: Row) -> tuple[float, ...]:
    """Return the derived features of an observation.

    ``obs[i]`` is a number under Numba, and a column of a batch under torch.
    """
    axis = rotate(quat_at(obs, physics.OBS_LOWER + physics.OBS_ROTATION), Y)
    hand = add(vec_at(obs, physics.OBS_LOWER), scale(axis, physics.HAND))
    lever = scale(axis, physics.HAND - physics.LOWER_CENTER)
    spin = vec_at(obs, physics.OBS_LOWER + physics.OBS_SPIN)
    hand_velocity = add(vec_at(obs, physics.OBS_LOWER + physics.OBS_VELOCITY), cross(spin, lever))
    goal = vec_at(obs, physics.OBS_GOAL)
    goal_velocity = cross(scale(Y, obs[physics.OBS_SPEED] * (math.pi / 180 / physics.TICK)), goal)
    return axis + sub(goal, hand) + goal_velocity + sub(goal_velocity, hand_velocity)


@kernel
def _append_features(obs: Floats, out: Floats) -> None:
    for agent in range(len(obs)):
        for index in range(physics.OBSERVATION_SIZE):
            out[agent, index] = obs[agent, index]
        for index, value in enumerate(_compute_features(obs[agent])):
            out[agent, physics.OBSERVATION_SIZE + index] = value


class ReacherFeatures:
    """Transform that appends derived features to Reacher's observation, which lacks the hand's position.

    The features are four vectors: the lower limb's axis, the goal's position relative to the hand, the goal's
    velocity, and its velocity relative to the hand.
    """

    count = NUM_FEATURES
    frame_size = physics.OBSERVATION_SIZE
    derive: Any = staticmethod(_compute_features)

    def __call__(self, obs: Floats) -> Floats:
        """Append the features to a batch. With frame stacking, they describe the last (newest) frame."""
        size = self.frame_size
        if obs.ndim != 2 or obs.shape[1] < size or obs.shape[1] % size:
            raise ValueError(f"Expected a batch of Reacher's observations, got the shape {obs.shape}.")
        if obs.shape[1] > size:
            return np.concatenate([obs[:, :-size], self(obs[:, -size:])], axis=1, dtype=np.float32)
        out = np.empty((len(obs), size + NUM_FEATURES), np.float32)
        _append_features(obs.astype(np.float64), out)
        return out


def draw_reacher(limbs: Floats, goals: Floats, goal_size: float, view: View | None = None) -> Image:
    """Draw the first ``MAX_ARMS`` arms on a grid. A goal lights up while the hand is in it."""
    count = min(len(limbs), MAX_ARMS)
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    size = ARM_SPACING * max(columns, rows * 1.22, 1.9)
    center = np.array([(columns - 1) / 2, -0.2, (rows - 1.3) / 2 + 0.04 * rows]) * ARM_SPACING
    canvas = Canvas(center + size * np.array([0.0, 1.45, -1.75]), center, zoom=3.3, view=view)
    canvas.floor(FLOOR, ARM_SPACING, range(-1, columns + 1), range(-1, rows + 1))
    orbit = np.array([physics.goal_position(degrees) for degrees in range(0, 361, 10)])
    for index in range(count):
        base = np.array([index % columns, 0, index // columns]) * ARM_SPACING
        upper, lower = load(limbs[index, physics.UPPER]), load(limbs[index, physics.LOWER])
        degrees = goals[index, physics.ANGLE]
        elbow = base + add(upper.position, scale(rotate(upper.rotation, Y), physics.ELBOW_ON_UPPER))
        hand = base + physics.point_on_lower(lower, physics.HAND)
        for start, end, radius in ((base, elbow, 0.5), (elbow, hand, 0.5), (hand, hand, physics.HAND_RADIUS)):
            canvas.shadow((start[0], FLOOR, start[2]), (end[0], FLOOR, end[2]), radius, SHADOW)
        canvas.line(base + orbit, GRID)
        canvas.ball(base, 0.9, DARK)
        canvas.rod(base, elbow, 0.5, LIMB)
        canvas.rod(elbow, hand, 0.5, LIMB)
        canvas.ball(hand, physics.HAND_RADIUS, HAND)
        lit = physics.in_goal(lower, degrees, goal_size)
        canvas.ball(base + physics.goal_position(degrees), goal_size / 2, GOAL_LIT if lit else GOAL)
    return canvas.finish()


class ReacherScene(Simulator):
    """Simulator of the course's Reacher: arms that are rewarded for keeping their hand in a moving goal.

    An arm's goals depend only on the seed and its index.

    :param num_agents: number of arms
    :param goal_size: diameter of the goal, in meters
    :param goal_speed: maximum speed of the goal, in degrees per physics tick

    Example:
        >>> import numpy as np
        >>> from sb3_control.wrappers import ReacherScene
        >>> scene = ReacherScene(num_agents=2)
        >>> scene.reset(seed=0).shape
        (2, 33)
        >>> scene.step(np.zeros((2, 4))).done.tolist()
        [False, False]
    """

    state_fields = (*Simulator.state_fields, "limbs", "goals", "episode_counts", "key")
    steps_per_second = 1 / (physics.TICK * physics.TICKS_PER_STEP)

    def __init__(self, num_agents: int = 20, goal_size: float = 5.0, goal_speed: float = 1.0) -> None:
        super().__init__(num_agents, physics.OBSERVATION_SIZE, physics.ACTION_SIZE)
        if not (0 < goal_size < math.inf and math.isfinite(goal_speed)):
            raise ValueError("goal_size must be positive and finite, and goal_speed finite.")
        self.goal_size = float(goal_size)
        self.goal_speed = float(goal_speed)
        self._ranges: Parameters = {}
        self.limbs = np.zeros((num_agents, 2, BODY_SIZE))
        self.goals = np.zeros((num_agents, 2))
        self.episode_counts = np.zeros(num_agents, np.int64)
        self.key = np.random.SeedSequence().generate_state(2).astype(np.int64)
        self.reset()

    def reset(self, seed: int | None = None) -> Floats:
        if seed is not None:
            self.key[:] = np.random.SeedSequence(seed).generate_state(2)
            self.episode_counts[:] = 0
        return super().reset()

    def configure(self, parameters: Parameters) -> None:
        """Set ``goal_size`` and ``goal_speed``.

        A range gives all arms the same value, which is resampled once every arm has started a new episode.
        """
        self._ranges = {name: value for name, value in parameters.items() if isinstance(value, tuple)}
        self._sample_parameters(parameters)

    def _sample_parameters(self, parameters: Parameters) -> None:
        # Seeded by the saved state alone, so the values are the same after a resume.
        rng = np.random.default_rng([*self.key, self.num_agents, self.episode_counts.min()])
        values = sample_parameters(parameters, rng)
        self.goal_size = float(values.get("goal_size", self.goal_size))
        self.goal_speed = float(values.get("goal_speed", self.goal_speed))

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._sample_parameters(self._ranges)

    def _begin(self, agents: Flags) -> None:
        self.limbs[agents] = _AT_REST
        self.episode_counts[agents] += 1
        if self._ranges:
            self._sample_parameters(self._ranges)
        for agent in np.flatnonzero(agents):
            rng = np.random.default_rng([*self.key, agent, self.episode_counts[agent]])
            self.goals[agent] = rng.integers(360), rng.uniform(-1, 1) * self.goal_speed

    def _advance(self, actions: Floats, reward: Floats, terminated: Flags) -> None:
        physics.step(self.limbs, self.goals, actions, self.goal_size, reward)

    def _observe(self, obs: Floats) -> None:
        physics.observe(self.limbs, self.goals, obs)

    def render(self) -> Image:
        return draw_reacher(self.limbs, self.goals, self.goal_size, self.view)


class ReacherEnv(SceneEnv):
    """Single arm, as returned by ``gymnasium.make("sb3_control/Reacher-v0")``."""

    def __init__(self, render_mode: str | None = None, **goal: float) -> None:
        super().__init__(ReacherScene(1, **goal), render_mode)


class ReacherVectorEnv(SceneVectorEnv):
    """Parallel arms, as returned by ``gymnasium.make_vec("sb3_control/Reacher-v0", num_envs=N)``."""

    def __init__(
        self,
        num_envs: int = 20,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        **goal: float,
    ) -> None:
        super().__init__(ReacherScene(num_envs, **goal), render_mode, autoreset_mode)
