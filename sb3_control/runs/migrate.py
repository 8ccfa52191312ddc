"""Migration of files that earlier releases wrote, so that no other code needs to know their formats.

A run, sweep or study continues with the defaults of the release that started it.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.resources import files
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
import yaml
from gymnasium.spaces import Box
from hydra.utils import get_class

from ..config.compose import compose, to_tree
from ..config.fields import Tree, defaults, flatten, is_under, merge
from ..config.overrides import get_key
from ..config.resolve import neutralize
from ..config.schema import Config
from ..scoring.episodes import NEXT_EPISODE, THIS_EPISODE, EpisodeSampler
from ..wrappers import BUILTIN_ENVS, AgentSpec, SceneError

CHANGED_DEFAULTS = (
    *("env.group_reward", "eval.seed", "net.scale_actions", "env.action_masks"),
    *("optim.update_factor", "net.attention"),
)
"""Options whose default differs between releases."""

_PICKLED_CLASSES = {
    "branch_sac.BranchSacPolicy": "agents.discrete_sac.DiscreteSACPolicy",
    "categorical.CategoricalPolicy": "agents.policies.CategoricalPolicy",
    "encoder.SensorEncoder": "agents.layers.SensorEncoder",
    "frozen.Preprocess": "policy.sb3_model.Preprocess",
    "frozen.PreprocessThen": "policy.sb3_model.PreprocessThen",
    "life_buffer.LifeRolloutBuffer": "agents.rollout_buffer.AsyncRolloutBuffer",
    "masked.MaskedPolicy": "agents.policies.MaskedPolicy",
    "memory.Memory": "agents.recurrent.Memory",
    "networks.NetOptions": "agents.policies.NetOptions",
    "networks._Options": "agents.policies.NetOptions",
    "normalize.ApartNormalizer": "agents.normalize.Normalizer",
    "normalize.PictureMeanStd": "agents.normalize.ImageMeanStd",
    "normalize._Moments": "agents.normalize.CompiledMeanStd",
    "replay.SceneReplayBuffer": "agents.replay_buffer.SceneReplayBuffer",
    "replay_apart.ApartReplayBuffer": "agents.replay_buffer.SceneReplayBuffer",
    "rollouts.DirectGaussian": "agents.fast_inference.ActorCriticPolicy",  # SB3's own
}
"""Class paths in SB3's zips and ``VecNormalize`` files: the old one within ``agents``, and today's."""

_FORMAT_2_KEYS = {
    "model.own": "model.custom",
    "model.kl_factor": "model.attributes.kl_factor",
    "model.lives": "model.vec_env",
    "model.guard": "model.vec_env.guard",
    "model.task": "model.raw_sample",
    "model.attributes_of_code": "model.user_attributes",
    "model.random.warm_up": "model.action_space_rng",
    "model.normalizer.running_returns": "model.running_returns",
    "signals.figures": "signals.metrics",
    "signals": "model.intrinsic_rewards",
    "scores.easier": "scores.curriculum_episodes",
    "scores.curriculum": "curriculum",
    "scores.infos.lives": "scores.infos.tallies",
    "scores.board.lives.goes_to": "scores.board.lives.target",
    "scores.board.lives.vacant_for": "scores.board.lives.empty_for",
    "scores.board.lives.void_in_a_row": "scores.board.lives.invalid_streak",
    "scores.board.lives.counts.sound": "scores.board.lives.counts.valid",
    "scores.board.lives.counts.cut": "scores.board.lives.counts.interrupted",
    "scores.board.lives": "scores.board.sampler",
    "scores.evaluator": "evaluation",
    "evaluation.waiting": "evaluation.pending",
    "scores.vitals": "diagnostics",
    "diagnostics.doctor": "diagnostics.detector",
    "diagnostics.history.first_lives": "diagnostics.history.first_returns",
    "diagnostics.waiting": "diagnostics.rows.pending",
    "diagnostics.table": "diagnostics.rows.table",
}
"""Dotted keys of a checkpoint in format 1, and in format 2. They are moved in this order."""

EVALUATION_SEED = 1_000_003
"""The seed of releases that had no ``eval.seed``."""


def config(values: Tree) -> Tree:
    """Migrate a saved config. Missing keys reveal its release, whose defaults are then filled in."""
    old = flatten(values)
    if old.get("optim.update_factor") == "auto":  # The run ended before a timer chose it.
        values = merge(values, {"optim.update_factor": 1})
    if "net.activation" in old and "net.scale_actions" not in old:
        values = merge(values, {"net.scale_actions": False, "env.action_masks": False})
    if "net.activation" in old and "net.attention" not in old:
        values = merge(values, {"net.attention": 0})
    if "net.activation" in old and "net.observations" not in old:
        values = merge(values, {"net.observations": "flat"})
    if "eval.seed" in old or "env.id" not in old:
        return values
    changes: Tree = {"eval.seed": EVALUATION_SEED}
    # Only an unknown player can give group rewards, which were ignored by default.
    changes["env.group_reward"] = old["env.id"] is not None or old.get("env.group_reward", False)
    if old.get("episodes") == 1000 and old.get("max_env_steps") is None:
        changes["episodes"] = None
    if old.get("wandb.video") is True:
        changes["wandb.video"] = "auto"
    return merge(values, changes | _migrate_time_limit(old))


def _migrate_time_limit(old: Tree) -> Tree:
    """Return the changes that keep ``env.max_episode_steps`` from lengthening episodes, as it now can."""
    env_id, steps = old["env.id"], old.get("env.max_episode_steps")
    if not (isinstance(env_id, str) and isinstance(steps, int)) or "env.kwargs.max_episode_steps" in old:
        return {}
    if env_id in BUILTIN_ENVS:
        return {"env.max_episode_steps": min(steps, BUILTIN_ENVS[env_id].time_limit)}
    if spec := gymnasium.registry.get(env_id):
        return {"env.max_episode_steps": min(steps, spec.max_episode_steps or steps)}
    return {"env.kwargs.max_episode_steps": None}  # Keep the env's own limit, which is unknown here.


def drop_auto_update_factor(terms: Tree) -> Tree:
    """Drop ``optim.update_factor=auto``, which a timer resolved, so that the study's first trial sets it."""
    return {key: value for key, value in terms.items() if (key, value) != ("optim.update_factor", "auto")}


