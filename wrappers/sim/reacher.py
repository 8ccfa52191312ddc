"""This module presents Reacher as a scene, and as Gymnasium's environments."""

import math
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from ..gymnasium_env import SceneEnv, SceneVectorEnv
from ..render import Canvas, View
from ..scene import Parameters, drawn
from ..step import Flags, Floats, Image, State
from . import reacher_physics as arm, reacher_physics as physics
from .algebra import BODY_SIZE, Row, Y, add, cross, inline, kernel, load, quat_at, rotate, scale, sub, vec_at
from .simulator import DARK, GOAL, GOAL_LIT, GRID, HAND, LIMB, SHADOW, Simulator

# MERGED: These inputs are derived from Reacher's observation, which does not hold the hand's position.

COUNT = 12


@inline
def _derive(obs: Row) -> tuple[float, ...]:
    """``obs[i]`` is a number under Numba, and a column of a batch under torch."""
    axis = rotate(quat_at(obs, arm.OBS_LOWER + arm.OBS_ROTATION), Y)
    hand = add(vec_at(obs, arm.OBS_LOWER), scale(axis, arm.HAND))
    lever = scale(axis, arm.HAND - arm.LOWER_CENTRE)
    spin = vec_at(obs, arm.OBS_LOWER + arm.OBS_SPIN)
    hand_velocity = add(vec_at(obs, arm.OBS_LOWER + arm.OBS_VELOCITY), cross(spin, lever))
    goal = vec_at(obs, arm.OBS_GOAL)
    goal_velocity = cross(scale(Y, obs[arm.OBS_SPEED] * (math.pi / 180 / arm.TICK)), goal)
    return axis + sub(goal, hand) + goal_velocity + sub(goal_velocity, hand_velocity)


@kernel
def _append(obs: Floats, out: Floats) -> None:
    for agent in range(len(obs)):
        for index in range(arm.OBSERVATION_SIZE):
            out[agent, index] = obs[agent, index]
        for index, value in enumerate(_derive(obs[agent])):
            out[agent, arm.OBSERVATION_SIZE + index] = value


class ReacherFeatures:
    """This appends the lower limb's axis, goal minus hand, the goal's velocity, and that minus the hand's."""

    count = COUNT
    frame_size = arm.OBSERVATION_SIZE
    derive: Any = staticmethod(_derive)

    def __call__(self, obs: Floats) -> Floats:
        """A row may be a stack of observations. The features are then those of the newest, its last."""
        size = self.frame_size
        if obs.ndim != 2 or obs.shape[1] < size or obs.shape[1] % size:
            raise ValueError(f"Expected a batch of Reacher's observations, got the shape {obs.shape}.")
        if obs.shape[1] > size:
            return np.concatenate([obs[:, :-size], self(obs[:, -size:])], axis=1, dtype=np.float32)
        out = np.empty((len(obs), size + COUNT), np.float32)
        _append(obs.astype(np.float64), out)
        return out


# MERGED: This module draws the built-in Reacher.

ARM_SPACING, MOST_ARMS = 22.0, 100
FLOOR = -14.5
"""This is just below a hand that hangs. The physics has no floor."""


