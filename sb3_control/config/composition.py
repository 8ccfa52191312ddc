"""This module has Hydra compose ``conf/``, apart from any Hydra app that may be running."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from importlib.resources import files
from pathlib import Path

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from ..errors import UserError
from . import net_arch
from .algorithms import algo_info
from .overrides import GROUPS, key_of, quoted
from .references import with_references
from .sources import our_sources
from .tree import Tree, flatten, merged

CONF = "sb3_control.conf"
VERSION_BASE = "1.3"
_composing = threading.RLock()


def compose(name: str, overrides: Sequence[str], config_dir: str | Path | None = None) -> DictConfig:
    """Compose ``conf/NAME.yaml``, with Hydra's own node."""
    recipe = general_recipe(overrides, config_dir) if name in ("config", "tune") else []
    with _loader(config_dir) as loader:
        return loader.load_configuration(name, [*recipe, *overrides], RunMode.RUN, from_shell=False)


def general_recipe(overrides: Sequence[str], config_dir: str | Path | None) -> list[str]:
    """Return the override that chooses the general recipe, if no tuned file or experiment applies."""
    keys = set(map(key_of, overrides))
    if keys & {"general", "tuned"}:
        return []
    choices = tuple(override for override in overrides if key_of(override) in (*GROUPS, "hydra.searchpath"))
    if config_dir is None and "hydra.searchpath" not in keys:
        return list(_our_general_recipe(choices))
    return _general_recipe(choices, config_dir)


def _general_recipe(overrides: tuple[str, ...], config_dir: str | Path | None = None) -> list[str]:
    with _loader(config_dir) as loader:
        chosen = loader.compute_defaults_list("config", list(overrides), RunMode.RUN)
    choices = chosen.overrides.known_choices
    is_tuned = any(str(entry.config_path).startswith("tuned/") for entry in chosen.defaults)
    if is_tuned or choices["experiment"] != "tuned" or not choices["algo"]:
        return []
    return [f"general={quoted(str(choices['algo']))}"]


_our_general_recipe = cache(_general_recipe)
"""Our own files do not change, unlike those in a user's directory."""


@contextlib.contextmanager
def _loader(config_dir: str | Path | None) -> Iterator[ConfigLoader]:
    """``hydra.compose`` would need Hydra's one global instance, which the user's own app may hold."""
    with _composing, _our_version_base(), our_sources():
        import_module(CONF)
        setup_globals()
        search_path = create_config_search_path(f"pkg://{CONF}")
        if config_dir is not None:
            folder = Path(config_dir).expanduser().absolute()
            if not folder.is_dir():
                raise UserError(f"There is no config directory {config_dir}.")
            search_path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
        yield ConfigLoaderImpl(search_path)


@contextlib.contextmanager
def _our_version_base() -> Iterator[None]:
    base = version.VersionBase.instance()
    before = base.version_base
    version.setbase(VERSION_BASE)
    try:
        yield
    finally:
        base.version_base = before


def to_tree(composed: DictConfig) -> Tree:
    """Return our options as plain data."""
    ours = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    return net_arch.restored(_resolved(ours))


def _resolved(config: DictConfig) -> Tree:
    return with_references(_plain(config, resolve=True), _plain(config, resolve=False))


def _plain(config: DictConfig, resolve: bool) -> Tree:
    values = OmegaConf.to_container(config, resolve=resolve, throw_on_missing=True)
    assert isinstance(values, dict)
    return {str(key): value for key, value in values.items()}


def overridden(values: Tree, overrides: Sequence[str]) -> Tree:
    """Return ``values``, which are composed already, with these overrides."""
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        key, value = override.key_or_group, override.value()
        if override.is_sweep_override() or override.is_delete() or (key in GROUPS and isinstance(value, str)):
            raise UserError(f"{override.input_line} cannot change a finished Config. Give it to configure().")
        resolved = _resolved(OmegaConf.create(merged({}, {key: value})))
        values = merged(values, flatten(resolved) or {key: value})
    return net_arch.restored(values)


def choices(group: str) -> list[str]:
    names = (file.name for file in (files(CONF) / group).iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def groups_of(config: Tree) -> dict[str, str]:
    """Return the ``algo`` and ``env`` files that have the keys of this resolved config."""
    values = flatten(config)
    algo = algo_info(str(values.get("algo._target_")), {key.removeprefix("algo.") for key in values}).name
    env = values.get("env.name")
    if env not in choices("env"):
        env = "gym" if values.get("env.id") else "unity"
    return {"algo": algo, "env": env} if algo else {"env": env}
