"""This transform changes a task's parameters from stage to stage."""

from collections.abc import Sequence

from ..parameters import Parameters
from ..scene import Scene
from ..step import Step
from ..types import Floats, State
from .base import SceneWrapper


class Staged(SceneWrapper):
    """Set ``wanted`` to move on. The next step is then ``broken``, so that no life spans two stages.

    :param stage: the index of the parameters that ``scene`` has now
    """

    def __init__(self, scene: Scene, stages: Sequence[Parameters], stage: int = 0) -> None:
        super().__init__(scene)
        self.stages = stages
        self.stage = self.wanted = stage

    def step(self, actions: Floats) -> Step:
        if self.stage == self.wanted:
            return super().step(actions)
        self._enter(self.wanted)
        return self.with_requests(Step.broken_off(self.scene.reset()))

    def _enter(self, stage: int) -> None:
        self.stage = stage
        self.scene.configure(self.stages[stage])

    def get_state(self) -> State | None:
        inner = super().get_state()
        return inner and {"scene": inner, "stage": self.stage}

    def set_state(self, state: State) -> None:
        self._enter(state["stage"])
        super().set_state(state["scene"])
