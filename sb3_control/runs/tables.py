"""Tables of a run: ``scores.csv``, the other CSV files and ``info.jsonl``.

A spreadsheet may lock a CSV file during training, or save it again in its own dialect. ``info.jsonl`` has
one line of JSON for each episode in which the env's ``info`` had numbers.
"""

import contextlib
import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..scoring.episodes import Episode
from ..utils import files
from ..utils.terminal import log

MAX_BYTES = 256 * 2**20
"""Size limit of a CSV file, enough for over two million episodes."""
MAX_INFO_BYTES = 2**30
MAX_MAGNITUDE = 1e150
"""Limit on the magnitude of a value, so that sums and squares stay finite."""
HEADER = ",".join(Episode._fields) + "\n"
_COUNTS = ("episode", "env_steps")


def format_number(value: float, significant: int = 7) -> str:
    """Format a number for a table. Floats are rounded, since rewards are float32; integers stay exact."""
    return str(value if isinstance(value, int) else float(f"{value:.{significant}g}"))


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Format rows as CSV."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _read_text(path: Path) -> str:
    return files.read_bytes(path, MAX_BYTES).decode("utf-8-sig", "replace").lstrip()


def _split_csv(text: str) -> list[list[str]]:
    """Split CSV text into cells. The first line determines the delimiter: comma, semicolon, tab or bar."""
    try:
        delimiter = csv.Sniffer().sniff(text[:500].splitlines()[0], ",;\t|").delimiter
    except csv.Error:
        raise ValueError("its first line should name the columns, such as episode, in UTF-8") from None
    try:
        return list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(error) from None


def read_table(path: Path) -> list[dict[str, float]]:
    """Return the rows sorted by episode, without their empty cells. A missing file has no rows."""
    try:
        return _parse_table(_read_text(path)) if path.exists() else []
    except ValueError as error:
        raise files.Damaged(f"Cannot read {path}: {error}.") from None


def _parse_table(text: str) -> list[dict[str, float]]:
    header, *lines = _split_csv(text) if text else [[]]
    named = (zip(header, cells, strict=False) for cells in lines)
    rows = ({name: _parse_number(cell) for name, cell in pairs if name and cell} for pairs in named)
    return sorted((row for row in rows if "episode" in row), key=lambda row: row["episode"])


def _parse_number(cell: str) -> float:
    if not abs(float(cell)) < MAX_MAGNITUDE:
        raise ValueError(f"{cell!r:.40} is out of range")
    return int(cell) if cell.isdigit() else float(cell)


class TableWriter:
    """Writer that keeps a CSV file equal to its text in memory.

    While a spreadsheet locks the file, new lines are held back until the next write.

    :param back_up: called before overwriting a file that someone else has changed
    """

    def __init__(self, path: Path, back_up: Callable[[Path], None]) -> None:
        self.path = path
        self._back_up = back_up
        self._parts: list[str] = []
        self._written: int | None = 0
        """Number of parts already in the file, or None if it must be rewritten."""
        self._size = 0
        """File size after our last write, to detect changes by other programs."""

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def replace(self, text: str) -> bool:
        """Replace the whole table. Return False if the file is locked."""
        self._parts = [text] if text else []
        self._written = None
        return self.flush()

    def extend(self, text: str) -> bool:
        """Append lines of CSV. Return False if the file is locked."""
        self._parts.append(text)
        return self.flush()

    def append(self, row: Mapping[str, float]) -> None:
        """Append a row of metrics, adding a column for each new metric."""
        columns = next(csv.reader(self._parts[0].splitlines()[:1])) if self._parts else []
        if row.keys() <= set(columns):
            self.extend(format_csv([_format_row(row, columns)]))
            return
        columns = list(dict.fromkeys([*columns, *row]))
        rows = [*_parse_table(self.text), row]
        self.replace(format_csv([columns, *(_format_row(each, columns) for each in rows)]))

    def flush(self) -> bool:
        """Bring the file up to date. Return False if it is locked."""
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
        files.append_text(self.path, "")  # Raises if the file is locked, before a needless backup.
        text = self.text.encode()
        with contextlib.suppress(files.Damaged):
            on_disk = files.read_bytes(self.path, MAX_BYTES)
            is_ours = is_ours or text.startswith(on_disk) or self._can_drop(on_disk, text)
        if not is_ours:
            self._back_up(self.path)
        files.write_text(self.path, self.text)

    def _can_drop(self, on_disk: bytes, text: bytes) -> bool:
        """Return whether the file only has extra rows from a killed run, which resuming writes again."""
        return on_disk.startswith(text)


def _format_row(row: Mapping[str, float], columns: Sequence[str]) -> list[str]:
    """Format a row of metrics. Missing, non-finite and huge values become empty cells."""
    return [
        format_number(row[name], 5) if abs(row.get(name, MAX_MAGNITUDE)) < MAX_MAGNITUDE else ""
        for name in columns
    ]


def read_scores(path: Path) -> list[Episode]:
    """Return the rows of a score file sorted by episode, without a last row that a kill has truncated."""
    text = _read_text(path)
    if not text or HEADER.startswith(text):
        return []
    try:
        return sorted(_parse_scores(text))
    except ValueError as error:
        raise files.Damaged(f"Cannot read {path}: {error}.") from None


