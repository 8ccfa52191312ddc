"""The report on several groups of runs is a lab notebook."""

import re
from itertools import groupby

from ..config.tree import Tree
from .groups import Group
from .tables import run_cells


def contents(groups: list[Group]) -> Tree:
    """Return what the template needs."""
    from .plots import curves

    tasks: list[tuple[str, str, list[Group]]] = []
    for task, members in groupby((group for group in groups if group.finals), lambda group: group.labels[0]):
        tasks.append((task, _plot_name(task, [file for _, file, _ in tasks]), list(members)))
    runs = [(group, record) for group in groups for record in group.records]
    return {
        "tasks": tasks,
        "pictures": {file: curves(members) for _, file, members in tasks},
        "findings": [
            [str(group.number), record.name, str(finding)]
            for group, record in runs
            for finding in record.findings or ()
        ],
        "runs": [run_cells(group, record) for group, record in runs],
    }


def _plot_name(task: str, taken: list[str]) -> str:
    """Return a name that is unlike those taken, also where a file system ignores case."""
    stem = re.sub(r"[^\w-]", "_", task).encode()[:80].decode(errors="ignore")
    while f"curves-{stem}.png".casefold() in map(str.casefold, taken):
        stem += f"-{len(taken) + 1}"
    return f"curves-{stem}.png"