def apply_original_defaults(
    values: Tree, overrides: Sequence[str], configs: Iterator[Tree], also: tuple[str, ...] = ()
) -> Tree:
    """Return the composed ``values`` with the defaults that earlier runs in the same env started with.

    :param overrides: the user's overrides, which take precedence
    :param configs: the flattened configs of the earlier runs
    :param also: options besides ``CHANGED_DEFAULTS`` to take from the first of those runs
    """
    current, default = flatten(values), flatten(defaults(Config))
    earlier = [saved for saved in configs if saved.get("env.id") == current["env.id"]]
    if not earlier:
        return values
    given = tuple(set(map(get_key, overrides)) - {"algo", "env"})
    unset = [key for key in (*CHANGED_DEFAULTS, *also) if current[key] == default[key]]
    changes = {key: earlier[0].get(key, default[key]) for key in unset}
    if str(current.get("recipe")).startswith("general/"):
        changes |= _get_original_recipe(current, earlier, given)
    values = merge(values, {key: value for key, value in changes.items() if not is_under(key, given)})
    if values["algo"].get("policy_delay", 1) is None:  # SAC did not have it.
        del values["algo"]["policy_delay"]
    return values


def _get_original_recipe(current: Tree, earlier: list[Tree], given: tuple[str, ...]) -> Tree:
    """Return the changes that turn today's general recipe into the one that the earlier runs started with."""
    algo = current["recipe"].removeprefix("general/")
    recipes = yaml.safe_load((files(__package__) / "old_recipes.yaml").read_text("utf-8"))
    # A run of the second recipes has all their values, except those that the command line affects.
    second, affected = recipes["second"].get(algo, {}), (*given, *neutralize(given))
    marks = {key: value for key, value in second.items() if value is not None and not is_under(key, affected)}
    marks["recipe"] = current["recipe"]
    changes = second if any(marks.items() <= (marks | saved).items() for saved in earlier) else {}
    if early_runs := list(filter(_predates_scale_actions, earlier)):
        changes |= _undo_recipe(current, algo)
        if all(saved.get("recipe") is not None for saved in early_runs):
            changes |= recipes["first"].get(algo, {})
    return changes


