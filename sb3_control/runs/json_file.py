"""``summary.json`` and ``meta.json``."""

import json
from pathlib import Path

from ..config.tree import Tree
from ..config.yaml_file import MAX_BYTES, MAX_DEPTH
from ..files import Damaged, read_bytes

_KINDS: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("status", "wandb_id"), str),
    **dict.fromkeys(("episodes", "env_steps", "wall_seconds"), (int, float)),
    **dict.fromkeys(
        ("solved_episode", "first_episode_at_threshold", "window_mean"), (int, float, type(None))
    ),
    **dict.fromkeys(("wandb_step", "wandb_episode"), int),
    **dict.fromkeys(("wandb_unsent", "findings"), list),
    "variables": dict,
    **dict.fromkeys(("non_finite_lives", "non_finite_values"), int),
}
"""Of the entries that we compute with."""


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
    for key, kind in _KINDS.items():
        if key in values and not isinstance(values[key], kind):
            raise Damaged(f"{path} has {values[key]!r:.40} for {key}.")
    return values


def _depth(values: Tree) -> int:
    depth = 0
    level: list[object] = [values]
    while level := [item for item in level if isinstance(item, dict | list)]:
        level = [inner for item in level for inner in (item.values() if isinstance(item, dict) else item)]
        depth += 1
    return depth
