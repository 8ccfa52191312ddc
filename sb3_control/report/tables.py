"""Comparison tables as CSV, Markdown and terminal text. No format interprets users' text as markup."""

import re
from collections import Counter
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..config.fields import Tree
from ..errors import plural
from ..runs.curve import Record
from ..runs.tables import format_csv, format_number
from ..scoring.episodes import format_score
from .groups import Group, confidence_interval, iqm

Rows = Sequence[Sequence[str]]
HEADER = (
    "#",
    "Env",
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
    "Evaluation",
)
RUN_HEADER = ("#", "Run", "Seed", "Status", "Episodes", "Final score", "Note")
SETTINGS, MAX_SETTINGS_LENGTH = HEADER.index("Settings"), 80
_LABELS = ("Env", "Algo", "Backend", "Features", "Runs")
"""Columns that the HTML report moves above the table if all rows agree."""
_FIRST = (
    "#",
    "Evaluation",
    "Final score",
    "Against the best",
    "Env steps",
    "At equal steps",
    "To solved",
    "To threshold",
)
"""Columns that the HTML report shows first, in this order."""
_TEXT_COLUMNS = (SETTINGS, HEADER.index("Findings"), HEADER.index("Note"))


def summarize_group(group: Group) -> Tree:
    """Return a group's row of ``table.csv``."""
    scores, best = group.final_scores, group.best
    row: Tree = {"number": group.number}
    row |= zip(("task", "algo", "backend", "features"), group.labels, strict=True)
    row |= {"settings": group.settings, "runs": len(group.records), "statuses": _format_statuses(group)}
    for name, milestone in (("threshold", "first_at_threshold"), ("solved", "solved")):
        keys = (f"runs_to_{name}", f"episodes_to_{name}", f"seconds_to_{name}")
        row |= zip(keys, group.get_milestone(milestone), strict=True)
    row["final_score"] = iqm(scores) if scores else None
    row["final_low"], row["final_high"] = confidence_interval(scores)
    row["directories"] = "; ".join(record.name for record in group.records)
    ranked, evaluated = group.ranked_scores, group.evaluated_scores
    row["against_best"] = iqm(ranked) - iqm(best.ranked_scores) if best else None
    span = confidence_interval(ranked, best.ranked_scores) if best and best is not group else (None, None)
    row |= zip(("against_low", "against_high"), span, strict=True)
    row |= {"findings": ", ".join(group.finding_codes), "note": "; ".join(group.user_notes)}
    left_out = "; ".join(record.name for record in group.records if record.left_out)
    row |= {"seeds": len(group.eligible), "left_out": left_out, "provisional": group.is_provisional}
    row |= {"env_steps": group.env_steps} | _compare_at_equal_steps(group)
    row["evaluation_score"] = iqm(evaluated) if evaluated else None
    row["evaluation_low"], row["evaluation_high"] = confidence_interval(evaluated)
    return row


def _compare_at_equal_steps(group: Group) -> Tree:
    """Compare a group with the best at the smaller of their budgets, if those differ by over a tenth."""
    pair = group, group.best or group
    fewer, more = sorted(each.env_steps or 0 for each in pair)
    values = [fewer, *(each.score_at(fewer) for each in pair)] if more > 1.1 * fewer else [None] * 3
    return dict(zip(("equal_steps", "score_at_equal_steps", "best_at_equal_steps"), values, strict=True))


def _format_optional(score: float | None) -> str:
    return "-" if score is None else format_score(score)


def _format_interval(row: Tree, name: str) -> str:
    score, low, high = (_format_optional(row[f"{name}_{part}"]) for part in ("score", "low", "high"))
    return score if low == "-" else f"{score} ({low} to {high})"


def _format_equal_steps(row: Tree) -> str:
    own, best = _format_optional(row["score_at_equal_steps"]), _format_optional(row["best_at_equal_steps"])
    return f"{own} against the best's {best}, at {row['equal_steps']:,.0f}" if row["equal_steps"] else ""


def _format_statuses(group: Group) -> str:
    counts = Counter(record.status for record in group.records)
    text = ", ".join(f"{count} {status}" for status, count in counts.items())
    left_out = len(group.records) - len(group.counted)
    return f"{text} ({left_out} left out)" if left_out else text


def _format_against_best(row: Tree) -> str:
    gap, low, high = (row.get(f"against_{name}") for name in ("best", "low", "high"))
    if not gap:
        return "" if gap is None else "best"
    span = "one seed" if low is None else f"{format_score(low, '+')} to {format_score(high or 0, '+')}"
    return f"{format_score(gap, '+')} ({span})"


