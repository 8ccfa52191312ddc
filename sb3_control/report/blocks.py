"""What a report is made of. All text in these is plain, and each format escapes it in its own way."""

from collections.abc import Sequence
from typing import NamedTuple

from .groups import Group


class Heading(NamedTuple):
    text: str


class Text(NamedTuple):
    text: str
    is_aside: bool = False


class Command(NamedTuple):
    text: str


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    of_groups: bool = False
    """Each row starts with a group's number. A page sorts and filters such a table."""


class Picture(NamedTuple):
    file: str
    content: bytes
    description: str


class Chart(NamedTuple):
    """A page draws the curves of these groups live; elsewhere ``still`` takes their place."""

    groups: list[Group]
    still: Picture
    in_detail: bool = False


Block = Heading | Text | Command | Table | Picture | Chart
