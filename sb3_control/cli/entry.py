"""This module says how every command starts and ends: help, and short messages in place of tracebacks."""

import argparse
import atexit
import gc
import io
import signal
import sys
import textwrap
from collections.abc import Callable, Sequence

from pydantic import BaseModel

from ..config.compose import compose, to_tree
from ..config.fields import S, Tree, fields, validate
from ..config.overrides import explained, format_value, prepare
from ..config.schema import Config
from ..errors import UserError
from ..utils.terminal import sanitize

# MERGED: This module splits a command line into overrides and flags.

_VALUE_FLAGS = ("--config-dir", "-cd", "--config-path", "-cp", "--config-name", "-cn", "--experimental-rerun")
"""The values of these flags may look like overrides."""


def split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the overrides; and the flags with their values."""
    overrides: list[str] = []
    flags: list[str] = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        like_override = argument.startswith("~") or ("=" in argument and not argument.startswith("-"))
        (overrides if like_override and before not in _VALUE_FLAGS else flags).append(argument)
    return overrides, flags


def config_dir(arguments: Sequence[str]) -> str | None:
    """Return the value of the one flag that commands other than training take."""
    directory, others = _parsed(split(arguments)[1])
    if others:
        raise UserError(f"Cannot read the argument {others[0]!r}. Write KEY=VALUE, and quote unusual values.")
    return directory


def known_config_dir(flags: Sequence[str]) -> str | None:
    """Return the value of ``--config-dir``, and leave the other flags to Hydra."""
    return _parsed(flags)[0]


def _parsed(flags: Sequence[str]) -> tuple[str | None, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config-dir", "-cd")
    try:
        known, others = parser.parse_known_args(flags)
    except argparse.ArgumentError as error:
        raise UserError(str(error)) from None
    return known.config_dir, others


def compose_command(name: str, overrides: Sequence[str]) -> Tree:
    """Compose ``conf/NAME.yaml`` under a command line. Unlike ``hydra.main``, this makes no directory."""
    return to_tree(compose(name, split(overrides)[0], config_dir(overrides)))


def options(name: str, schema: type[S], arguments: Sequence[str]) -> S:
    return validate(schema, compose_command(name, arguments))


# MERGED: This module says how every command starts and ends: help, and short messages in place of traceb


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
        raise Exit(sanitize(f"Error: {error}")) from None
    except KeyboardInterrupt as interrupt:
        sys.exit(128 + getattr(interrupt, "signum", signal.SIGINT))


def _print_help(usage: str, schema: type[BaseModel]) -> None:
    print(usage.strip(), end="\n\n")
    for key, field in fields(schema):
        setting = f"{key}={format_value(field.default)}"
        print(textwrap.fill(f"  {setting:24} {field.description}", 100, subsequent_indent=" " * 27))
