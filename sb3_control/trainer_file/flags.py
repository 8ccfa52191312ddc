"""Each flag of ``mlagents-learn`` sets a key of the trainer file."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from ..config.tree import Tree, fields
from ..errors import UserError
from .settings import Options

_NAMES = {"env_path": "env", "device": "torch-device", "load_model": "load", "train_model": "train"}
_OF_THE_FILE = ("default_settings", "behaviors", "environment_parameters")
_HELP = {
    "env": "the build; without it, we wait for the Editor",
    "env-args": "all that follows goes to the build",
    "run-id": "the run's name, and its folder within the results",
    "resume": "go on with the run",
    "force": "set the run aside, and begin anew",
    "initialize-from": "start from the last policies of this run",
    "inference": "play without learning; needs --resume or --initialize-from",
    "seed": "-1 draws one",
}


class Flags(NamedTuple):
    file: Path | None
    settings: Tree
    """These were given, by dotted key."""
    deterministic: bool


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. --help lists the flags.")


def read_flags(arguments: Sequence[str], usage: str | None) -> Flags:
    parser = _Parser(
        "python -m sb3_control.learn",
        description=usage,
        argument_default=argparse.SUPPRESS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("file", nargs="?", default=None, help="the trainer file")
    for key, field in fields(Options):
        if key in _OF_THE_FILE:
            continue
        leaf = key.rpartition(".")[2]
        flag = _NAMES.get(leaf, leaf.replace("_", "-"))
        takes: Tree = {"action": "store_true"} if field.annotation is bool else {"metavar": leaf.upper()}
        takes |= {"nargs": argparse.REMAINDER} if leaf == "env_args" else {}
        default = f"(default: {field.default})" if field.default else ""
        parser.add_argument(f"--{flag}", dest=key, help=f"{_HELP.get(flag, '')} {default}".strip(), **takes)
    parser.add_argument("--deterministic", action="store_true", help="with --inference, act without noise")
    parser.add_argument("--torch", "--tensorflow", action="store_true", help="has no effect, as in ML-Agents")
    given = vars(parser.parse_args(arguments))
    given.pop("torch", None)
    file, deterministic = given.pop("file"), given.pop("deterministic", False)
    return Flags(file and Path(file).expanduser(), given, deterministic)
