"""Rows of a run's tables wait here until their episode is reported."""

from ..diagnosis.reading import Reading
from ..runs.table_file import TableWriter
from ..scoring import Episode
from ..wrappers import State


class PendingRows:
    """An episode that ends in a run's last rollout may be reported only after a resume."""

    def __init__(self, table: TableWriter) -> None:
        self._table = table
        self._waiting: dict[int, Reading] = {}

    def add(self, row: Episode, figures: Reading) -> None:
        self._waiting[row.episode] = {"episode": row.episode, "env_steps": row.env_steps, **figures}

    def write(self, episode: int) -> Reading:
        """Write the episode's row, if it has one, and return it."""
        if figures := self._waiting.pop(episode, {}):
            self._table.append(figures)
        return figures

    def get_state(self) -> State:
        return {"waiting": self._waiting, "table": self._table.text}

    def set_state(self, state: State) -> None:
        self._waiting = state["waiting"]
        self._table.replace(state["table"])