def _predates_scale_actions(saved: Tree) -> bool:
    """Return whether a run was started before ``net.scale_actions`` existed.

    :func:`config` turns both options off for such a run, and they stay off when a resume rewrites the file.
    """
    return not (saved.get("net.scale_actions") or saved.get("env.action_masks"))


def _undo_recipe(current: Tree, algo: str) -> Tree:
    """Return the changes that undo the general recipe, for runs that started with another one or none."""
    with_recipe, without = (
        flatten(to_tree(compose("config", [f"algo={algo}", "env=gym", f"experiment={experiment}"])))
        for experiment in ("tuned", "none")
    )
    keys = [key for key, value in with_recipe.items() if without.get(key) != value == current.get(key, ...)]
    return {key: without.get(key) for key in keys}


class _OldModules(Loader):
    """Import hook that provides the modules of ``_PICKLED_CLASSES`` that no longer exist."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_old = any(f"sb3_control.agents.{old}".startswith(f"{name}.") for old in _PICKLED_CLASSES)
        return ModuleSpec(name, self) if is_old else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_load_pickled_class, module.__name__.rpartition(".")[2])


def register_pickled_names() -> None:
    """Let pickle find our classes under their old paths. ``sb3_control.agents`` calls this on import."""
    sys.meta_path.append(hook := _OldModules())
    hook.exec_module(import_module("sb3_control.agents.normalize"))  # It exists, but has renamed classes.


def _load_pickled_class(module: str, name: str) -> type:
    if f"{module}.{name}" not in _PICKLED_CLASSES:
        raise AttributeError(f"module 'sb3_control.agents.{module}' has no attribute {name!r}")
    cls: Any = get_class(f"sb3_control.{_PICKLED_CLASSES[f'{module}.{name}']}")
    if not name.endswith("Buffer"):
        return cls  # type: ignore[no-any-return]

    # Old zips pass ``pixel_max`` to the buffer under its old name.
    def init(self: object, *args: object, whites: object = None, **kwargs: object) -> None:
        cls.__init__(self, *args, pixel_max=whites, **kwargs)

    return type(name, (cls,), {"__init__": init})


def policy(saved: Tree) -> Tree:
    """Migrate a saved policy. Missing keys mean flat vectors, two layers of 64 units, and no wrappers."""
    saved = {"net_arch": [64, 64], "wrappers": [], "raw_sample": saved.get("task"), "env_steps": 0} | saved
    if "layout" not in saved:
        try:
            observed = Box(-np.inf, np.inf, (saved["observation_size"],), np.float32)
            saved["layout"] = AgentSpec(observed, Box(saved["action_low"], saved["action_high"])).get_state()
        except (KeyError, TypeError, ValueError, SceneError):
            saved["layout"] = {}  # Loading the policy reports this.
    return saved


def checkpoint(state: Tree) -> Tree:
    """Migrate a checkpoint to format 2, in place, and return it."""
    model, scores = state.get("model"), state.get("scores")
    if state.get("format_version", 1) != 1 or not (isinstance(model, dict) and isinstance(scores, dict)):
        return state

    # Fill in what the first releases did not write.
    for key, default in {"kl_factor": 1.0, "wrappers": [], "task": None, "attributes_of_code": {}}.items():
        model.setdefault(key, default)
    state["has_gsde_noise"] = True  # Format 1 saved after SB3 had drawn gSDE's noise for the next rollout.
    scores.setdefault("easier", 0)
    scores.setdefault("infos", None)
    zeros = np.zeros(len(model["attributes"]["_last_obs"]), int)
    model["lives"] = model.get("lives") or {"returns": zeros, "lengths": zeros}
    _migrate_scene(model.get("scene"), is_wrapped=bool(model["wrappers"]))

    # Give names to values that were in lists.
    values = [*state.get("pacer", ()), 0, 0, 0, 0]
    state["schedule"] = dict(zip(("hold_until", "credit", "deferred", "rollout_start"), values, strict=False))
    if model.get("noise") is not None:
        model["action_noise"] = {"state": model["noise"], "env_steps": model["attributes"]["num_timesteps"]}
    if model.get("colored"):
        model["colored_noise"] = dict(zip(("state", "rewarded_steps"), model["colored"], strict=True))
    if signals := state.get("signals"):
        signals["moments"] = dict(zip(("mean", "var", "count"), signals["moments"], strict=True))
        signals.setdefault("means", {})  # Without their means, the signals stay uncentered.
    if diagnostics := scores.get("vitals"):
        diagnostics |= zip(("due", "reported", "in_step"), diagnostics["progress"], strict=True)

    for old, new in _FORMAT_2_KEYS.items():
        _move(state, old, new)
    if "waiting" in scores.get("board", ()):
        state["scores"] = _migrate_backlog(scores)
    return state


def _move(state: Tree, old: str, new: str) -> None:
    """Move the value at the dotted key ``old``, if there is one, to ``new``."""
    (*old_parents, old_name), (*new_parents, new_name) = old.split("."), new.split(".")
    source = reduce(lambda node, name: node.get(name) or {}, old_parents, state)
    if old_name in source:
        value = source.pop(old_name)
        reduce(lambda node, name: node.setdefault(name, {}), new_parents, state)[new_name] = value


def _migrate_scene(scene: Tree | None, is_wrapped: bool) -> None:
    """Migrate the state of the innermost scene in place: Gymnasium envs, or the Crawler simulator."""
    while isinstance(scene, dict) and "scene" in scene:
        scene = scene["scene"]
    if isinstance(scene, dict) and "seeds" in scene:
        # Wrappers may have updated their statistics since, so replayed observations could differ.
        is_comparable = "obs" in scene and not is_wrapped
        scene.setdefault("outcomes", list(scene["obs"]) if is_comparable else [[]] * len(scene["seeds"]))
        scene["global_rng"] = scene.pop("dice", [False, True])
        scene.setdefault("own", [None])
    elif isinstance(scene, dict) and "limbs" in scene:
        scene["episode_counts"] = scene.pop("lives")


def _migrate_backlog(scores: Tree) -> Tree:
    """Migrate a scoreboard that kept each agent's whole backlog of returns, as ``waiting``."""
    board = scores["board"]
    tallies = (scores["infos"] or {}).get("episodes", {})
    info = {
        episode: {name: total / count for name, (total, count) in tally.items()}
        for episode, tally in tallies.items()
    }
    episodes = np.array(board["episodes"]).tolist()
    board = board | {
        "recent_scores": board["recent"],
        "info": {episode: metrics for episode, metrics in info.items() if episode <= len(episodes)},
        "sampler": _migrate_sampler(board, info.get(len(episodes) + 1, {})),
    }
    return scores | {"board": board, "best": _migrate_best(scores["best"], episodes)}


def _migrate_sampler(board: Tree, metrics: Tree) -> Tree:
    """Build an ``EpisodeSampler`` state from each agent's latest return. Its older ones are stale."""
    backlog = board["waiting"]
    latest = {agent: (returns[-1], 0, metrics) for agent, returns in enumerate(backlog) if returns}
    return EpisodeSampler(len(backlog)).get_state() | {
        "returns": board["returns"],
        "this_episode": latest,
        "target": [NEXT_EPISODE if returns else THIS_EPISODE for returns in backlog],
        "stale_from": math.inf,
    }


def _migrate_best(best: Tree | None, episodes: list[list[float]]) -> Tree | None:
    """Correct the score of a best policy that was chosen between two episodes.

    That score came from the agents that finished first, so it is capped at the score of the whole episode.
    """
    if not best or best.get("evaluated"):
        return best
    for _, score, _, _, _, env_steps, _ in episodes:
        if env_steps >= best["env_steps"]:
            return best if env_steps == best["env_steps"] else best | {"score": min(score, best["score"])}
    return best | {"settled": False}
