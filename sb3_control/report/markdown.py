"""A report as Markdown. Its pictures lie beside it."""

from collections.abc import Iterable
from urllib.parse import quote

from .blocks import Block, Chart, Command, Heading, Picture, Table, Text
from .tables import as_markdown, escaped, printable

TITLE = "# sb3_control report"


def markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join([TITLE, *map(_written, blocks)]) + "\n"


def _written(block: Block) -> str:
    match block:
        case Heading(text):
            return f"## {escaped(text)}"
        case Text(text):
            return escaped(text)
        case Command(text):
            return f"    {printable(text)}"
        case Table(header, rows):
            return as_markdown(rows, header).rstrip()
        case Picture(file, _, description) | Chart(still=Picture(file, _, description)):
            return f"![{escaped(description)}]({quote(file)})"
    raise TypeError(block)
