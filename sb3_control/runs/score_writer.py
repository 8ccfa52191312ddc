"""``ScoreWriter`` keeps ``scores.csv`` whole while a spreadsheet holds it, or saves it in its own way."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import files
from ..scoring import Episode
from .score_file import HEADER
from .table_file import TableWriter, as_text, digits, read_text

log = logging.getLogger("sb3_control")


class ScoreWriter(TableWriter):
    """Rows that ``path`` cannot take yet go to ``waiting``, which every reader knows."""

    def __init__(self, path: Path, waiting: Path, keep: Callable[[Path], None]) -> None:
        super().__init__(path, keep)
        self.waiting = waiting

    def write(self, rows: Sequence[Episode]) -> None:
        """A row that the file has with more digits stays as it is."""
        known: set[str] = set()
        with contextlib.suppress(files.Damaged):
            known = set(read_text(self.path).splitlines(keepends=True))
        lines = (exact if (exact := as_text([row])) in known else _line(row) for row in rows)
        if not self.replace(HEADER + "".join(lines)):
            raise files.cannot_write(self.path, PermissionError("it is locked"))

    def add(self, row: Episode) -> None:
        if self.extend(_line(row)):
            return
        if not self.waiting.exists():
            log.warning("%s is locked. Until it is closed, rows go to %s.", self.path.name, self.waiting.name)
            files.append_text(self.waiting, HEADER)
        files.append_text(self.waiting, _line(row))

    def flush(self) -> bool:
        is_written = super().flush()
        if is_written and self._parts:
            self.waiting.unlink(missing_ok=True)
        return is_written

    def _may_drop(self, there: bytes, text: bytes) -> bool:
        return False


def _line(row: Episode) -> str:
    return as_text([map(digits, row)])
