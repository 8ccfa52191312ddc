"""From directories of runs to the files of a comparison."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

from .. import files
from ..errors import UserError
from ..runs.directory import find_runs
from . import groups, reading, tables

_MARKS = {
    "report.html": b"<title>sb3_control report",
    "table.csv": b"final_score",
    "table.md": b"To threshold",
}
"""What the first lines of each file have if it is ours."""


def read_runs(roots: Sequence[Path]) -> list[groups.Record]:
    records: dict[Path, groups.Record] = {}
    for root in roots:
        if not os.path.isdir(root):  # noqa: PTH112
            raise UserError(f"There is no directory {root}.")
        for path in find_runs(root):
            name = path if len(roots) > 1 or path == root else path.relative_to(root)
            records[path.resolve()] = reading.read(path, str(name))
    if not records:
        raise UserError(f"There are no runs below {', '.join(map(str, roots)) or 'runs=[]'}.")
    return list(records.values())


def check_out(out: Path) -> None:
    """Refuse a directory in which the report would overwrite someone else's file."""
    for name, mark in _MARKS.items():
        path = out / name
        files.check_writable(path)
        if path.exists() and mark not in files.read_bytes(path, 2**30)[:1000]:
            raise UserError(f"{path} is not from an earlier comparison. Choose another out=DIR.")


def _plot_names(tasks: Iterable[str]) -> dict[str, str]:
    """Distinct, also where a file system ignores case."""
    names: dict[str, str] = {}
    for task in tasks:
        stem = re.sub(r"[^\w-]", "_", task).encode()[:80].decode(errors="ignore")
        while stem.casefold() in map(str.casefold, names.values()):
            stem += f"-{len(names) + 1}"
        names[task] = stem
    return {task: f"curves-{stem}.png" for task, stem in names.items()}


def write_report(found: list[groups.Group], out: Path) -> tables.Rows:
    """Write the tables, plots and page into ``out``. Return the table's rows."""
    from . import page, plots

    check_out(out)
    figures = [tables.figures(group) for group in found]
    rows = [tables.readable(row) for row in figures]
    drawn = groupby((group for group in found if group.finals), lambda group: group.labels[0])
    pictures = {task: plots.curves(list(members)) for task, members in drawn}
    for task, name in _plot_names(pictures).items():
        with files.replacing(out / name, durable=False) as path:
            path.write_bytes(pictures[task])
    files.write_text(out / "table.csv", tables.as_csv(figures))
    files.write_text(out / "table.md", tables.as_markdown(rows))
    files.write_text(out / "report.html", page.page(found, rows, pictures))
    return rows
