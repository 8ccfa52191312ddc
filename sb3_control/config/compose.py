"""Compose ``conf/`` with Hydra, independently of any Hydra app that is running."""

import contextlib
import json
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
from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.basecontainer import BaseContainer

from ..errors import UserError
from ..utils.files import read_bytes
from .code import restore_references
from .fields import Tree, fields, flatten, is_under, merge
from .overrides import GROUPS, NET_ARCH, decode_net_arch, escape, get_key
from .schema import Config, get_algo_info
from .yaml_file import MAX_BYTES, read_yaml

CONF = "sb3_control.conf"
RECIPE_RESOLVER = "sb3_control.general_recipe"
VERSION_BASE = "1.3"
_compose_lock = threading.RLock()
_RECIPES = ("general", "tuned")
_WHOLE_CONFIGS = ("experiment", *_RECIPES)
"""Groups whose files can set any option, with or without Hydra's ``@package _global_`` header."""
_FREE_FORM = ("hydra", "env.kwargs", "env.reset_parameters")
"""Sections whose keys may themselves contain dots."""
_COLLECTIONS = {key.rpartition(".")[0] for key, _ in fields(Config)} | {
    key for key, field in fields(Config) if field.default in ([], {})
}
"""Keys of the sections, and of the options that default to an empty list or dict."""


class FileConfigSource(file_config_source.FileConfigSource):
    """Hydra's source for the user's config files, tolerant of how people write and save YAML.

    It keeps Hydra's class name: workers register the sources again, and accept a replacement only if it has
    the same name.
    """

    def load_config(self, config_path: str) -> ConfigResult:
        name = posixpath.normpath(self._normalize_file_name(config_path))
        path, group = Path(self.path, name), posixpath.dirname(name)
        header = self._get_header_dict(read_bytes(path, MAX_BYTES)[:512].decode("utf-8-sig", "replace"))
        if not header["package"] and group.partition("/")[0] in _WHOLE_CONFIGS:
            header["package"] = "_global_"
        package = (header["package"] or group).replace("/", ".").removeprefix("_global_").removeprefix(".")
        values = read_yaml(path, package)
        if isinstance(values, dict):
            _refuse_other_tools(values, path)
            values = _encode_net_arch(_nest_keys(values, package, path), package)
            if values and not package and group in _RECIPES:
                values["recipe"] = escape(f"{group}/{path.stem}")
        elif values is not None and not (isinstance(values, list) and package not in ("", "algo", "env")):
            raise UserError(f"{path} should hold options, as NAME: VALUE.")
        config = OmegaConf.create({} if values is None else values)
        return ConfigResult(self.provider, self.full_path(), config, header)


def choose_general_recipe(paths: Sequence[str], experiment: str, algo: str, env: str) -> str:
    """Return the ``general`` file that applies: the algorithm's, or ``none`` if there is a tuned file.

    ``conf/config.yaml`` calls this as a resolver, since a defaults list cannot fall back on another file.

    :param paths: the user's config search paths, which are searched along with ``conf/``
    """
    search_path = ConfigSearchPathImpl()
    for path in (*paths, f"pkg://{CONF}"):
        search_path.append("sb3_control", path)
    is_tuned = ConfigRepository(search_path).config_exists(f"tuned/{algo}-{env}")
    return algo if experiment == "tuned" and not is_tuned else "none"


@contextlib.contextmanager
def hydra_extensions(overrides: Sequence[str], config_dir: str | Path | None) -> Iterator[None]:
    """Temporarily install our file source, and a recipe resolver that searches the user's directories.

    Hydra's launchers pass both on to their workers.
    """
    import_module(CONF)
    Plugins.instance()  # Registers Hydra's own sources.
    paths = [f"file://{Path(config_dir).expanduser().absolute()}"] if config_dir else []
    for override in overrides:
        if get_key(override) == "hydra.searchpath":
            paths += cast(list[str], OverridesParser.create().parse_override(override).value())
    has_tuned_override = "tuned" in map(get_key, overrides)
    registry = SourcesRegistry.instance()
    previous = registry.types, BaseContainer._resolvers[RECIPE_RESOLVER]
    try:
        registry.types = registry.types | {"file": FileConfigSource}
        resolver = (lambda *_: "none") if has_tuned_override else partial(choose_general_recipe, paths)
        OmegaConf.register_new_resolver(RECIPE_RESOLVER, resolver, replace=True)
        yield
    finally:
        registry.types, BaseContainer._resolvers[RECIPE_RESOLVER] = previous


