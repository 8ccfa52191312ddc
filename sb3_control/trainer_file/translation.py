"""A trainer file and its flags become the config of an ordinary run."""

import re
import secrets
from collections.abc import Iterator
from pathlib import Path

from ..config.behaviors import all_configs
from ..config.resolve import parse
from ..config.schema import TRAINER_FILE, Config
from ..config.tree import Tree, defaults, flatten, leaves, merged
from ..errors import UserError
from ..runs.directory import CHECKPOINTS, STATE, SUMMARY
from .parameters import parameters_of
from .reading import TrainerFile
from .settings import EnvSettings, Trainer
from .trainers import differences, settings_of

UNLIMITED = 10**9


def config_of(file: TrainerFile, seed: int | None, more: Tree, with_init_paths: bool = False) -> Config:
    """``seed`` serves unless the file or a flag gives one. ``more`` has further options by dotted key."""
    usual, given = defaults(Config), file.options.env_settings.seed
    base = settings_of(file.default or next(iter(file.behaviors.values()), Trainer()))
    undone = {key: value for key, value in flatten(usual).items() if key in base}
    behaviors = {name: merged({}, undone | settings_of(trainer)) for name, trainer in file.behaviors.items()}
    if with_init_paths:
        more = more | _start_of(file.default)
        behaviors = {name: own | _start_of(file.behaviors[name]) for name, own in behaviors.items()}
    values = {
        "seed": given if given >= 0 else secrets.randbelow(10_000) if seed is None else seed,
        "device": file.options.torch_settings.device or "auto",
        "console": "plain" if file.options.debug else "quiet",
        "recipe": TRAINER_FILE,
        "behaviors": behaviors,
    }
    config = parse(merged(usual, base | values | _of_the_player(file) | parameters_of(file) | more))
    all_configs(config)
    return config


def _start_of(trainer: Trainer | None) -> Tree:
    """Return the options for an ``init_path``, which is a run of ours or one of its checkpoints."""
    if not (trainer and trainer.init_path):
        return {}
    path = Path(trainer.init_path).expanduser()
    within_run = rf"(.*?)(?:/{CHECKPOINTS}/(best|last|step-\d+)(?:\.pt|/{STATE})?)?"
    match = re.fullmatch(within_run, path.absolute().as_posix(), re.DOTALL)
    if not (match and path.exists() and Path(match[1], SUMMARY).is_file()):
        raise UserError(
            f"init_path: {path} is no checkpoint of sb3_control, such as results/RUN/checkpoints/last.pt."
        )
    return {"init_from": match[1], "init_checkpoint": match[2] or "last"}


def _of_the_player(file: TrainerFile) -> Tree:
    own, engine = file.options.env_settings, file.options.engine_settings
    values: Tree = {
        "name": "unity",
        "executable": own.env_path,
        "editor": not own.env_path,
        "protocol": "auto" if own.env_path else "mlagents",
        "players": own.num_envs,
        "num_areas": own.num_areas,
        "timeout": own.timeout_wait,
        "time_scale": engine.time_scale,
        "engine": engine.model_dump(exclude={"time_scale", "no_graphics", "no_graphics_monitor"}),
    }
    if own.env_path:
        values |= {
            "arguments": own.env_args or [],
            "headless": engine.no_graphics and "always",
            "port": None if own.base_port == EnvSettings().base_port else own.base_port,
            "max_restarts": UNLIMITED if own.max_lifetime_restarts < 0 else own.max_lifetime_restarts,
        }
    return {f"env.{key}": value for key, value in values.items()}


def notes(file: TrainerFile, deterministic: bool) -> Iterator[str]:
    """Yield what has no effect, or another than in ML-Agents."""
    trainers = file.behaviors | ({"default_settings": file.default} if file.default else {})
    said: dict[str, list[str]] = {}
    for name, trainer in trainers.items():
        for sentence in differences(trainer):
            said.setdefault(sentence, []).append(name)
    yield from (f"{', '.join(names)}: {sentence}" for sentence, names in said.items())
    options = file.options
    own, usual, of_a_build = (
        options.env_settings,
        EnvSettings(),
        ("env_args", "base_port", "max_lifetime_restarts"),
    )
    keys = ("restarts_rate_limit_n", "restarts_rate_limit_period_s", *(() if own.env_path else of_a_build))
    idle = {key: getattr(own, key) != getattr(usual, key) for key in keys} | {
        "no_graphics": options.engine_settings.no_graphics and not own.env_path,
        "no_graphics_monitor": options.engine_settings.no_graphics_monitor,
        "train_model": options.checkpoint_settings.train_model,
        "deterministic, outside --inference": deterministic and not options.checkpoint_settings.inference,
        "a sampler's own seed": any(
            key.endswith(".seed") and value != -1
            for key, value in leaves(options.environment_parameters or {})
        ),
    }
    if names := [name for name, is_given in idle.items() if is_given]:
        yield f"These have no effect: {', '.join(names)}."
