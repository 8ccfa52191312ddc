"""This transform lets the learners that share players take turns."""

from collections.abc import Callable

from ..scene import Scene
from ..step import Step
from ..types import Floats
from .base import SceneWrapper


class TakingTurns(SceneWrapper):
    """A step lasts until it has news for this learner. Meanwhile ``pause`` lets the others run."""

    def __init__(self, scene: Scene, pause: Callable[[], None]) -> None:
        super().__init__(scene)
        self._pause = pause

    def step(self, actions: Floats) -> Step:
        while True:
            self._pause()
            step = self.scene.step(actions)  # In a further round nobody has asked, so these are ignored.
            if not (step.waiting.all() and step.idle.all()) or step.done.any():
                return step
