"""This module reads a trainer file as ML-Agents does, but lets no misspelt key pass."""

import copy
import re
from dataclasses import dataclass

import yaml

from ..config.tree import Tree, merged, validate
from ..config.yaml_file import TAG, read_yaml
from ..errors import UserError
from .flags import Flags
from .settings import Options, Ppo, PpoTrainer, SacTrainer, Trainer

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
