"""This module reads and writes a run's CSV files, which a spreadsheet may hold or save again."""

import contextlib
import csv
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from .. import files

MAX_BYTES = 256 * 2**20
"""This holds over two million episodes."""
LARGEST = 1e150
"""Sums and squares of smaller numbers stay finite."""


def digits(value: float, significant: int = 7) -> str:
    """Rewards are float32, so further digits are noise. Whole numbers keep all of theirs."""
    return str(value if isinstance(value, int) else float(f"{value:.{significant}g}"))


def as_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def read_text(path: Path) -> str:
    return files.read_bytes(path, MAX_BYTES).decode("utf-8-sig", "replace").lstrip()


def as_cells(text: str) -> list[list[str]]:
    """Return each line's cells. The first line tells whether commas, semicolons, tabs or bars part them."""
    try:
        delimiter = csv.Sniffer().sniff(text[:500].splitlines()[0], ",;\t|").delimiter
    except csv.Error:
        raise ValueError("its first line should name the columns, such as episode, in UTF-8") from None
    try:
        return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(error) from None


def read_table(path: Path) -> list[dict[str, float]]:
    """Return the rows by episode, each with the cells that it has."""
    try:
        return _rows(read_text(path)) if path.exists() else []
    except ValueError as error:
        raise files.Damaged(f"Cannot read {path}: {error}.") from None


def _rows(text: str) -> list[dict[str, float]]:
    header, *lines = as_cells(text) if text else [[]]
    named = (zip(header, cells, strict=False) for cells in lines)
    rows = ({name: _number(cell) for name, cell in pairs if name and cell} for pairs in named)
    return sorted((row for row in rows if "episode" in row), key=lambda row: row["episode"])


def _number(cell: str) -> float:
    if not abs(float(cell)) < LARGEST:
        raise ValueError(f"{cell!r:.40} is out of range")
    return int(cell) if cell.isdigit() else float(cell)


class TableWriter:
    """This keeps a file equal to its text. While a spreadsheet locks the file, lines wait for the next write.

    :param keep: copies a file that is about to be overwritten, and is not as we wrote it
    """

    def __init__(self, path: Path, keep: Callable[[Path], None]) -> None:
        self.path = path
        self._keep = keep
        self._parts: list[str] = []
        self._written: int | None = 0
        """So many of the parts are in the file. None means that it must be written anew."""
        self._size = 0
        """The file had this size when we left it."""

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def replace(self, text: str) -> bool:
        self._parts = [text] if text else []
        self._written = None
        return self.flush()

    def extend(self, text: str) -> bool:
        self._parts.append(text)
        return self.flush()

    def append(self, row: Mapping[str, float]) -> None:
        """Add a row of figures, and a column for each that is new."""
        columns = next(csv.reader(self._parts[0].splitlines()[:1])) if self._parts else []
        if row.keys() <= set(columns):
            self.extend(as_text([_cells(row, columns)]))
            return
        columns = list(dict.fromkeys([*columns, *row]))
        self.replace(as_text([columns, *(_cells(each, columns) for each in [*_rows(self.text), row])]))

    def flush(self) -> bool:
        """Return False if the file is locked."""
        if self._written == len(self._parts) or not self._parts:
            return True
        is_ours = self._size == (self.path.stat().st_size if self.path.exists() else 0)
        try:
            if is_ours and self._written is not None:
                files.append_text(self.path, "".join(self._parts[self._written :]))
            else:
                self._rewrite(is_ours)
        except files.Locked:
            return False
        self._written = len(self._parts)
        self._size = self.path.stat().st_size
        return True

    def _rewrite(self, is_ours: bool) -> None:
        files.append_text(self.path, "")  # While the file is locked, there is no use in keeping copies.
        text = self.text.encode()
        with contextlib.suppress(files.Damaged):
            there = files.read_bytes(self.path, MAX_BYTES)
            is_ours = is_ours or text.startswith(there) or self._may_drop(there, text)
        if not is_ours:
            self._keep(self.path)
        files.write_text(self.path, self.text)

    def _may_drop(self, there: bytes, text: bytes) -> bool:
        """A kill leaves rows that the resumed run will write again."""
        return there.startswith(text)


def _cells(row: Mapping[str, float], columns: Sequence[str]) -> list[str]:
    return [digits(row[name], 5) if abs(row.get(name, LARGEST)) < LARGEST else "" for name in columns]
