"""This module splits a command line into overrides and flags."""

import argparse
from collections.abc import Sequence

from ..config import composition
from ..config.tree import S, Tree, validate
from ..errors import UserError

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


def compose(name: str, overrides: Sequence[str]) -> Tree:
    """Compose ``conf/NAME.yaml`` under a command line. Unlike ``hydra.main``, this makes no directory."""
    return composition.to_tree(composition.compose(name, split(overrides)[0], config_dir(overrides)))


def options(name: str, schema: type[S], arguments: Sequence[str]) -> S:
    return validate(schema, compose(name, arguments))
