"""This module presents Crawler as a scene, and as Gymnasium's environments."""

from typing import Literal

import numpy as np
from gymnasium.vector import AutoresetMode

from ...adapters.gym_env import SceneEnv
from ...adapters.gym_vector_env import SceneVectorEnv
from ...types import Flags, Floats, Image
from ..simulator import Simulator
from . import physics
from .body import AT_REST, PARTS, TICK, TICKS_PER_STEP
from .joints import COMMAND_SIZE


class CrawlerScene(Simulator):
    """These are four-legged walkers that run towards a far target. Nothing in it is random.

    :param drive: the model of the joints' motors; docs/simulators.md compares the two
    """

    state_fields = (*Simulator.state_fields, "bodies", "touching", "commands", "heading")
    steps_per_second = 1 / (TICK * TICKS_PER_STEP)

    def __init__(self, num_agents: int = 12, drive: Literal["slerp", "per_axis"] = "per_axis") -> None:
        super().__init__(num_agents, physics.OBSERVATION_SIZE, physics.ACTION_SIZE)
        if drive not in ("slerp", "per_axis"):
            raise ValueError(f"drive must be 'slerp' or 'per_axis', not {drive!r}.")
        self.drive = drive
        self.bodies = np.tile(AT_REST, (num_agents, 1, 1))
        self.touching = np.zeros((num_agents, PARTS), bool)
        self.commands = np.zeros((num_agents, PARTS, COMMAND_SIZE))
        self.heading = np.zeros((num_agents, 3))

    @property
    def _state(self) -> physics.Crawlers:
        return physics.Crawlers(self.bodies, self.touching, self.commands, self.heading)

    def reset(self, seed: int | None = None) -> Floats:
        """A seed gives the state after launch. Without one, heading and commands stay, as in the player."""
        if seed is not None:
            self.commands[:] = self.heading[:] = 0
        return super().reset()

    def _begin(self, agents: Flags) -> None:
        self.bodies[agents] = AT_REST
        self.touching[agents] = False

    def _advance(self, actions: Floats, reward: Floats, terminated: Flags) -> None:
        physics.step(self._state, actions, self.drive == "slerp", reward, terminated)

    def _observe(self, obs: Floats) -> None:
        physics.observe(self._state, obs)

    def render(self) -> Image:
        from .drawing import draw_crawler

        return draw_crawler(self.bodies[0], self.touching[0], self.view)


class CrawlerEnv(SceneEnv):
    """``gymnasium.make("sb3_control/Crawler-v0")`` gives this."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(CrawlerScene(1), render_mode)


class CrawlerVectorEnv(SceneVectorEnv):
    """``gymnasium.make_vec("sb3_control/Crawler-v0", num_envs=N)`` gives this."""

    def __init__(
        self,
        num_envs: int = 12,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
    ) -> None:
        super().__init__(CrawlerScene(num_envs), render_mode, autoreset_mode)
