"""This module opens what earlier releases wrote. No other code needs to know how their files differ.

A run, sweep or study goes on as it began, with the defaults of its own time.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module
from itertools import chain
from types import ModuleType

import gymnasium
import numpy as np
from gymnasium.spaces import Box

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
_MODEL_PARTS: Tree = {
    "kl_factor": 1.0,
    "own": None,
    "rollout": None,
    "lives": None,
    "wrappers": [],
    "task": None,
    "attributes_of_code": {},
}
_RUN_PARTS: Tree = {"callbacks": {}, "lessons": {}} | dict.fromkeys(
    ("wandb_id", "self_play", "cloning", "signals")
)
_SCORE_PARTS: Tree = {"easier": 0, "curriculum": [], "infos": None, "evaluator": None, "vitals": None}
_MOVED_MODULES = {
    "branch_sac": "agents.discrete_sac",
    "categorical": "agents.policies",
    "encoder": "agents.layers",
    "frozen": "policy.sb3_model",
    "life_buffer": "agents.rollout_buffer",
    "masked": "agents.policies",
    "memory": "agents.recurrent",
    "networks": "agents.policies",
    "normalize": "agents.normalize",
    "replay": "agents.replay_buffer",
    "replay_apart": "agents.replay_buffer",
    "rollouts": "agents.on_policy",
}
"""SB3's zips and ``VecNormalize`` files pickle the paths of our classes. The keys are within ``agents``."""
_RENAMED_CLASSES = {
    "_Options": "NetOptions",
    "ApartNormalizer": "Normalizer",
    "_Moments": "CompiledMeanStd",
    "DirectGaussian": "ActorCriticPolicy",  # SB3's own
    "ImageMeanStd": "ImageMeanStd",
}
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


def register_pickled_names() -> None:
    """Let pickle find our classes under their earlier paths. ``sb3_control.agents`` calls this on import."""
    for old, new in _MOVED_MODULES.items():
        name = f"sb3_control.agents.{old}"
        module = import_module(name) if new == f"agents.{old}" else ModuleType(name)
        vars(sys.modules.setdefault(name, module))["__getattr__"] = partial(_moved_class, new, module)


def _moved_class(new: str, old: ModuleType, name: str) -> object:
    # Tools such as inspect probe every module for attributes, which must not import anything.
    if name.startswith("__") or (old.__spec__ and name not in _RENAMED_CLASSES):
        raise AttributeError(f"module {old.__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"sb3_control.{new}"), _RENAMED_CLASSES.get(name, name))


def policy(saved: Tree) -> Tree:
    """A policy that does not say otherwise has plain vectors, two layers of 64 units, and no wrappers."""
    saved = {"net_arch": [64, 64], "wrappers": [], "task": None, "env_steps": 0} | saved
    if "layout" not in saved:
        try:
            observed = Box(-np.inf, np.inf, (saved["observation_size"],), np.float32)
            saved["layout"] = AgentSpec(observed, Box(saved["action_low"], saved["action_high"])).get_state()
        except (KeyError, TypeError, ValueError, SceneError):
            saved["layout"] = {}  # Loading the policy reports this.
    return saved


def checkpoint(state: Tree) -> Tree:
    """Fill in the parts that a checkpoint may lack."""
    model, scores = state.get("model"), state.get("scores")
    if not (isinstance(model, dict) and isinstance(scores, dict)):
        return state
    model = _MODEL_PARTS | model
    _complete_gym_state(model.get("scene"), is_wrapped=bool(model["wrappers"]))
    scores = _SCORE_PARTS | scores
    if "waiting" in scores.get("board", ()):
        scores = _without_backlog(scores)
    pacer = [*state.get("pacer", ()), 0, 0][:4]
    if state.get("signals"):  # Without their means, the signals stay uncentered.
        state["signals"].setdefault("means", {})
    return _RUN_PARTS | state | {"model": model, "scores": scores, "pacer": pacer}


def _complete_gym_state(scene: Tree | None, is_wrapped: bool) -> None:
    while isinstance(scene, dict) and "scene" in scene:
        scene = scene["scene"]
    if isinstance(scene, dict) and "seeds" in scene:
        # Wrappers may have learnt since, and then show the same steps differently.
        is_comparable = "obs" in scene and not is_wrapped
        scene.setdefault("outcomes", list(scene["obs"]) if is_comparable else [[]] * len(scene["seeds"]))
        scene.setdefault("dice", [False, True])
        scene.setdefault("own", [None])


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
        "lives": _lives(board, info.get(len(episodes) + 1, {})),
    }
    return scores | {"board": board, "best": _best(scores["best"], episodes)}


def _lives(board: Tree, figures: Tree) -> Tree:
    """Of a backlog, only the latest life still tells how its agent does."""
    waiting = board["waiting"]
    return EpisodeSampler(len(waiting)).get_state() | {
        "returns": board["returns"],
        "this_episode": {agent: (lives[-1], 0, figures) for agent, lives in enumerate(waiting) if lives},
        "goes_to": [NEXT_EPISODE if lives else THIS_EPISODE for lives in waiting],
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
