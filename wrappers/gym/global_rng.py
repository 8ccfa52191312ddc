"""This module serves a task that draws from the process's own generators, ``np.random`` and ``random``."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np


class GlobalRng:
    """This seeds those for each call into the task, and then puts them back.

    A life then follows from its seed and actions, and a task that seeds them leaves the learner's alone.
    It costs as much as a small task's step, so it goes on only for a task that is seen to draw.
    """

    def __init__(self) -> None:
        self.needed = False
        """The task has drawn from them, or seeded them."""

    @contextlib.contextmanager
    def seeded(self, life_seed: int, age: int) -> Iterator[None]:
        numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()
        np.random.seed([life_seed, age])
        random.seed(life_seed << 32 | age)
        before = None if self.needed else _marks()
        try:
            yield
        finally:
            self.needed = self.needed or _marks() != before
            np.random.set_state(numpy_state)
            random.setstate(python_state)


def _marks() -> tuple[object, ...]:
    state = np.random.get_state(legacy=False)["state"]
    return *(np.asarray(value).tobytes() for value in state.values()), random.getstate()
