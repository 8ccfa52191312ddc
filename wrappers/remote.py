"""A remote scene is computed by other processes."""

from abc import abstractmethod
from collections.abc import Callable

from .scene import Scene
from .statistics import Statistics
from .step import Step
from .types import Floats


class Remote(Scene):
    """This scene steps in two halves, between which our own process is free."""

    statistics: Statistics
    meanwhile: Callable[[], None] | None = None
    """This is called at each step, once the actions are on their way."""

    @abstractmethod
    def step_async(self, actions: Floats) -> None:
        """Send the actions, and return at once."""

    @abstractmethod
    def collect(self) -> Step | None:
        """Wait for one reply. Return None if the step needs a further reply."""

    def step_wait(self) -> Step:
        while (step := self.collect()) is None:
            pass
        return step

    def step(self, actions: Floats) -> Step:
        self.step_async(actions)
        if self.meanwhile:
            self.meanwhile()
        return self.step_wait()
