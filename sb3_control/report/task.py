"""This module tells which task a run's scores belong to."""

import contextlib

from ..config.env import Env
from ..config.secrets import is_secret, shareable
from ..config.tree import Tree, flatten, validate
from ..errors import UserError
from .record import show

_OF_ANY_TASK = {"id", "kwargs", "max_episode_steps", "behavior", "others", "arguments"}
_OF_AN_UNKNOWN_PLAYER = {"executable", "editor", "group_reward", "side_channels"}


def task_of(config: Tree, meta: Tree) -> str:
    """Return text that is equal for two runs of one task, whatever their agents and their learning."""
    try:
        env = validate(Env, config.get("env", {}))
    except UserError:
        return show(config.get("env"))
    facts = env.model_dump(include=_OF_ANY_TASK if env.id else _OF_ANY_TASK | _OF_AN_UNKNOWN_PLAYER)
    facts["arguments"] = shareable({"env": {"arguments": env.arguments}})["env"]["arguments"]
    facts["parameters"] = dict(env.stages[-1])
    facts["limits"] = [code.model_dump() for code in env.wrappers if "TimeLimit" in code.target]
    facts["variables"] = meta.get("variables", {})
    known = flatten(facts).items()
    return show(
        sorted((key, show(value)) for key, value in known if value is not None and not is_secret(key))
    )


def easier_episodes(config: Tree, info: list[dict[str, float]], episodes: int) -> int:
    """Return how many of a run's first episodes were of a curriculum's easier stages."""
    with contextlib.suppress(UserError):
        env = validate(Env, config.get("env", {}))
        if env.lessons:
            final = {f"lesson/{name}": len(lessons) - 1 for name, lessons in env.lessons.items()}
            return min(
                (int(row["episode"]) - 1 for row in info if final.items() <= row.items()), default=episodes
            )
        last = len(env.stages)
        own = (int(row["episode"]) - 1 for row in info if row.get("curriculum/stage") == last)
        return min(own, default=episodes) if last > 1 else 0
    return 0
