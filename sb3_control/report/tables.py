"""This module writes a comparison as CSV, Markdown and terminal text. Users' text stays text in each."""

import re
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..config.fields import Tree
from ..runs.curve import Record
from ..runs.tables import as_text, digits
from ..scoring.episodes import format_score
from .groups import Group, central, distance, interval

Rows = Sequence[Sequence[str]]
HEADER = (
    "#",
    "Task",
    "Algo",
    "Backend",
    "Features",
    "Settings",
    "Runs",
    "To threshold",
    "To solved",
    "Final score",
    "Against the best",
    "Env steps",
    "At equal steps",
    "Findings",
    "Note",
)
RUN_HEADER = ("#", "Run", "Seed", "Status", "Episodes", "Final score", "Note")
SETTINGS, BRIEF = HEADER.index("Settings"), 80
_LABELS = ("Task", "Algo", "Backend", "Features", "Runs")
_FIRST = ("#", "Final score", "Against the best", "Env steps", "At equal steps", "To solved", "To threshold")
_WORDY = (SETTINGS, HEADER.index("Findings"), HEADER.index("Note"))


def figures(group: Group) -> Tree:
    """Return a row of the CSV file."""
    row: Tree = {"number": group.number}
    row |= zip(("task", "algo", "backend", "features"), group.labels, strict=True)
    row |= {"settings": group.settings, "runs": len(group.records), "statuses": _statuses(group)}
    for name, milestone in (("threshold", "first"), ("solved", "solved")):
        keys = (f"runs_to_{name}", f"episodes_to_{name}", f"seconds_to_{name}")
        row |= zip(keys, group.reach(milestone), strict=True)
    row["final_score"] = central(group.finals) if group.finals else None
    row["final_low"], row["final_high"] = interval(group.finals)
    row["directories"] = "; ".join(record.name for record in group.records)
    best = group.best
    row["against_best"] = distance(group.finals, best.finals) if best else None
    span = interval(group.finals, best.finals) if best and best is not group else (None, None)
    row |= zip(("against_low", "against_high"), span, strict=True)
    row |= {"findings": ", ".join(group.codes), "note": "; ".join(group.remarks)}
    left_out = "; ".join(record.name for record in group.records if record.left_out)
    row |= {"seeds": len(group.contenders), "left_out": left_out, "provisional": group.is_provisional}
    return row | {"env_steps": group.env_steps} | _at_equal_steps(group)


def _at_equal_steps(group: Group) -> Tree:
    """Compare a group with the best at the smaller of their budgets, if those differ by over a tenth."""
    pair = group, group.best or group
    fewer, more = sorted(each.env_steps or 0 for each in pair)
    values = [fewer, *(each.score_at(fewer) for each in pair)] if more > 1.1 * fewer else [None] * 3
    return dict(zip(("equal_steps", "score_at_equal_steps", "best_at_equal_steps"), values, strict=True))


def _equal_steps_cell(row: Tree) -> str:
    own, best = (
        "-" if row[key] is None else format_score(row[key])
        for key in ("score_at_equal_steps", "best_at_equal_steps")
    )
    return f"{own} against the best's {best}, at {row['equal_steps']:,.0f}" if row["equal_steps"] else ""


def _statuses(group: Group) -> str:
    left_out = len(group.records) - len(group.counted)
    return f"{group.statuses} ({left_out} left out)" if left_out else group.statuses


def _against(row: Tree) -> str:
    gap, low, high = (row.get(f"against_{name}") for name in ("best", "low", "high"))
    if not gap:
        return "" if gap is None else "best"
    return f"{format_score(gap, '+')} " + (
        "(one seed)" if low is None else f"({format_score(low, '+')} to {format_score(high or 0, '+')})"
    )


