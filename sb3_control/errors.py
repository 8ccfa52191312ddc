"""Exceptions that end a command early, and functions that build their messages."""

import difflib
import signal
from collections.abc import Iterable


class UserError(Exception):
    """Error that the user can fix. Its message says how, so commands print no traceback.

    Example:
        >>> from sb3_control import UserError, open_run
        >>> try:
        ...     open_run("missing")
        ... except UserError as error:
        ...     print(error)
        There is no directory missing.
    """


class Diverged(UserError):
    """Error raised when weights or losses are no longer finite.

    Example:
        >>> from sb3_control import Diverged, UserError
        >>> issubclass(Diverged, UserError)
        True
    """


class Interrupted(KeyboardInterrupt):
    """``KeyboardInterrupt`` raised when a signal stops the work. ``fit`` writes a checkpoint first.

    :param signum: number of the signal, available as an attribute

    Example:
        >>> import signal
        >>> from sb3_control import Interrupted
        >>> try:
        ...     raise Interrupted(signal.SIGTERM)
        ... except KeyboardInterrupt as stop:
        ...     print(signal.Signals(stop.signum).name)
        SIGTERM
    """

    def __init__(self, signum: int = signal.SIGINT) -> None:
        super().__init__(signum)
        self.signum = signum


def refuse(problems: Iterable[str]) -> None:
    """Raise a ``UserError`` with one line per problem, if there are any."""
    if lines := list(problems):
        raise UserError("\n".join(lines))


def suggest(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the closest known name, or an empty string.

    A dotted key also matches by its last part, which finds an option given in the wrong section.
    """
    known, leaf = list(known), name.rpartition(".")[2]
    by_leaf = {key.rpartition(".")[2]: key for key in reversed(known)}
    close = (
        difflib.get_close_matches(name, known, n=1, cutoff=0.85)
        or [by_leaf[match] for match in difflib.get_close_matches(leaf, by_leaf, n=1, cutoff=0.75)]
        or difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    )
    return f" Did you mean {close[0]}?" if close else ""
