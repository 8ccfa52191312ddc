"""A run, sweep or study goes on with the defaults under which it began."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from ..config.composition import compose, to_tree
from ..config.overrides import key_of
from ..config.schema import Config
from ..config.tree import Tree, defaults, flatten, merged, within
from ..errors import UserError
from ..runs.directory import CONFIG, Run

_CHANGED_DEFAULTS = ("env.group_reward", "eval.seed")


def as_begun(values: Tree, overrides: Sequence[str], folder: Path, also: tuple[str, ...] = ()) -> Tree:
    """The composed ``values`` for more work in ``folder``.

    :param also: further options that its runs settle, unless they are given
    """
    ours, usual = flatten(values), flatten(defaults(Config))
    earlier = (saved for saved in _configs(folder) if saved.get("env.id") == ours["env.id"])
    first = next(earlier, None)
    if first is None:
        return values
    left_open = [key for key in (*_CHANGED_DEFAULTS, *also) if ours[key] == usual[key]]
    changes = {key: first.get(key, usual[key]) for key in left_open}
    group, _, algo = str(ours.get("recipe")).partition("/")
    if group == "general" and any(saved.get("recipe") is None for saved in chain([first], earlier)):
        changes |= _without_recipe(ours, algo)
    typed = tuple(set(map(key_of, overrides)) - {"algo", "env"})
    return merged(values, {key: value for key, value in changes.items() if not within(key, typed)})


def _without_recipe(ours: Tree, algo: str) -> Tree:
    """What undoes a general recipe, for work that began before there were any."""
    with_recipe, without = (
        flatten(to_tree(compose("config", [f"algo={algo}", "env=gym", f"experiment={experiment}"])))
        for experiment in ("tuned", "none")
    )
    of_recipe = [key for key, value in with_recipe.items() if without[key] != value == ours.get(key, ...)]
    return {key: without[key] for key in of_recipe}


def _configs(folder: Path) -> Iterator[Tree]:
    for pattern in (CONFIG, f"*/{CONFIG}", f"trial-*/seed-*/{CONFIG}"):
        for path in sorted(folder.glob(pattern)):
            with contextlib.suppress(UserError):
                yield flatten(Run(path.parent).config())
