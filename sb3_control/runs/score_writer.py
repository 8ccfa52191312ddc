"""Keeps ``scores.csv`` whole while a spreadsheet holds it, or saves it in its own way."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import files
from ..scoring import Episode
from .score_file import HEADER, MAX_BYTES, lines

log = logging.getLogger("sb3_control")


class ScoreWriter:
    """Rows that ``path`` cannot take yet go to ``waiting``, which readers know.

    :param keep: copies a file that is about to be overwritten, and is not as we wrote it
    """

    def __init__(self, path: Path, waiting: Path, keep: Callable[[Path], None]) -> None:
        self.path, self.waiting, self.keep = path, waiting, keep
        self._rows: list[Episode] = []
        self._written = 0
        self._size: int | None = None
        """Of the file as we left it; None if we have not written it."""

    def write(self, rows: Sequence[Episode]) -> None:
        there = self._text()
        known = set((there or "").splitlines(keepends=True))
        # Release 0.1 wrote every digit, and its rows stay as they are.
        text = HEADER + "".join(old if (old := lines([row], str)) in known else lines([row]) for row in rows)
        if there is None or not text.startswith(there):
            self.keep(self.path)
        if there != text:
            files.write_text(self.path, text)
        self._rows, self._written, self._size = list(rows), len(rows), len(text)
        self.waiting.unlink(missing_ok=True)

    def _text(self) -> str | None:
        """None if the file is unreadable."""
        with contextlib.suppress(files.Damaged):
            return files.read_bytes(self.path, MAX_BYTES).decode("latin-1") if self.path.exists() else ""
        return None

    def append(self, row: Episode) -> None:
        self._rows.append(row)
        try:
            self._flush()
        except files.Locked:
            first = self._written + 1 == len(self._rows)
            if first:
                log.warning(
                    "%s is locked. Until it is closed, rows go to %s.", self.path.name, self.waiting.name
                )
            files.append_text(self.waiting, HEADER * (not self.waiting.exists()) + lines([row]))

    def _flush(self) -> None:
        if self._size is not None and self._size != (self.path.stat().st_size if self.path.exists() else 0):
            files.append_text(self.path, "")  # while it is still locked, there is no use in keeping copies
            self.write(self._rows)
            return
        text = lines(self._rows[self._written :])
        files.append_text(self.path, text)
        self.waiting.unlink(missing_ok=True)
        self._written, self._size = len(self._rows), self._size and self._size + len(text)

    def close(self) -> None:
        if self._written < len(self._rows) and self.waiting.exists():
            with contextlib.suppress(files.Locked):
                self._flush()
