"""``metrics.csv`` and ``evaluations.csv``: numbers by episode. Columns appear as they are measured."""

import contextlib
import csv
import io
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from .. import files
from .score_file import LARGEST, MAX_BYTES, digits

Row = Mapping[str, float]


def read_table(path: Path) -> list[dict[str, float]]:
    """Each row with the cells that it has."""
    if not path.exists():
        return []
    try:
        return _rows(files.read_bytes(path, MAX_BYTES).decode("utf-8-sig"))
    except (ValueError, csv.Error) as error:
        raise files.Damaged(f"Cannot read {path}: {error}.") from None


def _rows(text: str) -> list[dict[str, float]]:
    delimiter = csv.Sniffer().sniff(text.partition("\n")[0], ",;\t").delimiter if text else ","
    rows = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter)
    filled = ({name: _number(cell) for name, cell in row.items() if name and cell} for row in rows)
    return sorted((row for row in filled if "episode" in row), key=lambda row: row["episode"])


def _number(cell: str) -> float:
    if not abs(float(cell)) < LARGEST:
        raise ValueError(f"{cell!r:.40} is out of range")
    return int(cell) if cell.isdigit() else float(cell)


def _lines(columns: list[str], rows: Iterable[Row], header: bool) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    if header:
        writer.writeheader()
    for row in rows:
        writer.writerow({name: digits(value, 5) for name, value in row.items() if abs(value) < LARGEST})
    return text.getvalue()


class TableWriter:
    """A checkpoint holds the ``text``. While a spreadsheet locks the file, rows wait for the next write.

    :param keep: copies a file that is about to be overwritten, and is not as we wrote it
    """

    def __init__(self, path: Path, keep: Callable[[Path], None]) -> None:
        self.path, self.keep = path, keep
        self.text, self._written = "", ""

    def append(self, row: Row) -> None:
        columns = next(csv.reader([self.text.partition("\n")[0]]))
        if row.keys() <= set(columns):
            self.text += _lines(columns, [row], header=False)
        else:
            self.text = _lines(list(dict.fromkeys([*columns, *row])), [*_rows(self.text), row], header=True)
        self.flush()

    def flush(self) -> None:
        size = self.path.stat().st_size if self.path.exists() else 0
        is_ours = size == len(self._written.encode())
        if self.text == self._written:
            return
        with contextlib.suppress(files.Locked):
            if is_ours and self.text.startswith(self._written):
                files.append_text(self.path, self.text.removeprefix(self._written))
            else:
                self._rewrite(is_ours or not size)
            self._written = self.text

    def _rewrite(self, is_ours: bool) -> None:
        files.append_text(self.path, "")  # while it is locked, there is no use in keeping copies
        with contextlib.suppress(files.Damaged):  # a kill leaves rows that the run will write again
            is_ours = is_ours or files.read_bytes(self.path, MAX_BYTES).startswith(self.text.encode())
        if not is_ours:
            self.keep(self.path)
        files.write_text(self.path, self.text, durable=False)
