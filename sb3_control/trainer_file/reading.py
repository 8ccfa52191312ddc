"""This module reads a trainer file as ML-Agents does, but lets no misspelt key pass."""

import argparse
import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn

import yaml

from ..config.fields import Tree, fields, merged, validate
from ..config.yaml_file import TAG, read_yaml
from ..errors import UserError
from .settings import Options, Ppo, PpoTrainer, SacTrainer, Trainer

# MERGED: Each flag of ``mlagents-learn`` sets a key of the trainer file.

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


# MERGED: This module reads a trainer file as ML-Agents does, but lets no misspelt key pass.

_TEXT = re.compile(r"\.(env_args|\w+_path|run_id|initialize_from|results_dir|behavior|name)$")


@dataclass(frozen=True)
class TrainerFile:
    options: Options
    behaviors: dict[str, Trainer]
    default: Trainer | None
    """This serves the behaviours that are not listed."""

    def trainer_of(self, name: str) -> Trainer:
        if trainer := self.behaviors.get(name, self.default):
            return trainer
        listed = ", ".join(self.behaviors) or "none"
        raise UserError(
            f"The trainer file has no behaviour {name} and no default_settings. It lists: {listed}."
        )

    def filled_in(self) -> Tree:
        """Return the whole file with its defaults, as ``configuration.yaml`` has it."""
        trainers = {name: trainer.model_dump(mode="json") for name, trainer in self.behaviors.items()}
        default = self.default and self.default.model_dump(mode="json")
        return self.options.model_dump(mode="json") | {"behaviors": trainers, "default_settings": default}


def read_trainer_file(flags: Flags) -> TrainerFile:
    values = (read_yaml(flags.file, retag=_retag) if flags.file else None) or {}
    if not isinstance(values, dict):
        raise UserError(f"{flags.file} holds no settings.")
    if any(isinstance(section, dict) and "trainer" in section for section in values.values()):
        raise UserError(
            f"{flags.file} is for ML-Agents 0.16 or older. mlagents.trainers.upgrade_config converts it."
        )
    given = {key: value for key, value in values.items() if value is not None}
    options = validate(Options, merged(given, flags.settings))
    has_default = options.default_settings is not None or not (flags.file and options.behaviors)
    default = _trainer(options.default_settings or {}, "default_settings.") if has_default else None
    behaviors = {
        name: _trainer(_over(default if options.default_settings else None, own or {}), f"behaviors.{name}.")
        for name, own in options.behaviors.items()
    }
    return TrainerFile(options, behaviors, default)


def _trainer(values: Tree, place: str) -> Trainer:
    values = {key: value for key, value in values.items() if value is not None}
    if isinstance(signals := values.get("reward_signals"), dict):
        values["reward_signals"] = {name: _signal(own) for name, own in signals.items() if own is not None}
    if isinstance(kind := values.get("trainer_type"), str):
        values["trainer_type"] = kind.lower()
    trainer = validate(SacTrainer if values.get("trainer_type") == "sac" else PpoTrainer, values, place)
    if not isinstance(own := trainer.hyperparameters, Ppo):
        return trainer
    schedules = {
        name: getattr(own, name) or own.learning_rate_schedule
        for name in ("beta_schedule", "epsilon_schedule")
    }
    return trainer.model_copy(update={"hyperparameters": own.model_copy(update=schedules)})


def _signal(values: object) -> object:
    if not isinstance(values, dict):
        return values
    given = {key: value for key, value in values.items() if value is not None}
    if "encoding_size" in given:  # The older name of hidden_units
        given.setdefault("network_settings", {"hidden_units": given["encoding_size"]})
    return given


def _retag(node: yaml.Node, key: str) -> None:
    """Keep names as they were typed, and give a key or a signal with nothing after it its defaults."""
    if isinstance(node, yaml.ScalarNode) and _TEXT.search(key) and node.tag != f"{TAG}null":
        node.tag = f"{TAG}str"
    if isinstance(node, yaml.MappingNode):
        for index, (name, child) in enumerate(node.value):
            name.tag = name.tag if name.tag == f"{TAG}merge" else f"{TAG}str"
            if key.endswith(".reward_signals") and child.value == "":
                node.value[index] = name, yaml.MappingNode(f"{TAG}map", [])
        node.value = [pair for pair in node.value if pair[1].value != "" or key == "behaviors"]


def _over(default: Trainer | None, own: Tree) -> Tree:
    """A behaviour is merged over the defaults in depth. One of another algorithm takes those that it has."""
    if default is None:
        return own
    base = default.model_dump(exclude_none=True)
    is_sac = str(own.get("trainer_type", default.trainer_type)).lower() == "sac"
    if is_sac != (default.trainer_type == "sac"):
        known = type((SacTrainer if is_sac else PpoTrainer)().hyperparameters).model_fields
        typed = default.hyperparameters.model_dump(exclude_unset=True)
        base["hyperparameters"] = {key: value for key, value in typed.items() if key in known}
    return _deeply_merged(base, own)


def _deeply_merged(base: Tree, own: Tree) -> Tree:
    result = copy.deepcopy(base)
    for key, value in own.items():
        are_both_trees = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = _deeply_merged(base[key], value) if are_both_trees else value
    return result
