"""From directories of runs to the files of a comparison."""

import os
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from .. import files
from ..errors import UserError
from ..runs.directory import find_runs
from . import groups, markdown, reading, tables
from .account import Showcase, account
from .blocks import Chart, Picture
from .notebook import notebook, plot_names

_MARKS = {
    "report.html": b"<title>sb3_control report",
    "report.md": markdown.TITLE.encode(),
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


def write_report(found: list[groups.Group], out: Path, showcase: Showcase | None = None) -> tables.Rows:
    """Write the tables, plots and reports into ``out``. Return the table's rows."""
    from . import page, plots

    check_out(out)
    figures = [tables.figures(group) for group in found]
    rows = [tables.readable(row) for row in figures]
    drawn = groupby((group for group in found if group.finals), lambda group: group.labels[0])
    curves = {task: plots.curves(list(members)) for task, members in drawn}
    blocks = list(
        notebook(found, rows, curves) if len(found) > 1 else account(found[0], showcase or Showcase())
    )
    stills = (block.still if isinstance(block, Chart) else block for block in blocks)
    pictures = {name: curves[task] for task, name in plot_names(curves).items()}
    pictures |= {still.file: still.content for still in stills if isinstance(still, Picture)}
    for name, content in pictures.items():
        with files.replacing(out / name, durable=False) as path:
            path.write_bytes(content)
    files.write_text(out / "table.csv", tables.as_csv(figures))
    files.write_text(out / "table.md", tables.as_markdown(rows))
    files.write_text(out / "report.md", markdown.markdown(blocks))
    files.write_text(out / "report.html", page.html(blocks))
    return rows
