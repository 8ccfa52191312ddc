"""From directories of runs to the files of a comparison."""

import os
from collections.abc import Sequence
from itertools import groupby, takewhile
from pathlib import Path

from .. import outputs
from ..config.secrets import without_home
from ..errors import UserError
from ..runs.directory import find_runs
from . import groups, markdown, reading, tables
from .account import Showcase, account
from .blocks import Chart, Picture
from .notebook import notebook, plot_names
from .record import Record

_MARKS = {
    "report.html": b"<title>sb3_control report",
    "report.md": markdown.TITLE.encode(),
    "table.csv": b"final_score,final_low",
    "table.md": b"| To threshold | To solved |",
}
"""What each file has if it is ours."""


def read_runs(roots: Sequence[Path]) -> list[Record]:
    """Each is named by its path below what the roots have in common."""
    records: dict[Path, Record] = {}
    for root in roots:
        if not os.path.isdir(root):  # noqa: PTH112
            raise UserError(f"There is no directory {root}.")
        for path in find_runs(root):
            records[path.resolve()] = reading.read(path, _name(path, roots))
    if not records:
        raise UserError(f"There are no runs below {', '.join(map(str, roots)) or 'runs=[]'}.")
    return list(records.values())


def _name(run: Path, roots: Sequence[Path]) -> str:
    place, *tops = (Path(without_home(os.path.abspath(path))).parts for path in (run, *roots))  # noqa: PTH100
    shared = len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*tops, strict=False))))
    return str(Path(*place[shared:] or place[-1:]))


def check_out(out: Path) -> None:
    """Refuse a directory in which the report would overwrite someone else's file."""
    for name, mark in _MARKS.items():
        outputs.check(out / name, mark)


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
        outputs.write(out / name, content, outputs.ANY)
    texts = {
        "table.csv": tables.as_csv(figures),
        "table.md": tables.as_markdown(rows),
        "report.md": markdown.markdown(blocks),
        "report.html": page.html(blocks),
    }
    for name, text in texts.items():
        outputs.write(out / name, text, _MARKS[name])
    return rows
