"""This module turns directories of runs into the files of a comparison."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from .. import outputs
from ..config.secrets import without_home
from ..config.tree import Tree
from ..errors import UserError
from ..runs.directory import find_runs
from . import groups, many_groups, one_group, reading, tables
from .record import Record
from .render import render

_MARKS = {
    "report.html": b"<title>sb3_control report",
    "report.md": b"# sb3_control report",
    "table.csv": b"final_score,final_low",
    "table.md": b"| To threshold | To solved |",
}
"""Each file has these bytes if it is ours."""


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


@dataclass(frozen=True)
class Comparison:
    """This describes a report that has been written."""

    path: Path
    """This directory holds its files."""
    rows: list[Tree]
    """These are the rows of ``table.csv``, one for each group of runs."""
    notes: list[str]

    def __repr__(self) -> str:
        return tables.as_markdown([tables.readable(row) for row in self.rows]) + "\n".join(self.notes)


def write_report(found: list[groups.Group], out: Path, played: one_group.Played | None = None) -> Comparison:
    """Write the tables, plots and reports into ``out``."""
    check_out(out)
    figures = [tables.figures(group) for group in found]
    rows = [tables.readable(row) for row in figures]
    keys = [tables.sort_keys(row) for row in figures]
    template, values = "many_groups", many_groups.contents(found)
    pictures = values["pictures"]
    if len(found) == 1:
        template, values = "one_group", one_group.contents(found[0], played or one_group.Played())
    for name, content in (pictures | values["pictures"]).items():
        outputs.write(out / name, content, outputs.ANY)
    texts = {
        "table.csv": tables.as_csv(figures),
        "table.md": tables.as_markdown(rows),
        "report.md": render(template, "markdown", rows=rows, keys=keys, **values),
        "report.html": render(template, "html", rows=rows, keys=keys, **values),
    }
    for name, text in texts.items():
        outputs.write(out / name, text, _MARKS[name])
    return Comparison(out, figures, _notes([record for group in found for record in group.records], out))


def _notes(records: list[Record], out: Path) -> list[str]:
    return [
        *(f"Warning: {fault}" for record in records for fault in record.faults),
        *(f"Left out: {record.name}, since {record.left_out}." for record in records if record.left_out),
        f"{len(records)} run(s). Wrote {out / 'report.html'}, report.md, table.csv, table.md and the plots.",
    ]
