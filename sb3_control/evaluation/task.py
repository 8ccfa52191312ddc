"""This module chooses the task on which a policy is evaluated."""

from collections.abc import Collection

from .. import wrappers
from ..config.checks import env_problems
from ..config.commands import Enjoy
from ..config.effects import check_effective_in_play
from ..config.env import FUNCTIONS, Env
from ..config.schema import task_keys
from ..config.tree import Tree, flatten, merged, validate, within
from ..errors import UserError, refuse
from ..functions import is_same_task
from ..policy.policy import Policy


def choose_env(policy: Policy, composed: Tree, keys: Collection[str], options: Enjoy) -> Env:
    """Return the task of the policy's own run, or the composed one; ``keys`` are the options that the user
    set.
    """
    typed = tuple(key for key in keys if key.startswith("env."))
    if policy.config:
        _check_of_the_task(keys)
    changes = {key: value for key, value in flatten(composed, "env.").items() if within(key, typed)}
    if policy.frames > 1:
        changes.setdefault("env.frame_stack", policy.frames)
    env = validate(Env, merged({"env": _base(policy, composed, keys)}, changes)["env"], "env.")
    if env.backend == "Unity":
        env = _for_watching(env, keys, options)
    refuse(env_problems(env))
    check_effective_in_play(env, typed)
    return env


def _check_of_the_task(keys: Collection[str]) -> None:
    for key in sorted(keys):
        if not within(key, ("env", "experiment", "episodes", "seed")):
            raise UserError(f"{key} has no effect on a policy that is trained already.")


def _base(policy: Policy, composed: Tree, keys: Collection[str]) -> Tree:
    if policy.config is None:
        return composed
    own = policy.config.env
    is_same = is_same_task(own.id, composed["id"])
    is_chosen = bool({"env", "experiment"} & set(keys))
    if is_chosen or (str(composed["id"]).startswith(f"{FUNCTIONS}/") and own.backend != "gymnasium"):
        # The policy knows observations only as its wrappers give them.
        chosen = composed | {"wrappers": composed["wrappers"] or own.model_dump()["wrappers"]}
        return chosen | _kept(own, composed, keys) if is_same else chosen
    if "env.id" in keys and not is_same:
        return own.model_dump() | {"kwargs": {}}
    if "env.executable" in keys:
        return own.model_dump() | {"editor": False}
    if "env.editor" in keys and composed["editor"]:
        return own.model_dump() | {"executable": None}
    if own.backend == "Unity" and own.id:
        print("This run was trained in a Unity player. Add env.executable=PATH to play it there.")
    return own.without_player().model_dump()  # A saved executable is never started.


def _kept(own: Env, composed: Tree, keys: Collection[str]) -> Tree:
    """Return what the run had of its task, when that is named again. What another file sets comes first."""
    options = task_keys(in_a_player=bool(composed["executable"] or composed["editor"]))
    saved, usual = own.model_dump(), Env().model_dump()
    if own.backend == "Unity" and not (composed["executable"] or composed["editor"]):
        saved["reset_parameters"] = {}
    is_own_file = "experiment" not in keys and composed["name"] in (own.name, "gym")
    names = [*(key.removeprefix("env.") for key in options), "curriculum"]
    kept = {name: saved[name] for name in names if is_own_file or composed[name] == usual[name]}
    return kept | {"kwargs": saved["kwargs"] | composed["kwargs"]}


def _for_watching(env: Env, keys: Collection[str], options: Enjoy) -> Env:
    if options.video:
        raise UserError(
            "A Unity player sends no pictures for video=. Record its window, or use the simulator."
        )
    shown = options.render and wrappers.Window.available()
    watching = {
        "headless": not shown,
        "time_scale": 1.0 if shown else None,
        "num_agents": None,  # A policy does not depend on it.
        "players": 1,
    }
    return env.model_copy(update={key: value for key, value in watching.items() if f"env.{key}" not in keys})
