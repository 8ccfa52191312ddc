"""Scenes that other processes compute."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..scene import Flags, Floats, Scene, Step
from .statistics import Statistics


class Remote(Scene):
    """Its step has two halves, between which this process is free."""

    backend = "Unity"
    statistics: Statistics
    meanwhile: Callable[[], None] | None = None
    """Called at each step, once the actions are on their way."""

    @abstractmethod
    def send(self, actions: Floats) -> None: ...

    @abstractmethod
    def collect(self) -> Step | None:
        """Await a reply. None means that the step needs another."""

    def step(self, actions: Floats) -> Step:
        self.send(actions)
        if self.meanwhile:
            self.meanwhile()
        while (step := self.collect()) is None:
            pass
        return step

    def owners(self, attribute: str) -> Sequence[object]:
        if attribute == "action_masks" and self.layout.branches:
            return [_Chooser(self, agent) for agent in range(self.num_agents)]
        return super().owners(attribute)


@dataclass
class _Chooser:
    """One agent, as sb3-contrib's ``MaskablePPO`` asks it."""

    scene: Scene
    agent: int

    def action_masks(self) -> Flags:
        allowed = self.scene.allowed()
        return np.ones(sum(self.scene.layout.branches), bool) if allowed is None else allowed[self.agent]
