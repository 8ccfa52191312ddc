"""Hydra's config files, read as people write and save them."""

import contextlib
import posixpath
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from hydra._internal.core_plugins import (
    file_config_source,
    importlib_resources_config_source,
)
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from ..errors import UserError
from ..files import read_bytes
from . import net_arch
from .dialects import foreign_file
from .overrides import literal
from .schema import Config
from .tree import Tree, fields, flatten, merged, within
from .yaml_file import MAX_BYTES, read_yaml

CONF = "sb3_control.conf"
_RECIPES = ("general", "tuned")
_WHOLE_CONFIGS = ("experiment", *_RECIPES)
"""Groups whose files set any option, with or without Hydra's header."""
_ENV_AGAIN = "env/../env/"
"""How ``untuned.yaml`` names the env's file."""
_FREE = ("hydra", "env.kwargs", "env.reset_parameters")
"""Sections whose keys may have dots of their own."""
_COLLECTIONS = {key.rpartition(".")[0] for key, _ in fields(Config)} | {
    key for key, field in fields(Config) if field.default in ([], {})
}


# Hydra's workers register its sources anew, and accept only classes of the same names in their place.
class FileConfigSource(file_config_source.FileConfigSource):
    def load_config(self, config_path: str) -> ConfigResult:
        return _load(self, Path(self.path), self._normalize_file_name(config_path))


class ImportlibResourcesConfigSource(importlib_resources_config_source.ImportlibResourcesConfigSource):
    """Our folder is in the search path twice. At its end, it stands in for a tuned file that nobody has."""

    @property
    def _is_last_resort(self) -> bool:
        return self.path == CONF and self.provider.startswith("hydra.searchpath")

    def is_config(self, config_path: str) -> bool:
        if self._is_last_resort:
            return config_path.startswith("tuned/../tuned/")
        return super().is_config(config_path)

    def load_config(self, config_path: str) -> ConfigResult:
        if self.path != CONF:
            return super().load_config(config_path)
        name = "untuned.yaml" if self._is_last_resort else self._normalize_file_name(config_path)
        return _load(self, Path(str(files(CONF))), name)


@contextlib.contextmanager
def our_sources() -> Iterator[None]:
    Plugins.instance()  # which registers Hydra's own
    registry = SourcesRegistry.instance()
    before = registry.types
    registry.types = before | {"file": FileConfigSource, "pkg": ImportlibResourcesConfigSource}
    try:
        yield
    finally:
        registry.types = before


def _load(source: ConfigSource, folder: Path, name: str) -> ConfigResult:
    path, group = folder / posixpath.normpath(name), posixpath.dirname(posixpath.normpath(name))
    header = ConfigSource._get_header_dict(read_bytes(path, MAX_BYTES)[:512].decode("utf-8-sig", "replace"))
    if not header["package"] and group.partition("/")[0] in _WHOLE_CONFIGS:
        header["package"] = "_global_"
    is_repeated = name.startswith(_ENV_AGAIN)
    if not header["package"] and is_repeated:
        header["package"] = "env"
    package = (header["package"] or group).replace("/", ".").removeprefix("_global_").removeprefix(".")
    values = read_yaml(path, package)
    if isinstance(values, dict):
        if verdict := foreign_file(values):
            raise UserError(f"{path} is {verdict}")
        values = _with_widths_as_text(_tidy(values, package, path), package)
        if is_repeated:  # its choices of other groups have been made, and Hydra refuses a second
            values["defaults"] = [entry for entry in values.get("defaults", ()) if isinstance(entry, str)]
        if values and not package and group in _RECIPES:
            values["recipe"] = literal(f"{group}/{path.stem}")
    elif values is not None and not (isinstance(values, list) and package not in ("", "algo", "env")):
        raise UserError(f"{path} should hold options, as NAME: VALUE.")
    config = OmegaConf.create({} if values is None else values)
    return ConfigResult(source.provider, source.full_path(), config, header)


def _with_widths_as_text(values: Tree, section: str) -> Tree:
    if section and not net_arch.KEY.startswith(f"{section}."):
        return values
    key = net_arch.KEY.removeprefix(section).removeprefix(".")
    parts = flatten(values).items()
    widths = {name.removeprefix(f"{key}."): value for name, value in parts if name.startswith(f"{key}.")}
    return merged(values, {key: net_arch.as_text(widths)}) if widths else values


def _tidy(values: Tree, section: str, path: Path) -> Tree:
    """With dotted keys nested, and without sections whose lines are all commented out."""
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
