"""A command line as overrides and flags."""

import argparse
from collections.abc import Sequence

from ..config import composition
from ..config.tree import S, Tree, validate
from ..errors import UserError

_VALUE_FLAGS = ("--config-dir", "-cd", "--config-path", "-cp", "--config-name", "-cn", "--experimental-rerun")
"""Those whose value may look like an override."""


def split(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The overrides; and the flags with their values."""
    overrides: list[str] = []
    flags: list[str] = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        like_override = argument.startswith("~") or ("=" in argument and not argument.startswith("-"))
        (overrides if like_override and before not in _VALUE_FLAGS else flags).append(argument)
    return overrides, flags


def config_dir(arguments: Sequence[str]) -> str | None:
    """The one flag that commands other than training take."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config-dir", "-cd")
    try:
        flags, others = parser.parse_known_args(split(arguments)[1])
    except argparse.ArgumentError as error:
        raise UserError(str(error)) from None
    if others:
        raise UserError(f"Cannot read the argument {others[0]!r}. Write KEY=VALUE, and quote unusual values.")
    directory: str | None = flags.config_dir
    return directory


def compose(name: str, overrides: Sequence[str]) -> Tree:
    """``conf/NAME.yaml`` under a command line. Unlike ``hydra.main``, this makes no directory."""
    return composition.to_tree(composition.compose(name, split(overrides)[0], config_dir(overrides)))


def options(name: str, schema: type[S], arguments: Sequence[str]) -> S:
    return validate(schema, compose(name, arguments))
