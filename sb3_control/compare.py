"""Compare every run below a directory: a table, plots, and a report in HTML and Markdown.

python -m sb3_control.compare runs=DIR [out=DIR]
"""

from pathlib import Path

from .cli import argv, entry
from .config.commands import Compare
from .report import groups, tables
from .report.write import check_out, read_runs, write_report
from .showcase import showcase
from .terminal import say


def main(arguments: list[str]) -> None:
    options = argv.options("compare", Compare, arguments)
    named = [options.runs] if isinstance(options.runs, str) else options.runs
    roots = [Path(root).expanduser() for root in named]
    records = read_runs(roots)
    out = Path(options.out).expanduser() if options.out else roots[0] / "comparison"
    check_out(out)
    found = groups.group(records)
    tables.print_table(write_report(found, out, showcase(found[0], options) if len(found) == 1 else None))
    for fault in (fault for record in records for fault in record.faults):
        say(f"Warning: {fault}")
    for record in (record for record in records if record.left_out):
        say(f"Left out: {record.name}, since {record.left_out}.")
    say(f"{len(records)} run(s). Wrote {out / 'report.html'}, report.md, table.csv, table.md and the plots.")


if __name__ == "__main__":
    entry.run(main, Compare, __doc__)
