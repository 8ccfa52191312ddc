"""Parsing of the flags and the trainer file of ``mlagents-learn``.

The file is read as ML-Agents reads it, except that every misspelled key is an error.
"""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn

import yaml

from ..config.fields import Tree, fields, merge, validate
from ..config.overrides import rewrite
from ..config.yaml_file import TAG, read_yaml
from ..errors import UserError
from .settings import Options, Ppo, SacTrainer, Trainer

_FLAG_NAMES = {"env_path": "env", "device": "torch-device", "load_model": "load", "train_model": "train"}
"""Flags that are not named after their key."""
_FILE_ONLY_KEYS = ("default_settings", "behaviors", "environment_parameters")
_HELP = {
    "env": "the build; without it, wait for the Editor",
    "env-args": "pass all remaining arguments to the build",
    "run-id": "the run's name, and its folder within the results",
    "resume": "continue the run",
    "force": "rename an existing run to RUN.old, and start over",
    "initialize-from": "start from the last policies of this run, ours or mlagents-learn's",
    "inference": "play without learning; needs --resume or --initialize-from",
    "seed": "-1 picks a random seed",
}
_TEXT_KEYS = re.compile(r"\.(env_args|\w+_path|run_id|initialize_from|results_dir|behavior|name)$")
"""Keys whose values stay strings even if they look like numbers, such as ``run_id: 1.10``."""


class Flags(NamedTuple):
    """Parsed command line."""

    file: Path | None
    settings: Tree
    """Values of the flags that were given, by their dotted key in the trainer file."""
    deterministic: bool
    overrides: Sequence[str] = ()
    """Values of ``--set``."""


