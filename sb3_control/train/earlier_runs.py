"""A run, sweep or study that began before there were general recipes goes on as it began, without one."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from ..config.composition import compose, to_tree
from ..config.overrides import key_of
from ..config.tree import Tree, flatten, merged, within
from ..errors import UserError
from ..runs.directory import CONFIG, Run


def as_begun(values: Tree, overrides: Sequence[str], folder: Path) -> Tree:
    """The composed ``values`` for more work in ``folder``."""
    group, _, algo = str(values.get("recipe")).partition("/")
    if group != "general" or not _began_without(folder, values["env"]["id"]):
        return values
    with_recipe, without = (
        flatten(to_tree(compose("config", [f"algo={algo}", "env=gym", f"experiment={experiment}"])))
        for experiment in ("tuned", "none")
    )
    typed, ours = tuple(set(map(key_of, overrides)) - {"algo", "env"}), flatten(values)
    of_recipe = [key for key, value in with_recipe.items() if without[key] != value == ours.get(key, ...)]
    return merged(values, {key: without[key] for key in of_recipe if not within(key, typed)})


def _began_without(folder: Path, task: object) -> bool:
    for pattern in (CONFIG, f"*/{CONFIG}", f"trial-*/seed-*/{CONFIG}"):
        for path in folder.glob(pattern):
            with contextlib.suppress(UserError):
                saved = flatten(Run(path.parent).config())
                if saved.get("recipe") is None and saved.get("env.id") == task:
                    return True
    return False
