"""``info.jsonl`` has a line of JSON for each episode in which the task's ``info`` had numbers."""

import contextlib
import csv
import io
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..scoring.episodes import Episode
from ..utils import files
from ..utils.files import Damaged

log = logging.getLogger("sb3_control")


# MERGED: This module reads and writes a run's CSV files, which a spreadsheet may hold or save again.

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


# MERGED: This module reads ``scores.csv``, as we write it and as spreadsheets save it again.

HEADER = ",".join(Episode._fields) + "\n"
_COUNTS = ("episode", "env_steps")


def read_scores(path: Path) -> list[Episode]:
    """Return the rows by episode, but for a last one that a kill has torn."""
    text = read_text(path)
    if not text or HEADER.startswith(text):
        return []
    try:
        return sorted(_score_rows(text))
    except ValueError as error:
        raise Damaged(f"Cannot read {path}: {error}.") from None


def check_complete(rows: Sequence[Episode], path: Path) -> None:
    for number, row in enumerate(rows, 1):
        if row.episode != number:
            fault = f"lacks episode {number}" if row.episode > number else f"repeats episode {row.episode}"
            raise Damaged(f"{path} {fault}.")


def _score_rows(text: str) -> Iterator[Episode]:
    names, *lines = as_cells(text)
    header = [name.strip().lower() for name in names]
    for name in Episode._fields:
        if header.count(name) != 1:
            raise ValueError(f"its first line must name the column {name} once")
    places = [header.index(name) for name in Episode._fields]
    unended = 0 if text.endswith(("\n", "\r")) else len(lines) + 1
    before = None
    for number, cells in enumerate(lines, start=2):
        if not "".join(cells).strip():
            continue
        try:
            row = _row(cells, places, len(header))
        except ValueError as error:
            if number == unended and (len(cells) < len(header) or not cells[-1].strip("\0")):
                return
            raise ValueError(f"line {number} {error}") from None
        if number == unended and _cut_short(row, before):
            return
        yield (before := row)


def _cut_short(row: Episode, before: Episode | None) -> bool:
    """Time runs backwards if the last cell has lost digits."""
    return before is not None and row.episode > before.episode and row.wall_seconds < before.wall_seconds


def _row(cells: list[str], places: list[int], columns: int) -> Episode:
    if len(cells) <= max(places) or any(map(str.strip, cells[columns:])):
        raise ValueError(f"has {len(cells)} cells under {columns} names")
    return Episode._make(
        _score_number(name, cells[place]) for name, place in zip(Episode._fields, places, strict=True)
    )


def _score_number(column: str, cell: str) -> float:
    try:
        # A count of 20.000 may be twenty, or twenty thousand.
        value = int(cell.strip().removesuffix(".00").removesuffix(".0")) if column in _COUNTS else float(cell)
        if abs(value) < LARGEST:
            return value
    except ValueError:
        pass
    raise ValueError(f"has {cell!r:.40} for {column}. Save numbers as 20020 or 0.5, with no other marks")


# MERGED: ``ScoreWriter`` keeps ``scores.csv`` whole while a spreadsheet holds it, or saves it in its own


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


# MERGED: ``info.jsonl`` has a line of JSON for each episode in which the task's ``info`` had numbers.

MAX_INFO_BYTES = 2**30


def read_info(path: Path) -> Iterator[dict[str, float]]:
    """Yield the rows, but for one that a kill cut short."""
    if path.exists():
        yield from _info_rows(files.read_bytes(path, MAX_INFO_BYTES))


def _info_rows(content: bytes) -> Iterator[dict[str, float]]:
    for line in content.splitlines():
        with contextlib.suppress(ValueError, RecursionError):
            row = json.loads(line)
            if isinstance(row, dict) and isinstance(row.get("episode"), int):
                yield row


def append_info(path: Path, episode: int, numbers: Mapping[str, float]) -> None:
    files.append_text(path, json.dumps({"episode": episode, **numbers}) + "\n")


def truncate_info(path: Path, episodes: int, keep: Callable[[Path], None]) -> None:
    """Drop the episodes that a resumed run will play again. ``keep`` copies a file with others' lines."""
    if path.exists():
        content = files.read_bytes(path, MAX_INFO_BYTES)
        rows = list(_info_rows(content))
        if content.count(b"\n") > len(rows):
            keep(path)
        kept = (row for row in rows if row["episode"] <= episodes)
        files.write_text(path, "".join(json.dumps(row) + "\n" for row in kept))
