"""This module reads ``summary.json`` and ``meta.json``."""

import json
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from ..config.tree import Tree
from ..config.yaml_file import MAX_BYTES, MAX_DEPTH
from ..files import Damaged, read_bytes


class _Entries(BaseModel):
    """We compute with these entries. A file may lack any of them, and may have others."""

    model_config = ConfigDict(strict=True)

    status: str = ""
    episodes: float = 0
    env_steps: float = 0
    wall_seconds: float = 0
    solved_episode: float | None = None
    first_episode_at_threshold: float | None = None
    window_mean: float | None = None
    non_finite_lives: int = 0
    non_finite_values: int = 0
    findings: list[object] = []
    variables: Tree = {}
    wandb_id: str = ""
    wandb_step: int = 0
    wandb_episode: int = 0
    wandb_unsent: list[object] = []


def read_json(path: Path) -> Tree:
    too_deep = Damaged(f"{path} nests deeper than the limit of {MAX_DEPTH} levels.")
    try:
        values = json.loads(read_bytes(path, MAX_BYTES))
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Damaged(f"Cannot read {path}: {error}.") from None
    if not isinstance(values, dict):
        raise Damaged(f"{path} holds no named values.")
    if _depth(values) > MAX_DEPTH:
        raise too_deep
    try:
        _Entries.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise Damaged(f"{path} has {problem['input']!r:.40} for {problem['loc'][0]}.") from None
    return values


def _depth(values: Tree) -> int:
    depth = 0
    level: list[object] = [values]
    while level := [item for item in level if isinstance(item, dict | list)]:
        level = [inner for item in level for inner in (item.values() if isinstance(item, dict) else item)]
        depth += 1
    return depth
