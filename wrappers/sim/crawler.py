"""This module presents Crawler as a scene, and as Gymnasium's environments."""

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

# MERGED: This module draws the built-in Crawler.

TILE, REACH = 3.0, 12


def draw_crawler(bodies: Floats, touching: Flags, view: View | None = None) -> Image:
    """Draw one crawler, from a camera that follows it. A part changes colour while it touches the ground."""
    torso, floor = load(bodies[crawler.TORSO]), crawler.GROUND_HEIGHT
    x, _, z = torso.position
    canvas = Canvas((x + 3.0, floor + 4.2, z - 8.5), (x, floor + 0.9, z), zoom=1.5, view=view)
    left, near = round(x / TILE) - REACH, round(z / TILE) - REACH
    canvas.floor(floor, TILE, range(left, left + 2 * REACH + 1), range(near, near + 2 * REACH + 1))
    for part in range(crawler.PARTS):
        body, half, radius = load(bodies[part]), crawler.HALF_LENGTH[part], crawler.RADIUS[part]
        start, end = crawler.along(body, -half), crawler.along(body, half)
        canvas.shadow((start[0], floor, start[2]), (end[0], floor, end[2]), radius, SHADOW)
        colour = HAND if part == crawler.TORSO else DARK if crawler.is_upper(part) else LIMB
        canvas.rod(start, end, radius, FOOT_DOWN if touching[part] else colour)
        if part != crawler.TORSO:
            above = load(bodies[crawler.parent_of(part)])
            canvas.rod(crawler.along(above, crawler.HALF_LENGTH[crawler.parent_of(part)]), start, 0.06, DARK)
    canvas.ball(add(torso.position, scale(rotate(torso.rotation, Z), 0.3)), 0.1, DARK)
    return canvas.finish()


# MERGED: This module presents Crawler as a scene, and as Gymnasium's environments.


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
