"""Several Unity players as one scene."""

import contextlib
from collections.abc import Callable, Sequence
from itertools import accumulate
from multiprocessing.pool import ThreadPool
from typing import Self

import numpy as np

from ..scene import Details, Flags, Floats, Parameters, SceneError, Step, Turns
from .remote import Remote
from .scene import UnityScene


class Players(Remote):
    """The agents of the first player, then those of the second, and so on. All compute at once.

    Player k takes the seed plus k. When one is restarted, only its own agents are ``lost``.
    """

    def __init__(self, players: Sequence[UnityScene]) -> None:
        self.players, first = players, players[0]
        if any(player.layout.get_state() != first.layout.get_state() for player in players):
            raise SceneError("The players differ in their sensors or actions. Set env.behavior.")
        self.layout, self.statistics = first.layout, first.statistics
        self.observation_space, self.action_space = first.observation_space, first.action_space
        ends = list(accumulate(player.num_agents for player in players))
        self.num_agents, self._borders = ends[-1], ends[:-1]

    @classmethod
    def launch(cls, count: int, open_player: Callable[[int], UnityScene]) -> Self:
        """Start them side by side, each from its index. If one fails, none is left."""
        with contextlib.ExitStack() as opened, ThreadPool(count) as pool:
            players = pool.map(lambda index: opened.enter_context(open_player(index)), range(count), 1)
            scene = cls(players)
            opened.pop_all()
        return scene

    def reset(self, seed: int | None = None) -> Floats:
        seeds = [None if seed is None else seed + index for index in range(len(self.players))]
        self._obs: Floats = np.vstack(list(map(UnityScene.reset, self.players, seeds)))
        return self._obs

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        obs, cut = self._obs.copy(), np.zeros_like(agents)
        shares = (np.split(array, self._borders) for array in (agents, obs, cut))
        for player, wanted, own_obs, own_cut in zip(self.players, *shares, strict=True):
            if wanted.any():
                own_obs[:], own_cut[:] = player.restart(wanted)
        self._obs = obs
        return obs, cut

    def configure(self, parameters: Parameters) -> None:
        for player in self.players:
            player.configure(parameters)

    def send(self, actions: Floats) -> None:
        self._steps: list[Step | None] = [None] * len(self.players)
        for player, share in zip(self.players, np.split(self._clip(actions), self._borders), strict=True):
            player.send(share)

    def collect(self) -> Step | None:
        self._steps = [
            step or player.collect() for step, player in zip(self._steps, self.players, strict=True)
        ]
        steps = [step for step in self._steps if step]
        if len(steps) < len(self.players):
            return None
        lost = self._joined(
            [player.lost(step) for player, step in zip(self.players, steps, strict=True)], False
        )
        idle = self._joined([player.details.idle for player in self.players], False)
        self.details = Details(lost=lost, idle=idle)
        *arrays, _ = zip(*steps, strict=True)
        self._obs, reward, terminated, truncated, final_obs = map(np.concatenate, arrays)
        return Step(self._obs, reward, terminated, truncated, final_obs)

    def turns(self) -> Turns | None:
        each = [player.turns() for player in self.players]
        asking = self._joined([None if turns is None else turns.asking for turns in each], True)
        vacant = self._joined([None if turns is None else turns.vacant for turns in each], False)
        return None if asking is None or vacant is None else Turns(asking, vacant)

    def allowed(self) -> Flags | None:
        masks = [mask for player in self.players if (mask := player.allowed()) is not None]
        return np.vstack(masks) if masks else None

    def _joined(self, parts: Sequence[Flags | None], usual: bool) -> Flags | None:
        """A part that is None stands for the ``usual`` value, and so does the result."""
        if all(part is None for part in parts):
            return None
        pairs = zip(self.players, parts, strict=True)
        return np.concatenate(
            [np.full(player.num_agents, usual) if part is None else part for player, part in pairs]
        )

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for player in self.players:
                closing.callback(player.close)
