"""This module says when a curriculum moves on."""

import logging
import math
from collections.abc import Sequence

from .. import wrappers
from ..config.env import Stage
from ..scoring import Scoreboard, reaches

log = logging.getLogger("sb3_control")


class Curriculum:
    """A stage ends with the first episode after which its recent lives average its ``until``."""

    def __init__(self, stages: Sequence[Stage], scene: wrappers.Scene, board: Scoreboard) -> None:
        self._goals = [stage.until for stage in stages if stage.until is not None]
        self._board = board
        self._scene = next(
            (each for each in wrappers.layers(scene) if isinstance(each, wrappers.Staged)), None
        )
        self.set_state([])

    def review(self) -> bool:
        """Return whether the next stage begins after the latest episode."""
        board, stage = self._board, len(self._ends)
        if not (
            self._scene
            and self._is_easier
            and board.is_settled
            and reaches(board.recent_mean or 0, self._goals[stage])
        ):
            return False
        self.set_state([*self._ends, len(board.episodes)])
        board.change_task()
        values = ", ".join(f"{name}={value}" for name, value in self._scene.stages[stage + 1].items())
        log.info(
            "Stage %d of %d begins with episode %d: %s.",
            stage + 2,
            len(self._goals) + 1,
            self._ends[-1] + 1,
            values,
        )
        return True

    @property
    def _is_easier(self) -> bool:
        return len(self._ends) < len(self._goals)

    def figures(self, episode: int) -> dict[str, float]:
        return {"curriculum/stage": 1 + sum(end < episode for end in self._ends)} if self._scene else {}

    def get_state(self) -> list[int]:
        """Return the last episode of each stage that has ended."""
        return self._ends

    def set_state(self, state: list[int]) -> None:
        self._ends = state
        if self._scene:
            self._scene.wanted = len(state)
            self._board.easier = math.inf if self._is_easier else max(state, default=0)
