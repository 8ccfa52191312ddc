"""From directories of runs to the files of a comparison."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from .. import files
from ..errors import UserError
from ..runs.directory import find_runs
from . import groups, tables


def read_runs(roots: Sequence[Path]) -> list[groups.Record]:
    records: dict[Path, groups.Record] = {}
    for root in roots:
        if not root.is_dir():
            raise UserError(f"There is no directory {root}.")
        for path in find_runs(root):
            name = path if len(roots) > 1 or path == root else path.relative_to(root)
            records[path.resolve()] = groups.read(path, str(name))
    if not records:
        raise UserError(f"There are no runs below {', '.join(map(str, roots)) or 'runs=[]'}.")
    return list(records.values())


def write_report(found: list[groups.Group], out: Path) -> tables.Rows:
    """Write the tables, plots and page into ``out``. Return the table's rows."""
    from . import page, plots

    figures = [tables.figures(group) for group in found]
    rows = [tables.readable(row) for row in figures]
    drawn = groupby((group for group in found if group.finals), lambda group: group.labels[0])
    pictures = {task: plots.curves(list(members)) for task, members in drawn}
    for task, picture in pictures.items():
        with files.replacing(out / f"curves-{re.sub(r'[^A-Za-z0-9_-]', '_', task)[:80]}.png", False) as path:
            path.write_bytes(picture)
    files.write_text(out / "table.csv", tables.as_csv(figures))
    files.write_text(out / "table.md", tables.as_markdown(rows))
    files.write_text(out / "report.html", page.page(found, rows, pictures))
    return rows
