"""Entry point of every command: argument parsing, help, and short messages instead of tracebacks."""

import argparse
import atexit
import gc
import io
import signal
import sys
import textwrap
from collections.abc import Callable, Sequence

from pydantic import BaseModel

from .. import __version__
from ..config.compose import compose, to_tree
from ..config.fields import S, Tree, fields, validate
from ..config.overrides import explain_errors, format_value, rewrite
from ..config.schema import Config
from ..errors import UserError
from ..utils.terminal import sanitize

_VALUE_FLAGS = ("--config-dir", "-cd", "--config-path", "-cp", "--config-name", "-cn", "--experimental-rerun")
"""Flags whose values may look like overrides."""


def split_args(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split a command line into the overrides, and the flags with their values."""
    overrides: list[str] = []
    flags: list[str] = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        like_override = argument.startswith("~") or ("=" in argument and not argument.startswith("-"))
        (overrides if like_override and previous not in _VALUE_FLAGS else flags).append(argument)
    return overrides, flags


def get_config_dir(arguments: Sequence[str]) -> str | None:
    """Return the value of ``--config-dir``, the only flag that commands other than training accept."""
    directory, others = parse_flags(split_args(arguments)[1])
    if others:
        raise UserError(f"Cannot read the argument {others[0]!r}. Write KEY=VALUE, and quote unusual values.")
    return directory


def parse_flags(flags: Sequence[str]) -> tuple[str | None, list[str]]:
    """Return the value of ``--config-dir``, and the other flags."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config-dir", "-cd")
    try:
        known, others = parser.parse_known_args(flags)
    except argparse.ArgumentError as error:
        raise UserError(str(error)) from None
    return known.config_dir, others


def compose_command(name: str, overrides: Sequence[str]) -> Tree:
    """Compose ``conf/NAME.yaml`` with a command line. Unlike ``hydra.main``, create no directory."""
    return to_tree(compose(name, split_args(overrides)[0], get_config_dir(overrides)))


def parse_options(name: str, schema: type[S], arguments: Sequence[str]) -> S:
    """Return the validated options of the command ``name``."""
    return validate(schema, compose_command(name, arguments))


class Exit(SystemExit, UserError):
    """Exit with a one-line message. A caller in the same process can catch it as a ``UserError``."""


def run(main: Callable[[list[str]], object], schema: type[BaseModel] = Config, usage: str = "") -> None:
    """Call ``main`` with the rewritten command line, and exit with a message if it fails.

    :param usage: text that ``--help`` prints before the options; without it, ``main`` handles ``--help``
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, a pipe's encoding lacks most characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.argv[1:] == ["--version"]:
        return print(f"sb3_control {__version__}")
    if usage and {"-h", "--help"} & set(sys.argv):
        return _print_help(usage, schema)
    # Imports create a million long-lasting objects. Scanning them for garbage would take a second.
    gc.set_threshold(100_000, 50, 100)
    atexit.register(gc.freeze)
    try:
        with explain_errors(schema):
            main(rewrite(sys.argv[1:]))
    except UserError as error:
        raise Exit(sanitize(f"Error: {error}")) from None
    except KeyboardInterrupt as interrupt:
        sys.exit(128 + getattr(interrupt, "signum", signal.SIGINT))


def _print_help(usage: str, schema: type[BaseModel]) -> None:
    print(usage.strip(), end="\n\n")
    for key, field in fields(schema):
        setting = f"{key}={format_value(field.default)}"
        print(textwrap.fill(f"  {setting:24} {field.description}", 100, subsequent_indent=" " * 27))
