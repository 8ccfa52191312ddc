"""The report on several groups of runs: a lab notebook."""

import re
from collections.abc import Iterable, Iterator, Mapping

from .blocks import Block, Chart, Heading, Picture, Table, Text
from .groups import Group
from .record import FINAL_EPISODES
from .tables import HEADER, RUN_HEADER, Rows, run_cells

_METHOD = (
    "A row pools runs that differ only in their seed, note, threads, device and logging. "
    "Each seed counts once, and a run that stopped early is listed but not averaged in. "
    "Episodes and seconds are medians; a run that never got there counts as never. A run's final score is "
    f"the mean of the last tenth of its episodes: at least one, and at most {FINAL_EPISODES}. A row gives "
    "the interquartile mean of those, and its distance from the best row of its task, backend and features. "
    "Each has a 95% interval by Student's t, which needs two seeds."
)


def notebook(groups: list[Group], rows: Rows, pictures: Mapping[str, bytes]) -> Iterator[Block]:
    yield Table(HEADER, rows, of_groups=True)
    yield Text(_METHOD, is_aside=True)
    for task, file in plot_names(pictures).items():
        members = [group for group in groups if group.labels[0] == task and group.finals]
        yield from (Heading(task), Chart(members, Picture(file, pictures[task], "Learning curves")))
    runs = [(group, record) for group in groups for record in group.records]
    found = [[str(g.number), record.name, str(each)] for g, record in runs for each in record.findings or ()]
    if found:
        yield from (Heading("Findings"), Table(("#", "Run", "Finding"), found, of_groups=True))
    yield from (Heading("Runs"), Table(RUN_HEADER, [run_cells(*run) for run in runs], of_groups=True))


def plot_names(tasks: Iterable[str]) -> dict[str, str]:
    """Distinct, also where a file system ignores case."""
    names: dict[str, str] = {}
    for task in tasks:
        stem = re.sub(r"[^\w-]", "_", task).encode()[:80].decode(errors="ignore")
        while stem.casefold() in map(str.casefold, names.values()):
            stem += f"-{len(names) + 1}"
        names[task] = stem
    return {task: f"curves-{stem}.png" for task, stem in names.items()}
