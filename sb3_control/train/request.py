"""Composition of a config from the arguments of the Python API."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from .. import envs
from ..config.commands import Tune
from ..config.compose import apply_overrides, compose, infer_groups, to_tree
from ..config.fields import Tree, is_under
from ..config.overrides import explain_errors, get_key, rewrite, to_overrides
from ..config.resolve import parse, prefer_typed
from ..config.schema import Config, to_dict
from ..config.validation import check_effective, check_solve_rule
from ..errors import UserError
from .plan import Plan, get_saved_groups, resolve

Override = str | Mapping[str, object] | Config
"""Override such as ``"algo=ppo"`` or ``{"algo.gamma": 0.9}``. The first may also be a whole ``Config``."""


@dataclass(frozen=True)
class Request:
    """Composed config values of an API call, and the overrides that produced them."""

    values: Tree
    overrides: list[str]
    directory: Path | None = None
    """Run directory that Hydra chose. None if a ``Config`` was given, which was composed earlier."""

    @property
    def keys(self) -> set[str]:
        """Keys that the overrides set."""
        return set(map(get_key, self.overrides))

    @property
    def env_keys(self) -> set[str]:
        """Like ``keys``, but a given ``Config`` counts as a choice of env."""
        return self.keys if self.directory else self.keys | {"env"}

    def plan(self) -> Plan:
        if self.directory or "init_from" in self.keys:
            return resolve(self.values, self.overrides)
        config = parse(prefer_typed(self.values, self.keys))
        check_solve_rule(config.env)
        check_effective(config, self.keys)
        return Plan.of(config)

    def run_directory(self, config: Config) -> Path:
        """Return Hydra's run directory, or else a new one named after the time, algorithm and env."""
        labels = re.sub(r"[^\w.-]", "-", f"{config.algo.name}_{config.env.name}")[:80]
        return self.directory or Path("outputs", f"{datetime.now():%Y-%m-%d_%H-%M-%S-%f}_{labels}")


def read_request(
    arguments: Sequence[Override], config_dir: str | Path | None, env: envs.EnvFunction | None
) -> Request:
    """Compose the config of a training run."""
    first, overrides, group = _split_arguments(arguments, env)
    with explain_errors():
        if first:
            return Request(apply_overrides(to_dict(first), overrides), overrides)
        chosen = [*group, *overrides]
        composed = compose("config", [*get_saved_groups(chosen), *chosen], config_dir)
        return Request(to_tree(composed), overrides, directory=Path(composed.hydra.run.dir))


def read_search_request(
    arguments: Sequence[Override], config_dir: str | Path | None, env: envs.EnvFunction | None
) -> Request:
    """Compose the config of a search, which has the search options next to the training options."""
    first, overrides, group = _split_arguments(arguments, env)
    with explain_errors(Tune):
        if first is None:
            chosen = [*group, *overrides]
            return Request(
                to_tree(compose("tune", [*get_saved_groups(chosen), *chosen], config_dir)), overrides
            )
        search = [override for override in overrides if is_under(get_key(override), tuple(Tune.model_fields))]
        groups = [f"{group}={name}" for group, name in infer_groups(to_dict(first)).items()]
        training = apply_overrides(
            to_dict(first), [override for override in overrides if override not in search]
        )
        return Request(to_tree(compose("tune", [*groups, *search], config_dir)) | training, overrides)


def _split_arguments(
    arguments: Sequence[Override], env: envs.EnvFunction | None
) -> tuple[Config | None, list[str], list[str]]:
    """Return the leading ``Config``, the overrides, and the ``env=`` choice that a function implies."""
    first = arguments[0] if arguments and isinstance(arguments[0], Config) else None
    overrides = [
        override for argument in arguments[1 if first else 0 :] for override in _to_overrides(argument)
    ]
    keys = set(map(get_key, overrides))
    if isinstance(env, str):
        return first, [*rewrite([f"env={env}"]), *overrides], []
    if env is None or "resume" in keys:  # A resumed run's env keeps its id.
        return first, overrides, []
    return first, _add_env_function(overrides, env, first), [] if "env" in keys else ["env=gym"]


def _to_overrides(argument: object) -> list[str]:
    """Convert one argument, a string or a dict, to command-line overrides."""
    if isinstance(argument, str):
        return rewrite([argument])
    if isinstance(argument, Mapping):
        return list(to_overrides(argument))
    raise UserError(
        f"An override is a string such as 'algo=ppo' or a dict, each its own argument, not {argument!r:.60}. "
        "A Config may only come first."
    )


def _add_env_function(overrides: list[str], make: envs.EnvFunction, first: Config | None) -> list[str]:
    """Add the overrides that select the env that ``make`` creates."""
    if first and first.env.is_function:
        return overrides
    if first and first.env.backend != "gymnasium":
        raise UserError(f"This Config is made for {first.env.name}. Give env= to configure() as well.")
    if any(get_key(override) == "env.id" for override in overrides):
        raise UserError("Give the env by its id or as env=FUNCTION, not both.")
    name, env_id = envs.function_id(make)
    return [
        *to_overrides({"env.name": name} | envs.unwrap_normalizer(make)[1]),
        *overrides,
        *to_overrides({"env.id": env_id}),
    ]
