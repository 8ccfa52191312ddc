"""This module holds the ways in which a command ends early."""

import difflib
import signal
from collections.abc import Iterable


class UserError(Exception):
    """This is something that the user can put right. The message says what, and needs no traceback."""


class Diverged(UserError):
    """Weights or losses are no longer finite."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work."""

    def __init__(self, signum: int = signal.SIGINT) -> None:
        super().__init__(signum)
        self.signum = signum


def refuse(problems: Iterable[str]) -> None:
    """Raise a ``UserError`` with a line for each of these problems, if there are any."""
    if lines := list(problems):
        raise UserError("\n".join(lines))


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that names the closest known name, or nothing.

    A right name in a wrong section counts.
    """
    known, leaf = list(known), name.rpartition(".")[2]
    by_leaf = {key.rpartition(".")[2]: key for key in reversed(known)}
    close = (
        difflib.get_close_matches(name, known, n=1, cutoff=0.85)
        or [by_leaf[match] for match in difflib.get_close_matches(leaf, by_leaf, n=1, cutoff=0.75)]
        or difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    )
    return f" Did you mean {close[0]}?" if close else ""
