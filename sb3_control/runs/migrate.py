"""This module opens what earlier releases wrote. No other code needs to know how their files differ.

A run, sweep or study goes on as it began, with the defaults of its own time.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from itertools import chain
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from hydra.utils import get_class

from ..config.compose import compose, to_tree
from ..config.fields import Tree, defaults, flatten, merged, within
from ..config.overrides import key_of
from ..config.schema import Config
from ..scoring.episodes import NEXT_EPISODE, THIS_EPISODE, EpisodeSampler
from ..wrappers import BUILTIN_ENVS, AgentSpec, SceneError

CHANGED_DEFAULTS = (
    *("env.group_reward", "eval.seed", "net.scale_actions", "env.action_masks"),
    "optim.update_factor",
)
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
"""Dotted keys of a checkpoint in format 1, and in format 2. They move in this order."""

EVALUATION_SEED = 1_000_003
_NORMALIZED: Tree = {"normalize.obs": True, "normalize.reward": True, "algo.n_steps": None}
_NORMALIZED |= {"algo.policy_kwargs.net_arch": [128, 128], "algo.batch_size": 128}
_OFF_POLICY = _NORMALIZED | dict.fromkeys(("algo.learning_starts", "algo.train_freq", "algo.gradient_steps"))
_OFF_POLICY |= {"normalize.return_spread": 10, "algo.learning_rate": 1e-3, "algo.tau": 0.05}
_OFF_POLICY |= {"net.norm": "layer", "noise.sigma": 0.2}
_ON_POLICY = _NORMALIZED | {"algo.learning_rate": 7e-4, "algo.n_epochs": 5, "net.activation": "elu"}
_FIRST_RECIPES: dict[str, Tree] = {
    "ddpg": _OFF_POLICY,
    "d4pg": _OFF_POLICY,
    "td3": _OFF_POLICY | {"algo.target_policy_noise": 0.1},
    "sac": _OFF_POLICY | {"algo.ent_coef": "auto_0.1"},
    "ppo": _ON_POLICY | {"algo.policy_kwargs.log_std_init": -0.7},
}
"""These were the general recipes of configs that lack ``net.scale_actions``."""


def config(values: Tree) -> Tree:
    """A config that lacks a key is from a time when some defaults were others."""
    old = flatten(values)
    if old.get("optim.update_factor") == "auto":  # The run ended before a timer chose it.
        values = merged(values, {"optim.update_factor": 1})
    if "net.activation" in old and "net.scale_actions" not in old:
        values = merged(values, {"net.scale_actions": False, "env.action_masks": False})
    if "eval.seed" in old or "env.id" not in old:
        return values
    changes: Tree = {"eval.seed": EVALUATION_SEED}
    # Only an unknown player can pay group rewards, which were left out by default.
    changes["env.group_reward"] = old["env.id"] is not None or old.get("env.group_reward", False)
    if old.get("episodes") == 1000 and old.get("max_env_steps") is None:
        changes["episodes"] = None
    if old.get("wandb.video") is True:
        changes["wandb.video"] = "auto"
    return merged(values, changes | _life_limit(old))


def _life_limit(old: Tree) -> Tree:
    """``env.max_episode_steps`` could only shorten a life."""
    env_id, steps = old["env.id"], old.get("env.max_episode_steps")
    if not (isinstance(env_id, str) and isinstance(steps, int)) or "env.kwargs.max_episode_steps" in old:
        return {}
    if env_id in BUILTIN_ENVS:
        return {"env.max_episode_steps": min(steps, BUILTIN_ENVS[env_id].time_limit)}
    if spec := gymnasium.registry.get(env_id):
        return {"env.max_episode_steps": min(steps, spec.max_episode_steps or steps)}
    return {"env.kwargs.max_episode_steps": None}  # This keeps the task's own limit, whatever it is.


def study_terms(terms: Tree) -> Tree:
    """Drop an update factor that a timer chose, so that the study's first trial settles it."""
    return {key: value for key, value in terms.items() if (key, value) != ("optim.update_factor", "auto")}


def as_begun(
    values: Tree, overrides: Sequence[str], configs: Iterator[Tree], also: tuple[str, ...] = ()
) -> Tree:
    """Return the composed ``values`` for more work beside the runs that have these ``configs``.

    :param also: further options that its runs settle, unless they are given
    """
    ours, usual = flatten(values), flatten(defaults(Config))
    earlier = (saved for saved in configs if saved.get("env.id") == ours["env.id"])
    first = next(earlier, None)
    if first is None:
        return values
    left_open = [key for key in (*CHANGED_DEFAULTS, *also) if ours[key] == usual[key]]
    changes = {key: first.get(key, usual[key]) for key in left_open}
    group, _, algo = str(ours.get("recipe")).partition("/")
    first_recipes = list(filter(_has_begun_early, chain([first], earlier)))
    if group == "general" and first_recipes:
        changes |= _without_recipe(ours, algo)
        if all(saved.get("recipe") is not None for saved in first_recipes):
            changes |= _FIRST_RECIPES.get(algo, {})
    typed = tuple(set(map(key_of, overrides)) - {"algo", "env"})
    return merged(values, {key: value for key, value in changes.items() if not within(key, typed)})


def _has_begun_early(saved: Tree) -> bool:
    """``config`` switches these two off, and so they stay when a resume has written the file again."""
    return not (saved.get("net.scale_actions") or saved.get("env.action_masks"))


