"""This module chooses the task on which a policy is evaluated."""

from collections.abc import Collection

import numpy as np

from .. import wrappers
from ..config.commands import Enjoy
from ..config.env import FUNCTIONS, Env
from ..config.fields import Tree, flatten, merged, validate, within
from ..config.schema import env_keys
from ..config.validation import check_effective_in_play, env_problems
from ..envs import is_same_env
from ..errors import UserError, refuse
from ..policy.policy import Controller, Policy, scene_for
from ..utils.terminal import say, shell_argument
from ..wrappers import BUILTIN_ENVS, Array, Scene

# MERGED: This module chooses the task on which a policy is evaluated.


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
    is_same = is_same_env(own.id, composed["id"])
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
    options = env_keys(in_a_player=bool(composed["executable"] or composed["editor"]))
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


# MERGED: A course actor's file holds no activations. So each of its few readings plays, and the best is

STEPS, SEED = 300, 6_000_011
LEAD = 0.2
"""A less common reading must be better by this share, since a wrong one may gain a tenth by luck."""
LEARNT = 0.1
"""An actor that has learnt a course task earns at least this share of what solves it."""


def infer_layers_on_builtin(policy: Policy) -> Policy:
    """An actor with the sizes of Reacher or Crawler has its task at hand."""
    sizes = policy.observation_size, policy.action_size
    task = next((task for task in BUILTIN_ENVS.values() if task.sizes == sizes), None)
    return tried(policy, Env(id=task.id, name=task.name, num_agents=20)) if task else policy


def tried(policy: Policy, env: Env) -> Policy:
    from ..agents.checkpoint import generators_kept, torch_settings

    if not policy.candidates:
        return policy
    candidates = {layers: make() for layers, make in policy.candidates.items()}
    with generators_kept(), torch_settings(1), scene_for(env, policy, SEED) as scene:
        earned = {layers: _rewards(candidate, scene) for layers, candidate in candidates.items()}
    usual, scores = next(iter(earned)), {layers: float(each.sum()) for layers, each in earned.items()}
    best = max(scores, key=scores.__getitem__)
    # Readings that do about as well cannot be told apart, and the earlier ones are the more common.
    winner = next(layers for layers in scores if not _is_worse(earned[layers], earned[best]))
    has_learned = (
        not env.builtin or scores[best] >= LEARNT * env.builtin.solve_score * STEPS / env.builtin.time_limit
    )
    winner = winner if has_learned else usual
    beside = "" if winner == usual else f", and the usual one {scores[usual]:.3g}"
    say(
        f"Taking {shell_argument('layers=' + winner)}. Of {len(scores)} readings on {env.name}, "
        f"it earns {scores[winner]:.3g} in {STEPS} steps{beside}."
    )
    if not has_learned:
        say("Warning: No reading plays the task. The actor has not learnt it, or needs other layers=.")
    return candidates[winner]


def _rewards(policy: Policy, scene: Scene) -> Array:
    """Return the shares of the mean return, for each agent in each third of the trial."""
    controller, step, rewards = Controller(policy, scene), scene.begin(SEED), []
    for _ in range(STEPS):
        step = scene.step(np.nan_to_num(controller.act(step)))
        rewards.append(np.nan_to_num(step.own_reward))
    thirds: Array = np.reshape(rewards, (3, -1, scene.num_agents)).sum(axis=1)
    return thirds.ravel() / scene.num_agents


def _is_worse(rewards: Array, best: Array) -> bool:
    gaps = best - rewards
    return bool(gaps.sum() > max(LEAD * abs(best.sum()), 2 * gaps.std() * len(gaps) ** 0.5))
