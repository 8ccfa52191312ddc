"""The built-in Crawler as a ``Scene`` and as Gymnasium envs, and its renderer."""

from typing import Literal

import numpy as np
from gymnasium.vector import AutoresetMode

from ..gymnasium_env import SceneEnv, SceneVectorEnv
from ..render import Canvas, View
from ..step import Flags, Floats, Image
from . import crawler_body as crawler, crawler_physics as physics
from .algebra import Z, add, load, rotate, scale
from .crawler_body import AT_REST, COMMAND_SIZE, PARTS, TICK, TICKS_PER_STEP
from .simulator import DARK, FOOT_DOWN, HAND, LIMB, SHADOW, Simulator

TILE, FLOOR_RADIUS = 3.0, 12  # a floor tile's size in meters, and the floor's radius in tiles


def draw_crawler(bodies: Floats, touching: Flags, view: View | None = None) -> Image:
    """Draw one crawler from a camera that follows it. Parts that touch the ground change color."""
    torso, floor = load(bodies[crawler.TORSO]), crawler.GROUND_HEIGHT
    x, _, z = torso.position
    canvas = Canvas((x + 3.0, floor + 4.2, z - 8.5), (x, floor + 0.9, z), zoom=1.5, view=view)
    left, near = round(x / TILE) - FLOOR_RADIUS, round(z / TILE) - FLOOR_RADIUS
    canvas.floor(
        floor, TILE, range(left, left + 2 * FLOOR_RADIUS + 1), range(near, near + 2 * FLOOR_RADIUS + 1)
    )
    for part in range(PARTS):
        body, half, radius = load(bodies[part]), crawler.HALF_LENGTH[part], crawler.RADIUS[part]
        start, end = crawler.point_along(body, -half), crawler.point_along(body, half)
        canvas.shadow((start[0], floor, start[2]), (end[0], floor, end[2]), radius, SHADOW)
        color = HAND if part == crawler.TORSO else DARK if crawler.is_upper(part) else LIMB
        canvas.rod(start, end, radius, FOOT_DOWN if touching[part] else color)
        if part != crawler.TORSO:
            parent = load(bodies[crawler.parent_of(part)])
            parent_end = crawler.point_along(parent, crawler.HALF_LENGTH[crawler.parent_of(part)])
            canvas.rod(parent_end, start, 0.06, DARK)
    canvas.ball(add(torso.position, scale(rotate(torso.rotation, Z), 0.3)), 0.1, DARK)
    return canvas.finish()


class CrawlerScene(Simulator):
    """Simulator of the course's Crawler: four-legged walkers that run toward a distant target.

    The simulation is deterministic.

    :param num_agents: number of crawlers
    :param drive: model of the joint motors; docs/simulators.md compares the two

    Example:
        >>> from sb3_control.wrappers import CrawlerScene
        >>> scene = CrawlerScene(num_agents=4)
        >>> scene.num_agents, scene.observation_space.shape, scene.action_space.shape
        (4, (129,), (20,))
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
    def _state(self) -> physics.CrawlerState:
        return physics.CrawlerState(self.bodies, self.touching, self.commands, self.heading)

    def reset(self, seed: int | None = None) -> Floats:
        """Start a new episode for every agent.

        :param seed: any value restores the state at launch. With None, the heading and the motor commands
            carry over, as in the player
        :return: the observations, one row per agent
        """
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
        return draw_crawler(self.bodies[0], self.touching[0], self.view)


class CrawlerEnv(SceneEnv):
    """Single crawler, as returned by ``gymnasium.make("sb3_control/Crawler-v0")``."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(CrawlerScene(1), render_mode)


class CrawlerVectorEnv(SceneVectorEnv):
    """Parallel crawlers, as returned by ``gymnasium.make_vec("sb3_control/Crawler-v0", num_envs=N)``."""

    def __init__(
        self,
        num_envs: int = 12,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
    ) -> None:
        super().__init__(CrawlerScene(num_envs), render_mode, autoreset_mode)
