"""This module says how every command starts and ends: help, and short messages in place of tracebacks."""

import atexit
import gc
import io
import signal
import sys
import textwrap
from collections.abc import Callable

from pydantic import BaseModel

from ..config.hydra_errors import explained
from ..config.overrides import prepare, spelt
from ..config.schema import Config
from ..config.tree import fields
from ..errors import UserError
from ..terminal import harmless


class Exit(SystemExit, UserError):
    """Ends a process with one line. Whoever runs a command inside their own can catch it as an error."""


def run(
    work: Callable[[list[str]], object], schema: type[BaseModel] = Config, usage: str | None = None
) -> None:
    """Call ``work`` with the prepared command line, and exit with a message if it fails."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, a pipe has few characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    if usage and {"-h", "--help"} & set(sys.argv):
        _print_help(usage, schema)
        return
    # Imports make a million objects that all stay. Looking for garbage among them would take a second.
    gc.set_threshold(100_000, 50, 100)
    atexit.register(gc.freeze)
    try:
        with explained(schema):
            work(prepare(sys.argv[1:]))
    except UserError as error:
        raise Exit(harmless(f"Error: {error}")) from None
    except KeyboardInterrupt as interrupt:
        sys.exit(128 + getattr(interrupt, "signum", signal.SIGINT))


def _print_help(usage: str, schema: type[BaseModel]) -> None:
    print(usage.strip(), end="\n\n")
    for key, field in fields(schema):
        setting = f"{key}={spelt(field.default)}"
        print(textwrap.fill(f"  {setting:24} {field.description}", 100, subsequent_indent=" " * 27))
