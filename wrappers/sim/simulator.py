"""Base class of the built-in simulators, and the colors they render with."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from ..render import View
from ..scene import EPISODE_STEPS, Scene
from ..spec import vector_spaces
from ..state import Stateful
from ..step import Flags, Floats, Step

GRID, SHADOW = (190, 197, 209), (203, 209, 219)
DARK, LIMB, HAND = (70, 80, 96), (132, 146, 168), (40, 112, 220)
GOAL, GOAL_LIT, FOOT_DOWN = (150, 158, 172, 70), (30, 200, 100, 125), (240, 150, 50)


class Simulator(Stateful, Scene):
    """Base class that handles episode restarts, the time limit and checkpoint state."""

    backend = "built-in"
    state_fields: ClassVar[tuple[str, ...]] = ("ages",)

    def __init__(self, num_agents: int, observation_size: int, action_size: int) -> None:
        if num_agents < 1:
            raise ValueError(f"A scene needs at least one agent, not {num_agents}.")
        self.num_agents = num_agents
        self.observation_space, self.action_space = vector_spaces(observation_size, action_size)
        self.ages = np.zeros(num_agents, np.int64)
        self.view = View()

    @abstractmethod
    def _begin(self, agents: Flags) -> None:
        """Put the selected agents in the initial state of an episode."""

    @abstractmethod
    def _advance(self, actions: Floats, reward: Floats, terminated: Flags) -> None:
        """Simulate one step, and write ``reward`` and ``terminated`` in place."""

    @abstractmethod
    def _observe(self, obs: Floats) -> None:
        """Write the observations into ``obs``."""

    def observe(self) -> Floats:
        obs = np.empty((self.num_agents, *self.observation_space.shape), np.float32)
        self._observe(obs)
        return obs

    def reset(self, seed: int | None = None) -> Floats:
        return self.restart(np.ones(self.num_agents, bool))[0]

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        self.ages[agents] = 0
        self._begin(agents)
        return self.observe(), agents

    def step(self, actions: Floats) -> Step:
        reward, terminated = np.empty(self.num_agents), np.zeros(self.num_agents, bool)
        self._advance(self._clip(actions).astype(np.float64), reward, terminated)
        self.ages += 1
        done = terminated | (self.ages >= EPISODE_STEPS)
        obs = final_obs = self.observe()
        if np.count_nonzero(done):
            obs, _ = self.restart(done)
        return Step(obs, reward, terminated, done ^ terminated, final_obs)
