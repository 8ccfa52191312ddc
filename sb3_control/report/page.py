"""A report as one HTML file that needs nothing else."""

import base64
import hashlib
from collections.abc import Iterable, Mapping
from html import escape
from importlib.resources import files

from .blocks import Block, Chart, Command, Heading, Picture, Table, Text
from .chart import chart_data
from .groups import Group
from .notebook import notebook
from .tables import Rows, brief, printable

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>sb3_control report</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<style>{style}</style>
<h1>sb3_control report</h1>
"""


def page(groups: list[Group], rows: Rows, pictures: Mapping[str, bytes]) -> str:
    return html(notebook(groups, rows, pictures))


def html(blocks: Iterable[Block]) -> str:
    """The page may run our two scripts and no other, and may load nothing."""
    from plotly.offline import get_plotlyjs

    style, ours = ((files(__package__) / name).read_text("utf-8") for name in ("page.css", "page.js"))
    scripts = [get_plotlyjs(), ours]
    hashes = " ".join(f"'sha256-{_base64(hashlib.sha256(script.encode()).digest())}'" for script in scripts)
    policy = f"default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; script-src {hashes}"
    parts = [_HEAD.format(policy=policy, style=style), *map(_written, blocks)]
    return "\n".join([*parts, *(f"<script>{script}</script>" for script in scripts), "</html>\n"])


def _written(block: Block) -> str:
    match block:
        case Heading(text):
            return f"<h2>{_text(text)}</h2>"
        case Text(text, is_aside):
            return f"<p{' class=aside' * is_aside}>{_text(text)}</p>"
        case Command(text):
            return f"<pre>{_text(text)}</pre>"
        case Table():
            return _table(block)
        case Picture(file, content, description):
            source = f"data:image/{file.rpartition('.')[2]};base64,{_base64(content)}"
            return f'<img alt="{_text(description)}" src="{source}">'
        case Chart(still=still):
            data = f'<script type="application/json">{chart_data(block)}</script>'
            return f"<figure>{data}<noscript>{_written(still)}</noscript></figure>"


def _table(table: Table) -> str:
    """Without the columns in which no row has anything."""
    shown = [index for index, _ in enumerate(table.header) if any(row[index] for row in table.rows)]
    head = "".join(f"<th>{_text(table.header[index])}</th>" for index in shown)
    body = "".join(
        f"<tr>{''.join(_cell(row[index], table.header[index] == 'Settings') for index in shown)}</tr>\n"
        for row in table.rows
    )
    kind = " class=groups" * table.of_groups
    return (
        f"<div class=scroll><table{kind}><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table></div>"
    )


def _cell(text: str, may_fold: bool) -> str:
    if may_fold and brief(text) != text:
        return f"<td><details><summary>{_text(brief(text))}</summary>{_text(text)}</details></td>"
    return f"<td{' class=short' * (len(text) < 30)}>{_text(text)}</td>"


def _text(text: str) -> str:
    return escape(printable(text))


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