def format_row(row: Tree) -> list[str]:
    """Format a row of ``table.csv`` as the cells under ``HEADER``."""
    reached = []
    for name in ("threshold", "solved"):
        count, episodes, seconds = (row[f"{what}_to_{name}"] for what in ("runs", "episodes", "seconds"))
        text = "-" if episodes is None else f"ep. {episodes:g}, {seconds:,.0f} s"
        reached.append(f"{text} ({count} of {row['seeds']})" if 0 < count < row["seeds"] else text)
    score = _format_interval(row, "final") + (" so far" if row["provisional"] else "")
    if row["left_out"] and row["final_score"] is not None:
        score += f", {plural(len(row['left_out'].split('; ')), 'run')} left out"
    evaluation = "" if row["evaluation_score"] is None else _format_interval(row, "evaluation")
    keys = ("task", "algo", "backend", "features", "settings", "statuses")
    texts = [make_printable(row[key]) for key in keys]
    notes = [make_printable(row.get(key, "")) for key in ("findings", "note")]
    steps = ["-" if row["env_steps"] is None else f"{row['env_steps']:,.0f}", _format_equal_steps(row)]
    return [
        str(row["number"]),
        *texts,
        *reached,
        score,
        _format_against_best(row),
        *steps,
        *notes,
        evaluation,
    ]


def get_sort_keys(row: Tree) -> dict[str, float | None]:
    """Return the values by which the HTML report sorts a row's numeric columns. None sorts last."""
    keys = {"To threshold": "episodes_to_threshold", "To solved": "episodes_to_solved", "#": "number"}
    keys["Evaluation"] = "evaluation_score"
    keys |= {"Final score": "final_score", "Against the best": "against_best", "Env steps": "env_steps"}
    return {column: row[key] for column, key in keys.items()}


def arrange_columns(header: Sequence[str], rows: Rows) -> tuple[list[int], list[int]]:
    """Choose the columns of an HTML table, leaving out the empty ones.

    :return: the indices of the columns to show, results first, and of the labels that all rows share
    """
    filled = [index for index in _find_filled_columns(rows) if any(row[index] != "-" for row in rows)]
    shared = [i for i in filled if header[i] in _LABELS and len({row[i] for row in rows}) == 1]
    order = {name: position for position, name in enumerate(_FIRST)} if header == HEADER else {}
    shown = sorted(set(filled) - set(shared), key=lambda index: (order.get(header[index], len(order)), index))
    return shown, shared


def format_run_row(group: Group, record: Record) -> list[str]:
    """Format a run as the cells under ``RUN_HEADER``."""
    left_out = record.left_out and f"Left out: {record.left_out}."
    note = " ".join(filter(None, (record.user_note, record.note, record.non_finite, left_out)))
    seed, score = record.config.get("seed", "-"), _format_optional(record.final_score)
    cells = (group.number, record.name, seed, record.status, len(record.scores), score, note)
    return [make_printable(str(cell)) for cell in cells]


def shorten(settings: str) -> str:
    """Truncate a long list of settings. Unrelated recipes differ in dozens of them."""
    start = settings[:MAX_SETTINGS_LENGTH]
    return settings if start == settings else f"{start.rpartition(' ')[0] or start} ..."


def make_printable(text: str) -> str:
    """Replace unprintable characters with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def as_csv(rows: Sequence[Tree]) -> str:
    """Return the rows as CSV text, with the keys of the first as the header."""
    return format_csv([rows[0], *(map(_format_csv_cell, row.values()) for row in rows)])


def _format_csv_cell(cell: object) -> object:
    if isinstance(cell, str):
        text = make_printable(cell)
        # A leading apostrophe keeps a spreadsheet from reading the text as a formula.
        return f"'{text}" if re.match(r"\s*[=+\-@]", text) else text
    return format_number(cell) if isinstance(cell, float) else cell


def escape_markdown(text: str) -> str:
    text = make_printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*\[\]|$~]|(?<!\w)_|_(?!\w)|:(?=//))", r"\\\1", text)


def as_markdown(rows: Rows, header: Sequence[str] = HEADER) -> str:
    lines = [header, ["---"] * len(header), *(map(escape_markdown, row) for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _find_filled_columns(rows: Rows) -> list[int]:
    return [index for index, column in enumerate(zip(*rows, strict=True)) if any(column)]


def print_table(rows: Rows) -> None:
    """Print the table, with labels that all rows share above it, and text that does not fit below it."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 240
    shared = [index for index in range(1, SETTINGS + 1) if len({row[index] for row in rows}) == 1]
    shown = [index for index in _find_filled_columns(rows) if index not in shared]
    width = sum(3 + max(len(row[index]) for row in (HEADER, *rows)) for index in shown)
    below = [index for index in shown if index in _TEXT_COLUMNS and width > console.width]
    shown = [index for index in shown if index not in below]
    table = Table(*(HEADER[index] for index in shown), box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(row[index], overflow="fold") for index in shown))
    console.print(Text(", ".join(f"{HEADER[i].lower()}: {rows[0][i]}" for i in shared if rows[0][i])), table)
    for row in rows:
        if notes := "; ".join(row[index] for index in below if row[index]):
            console.print(Text(f"#{row[0]} {notes}"), soft_wrap=True)