class _Parser(argparse.ArgumentParser):
    """Argument parser that raises ``UserError`` instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. --help lists the flags.")


def read_flags(arguments: Sequence[str], usage: str | None) -> Flags:
    """Parse the flags of ``mlagents-learn``, which set keys of the trainer file.

    :param usage: the description that ``--help`` prints
    """
    parser = _Parser(
        "python -m sb3_control.learn",
        description=usage,
        argument_default=argparse.SUPPRESS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("file", nargs="?", default=None, help="the trainer file")
    for key, field in fields(Options):
        if key in _FILE_ONLY_KEYS:
            continue
        leaf = key.rpartition(".")[2]
        flag = _FLAG_NAMES.get(leaf, leaf.replace("_", "-"))
        kwargs: Tree = {"action": "store_true"} if field.annotation is bool else {"metavar": leaf.upper()}
        kwargs |= {"nargs": argparse.REMAINDER} if leaf == "env_args" else {}
        default = f"(default: {field.default})" if field.default else ""
        parser.add_argument(f"--{flag}", dest=key, help=f"{_HELP.get(flag, '')} {default}".strip(), **kwargs)
    parser.add_argument("--deterministic", action="store_true", help="with --inference, do not sample")
    parser.add_argument(
        "--set", action="append", metavar="KEY=VALUE", help="set any option of sb3_control; may be repeated"
    )
    parser.add_argument("--torch", "--tensorflow", action="store_true", help="has no effect, as in ML-Agents")
    given = vars(parser.parse_args(arguments))
    given.pop("torch", None)
    file, deterministic = given.pop("file"), given.pop("deterministic", False)
    overrides = given.pop("set", [])
    if bare := [override for override in overrides if "=" not in override]:
        raise UserError(f"--set takes KEY=VALUE, such as --set eval.every=10, not {bare[0]!r}.")
    return Flags(file and Path(file).expanduser(), given, deterministic, rewrite(overrides))


@dataclass(frozen=True)
class TrainerFile:
    """Validated trainer file, with the flags and ``default_settings`` applied."""

    options: Options
    behaviors: dict[str, Trainer]
    default: Trainer | None
    """Trainer for the behaviors that are not listed."""
    overrides: Sequence[str] = ()

    def get_trainer(self, name: str) -> Trainer:
        """Return the trainer of a behavior, or the default one if the behavior is not listed."""
        if trainer := self.behaviors.get(name, self.default):
            return trainer
        listed = ", ".join(self.behaviors) or "none"
        raise UserError(
            f"The trainer file has no behavior {name} and no default_settings. It lists: {listed}."
        )

    def to_dict(self) -> Tree:
        """Return the whole file with its defaults filled in, as ``configuration.yaml`` stores it."""
        trainers = {name: trainer.model_dump(mode="json") for name, trainer in self.behaviors.items()}
        default = self.default and self.default.model_dump(mode="json")
        return self.options.model_dump(mode="json") | {"behaviors": trainers, "default_settings": default}


def read_trainer_file(flags: Flags) -> TrainerFile:
    """Read and validate the trainer file, if there is one. Flags override its values."""
    values = (read_yaml(flags.file, retag=_retag) if flags.file else None) or {}
    if not isinstance(values, dict):
        raise UserError(f"{flags.file} holds no settings.")
    if any(isinstance(section, dict) and "trainer" in section for section in values.values()):
        raise UserError(
            f"{flags.file} is for ML-Agents 0.16 or older. mlagents.trainers.upgrade_config converts it."
        )
    given = {key: value for key, value in values.items() if value is not None}
    options = validate(Options, merge(given, flags.settings))
    # If no behavior is listed, all of them train with the defaults.
    has_default = options.default_settings is not None or not (flags.file and options.behaviors)
    default = _parse_trainer(options.default_settings or {}, "default_settings.") if has_default else None
    inherited = default if options.default_settings else None
    behaviors = {
        name: _parse_trainer(_apply_defaults(inherited, section or {}), f"behaviors.{name}.")
        for name, section in options.behaviors.items()
    }
    return TrainerFile(options, behaviors, default, flags.overrides)


def _parse_trainer(values: Tree, prefix: str) -> Trainer:
    """Validate the settings of one trainer.

    :param prefix: the dotted key of these settings, for error messages
    """
    values = {key: value for key, value in values.items() if value is not None}
    if isinstance(signals := values.get("reward_signals"), dict):
        values["reward_signals"] = {
            name: _fix_signal(raw) for name, raw in signals.items() if raw is not None
        }
    if isinstance(kind := values.get("trainer_type"), str):
        values["trainer_type"] = kind.lower()
    trainer = validate(SacTrainer if values.get("trainer_type") == "sac" else Trainer, values, prefix)
    if not isinstance(params := trainer.hyperparameters, Ppo):
        return trainer
    # The other schedules default to that of the learning rate.
    schedules = {
        name: getattr(params, name) or params.learning_rate_schedule
        for name in ("beta_schedule", "epsilon_schedule")
    }
    return trainer.model_copy(update={"hyperparameters": params.model_copy(update=schedules)})


def _fix_signal(values: object) -> object:
    """Drop the null values of a reward signal, and translate ``encoding_size``."""
    if not isinstance(values, dict):
        return values
    given = {key: value for key, value in values.items() if value is not None}
    if "encoding_size" in given:  # The older name of hidden_units
        given.setdefault("network_settings", {"hidden_units": given["encoding_size"]})
    return given


def _retag(node: yaml.Node, key: str) -> None:
    """Adjust a YAML node so that names stay strings, and blank keys and signals get their defaults."""
    if isinstance(node, yaml.ScalarNode) and _TEXT_KEYS.search(key) and node.tag != f"{TAG}null":
        node.tag = f"{TAG}str"
    if isinstance(node, yaml.MappingNode):
        for index, (name, child) in enumerate(node.value):
            name.tag = name.tag if name.tag == f"{TAG}merge" else f"{TAG}str"
            if key.endswith(".reward_signals") and child.value == "":
                node.value[index] = name, yaml.MappingNode(f"{TAG}map", [])
        node.value = [pair for pair in node.value if pair[1].value != "" or key == "behaviors"]


def _apply_defaults(default: Trainer | None, section: Tree) -> Tree:
    """Merge a behavior's settings recursively over the default trainer.

    A behavior with another algorithm inherits only the hyperparameters that were set explicitly and that
    its own algorithm has.
    """
    if default is None:
        return section
    base = default.model_dump(exclude_none=True)
    is_sac = str(section.get("trainer_type", default.trainer_type)).lower() == "sac"
    if is_sac != (default.trainer_type == "sac"):
        known = type((SacTrainer if is_sac else Trainer)().hyperparameters).model_fields
        explicit = default.hyperparameters.model_dump(exclude_unset=True)
        base["hyperparameters"] = {key: value for key, value in explicit.items() if key in known}
    return _deep_merge(base, section)


def _deep_merge(base: Tree, overrides: Tree) -> Tree:
    result = dict(base)
    for key, value in overrides.items():
        both_dicts = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = _deep_merge(base[key], value) if both_dicts else value
    return result
