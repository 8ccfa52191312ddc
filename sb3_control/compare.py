"""Write a report on one run, or compare every run below a directory, in HTML and Markdown.

sb3-control compare run_dir=DIR
sb3-control compare runs=DIR [out=DIR] [rank=evaluation]
"""

import re

from . import api
from .cli import entry
from .config.commands import Compare
from .report.tables import format_row, print_table
from .utils.terminal import say


def main(arguments: list[str]) -> None:
    arguments = [re.sub(r"^run_dir=", "runs=", argument) for argument in arguments]
    comparison = api.compare_runs(**entry.parse_options("compare", Compare, arguments).model_dump())
    print_table([format_row(row) for row in comparison.rows])
    say("\n".join(comparison.notes))


if __name__ == "__main__":
    entry.run(main, Compare, __doc__)
