"""What measures a run as its episodes end, and keeps a table of that."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..diagnosis.reading import Reading
from ..runs.table_file import TableWriter
from ..scoring import Episode
from ..wrappers import State

if TYPE_CHECKING:
    from .scores import Scorekeeper


class Examiner(ABC):
    """Figures wait until their episode is reported, which for a run's last rollout is after a resume."""

    def __init__(self, scores: "Scorekeeper", table: TableWriter) -> None:
        self.scores, self.config, self.table = scores, scores.config, table
        self._waiting: dict[int, Reading] = {}

    def begin(self) -> None:  # noqa: B027
        """The model is there."""

    def step(self, seen: Mapping[str, Any]) -> None:  # noqa: B027
        """``seen`` holds the local variables of SB3's rollout."""

    def end(self) -> None:  # noqa: B027
        """Training is over."""

    @abstractmethod
    def _measure(self, row: Episode) -> Reading | None: ...

    def examine(self, row: Episode) -> None:
        if (figures := self._measure(row)) is not None:
            self._waiting[row.episode] = {"episode": row.episode, "env_steps": row.env_steps, **figures}

    def report(self, episode: int) -> Reading:
        """Write the episode's row, if it has one, and return it."""
        if figures := self._waiting.pop(episode, {}):
            self.table.append(figures)
        return figures

    def get_state(self) -> State:
        return {"waiting": self._waiting, "table": self.table.text}

    def set_state(self, state: State) -> None:
        self._waiting, self.table.text = state["waiting"], state["table"]
        self.table.flush()
