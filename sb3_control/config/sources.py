"""Hydra reads a user's config files through this source, which takes them as people write and save them."""

import contextlib
import posixpath
from collections.abc import Iterator
from pathlib import Path

from hydra._internal.core_plugins import (
    file_config_source,
)
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from ..errors import UserError
from ..files import read_bytes
from . import net_arch
from .overrides import literal
from .schema import Config
from .tree import Tree, fields, flatten, merged, within
from .yaml_file import MAX_BYTES, read_yaml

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


@contextlib.contextmanager
def our_sources() -> Iterator[None]:
    Plugins.instance()  # This registers Hydra's own sources.
    registry = SourcesRegistry.instance()
    before = registry.types
    registry.types = before | {"file": FileConfigSource}
    try:
        yield
    finally:
        registry.types = before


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
    if section and not net_arch.KEY.startswith(f"{section}."):
        return values
    key = net_arch.KEY.removeprefix(section).removeprefix(".")
    parts = flatten(values).items()
    widths = {name.removeprefix(f"{key}."): value for name, value in parts if name.startswith(f"{key}.")}
    return merged(values, {key: net_arch.as_text(widths)}) if widths else values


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
