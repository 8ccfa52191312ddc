"""This module writes a study's best settings as an experiment file."""

from pathlib import Path

from .. import files, outputs
from ..config.code import named_code
from ..config.composition import groups_of
from ..config.overrides import literally
from ..config.roles import Role
from ..config.schema import Config, has_role, plain
from ..config.tree import Tree, flatten, merged
from ..config.yaml_file import as_yaml
from ..errors import UserError


def check_room(study: Path) -> None:
    """Refuse a directory, other than a study's, that has a file of one of our names."""
    files.check_writable(study / "study.db")
    ours = ("experiment/winner.yaml", "algo/winner.yaml", "trials.csv", "history.png", "importance.png")
    for name in () if (study / "study.db").exists() else ours:
        if (study / name).exists():
            raise UserError(f"{study / name} is not from a study there. Choose another study=DIR.")


def write_winner(config: Config, study: Path, origin: str) -> None:
    """Every setting that shapes learning, since an experiment inherits none of the tuned ones."""
    values = plain(config)
    settings = {
        key: literally(value) for key, value in flatten(values).items() if _shapes_learning(key, value)
    }
    groups = groups_of(values)
    if "algo._target_" in named_code(values) or groups.get("algo") != config.algo.name:
        groups["algo"] = "winner"  # No file of ours has this class's arguments.
        _write(study / "algo/winner.yaml", {"_target_": config.algo.target})
    defaults = [{f"override /{group}": name} for group, name in groups.items()]
    _write(
        study / "experiment/winner.yaml",
        {"defaults": defaults, **merged({}, settings)},
        f"# @package _global_\n# {origin}\n",
    )


def _shapes_learning(key: str, value: object) -> bool:
    if key in ("env.executable", "env.time_scale", "callbacks"):
        return bool(value)
    return not has_role(key, Role.RESUMABLE | Role.LABEL)


def _write(path: Path, values: Tree, header: str = "") -> None:
    outputs.write(path, header + as_yaml(values), outputs.ANY)
