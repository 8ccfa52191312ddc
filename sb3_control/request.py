"""The arguments of the Python API as a composed config."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from . import functions
from .config.checks import check_solve_rule
from .config.complaints import explained
from .config.composition import compose, overridden, to_tree
from .config.effects import check_effective
from .config.overrides import from_values, key_of, prepare
from .config.resolve import parse, with_one_critic
from .config.schema import Config, plain
from .config.tree import Tree
from .errors import UserError
from .train import starts

Override = str | Mapping[str, object] | Config
"""``"algo=ppo"`` as on the command line, or ``{"algo.gamma": 0.9}``. A whole ``Config`` may come first."""


@dataclass(frozen=True)
class Request:
    values: Tree
    overrides: list[str]
    directory: Path | None = None
    """Hydra's choice. A ``Config`` was composed earlier, and has none."""

    @property
    def keys(self) -> set[str]:
        return set(map(key_of, self.overrides))

    @property
    def task_keys(self) -> set[str]:
        """As ``keys``, and a whole ``Config`` counts as a choice of env."""
        return self.keys if self.directory else self.keys | {"env"}

    def config(self) -> Config:
        if self.directory or "init_from" in self.keys:
            return starts.plan(self.values, self.overrides)
        config = parse(with_one_critic(self.values, self.keys))
        check_solve_rule(config.env)
        check_effective(config, self.keys)
        return config

    def run_directory(self, config: Config) -> Path:
        labels = re.sub(r"[^\w.-]", "-", f"{config.algo.name}_{config.env.name}")[:80]
        return self.directory or Path("outputs", f"{datetime.now():%Y-%m-%d_%H-%M-%S-%f}_{labels}")


def read(
    arguments: Sequence[Override], config_dir: str | Path | None, env: functions.EnvFunction | None
) -> Request:
    first = arguments[0] if arguments and isinstance(arguments[0], Config) else None
    overrides = [override for argument in arguments[first is not None :] for override in _spelt(argument)]
    keys, group = set(map(key_of, overrides)), []
    if env is not None and "resume" not in keys:  # a resumed run's task keeps its id
        overrides = _with_function(overrides, env, first)
        group = [] if "env" in keys else ["env=gym"]
    with explained():
        if first:
            return Request(overridden(plain(first), overrides), overrides)
        chosen = [*group, *overrides]
        composed = compose("config", [*starts.saved_choices(chosen), *chosen], config_dir)
        return Request(to_tree(composed), overrides, directory=Path(composed.hydra.run.dir))


def _spelt(argument: object) -> list[str]:
    if isinstance(argument, str):
        return prepare([argument])
    if isinstance(argument, Mapping):
        return list(from_values(argument))
    raise UserError(
        f"An override is a string such as 'algo=ppo' or a dict, each its own argument, not {argument!r:.60}. "
        "A Config may only come first."
    )


def _with_function(overrides: list[str], make: functions.EnvFunction, first: Config | None) -> list[str]:
    if first and first.env.is_function:
        return overrides
    if first and first.env.backend != "gymnasium":
        raise UserError(f"This Config is made for {first.env.name}. Give env= to configure() as well.")
    if any(key_of(override) == "env.id" for override in overrides):
        raise UserError("Give the task by its id or as env=FUNCTION, not both.")
    name, env_id = functions.function_id(make)
    return [*from_values({"env.name": name}), *overrides, *from_values({"env.id": env_id})]
