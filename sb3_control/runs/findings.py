"""This module reads the ``findings`` of ``summary.json``."""

from typing import NamedTuple

from ..config.tree import Tree


class Finding(NamedTuple):
    """This is something that is wrong with a run: the evidence, and then what to change."""

    code: str
    episode: int
    message: str

    def __str__(self) -> str:
        return f"{self.code}, at episode {self.episode}: {self.message}"


def findings_in(summary: Tree) -> list[Finding]:
    entries = (entry for entry in summary.get("findings", ()) if isinstance(entry, dict))
    return [Finding(str(e.get("code")), e.get("episode", 0), str(e.get("message"))) for e in entries]
