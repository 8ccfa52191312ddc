"""Hydra's composition of ``conf/``, apart from any Hydra app that may be running."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.resources import files
from pathlib import Path

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from ..errors import UserError
from . import net_arch
from .overrides import GROUPS
from .references import with_references
from .sources import CONF as CONF
from .sources import our_sources
from .tree import Tree, flatten, merged

VERSION_BASE = "1.3"
_FAMILIES = {
    "algo.policy_kwargs.n_atoms": "d4pg",
    "algo.top_quantiles_to_drop_per_net": "tqc",
    "algo.policy_delay": "td3",
    "algo.target_entropy": "sac",
    "algo.buffer_size": "ddpg",
    "algo.n_epochs": "ppo",
    "algo.cg_max_steps": "trpo",
    "algo.use_rms_prop": "a2c",
}
"""The first of these keys that a config has tells which of our files its algorithm's came from."""
_composing = threading.RLock()


def compose(name: str, overrides: Sequence[str], config_dir: str | Path | None = None) -> DictConfig:
    """``conf/NAME.yaml``, with Hydra's own node. ``hydra.compose`` would need Hydra's one global instance."""
    with _composing, _our_version_base(), our_sources():
        import_module(CONF)
        setup_globals()
        search_path = create_config_search_path(f"pkg://{CONF}")
        if config_dir is not None:
            folder = Path(config_dir).expanduser().absolute()
            if not folder.is_dir():
                raise UserError(f"There is no config directory {config_dir}.")
            search_path.prepend("command-line", f"file://{folder}", SearchPathQuery(provider="schema"))
        loader = ConfigLoaderImpl(search_path)
        return loader.load_configuration(name, list(overrides), RunMode.RUN, from_shell=False)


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
    """Our options as plain data."""
    ours = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    return net_arch.restored(_resolved(ours))


def _resolved(config: DictConfig) -> Tree:
    return with_references(_plain(config, resolve=True), _plain(config, resolve=False))


def _plain(config: DictConfig, resolve: bool) -> Tree:
    values = OmegaConf.to_container(config, resolve=resolve, throw_on_missing=True)
    assert isinstance(values, dict)
    return {str(key): value for key, value in values.items()}


def overridden(values: Tree, overrides: Sequence[str]) -> Tree:
    """``values``, which are composed already, with these overrides."""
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
    """The ``algo`` and ``env`` files that have the keys of this resolved config."""
    values = flatten(config)
    algo = str(values.get("algo._target_")).rpartition(".")[2].lower()
    if algo not in choices("algo"):
        algo = next((name for key, name in _FAMILIES.items() if key in values), "")
    env = values.get("env.name")
    if env not in choices("env"):
        env = "gym" if values.get("env.id") else "unity"
    return {"algo": algo, "env": env} if algo else {"env": env}