def _refuse_other_tools(values: Tree, path: Path) -> None:
    names = {str(key).rpartition(".")[2] for key in flatten(values) if not is_under(str(key), _FREE_FORM)}
    if "behaviors" in values or names & {"n_timesteps", "trainer_type"}:
        raise UserError(
            f"{path} is a file of RL Zoo or of mlagents-learn. For the first, see the table in "
            "docs/coming-from.md. python -m sb3_control.learn takes the second as it is."
        )


def _encode_net_arch(values: Tree, section: str) -> Tree:
    """Return ``values`` with a ``net_arch`` dict encoded as JSON, which ``decode_net_arch`` undoes.

    Hydra cannot merge a dict into the list of an earlier file, but a string and a list replace each other.
    """
    if section and not NET_ARCH.startswith(f"{section}."):
        return values
    key = NET_ARCH.removeprefix(section).removeprefix(".")
    parts = flatten(values).items()
    widths = {name.removeprefix(f"{key}."): value for name, value in parts if name.startswith(f"{key}.")}
    return merge(values, {key: json.dumps(widths)}) if widths else values


def _nest_keys(values: Tree, section: str, path: Path) -> Tree:
    """Nest dotted keys, and drop sections whose lines are all commented out."""
    if is_under(section, _FREE_FORM):
        return values
    nested: Tree = {}
    for name, value in values.items():
        if isinstance(name, str) and "." in name.strip("."):
            name, _, rest = name.partition(".")
            value = {rest: value}
        key = f"{section}.{name}".removeprefix(".")
        if key in ("algo", "env") and isinstance(value, str) and "${" not in value:
            raise UserError(f"In {path}, write `{key}: {value}` as `defaults: [override /{key}: {value}]`.")
        if isinstance(value, dict):
            value = _nest_keys(value, key, path)
        if value is not None or key not in (*_COLLECTIONS, "defaults"):
            _insert(nested, name, value, key, path)
    return nested


def _insert(section: Tree, name: str, value: object, key: str, path: Path) -> None:
    """Add a value to a section, merging dicts and refusing duplicate keys."""
    if name not in section:
        section[name] = value
    elif isinstance(value, dict) and isinstance(section[name], dict):
        for inner, item in value.items():
            _insert(section[name], inner, item, f"{key}.{inner}", path)
    else:
        raise UserError(f"In {path}, {key} is given twice.")


def compose(name: str, overrides: Sequence[str], config_dir: str | Path | None = None) -> DictConfig:
    """Compose ``conf/NAME.yaml``, including the ``hydra`` node.

    ``hydra.compose`` would need Hydra's global instance, which the user's own app may hold.
    """
    with _compose_lock, hydra_extensions(overrides, config_dir), contextlib.ExitStack() as undo:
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
        loader = ConfigLoaderImpl(search_path)
        return loader.load_configuration(name, list(overrides), RunMode.RUN, from_shell=False)


def to_tree(composed: DictConfig) -> Tree:
    """Return the resolved options as plain data, without the ``hydra`` node."""
    options = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    return decode_net_arch(_resolve(options))


def _resolve(config: DictConfig) -> Tree:
    """Resolve interpolations, but keep the references to environment variables in arguments."""
    resolved = cast(Tree, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    raw = cast(Tree, OmegaConf.to_container(config, throw_on_missing=True))
    return {str(key): value for key, value in restore_references(resolved, raw).items()}


def apply_overrides(values: Tree, overrides: Sequence[str]) -> Tree:
    """Apply overrides to values that are already composed."""
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        key, value = override.key_or_group, override.value()
        if override.is_sweep_override() or override.is_delete() or (key in GROUPS and isinstance(value, str)):
            raise UserError(f"{override.input_line} cannot change a finished Config. Give it to configure().")
        resolved = _resolve(OmegaConf.create(merge({}, {key: value})))
        values = merge(values, flatten(resolved) or {key: value})
    return decode_net_arch(values)


def list_choices(group: str) -> list[str]:
    """Return the names of the built-in files of a config group."""
    names = (file.name for file in (files(CONF) / group).iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def infer_groups(config: Tree) -> dict[str, str]:
    """Return the ``algo`` and ``env`` files that provide the keys of a resolved config."""
    values = flatten(config)
    algo = get_algo_info(str(values.get("algo._target_")), {key.removeprefix("algo.") for key in values}).name
    env = values.get("env.name")
    if env not in list_choices("env"):
        env = "gym" if values.get("env.id") else "unity"
    return {"algo": algo, "env": env} if algo else {"env": env}
