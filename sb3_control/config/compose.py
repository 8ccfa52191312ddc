"""This module has Hydra compose ``conf/``, apart from any Hydra app that may be running."""

import contextlib
import posixpath
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import cast

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.core_plugins import (
    file_config_source,
)
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.basecontainer import BaseContainer

from ..errors import UserError
from ..utils.files import read_bytes
from . import overrides, overrides as net_arch
from .code import with_references
from .fields import Tree, fields, flatten, merged, within
from .overrides import GROUPS, key_of, literal
from .schema import Config, algo_info
from .yaml_file import MAX_BYTES, read_yaml

# MERGED: Hydra reads a user's config files through this source, which takes them as people write and sav

_RECIPES = ("general", "tuned")
_WHOLE_CONFIGS = ("experiment", *_RECIPES)
"""These are groups whose files set any option, with or without Hydra's header."""
_FREE = ("hydra", "env.kwargs", "env.reset_parameters")
"""These are sections whose keys may have dots of their own."""
_COLLECTIONS = {key.rpartition(".")[0] for key, _ in fields(Config)} | {
    key for key, field in fields(Config) if field.default in ([], {})
}


# Hydra's workers register its sources anew, and accept only classes of the same names in their place.
class FileConfigSource(file_config_source.FileConfigSource):
    def load_config(self, config_path: str) -> ConfigResult:
        return _load(self, Path(self.path), self._normalize_file_name(config_path))


def choose_general_recipe(paths: Sequence[str], experiment: str, algo: str, env: str) -> str:
    """Return the file of ``general`` that applies: the algorithm's, unless one of ``paths`` has a tuned file.

    ``conf/config.yaml`` calls this as a resolver, since a defaults list cannot fall back on another file.
    """
    search_path = ConfigSearchPathImpl()
    for path in (*paths, f"pkg://{CONF}"):
        search_path.append("sb3_control", path)
    is_tuned = ConfigRepository(search_path).config_exists(f"tuned/{algo}-{env}")
    return algo if experiment == "tuned" and not is_tuned else "none"


@contextlib.contextmanager
def hydra_extensions(overrides: Sequence[str], config_dir: str | Path | None) -> Iterator[None]:
    """Give Hydra our file source, and a recipe resolver that knows the user's folders.

    Hydra's launchers pass both on to their workers.
    """
    import_module(CONF)
    Plugins.instance()  # This registers Hydra's own sources.
    paths = [f"file://{Path(config_dir).expanduser().absolute()}"] if config_dir else []
    for override in overrides:
        if key_of(override) == "hydra.searchpath":
            paths += cast(list[str], OverridesParser.create().parse_override(override).value())
    is_chosen = "tuned" in map(key_of, overrides)
    registry = SourcesRegistry.instance()
    before = registry.types, BaseContainer._resolvers[RECIPE_RESOLVER]
    try:
        registry.types = registry.types | {"file": FileConfigSource}
        resolver = (lambda *_: "none") if is_chosen else partial(choose_general_recipe, paths)
        OmegaConf.register_new_resolver(RECIPE_RESOLVER, resolver, replace=True)
        yield
    finally:
        registry.types, BaseContainer._resolvers[RECIPE_RESOLVER] = before


def _load(source: ConfigSource, folder: Path, name: str) -> ConfigResult:
    path, group = folder / posixpath.normpath(name), posixpath.dirname(posixpath.normpath(name))
    header = ConfigSource._get_header_dict(read_bytes(path, MAX_BYTES)[:512].decode("utf-8-sig", "replace"))
    if not header["package"] and group.partition("/")[0] in _WHOLE_CONFIGS:
        header["package"] = "_global_"
    package = (header["package"] or group).replace("/", ".").removeprefix("_global_").removeprefix(".")
    values = read_yaml(path, package)
    if isinstance(values, dict):
        _refuse_other_tools(values, path)
        values = _with_widths_as_text(_tidy(values, package, path), package)
        if values and not package and group in _RECIPES:
            values["recipe"] = literal(f"{group}/{path.stem}")
    elif values is not None and not (isinstance(values, list) and package not in ("", "algo", "env")):
        raise UserError(f"{path} should hold options, as NAME: VALUE.")
    config = OmegaConf.create({} if values is None else values)
    return ConfigResult(source.provider, source.full_path(), config, header)


def _refuse_other_tools(values: Tree, path: Path) -> None:
    names = {str(key).rpartition(".")[2] for key in flatten(values) if not within(str(key), _FREE)}
    if "behaviors" in values or names & {"n_timesteps", "trainer_type"}:
        raise UserError(
            f"{path} is a file of RL Zoo or of mlagents-learn. For the first, see the table in "
            "docs/coming-from.md. python -m sb3_control.learn takes the second as it is."
        )


def _with_widths_as_text(values: Tree, section: str) -> Tree:
    if section and not overrides.NET_ARCH.startswith(f"{section}."):
        return values
    key = overrides.NET_ARCH.removeprefix(section).removeprefix(".")
    parts = flatten(values).items()
    widths = {name.removeprefix(f"{key}."): value for name, value in parts if name.startswith(f"{key}.")}
    return merged(values, {key: overrides.as_text(widths)}) if widths else values


def _tidy(values: Tree, section: str, path: Path) -> Tree:
    """Nest dotted keys, and drop sections whose lines are all commented out."""
    if within(section, _FREE):
        return values
    tidy: Tree = {}
    for name, value in values.items():
        if isinstance(name, str) and "." in name.strip("."):
            name, _, rest = name.partition(".")
            value = {rest: value}
        key = f"{section}.{name}".removeprefix(".")
        if key in ("algo", "env") and isinstance(value, str) and "${" not in value:
            raise UserError(f"In {path}, write `{key}: {value}` as `defaults: [override /{key}: {value}]`.")
        if isinstance(value, dict):
            value = _tidy(value, key, path)
        if value is not None or key not in (*_COLLECTIONS, "defaults"):
            _insert(tidy, name, value, key, path)
    return tidy


def _insert(section: Tree, name: str, value: object, key: str, path: Path) -> None:
    if name not in section:
        section[name] = value
    elif isinstance(value, dict) and isinstance(section[name], dict):
        for inner, item in value.items():
            _insert(section[name], inner, item, f"{key}.{inner}", path)
    else:
        raise UserError(f"In {path}, {key} is given twice.")


# MERGED: This module has Hydra compose ``conf/``, apart from any Hydra app that may be running.

CONF = "sb3_control.conf"
RECIPE_RESOLVER = "sb3_control.general_recipe"
VERSION_BASE = "1.3"
_composing = threading.RLock()


def compose(name: str, overrides: Sequence[str], config_dir: str | Path | None = None) -> DictConfig:
    """Compose ``conf/NAME.yaml``, with Hydra's own node.

    ``hydra.compose`` would need Hydra's one global instance, which the user's own app may hold.
    """
    with _composing, hydra_extensions(overrides, config_dir), contextlib.ExitStack() as undo:
        base = version.VersionBase.instance()
        undo.callback(setattr, base, "version_base", base.version_base)
        version.setbase(VERSION_BASE)
        setup_globals()
        search_path = create_config_search_path(f"pkg://{CONF}")
        if config_dir is not None:
            folder = Path(config_dir).expanduser().absolute()
            if not folder.is_dir():
                raise UserError(f"There is no config directory {config_dir}.")
            search_path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
        return ConfigLoaderImpl(search_path).load_configuration(
            name, list(overrides), RunMode.RUN, from_shell=False
        )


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
