"""This module presents Reacher as a scene, and as Gymnasium's environments."""

import math

import numpy as np
from gymnasium.vector import AutoresetMode

from ...adapters.gym_env import SceneEnv
from ...adapters.gym_vector_env import SceneVectorEnv
from ...parameters import Parameters, drawn
from ...types import Flags, Floats, Image, State
from ..rigid import BODY_SIZE
from ..simulator import Simulator
from . import physics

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
        for arm in np.flatnonzero(agents):
            rng = np.random.default_rng([*self.key, arm, self.lives[arm]])
            self.goals[arm] = rng.integers(360), rng.uniform(-1, 1) * self.goal_speed

    def _advance(self, actions: Floats, reward: Floats, terminated: Flags) -> None:
        physics.step(self.limbs, self.goals, actions, self.goal_size, reward)

    def _observe(self, obs: Floats) -> None:
        physics.observe(self.limbs, self.goals, obs)

    def render(self) -> Image:
        from .drawing import draw_reacher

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