def _without_recipe(ours: Tree, algo: str) -> Tree:
    """Return what undoes a general recipe, for work that began with another or none."""
    with_recipe, without = (
        flatten(to_tree(compose("config", [f"algo={algo}", "env=gym", f"experiment={experiment}"])))
        for experiment in ("tuned", "none")
    )
    of_recipe = [key for key, value in with_recipe.items() if without[key] != value == ours.get(key, ...)]
    return {key: without[key] for key in of_recipe}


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
    kind: Any = get_class(f"sb3_control.{_PICKLED_CLASSES[f'{module}.{name}']}")
    if not name.endswith("Buffer"):
        return kind  # type: ignore[no-any-return]

    def init(self: object, *args: object, whites: object = None, **kwargs: object) -> None:
        kind.__init__(self, *args, pixel_max=whites, **kwargs)

    return type(name, (kind,), {"__init__": init})


def policy(saved: Tree) -> Tree:
    """A policy that does not say otherwise has plain vectors, two layers of 64 units, and no wrappers."""
    saved = {"net_arch": [64, 64], "wrappers": [], "raw_sample": saved.get("task"), "env_steps": 0} | saved
    if "layout" not in saved:
        try:
            observed = Box(-np.inf, np.inf, (saved["observation_size"],), np.float32)
            saved["layout"] = AgentSpec(observed, Box(saved["action_low"], saved["action_high"])).get_state()
        except (KeyError, TypeError, ValueError, SceneError):
            saved["layout"] = {}  # Loading the policy reports this.
    return saved


def checkpoint(state: Tree) -> Tree:
    """Return a checkpoint in format 2."""
    model, scores = state.get("model"), state.get("scores")
    if state.get("format_version", 1) != 1 or not (isinstance(model, dict) and isinstance(scores, dict)):
        return state

    # Fill in what the first releases did not write.
    for key, default in {"kl_factor": 1.0, "wrappers": [], "task": None, "attributes_of_code": {}}.items():
        model.setdefault(key, default)
    scores.setdefault("easier", 0)
    scores.setdefault("infos", None)
    model["lives"] = model.get("lives") or {"returns": 0, "lengths": 0}
    _migrate_scene(model.get("scene"), is_wrapped=bool(model["wrappers"]))

    # Give names to values that were in lists.
    pacer = [*state.get("pacer", ()), 0, 0, 0, 0]
    state["schedule"] = dict(zip(("hold_until", "credit", "deferred", "rollout_start"), pacer, strict=False))
    if model.get("noise") is not None:
        model["action_noise"] = {"state": model["noise"], "env_steps": model["attributes"]["num_timesteps"]}
    if model.get("colored"):
        model["colored_noise"] = dict(zip(("state", "rewarded_steps"), model["colored"], strict=True))
    if signals := state.get("signals"):
        signals["moments"] = dict(zip(("mean", "var", "count"), signals["moments"], strict=True))
        signals.setdefault("means", {})  # Without their means, the signals stay uncentered.
    if vitals := scores.get("vitals"):
        vitals |= zip(("due", "reported", "in_step"), vitals["progress"], strict=True)

    for old, new in _FORMAT_2_KEYS.items():
        _move(state, old, new)
    if "waiting" in scores.get("board", ()):
        state["scores"] = _without_backlog(scores)
    return state


def _move(state: Tree, old: str, new: str) -> None:
    (*old_parents, old_name), (*new_parents, new_name) = old.split("."), new.split(".")
    source = reduce(lambda node, name: node.get(name) or {}, old_parents, state)
    if old_name in source:
        reduce(lambda node, name: node.setdefault(name, {}), new_parents, state)[new_name] = source.pop(
            old_name
        )


def _migrate_scene(scene: Tree | None, is_wrapped: bool) -> None:
    while isinstance(scene, dict) and "scene" in scene:
        scene = scene["scene"]
    if isinstance(scene, dict) and "seeds" in scene:
        # Wrappers may have learnt since, and then show the same steps differently.
        is_comparable = "obs" in scene and not is_wrapped
        scene.setdefault("outcomes", list(scene["obs"]) if is_comparable else [[]] * len(scene["seeds"]))
        scene["global_rng"] = scene.pop("dice", [False, True])
        scene.setdefault("own", [None])
    elif isinstance(scene, dict) and "limbs" in scene:
        scene["episode_counts"] = scene.pop("lives")


def _without_backlog(scores: Tree) -> Tree:
    """This scoreboard held each agent's whole backlog of lives, as ``waiting``."""
    board = scores["board"]
    tallies = (scores["infos"] or {}).get("episodes", {})
    info = {
        episode: {name: total / count for name, (total, count) in tally.items()}
        for episode, tally in tallies.items()
    }
    episodes = np.array(board["episodes"]).tolist()
    board = board | {
        "recent_scores": board["recent"],
        "info": {episode: figures for episode, figures in info.items() if episode <= len(episodes)},
        "sampler": _lives(board, info.get(len(episodes) + 1, {})),
    }
    return scores | {"board": board, "best": _best(scores["best"], episodes)}


def _lives(board: Tree, figures: Tree) -> Tree:
    """Of a backlog, only the latest life still tells how its agent does."""
    waiting = board["waiting"]
    return EpisodeSampler(len(waiting)).get_state() | {
        "returns": board["returns"],
        "this_episode": {agent: (lives[-1], 0, figures) for agent, lives in enumerate(waiting) if lives},
        "target": [NEXT_EPISODE if lives else THIS_EPISODE for lives in waiting],
        "stale_from": math.inf,
    }


def _best(best: Tree | None, episodes: list[list[float]]) -> Tree | None:
    """One that was chosen between two episodes had the score of whichever lives ended first."""
    if not best or best.get("evaluated"):
        return best
    for _, score, _, _, _, env_steps, _ in episodes:
        if env_steps >= best["env_steps"]:
            return best if env_steps == best["env_steps"] else best | {"score": min(score, best["score"])}
    return best | {"settled": False}
