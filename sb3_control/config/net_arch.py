"""This module carries ``net_arch={pi,qf}`` through Hydra, which cannot merge a dict into the list of an
earlier file.
"""

import json

from .tree import Tree

KEY = "algo.policy_kwargs.net_arch"
_BESIDE = "net_arch__"
"""This starts a key beside ``net_arch`` that holds what was typed: a part of the dict, or all of it."""


def as_text(widths: Tree) -> str:
    """Return the widths as text for a file. Text replaces a list, and a later list replaces it."""
    return json.dumps(widths)


def beside(key: str) -> str:
    """Return the key that stands for ``KEY`` or one below it."""
    return f"algo.policy_kwargs.{_BESIDE}{key.removeprefix(KEY).removeprefix('.')}"


def meant(key: str) -> str:
    return key.replace(_BESIDE, "net_arch.").removesuffix(".")


def restored(values: Tree) -> Tree:
    """Undo both, in place."""
    algo = values.get("algo")
    arguments = algo.get("policy_kwargs") if isinstance(algo, dict) else None
    if not isinstance(arguments, dict):
        return values
    if isinstance(text := arguments.get("net_arch"), str) and text.startswith('{"'):
        arguments["net_arch"] = json.loads(text)
    if _BESIDE in arguments:
        arguments["net_arch"] = arguments.pop(_BESIDE)
    for name in [name for name in arguments if str(name).startswith(_BESIDE)]:
        widths = arguments.get("net_arch")
        widths = widths if isinstance(widths, dict) else {"pi": widths}
        arguments["net_arch"] = widths | {name.removeprefix(_BESIDE): arguments.pop(name)}
    return values
