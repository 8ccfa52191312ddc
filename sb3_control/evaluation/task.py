"""Preparation of an evaluation: choosing the env, and inferring the layers of a course actor."""

from collections.abc import Collection

import numpy as np

from .. import wrappers
from ..config.commands import Enjoy
from ..config.env import FUNCTIONS, Env
from ..config.fields import Tree, flatten, is_under, merge, validate
from ..config.schema import get_env_keys
from ..config.validation import check_eval_options, env_problems
from ..envs import is_same_env
from ..errors import UserError, refuse
from ..policy.policy import Controller, Policy, open_scene_for
from ..utils.terminal import say, shell_argument
from ..wrappers import BUILTIN_ENVS, Array, Scene

STEPS, SEED = 300, 6_000_011
"""Length and seed of the trial that each candidate for an actor's layers plays."""
MARGIN = 0.2
"""Fraction by which a less common candidate must be better, since a wrong one may gain 10% by luck."""
LEARNED_FRACTION = 0.1
"""Fraction of the solve score that an actor reaches at least if it has learned a course env."""


def choose_env(policy: Policy, composed: Tree, keys: Collection[str], options: Enjoy) -> Env:
    """Return the env to evaluate in: that of the policy's run, unless the user chose another.

    :param composed: the ``env`` options composed from the defaults and the user's overrides
    :param keys: the dotted keys that the user set
    """
    given = tuple(key for key in keys if key.startswith("env."))
    for key in sorted(keys):
        if policy.config and not is_under(key, ("env", "experiment", "episodes", "seed")):
            raise UserError(f"{key} has no effect on a policy that is trained already.")
    changes = {key: value for key, value in flatten(composed, "env.").items() if is_under(key, given)}
    if policy.frames > 1:
        changes.setdefault("env.frame_stack", policy.frames)
    env = validate(Env, merge({"env": _get_base_options(policy, composed, keys)}, changes)["env"], "env.")
    if env.backend == "Unity":
        env = _adapt_player(env, keys, options)
    refuse(env_problems(env))
    check_eval_options(env, given)
    return env


def _get_base_options(policy: Policy, composed: Tree, keys: Collection[str]) -> Tree:
    """Return the env options to which the user's ``env.*`` overrides are applied."""
    if policy.config is None:
        return composed
    trained = policy.config.env
    is_same = is_same_env(trained.id, composed["id"])
    is_chosen = bool({"env", "experiment"} & set(keys))
    if is_chosen or (str(composed["id"]).startswith(f"{FUNCTIONS}/") and trained.backend != "gymnasium"):
        # Keep the wrappers, since the policy was trained on their observations.
        chosen = composed | {"wrappers": composed["wrappers"] or trained.model_dump()["wrappers"]}
        return chosen | _get_kept_options(trained, composed, keys) if is_same else chosen
    if "env.id" in keys and not is_same:
        return trained.model_dump() | {"kwargs": {}}
    if "env.executable" in keys:
        return trained.model_dump() | {"editor": False}
    if "env.editor" in keys and composed["editor"]:
        return trained.model_dump() | {"executable": None}
    if trained.backend == "Unity" and trained.id:
        print("This run was trained in a Unity player. Add env.executable=PATH to play it there.")
    return trained.without_player().model_dump()  # A saved executable is never started.


def _get_kept_options(trained: Env, composed: Tree, keys: Collection[str]) -> Tree:
    """Return the run's env options that still apply when the user names the same env again.

    Values that a different config file sets take precedence.
    """
    in_player = bool(composed["executable"] or composed["editor"])
    saved, defaults = trained.model_dump(), Env().model_dump()
    if trained.backend == "Unity" and not in_player:
        saved["reset_parameters"] = {}
    is_own_file = "experiment" not in keys and composed["name"] in (trained.name, "gym")
    names = [*(key.removeprefix("env.") for key in get_env_keys(in_player)), "curriculum"]
    kept = {name: saved[name] for name in names if is_own_file or composed[name] == defaults[name]}
    return kept | {"kwargs": saved["kwargs"] | composed["kwargs"]}


def _adapt_player(env: Env, keys: Collection[str], options: Enjoy) -> Env:
    """Set up one Unity player, shown in real time if rendering. Options in ``keys`` are left as they are."""
    if options.video:
        raise UserError("A Unity player sends no frames for video=. Record its window, or use the simulator.")
    show = options.render and wrappers.Window.available()
    # A policy does not depend on the number of agents.
    changes = {"headless": not show, "time_scale": 1.0 if show else None, "num_agents": None, "players": 1}
    return env.model_copy(update={key: value for key, value in changes.items() if f"env.{key}" not in keys})


def infer_layers_on_builtin(policy: Policy) -> Policy:
    """Infer an actor's layers in the built-in Reacher or Crawler, if it has the sizes of either."""
    sizes = policy.observation_size, policy.action_size
    spec = next((spec for spec in BUILTIN_ENVS.values() if spec.sizes == sizes), None)
    return infer_layers(policy, Env(id=spec.id, name=spec.name, num_agents=20)) if spec else policy


def infer_layers(policy: Policy, env: Env) -> Policy:
    """Play each of the policy's candidates in ``env``, and return the best, or the policy if it has none.

    A course actor's ``state_dict`` does not record its activations, so a few forward passes are possible.
    """
    from ..agents.checkpoint import preserve_rng, torch_settings

    if not policy.candidates:
        return policy
    candidates = {layers: make() for layers, make in policy.candidates.items()}
    with preserve_rng(), torch_settings(1), open_scene_for(env, policy, SEED) as scene:
        rewards = {layers: _play_trial(candidate, scene) for layers, candidate in candidates.items()}
    default, scores = next(iter(rewards)), {layers: float(each.sum()) for layers, each in rewards.items()}
    best = max(scores, key=scores.__getitem__)
    # Among candidates that do about equally well, take the earliest, which is the most common.
    winner = next(layers for layers in scores if not _is_worse(rewards[layers], rewards[best]))
    spec = env.builtin
    has_learned = not spec or scores[best] >= LEARNED_FRACTION * spec.solve_score * STEPS / spec.time_limit
    winner = winner if has_learned else default
    versus = "" if winner == default else f", and the usual one {scores[default]:.3g}"
    say(
        f"Taking {shell_argument('layers=' + winner)}. Of {len(scores)} candidates on {env.name}, "
        f"it earns {scores[winner]:.3g} in {STEPS} steps{versus}."
    )
    if not has_learned:
        say("Warning: No candidate does well. The actor has not learned the env, or needs other layers=.")
    return candidates[winner]


def _play_trial(policy: Policy, scene: Scene) -> Array:
    """Return the reward of each agent in each third of a trial, scaled to sum to the mean return."""
    controller, step, rewards = Controller(policy, scene), scene.begin(SEED), []
    for _ in range(STEPS):
        step = scene.step(np.nan_to_num(controller.act(step)))
        rewards.append(np.nan_to_num(step.raw_reward))
    thirds: Array = np.reshape(rewards, (3, -1, scene.num_agents)).sum(axis=1)
    return thirds.ravel() / scene.num_agents


def _is_worse(rewards: Array, best: Array) -> bool:
    """Return whether ``rewards`` trail ``best`` by more than both ``MARGIN`` and two standard errors."""
    gaps = best - rewards
    return bool(gaps.sum() > max(MARGIN * abs(best.sum()), 2 * gaps.std() * len(gaps) ** 0.5))