def readable(row: Tree) -> list[str]:
    """Return the cells under ``HEADER``."""
    reached = []
    for name in ("threshold", "solved"):
        count, episodes, seconds = (row[f"{what}_to_{name}"] for what in ("runs", "episodes", "seconds"))
        text = "-" if episodes is None else f"ep. {episodes:g}, {seconds:,.0f} s"
        reached.append(f"{text} ({count} of {row['seeds']})" if 0 < count < row["seeds"] else text)
    score = "-" if row["final_score"] is None else format_score(row["final_score"])
    if row["final_low"] is not None:
        score += f" ({format_score(row['final_low'])} to {format_score(row['final_high'])})"
    if row["provisional"]:
        score += " so far"
    texts = [row[key] for key in ("task", "algo", "backend", "features", "settings", "statuses")]
    words = [printable(row.get(key, "")) for key in ("findings", "note")]
    steps = ["-" if row["env_steps"] is None else f"{row['env_steps']:,.0f}", _equal_steps_cell(row)]
    return [str(row["number"]), *map(printable, texts), *reached, score, _against(row), *steps, *words]


def sort_keys(row: Tree) -> dict[str, float | None]:
    """Return the values by which the page sorts these columns. One that is None comes last."""
    keys = {"To threshold": "episodes_to_threshold", "To solved": "episodes_to_solved", "#": "number"}
    keys |= {"Final score": "final_score", "Against the best": "against_best", "Env steps": "env_steps"}
    return {column: row[key] for column, key in keys.items()}


def arranged(header: Sequence[str], rows: Rows) -> tuple[list[int], list[int]]:
    """Return the columns of a table on the page, the results first, and the labels that all rows share."""
    filled = [index for index in filled_columns(rows) if any(row[index] != "-" for row in rows)]
    shared = [
        index for index in filled if header[index] in _LABELS and len({row[index] for row in rows}) == 1
    ]
    first = {name: place for place, name in enumerate(_FIRST)} if header == HEADER else {}
    own = sorted(set(filled) - set(shared), key=lambda index: (first.get(header[index], len(first)), index))
    return own, shared


def run_cells(group: Group, record: Record) -> list[str]:
    score = "-" if record.final_score is None else format_score(record.final_score)
    left_out = record.left_out and f"Left out: {record.left_out}."
    cells = (
        record.name,
        record.config.get("seed", "-"),
        record.status,
        len(record.scores),
        score,
        " ".join(filter(None, (record.remark, record.note, record.non_finite, left_out))),
    )
    return [printable(str(cell)) for cell in (group.number, *cells)]


def brief(settings: str) -> str:
    """Unrelated recipes differ in dozens of settings."""
    return (
        settings
        if len(settings) <= BRIEF
        else f"{settings[:BRIEF].rpartition(' ')[0] or settings[:BRIEF]} ..."
    )


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def as_csv(rows: Sequence[Tree]) -> str:
    """A leading apostrophe keeps a spreadsheet from reading a name as a formula."""
    return as_text([rows[0], *(map(_in_a_spreadsheet, row.values()) for row in rows)])


def _in_a_spreadsheet(cell: object) -> object:
    if isinstance(cell, str):
        text = printable(cell)
        return f"'{text}" if re.match(r"\s*[=+\-@]", text) else text
    return digits(cell) if isinstance(cell, float) else cell


def escaped(text: str) -> str:
    """Escape text for Markdown."""
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*\[\]|$~]|(?<!\w)_|_(?!\w)|:(?=//))", r"\\\1", text)


def as_markdown(rows: Rows, header: Sequence[str] = HEADER) -> str:
    lines = [header, ["---"] * len(header), *(map(escaped, row) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def filled_columns(rows: Rows) -> list[int]:
    return [index for index, column in enumerate(zip(*rows, strict=True)) if any(column)]


def print_table(rows: Rows) -> None:
    """Labels that all rows share go above the table, and words that do not fit go below it."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 240
    shared = [index for index in range(1, SETTINGS + 1) if len({row[index] for row in rows}) == 1]
    shown = [index for index in filled_columns(rows) if index not in shared]
    width = sum(3 + max(len(row[index]) for row in (HEADER, *rows)) for index in shown)
    below = [index for index in shown if index in _WORDY and width > console.width]
    shown = [index for index in shown if index not in below]
    table = Table(*(HEADER[index] for index in shown), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(row[index], overflow="fold") for index in shown))
    console.print(Text(", ".join(f"{HEADER[i].lower()}: {rows[0][i]}" for i in shared if rows[0][i])), table)
    for row in rows:
        if words := "; ".join(row[index] for index in below if row[index]):
            console.print(Text(f"#{row[0]} {words}"), soft_wrap=True)
