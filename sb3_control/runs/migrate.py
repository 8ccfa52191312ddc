"""What release 0.1 wrote, as today's code reads it. A run goes on as it began."""

import math

import gymnasium
import numpy as np

from ..config.tree import Tree, flatten, merged
from ..scoring.sampler import NEXT_EPISODE, THIS_EPISODE, LifeSampler
from ..wrappers import TASKS

EVALUATION_SEED = 1_000_003


def config(values: Tree) -> Tree:
    """Every later config has ``eval.seed``."""
    old = flatten(values)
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
    if env_id in TASKS:
        return {"env.max_episode_steps": min(steps, TASKS[env_id].life_steps)}
    if spec := gymnasium.registry.get(env_id):
        return {"env.max_episode_steps": min(steps, spec.max_episode_steps or steps)}
    return {"env.kwargs.max_episode_steps": None}  # which keeps the task's own limit, whatever it is


def checkpoint(state: Tree) -> Tree:
    """Its scoreboard held each agent's whole backlog of lives, as ``waiting``."""
    scores = state.get("scores")
    if not (isinstance(scores, dict) and "waiting" in scores.get("board", ())):
        return state
    board = scores["board"]
    tallies = scores.get("infos", {}).get("episodes", {})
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
    return state | {"scores": scores | {"board": board, "best": _best(scores["best"], episodes)}}


def _lives(board: Tree, figures: Tree) -> Tree:
    """Of a backlog, only the latest life still tells how its agent does."""
    waiting = board["waiting"]
    return LifeSampler(len(waiting)).get_state() | {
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