def draw_reacher(limbs: Floats, goals: Floats, goal_size: float, view: View | None = None) -> Image:
    """Draw the first hundred arms on a grid. A goal lights up while it pays."""
    count = min(len(limbs), MOST_ARMS)
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    size, centre = (
        ARM_SPACING * max(columns, rows * 1.22, 1.9),
        np.array([(columns - 1) / 2, -0.2, (rows - 1.3) / 2 + 0.04 * rows]) * ARM_SPACING,
    )
    canvas = Canvas(centre + size * np.array([0.0, 1.45, -1.75]), centre, zoom=3.3, view=view)
    canvas.floor(FLOOR, ARM_SPACING, range(-1, columns + 1), range(-1, rows + 1))
    orbit = np.array([arm.goal_position(degrees) for degrees in range(0, 361, 10)])
    for index in range(count):
        base = np.array([index % columns, 0, index // columns]) * ARM_SPACING
        upper, lower, degrees = (
            load(limbs[index, arm.UPPER]),
            load(limbs[index, arm.LOWER]),
            goals[index, arm.ANGLE],
        )
        elbow = base + add(upper.position, scale(rotate(upper.rotation, Y), arm.ELBOW_ON_UPPER))
        hand = base + arm.along_lower(lower, arm.HAND)
        for start, end, radius in ((base, elbow, 0.5), (elbow, hand, 0.5), (hand, hand, arm.HAND_RADIUS)):
            canvas.shadow((start[0], FLOOR, start[2]), (end[0], FLOOR, end[2]), radius, SHADOW)
        canvas.line(base + orbit, GRID)
        canvas.ball(base, 0.9, DARK)
        canvas.rod(base, elbow, 0.5, LIMB)
        canvas.rod(elbow, hand, 0.5, LIMB)
        canvas.ball(hand, arm.HAND_RADIUS, HAND)
        lit = arm.in_goal(lower, degrees, goal_size)
        canvas.ball(base + arm.goal_position(degrees), goal_size / 2, GOAL_LIT if lit else GOAL)
    return canvas.finish()


# MERGED: This module presents Reacher as a scene, and as Gymnasium's environments.

_AT_REST = np.array([np.concatenate(physics.UPPER_AT_REST), np.concatenate(physics.LOWER_AT_REST)])


class ReacherScene(Simulator):
    """These are arms that keep their hands in moving goals.

    An arm's goals depend on the seed and its index alone.

    :param goal_size: the goal's diameter in metres
    :param goal_speed: the most that a goal moves in a tick, in degrees
    """

    state_fields = (*Simulator.state_fields, "limbs", "goals", "lives", "key")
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
        self.lives = np.zeros(num_agents, np.int64)
        self.key = np.random.SeedSequence().generate_state(2).astype(np.int64)
        self.reset()

    def reset(self, seed: int | None = None) -> Floats:
        if seed is not None:
            self.key[:] = np.random.SeedSequence(seed).generate_state(2)
            self.lives[:] = 0
        return super().reset()

    def configure(self, parameters: Parameters) -> None:
        """A range gives all arms one value, drawn anew when each has begun another life."""
        self._ranges = {name: value for name, value in parameters.items() if isinstance(value, tuple)}
        self._adopt(parameters)

    def _adopt(self, parameters: Parameters) -> None:
        rng = np.random.default_rng([*self.key, self.num_agents, self.lives.min()])
        values = drawn(parameters, rng)
        self.goal_size = float(values.get("goal_size", self.goal_size))
        self.goal_speed = float(values.get("goal_speed", self.goal_speed))

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._adopt(self._ranges)

    def _begin(self, agents: Flags) -> None:
        self.limbs[agents] = _AT_REST
        self.lives[agents] += 1
        if self._ranges:
            self._adopt(self._ranges)
        for agent in np.flatnonzero(agents):
            rng = np.random.default_rng([*self.key, agent, self.lives[agent]])
            self.goals[agent] = rng.integers(360), rng.uniform(-1, 1) * self.goal_speed

    def _advance(self, actions: Floats, reward: Floats, terminated: Flags) -> None:
        physics.step(self.limbs, self.goals, actions, self.goal_size, reward)

    def _observe(self, obs: Floats) -> None:
        physics.observe(self.limbs, self.goals, obs)

    def render(self) -> Image:

        return draw_reacher(self.limbs, self.goals, self.goal_size, self.view)


class ReacherEnv(SceneEnv):
    """``gymnasium.make("sb3_control/Reacher-v0")`` gives this."""

    def __init__(self, render_mode: str | None = None, **goal: float) -> None:
        super().__init__(ReacherScene(1, **goal), render_mode)


class ReacherVectorEnv(SceneVectorEnv):
    """``gymnasium.make_vec("sb3_control/Reacher-v0", num_envs=N)`` gives this."""

    def __init__(
        self,
        num_envs: int = 20,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        **goal: float,
    ) -> None:
        super().__init__(ReacherScene(num_envs, **goal), render_mode, autoreset_mode)
