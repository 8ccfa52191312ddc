"""Compare every run below a directory: a table, plots, and a report in HTML and Markdown.

python -m sb3_control.compare runs=DIR [out=DIR]
"""

from . import api
from .cli import entry
from .config.commands import Compare
from .report.tables import format_row, print_table
from .utils.terminal import say


def main(arguments: list[str]) -> None:
    comparison = api.compare_runs(**entry.parse_options("compare", Compare, arguments).model_dump())
    print_table([format_row(row) for row in comparison.rows])
    say("\n".join(comparison.notes))


if __name__ == "__main__":
    entry.run(main, Compare, __doc__)
