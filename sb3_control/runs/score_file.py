"""This module reads ``scores.csv``, as we write it and as spreadsheets save it again."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ..files import Damaged
from ..scoring import Episode
from .table_file import LARGEST, as_cells, read_text

HEADER = ",".join(Episode._fields) + "\n"
_COUNTS = ("episode", "env_steps")


def read_scores(path: Path) -> list[Episode]:
    """Return the rows by episode, but for a last one that a kill has torn."""
    text = read_text(path)
    if not text or HEADER.startswith(text):
        return []
    try:
        return sorted(_rows(text))
    except ValueError as error:
        raise Damaged(f"Cannot read {path}: {error}.") from None


def check_complete(rows: Sequence[Episode], path: Path) -> None:
    for number, row in enumerate(rows, 1):
        if row.episode != number:
            fault = f"lacks episode {number}" if row.episode > number else f"repeats episode {row.episode}"
            raise Damaged(f"{path} {fault}.")


def _rows(text: str) -> Iterator[Episode]:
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
        _number(name, cells[place]) for name, place in zip(Episode._fields, places, strict=True)
    )


def _number(column: str, cell: str) -> float:
    try:
        # A count of 20.000 may be twenty, or twenty thousand.
        value = int(cell.strip().removesuffix(".00").removesuffix(".0")) if column in _COUNTS else float(cell)
        if abs(value) < LARGEST:
            return value
    except ValueError:
        pass
    raise ValueError(f"has {cell!r:.40} for {column}. Save numbers as 20020 or 0.5, with no other marks")
