"""This transform lets the learners that share players take turns."""

from collections.abc import Callable

from ..scene import Scene
from ..step import Step
from ..types import Floats
from .base import SceneWrapper


class TakingTurns(SceneWrapper):
    """A step lasts until it has news for this learner. Meanwhile ``pause`` lets the others run.

    :param pause: returns True once the run is to stop, which then waits for no news
    """

    def __init__(self, scene: Scene, pause: Callable[[], bool]) -> None:
        super().__init__(scene)
        self._pause = pause

    def step(self, actions: Floats) -> Step:
        while True:
            is_stopping = self._pause()
            step = self.scene.step(actions)  # In a further round nobody has asked, so these are ignored.
            if is_stopping or not (step.waiting.all() and step.idle.all()) or step.done.any():
                return step
