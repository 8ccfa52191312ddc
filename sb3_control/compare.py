"""Compare every run below a directory: a table, CSV, Markdown, plots and an HTML report.

python -m sb3_control.compare runs=DIR [out=DIR]
"""

import re
from itertools import groupby
from pathlib import Path

from . import cli, files
from .command_schema import Compare
from .errors import UserError
from .report import groups, tables
from .runs import find_runs


def main(arguments: list[str]) -> None:
    options = cli.options("compare", Compare, arguments)
    roots = [
        Path(root).expanduser()
        for root in ([options.runs] if isinstance(options.runs, str) else options.runs)
    ]
    records = _read(roots)
    out = Path(options.out).expanduser() if options.out else roots[0] / "comparison"
    files.check_writable(out / "report.html")
    found = groups.group(records)
    figures = [tables.figures(group) for group in found]
    rows = [tables.readable(row) for row in figures]
    tables.print_table(rows)
    from .report import page, plots

    drawn = groupby((group for group in found if group.finals), lambda group: group.labels[0])
    pictures = {task: plots.curves(list(members)) for task, members in drawn}
    for task, picture in pictures.items():
        with files.replacing(out / f"curves-{re.sub(r'[^A-Za-z0-9_-]', '_', task)[:80]}.png", False) as path:
            path.write_bytes(picture)
    files.write_text(out / "table.csv", tables.as_csv(figures))
    files.write_text(out / "table.md", tables.as_markdown(rows))
    files.write_text(out / "report.html", page.page(found, rows, pictures))
    print(f"{len(records)} run(s). Wrote {out / 'report.html'}, table.csv, table.md and the plots.")


def _read(roots: list[Path]) -> list[groups.Record]:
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


if __name__ == "__main__":
    cli.run(main, Compare, __doc__)
