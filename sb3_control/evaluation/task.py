"""The task on which a policy is evaluated."""

from collections.abc import Collection

from ..config.checks import env_problems
from ..config.commands import Enjoy
from ..config.schema import FUNCTIONS, Env
from ..config.tree import Tree, flatten, merged, validate, within
from ..errors import UserError
from .policy import Policy


def choose_env(policy: Policy, composed: Tree, keys: Collection[str], options: Enjoy) -> Env:
    """The task of the policy's own run, or the composed one; ``keys`` are the options that the user set."""
    typed = tuple(key for key in keys if key.startswith("env."))
    changes = {key: value for key, value in flatten(composed, "env.").items() if within(key, typed)}
    if policy.frames > 1:
        changes.setdefault("env.frame_stack", policy.frames)
    env = validate(Env, merged({"env": _base(policy, composed, keys)}, changes)["env"], "env.")
    if env.backend == "Unity":
        env = _for_watching(env, keys, options)
    for problem in env_problems(env):
        raise UserError(problem)
    return env


def _base(policy: Policy, composed: Tree, keys: Collection[str]) -> Tree:
    if policy.config is None:
        return composed
    own = policy.config.env
    other_kind = own.backend != "gymnasium" and str(composed["id"]).startswith(f"{FUNCTIONS}/")
    if "env" in keys or "experiment" in keys or other_kind:
        # The policy knows observations only as its wrappers give them.
        return composed | {"wrappers": composed["wrappers"] or own.model_dump()["wrappers"]}
    if "env.executable" in keys:
        return own.model_dump() | {"editor": False}
    if "env.editor" in keys and composed["editor"]:
        return own.model_dump() | {"executable": None}
    if own.backend == "Unity" and own.id:
        print("This run was trained in a Unity player. Add env.executable=PATH to play it there.")
    return own.without_player().model_dump()  # a saved executable is never started


def _for_watching(env: Env, keys: Collection[str], options: Enjoy) -> Env:
    if options.video:
        raise UserError(
            "A Unity player sends no pictures for video=. Record its window, or use the simulator."
        )
    watching = {
        "headless": not options.render,
        "time_scale": 1.0 if options.render else None,
        "num_agents": None,  # a policy does not depend on it
        "players": 1,
    }
    return env.model_copy(update={key: value for key, value in watching.items() if f"env.{key}" not in keys})
