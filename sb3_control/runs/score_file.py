"""``scores.csv``, as we write it and as spreadsheets save it again."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ..files import Damaged, read_bytes
from ..scoring import Episode

MAX_BYTES = 256 * 2**20
"""Over two million episodes."""
HEADER = ",".join(Episode._fields) + "\n"
_COUNTS = ("episode", "env_steps")
LARGEST = 1e150  # so that sums and squares stay finite


def digits(value: float, significant: int = 7) -> str:
    """Rewards are float32, so further digits are noise. Whole numbers keep all of theirs."""
    return str(value if isinstance(value, int) else float(f"{value:.{significant}g}"))


def lines(rows: Iterable[Episode], spelling: Callable[[float], str] = digits) -> str:
    return "".join(",".join(map(spelling, row)) + "\n" for row in rows)


def read_scores(path: Path) -> list[Episode]:
    """The rows by episode, but for a last one that a kill has torn."""
    text = read_bytes(path, MAX_BYTES).decode("utf-8-sig", "replace").lstrip()
    if not text or HEADER.startswith(text):
        return []
    try:
        return sorted(_rows(text))
    except (ValueError, csv.Error) as error:
        raise Damaged(f"Cannot read {path}: {error}.") from None


def check_complete(rows: Sequence[Episode], path: Path) -> None:
    for number, row in enumerate(rows, 1):
        if row.episode != number:
            fault = f"lacks episode {number}" if row.episode > number else f"repeats episode {row.episode}"
            raise Damaged(f"{path} {fault}.")


def _rows(text: str) -> Iterator[Episode]:
    reader = csv.reader(io.StringIO(text, newline=""), _dialect(text), skipinitialspace=True)
    header = [name.strip().lower() for name in next(reader)]
    for name in Episode._fields:
        if header.count(name) != 1:
            raise ValueError(f"its first line must name the column {name} once")
    places = [header.index(name) for name in Episode._fields]
    unended = 0 if text.endswith(("\n", "\r")) else len(re.findall(r"\r\n?|\n", text)) + 1
    before = None
    for cells in reader:
        if not "".join(cells).strip():
            continue
        try:
            row = _row(cells, places, len(header))
        except ValueError as error:
            if reader.line_num == unended and (len(cells) < len(header) or not cells[-1].strip("\0")):
                return
            raise ValueError(f"line {reader.line_num} {error}") from None
        if reader.line_num == unended and _cut_short(row, before):
            return
        yield (before := row)


def _dialect(text: str) -> type[csv.Dialect]:
    try:
        return csv.Sniffer().sniff(text[:500].splitlines()[0], ",;\t|")
    except csv.Error:
        raise ValueError(f"its first line should be {HEADER.strip()}, in UTF-8") from None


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