def check_complete(rows: Sequence[Episode], path: Path) -> None:
    """Raise ``Damaged`` unless the episodes are numbered from 1 without gaps or repeats."""
    for number, row in enumerate(rows, 1):
        if row.episode != number:
            problem = f"lacks episode {number}" if row.episode > number else f"repeats episode {row.episode}"
            raise files.Damaged(f"{path} {problem}.")


def _parse_scores(text: str) -> Iterator[Episode]:
    names, *lines = _split_csv(text)
    header = [name.strip().lower() for name in names]
    for name in Episode._fields:
        if header.count(name) != 1:
            raise ValueError(f"its first line must name the column {name} once")
    indices = [header.index(name) for name in Episode._fields]
    # Only a last line without a newline can have been truncated.
    partial_line = 0 if text.endswith(("\n", "\r")) else len(lines) + 1
    previous = None
    for number, cells in enumerate(lines, start=2):
        if not "".join(cells).strip():
            continue
        try:
            row = _parse_episode(cells, indices, len(header))
        except ValueError as error:
            if number == partial_line and (len(cells) < len(header) or not cells[-1].strip("\0")):
                return
            raise ValueError(f"line {number} {error}") from None
        if number == partial_line and _is_truncated(row, previous):
            return
        yield (previous := row)


def _is_truncated(row: Episode, before: Episode | None) -> bool:
    """Return whether the last cell has lost digits, which makes the wall time run backwards."""
    return before is not None and row.episode > before.episode and row.wall_seconds < before.wall_seconds


def _parse_episode(cells: list[str], indices: list[int], columns: int) -> Episode:
    if len(cells) <= max(indices) or any(map(str.strip, cells[columns:])):
        raise ValueError(f"has {len(cells)} cells under {columns} names")
    return Episode._make(
        _parse_cell(name, cells[index]) for name, index in zip(Episode._fields, indices, strict=True)
    )


def _parse_cell(column: str, cell: str) -> float:
    try:
        # A count of "20.000" is rejected: it could mean twenty or twenty thousand.
        value = int(cell.strip().removesuffix(".00").removesuffix(".0")) if column in _COUNTS else float(cell)
        if abs(value) < MAX_MAGNITUDE:
            return value
    except ValueError:
        pass
    raise ValueError(f"has {cell!r:.40} for {column}. Save numbers as 20020 or 0.5, with no other marks")


class ScoreWriter(TableWriter):
    """Writer of ``scores.csv`` that loses no row when a spreadsheet locks or rewrites the file.

    :param pending: file that takes new rows while ``path`` is locked; readers merge the two
    """

    def __init__(self, path: Path, pending: Path, back_up: Callable[[Path], None]) -> None:
        super().__init__(path, back_up)
        self.pending = pending

    def write(self, rows: Sequence[Episode]) -> None:
        """Replace all rows. A row that the file already has at full precision is not rounded."""
        existing: set[str] = set()
        with contextlib.suppress(files.Damaged):
            existing = set(_read_text(self.path).splitlines(keepends=True))
        lines = (exact if (exact := format_csv([row])) in existing else _format_line(row) for row in rows)
        if not self.replace(HEADER + "".join(lines)):
            raise files.cannot_write(self.path, PermissionError("it is locked"))

    def add(self, row: Episode) -> None:
        if self.extend(_format_line(row)):
            return
        if not self.pending.exists():
            log.warning("%s is locked. Until it is closed, rows go to %s.", self.path.name, self.pending.name)
            files.append_text(self.pending, HEADER)
        files.append_text(self.pending, _format_line(row))

    def flush(self) -> bool:
        is_written = super().flush()
        if is_written and self._parts:
            self.pending.unlink(missing_ok=True)
        return is_written

    def _can_drop(self, on_disk: bytes, text: bytes) -> bool:
        """Return False: dropped scores are always backed up."""
        return False


def _format_line(row: Episode) -> str:
    return format_csv([map(format_number, row)])


def read_info(path: Path) -> list[dict[str, float]]:
    """Return the rows of ``info.jsonl``, skipping any line that a kill has truncated."""
    return list(_parse_info(files.read_bytes(path, MAX_INFO_BYTES))) if path.exists() else []


def _parse_info(content: bytes) -> Iterator[dict[str, float]]:
    for line in content.splitlines():
        with contextlib.suppress(ValueError, RecursionError):
            row = json.loads(line)
            if isinstance(row, dict) and isinstance(row.get("episode"), int):
                yield row


def append_info(path: Path, episode: int, numbers: Mapping[str, float]) -> None:
    files.append_text(path, json.dumps({"episode": episode, **numbers}) + "\n")


def truncate_info(path: Path, episodes: int, back_up: Callable[[Path], None]) -> None:
    """Drop the rows after ``episodes``, which a resumed run will play again.

    :param back_up: called first if the file has lines that we did not write
    """
    if path.exists():
        content = files.read_bytes(path, MAX_INFO_BYTES)
        rows = list(_parse_info(content))
        if content.count(b"\n") > len(rows):
            back_up(path)
        kept = (row for row in rows if row["episode"] <= episodes)
        files.write_text(path, "".join(json.dumps(row) + "\n" for row in kept))
