"""A study's best settings as an experiment file."""

from pathlib import Path

import yaml

from .. import files
from ..config.code import named_code
from ..config.composition import groups_of
from ..config.overrides import literally
from ..config.resolve import OPERATIONAL
from ..config.schema import Config, plain
from ..config.tree import Tree, flatten, merged, within


def write_winner(config: Config, study: Path) -> None:
    """Every setting that shapes learning, since an experiment inherits none of the tuned ones."""
    values = plain(config)
    settings = {
        key: literally(value) for key, value in flatten(values).items() if _shapes_learning(key, value)
    }
    groups = groups_of(values)
    if "algo._target_" in named_code(values) or groups.get("algo") != config.algo.name:
        groups["algo"] = "winner"  # no file of ours has this class's arguments
        _write(study / "algo/winner.yaml", {"_target_": config.algo.target})
    defaults = [{f"override /{group}": name} for group, name in groups.items()]
    _write(
        study / "experiment/winner.yaml",
        {"defaults": defaults, **merged({}, settings)},
        "# @package _global_\n",
    )


def _shapes_learning(key: str, value: object) -> bool:
    if key in ("env.executable", "callbacks"):
        return bool(value)
    return not within(key, (*OPERATIONAL, "seed"))


def _write(path: Path, values: Tree, header: str = "") -> None:
    files.write_text(path, header + yaml.safe_dump(values, sort_keys=False))
