"""The report on several groups of runs is a lab notebook."""

import re
from itertools import groupby

from ..config.tree import Tree
from .figures import by_elo, figures_of
from .groups import Group
from .tables import run_cells


def contents(groups: list[Group]) -> Tree:
    """Return what the template needs."""
    from .plots import MOST_CURVES, MOST_PICTURED, curves

    charts: list[tuple[str, list[str], list[Group]]] = []
    pictures: dict[str, bytes] = {}
    for task, each in groupby((group for group in groups if group.finals), lambda group: group.labels[0]):
        members = list(each)
        rated = list(filter(None, map(by_elo, members)))
        for title, drawn in [(task, members), *([(f"{task}, Elo", rated)] if rated else [])]:
            charts.append((title, [], drawn))
            for start in range(0, min(len(drawn), MOST_PICTURED), MOST_CURVES):
                charts[-1][1].append(_plot_name(title, list(pictures)))
                pictures[charts[-1][1][-1]] = curves(drawn[start : start + MOST_CURVES])
    runs = [(group, record) for group in groups for record in group.records]
    return {
        "charts": charts,
        "pictures": pictures,
        "figures": [[str(group.number), *row] for group in groups for row in figures_of(group)],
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
