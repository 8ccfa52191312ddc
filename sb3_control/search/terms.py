"""What must stay the same for a study's trials to be comparable."""

import contextlib
from pathlib import Path

from ..config.commands import Tune
from ..config.resolve import OPERATIONAL
from ..config.schema import Config, plain
from ..config.tree import Tree, defaults, flatten, within
from ..errors import UserError
from ..runs.directory import Run
from .space import Space

_OF_THE_RESULT = (
    "episodes",
    "max_env_steps",
    "stop_on_solve",
    "callbacks",
    "env.executable",
    "env.time_scale",
    "env.overlap",
)
"""These may change when a run resumes, but they bear on a trial's value."""
_OF_THE_TIME = ("threads", "device")
_OF_THE_TASK = (
    *("env.id", "env.name", "env.solve_score", "env.solve_window", "env.max_episode_steps"),
    *("env.goal_size", "env.goal_speed", "env.curriculum", "env.group_reward"),
    *("env.kwargs", "env.reset_parameters", "env.behavior"),
)


def terms_of(base: Config, space: Space, options: Tune) -> Tree:
    bearing = _OF_THE_RESULT + (_OF_THE_TIME if options.objective == "time" else ())
    terms = {
        key: value
        for key, value in flatten(plain(base)).items()
        if key in bearing or not within(key, (*OPERATIONAL, "seed", "recipe"))
    }
    if base.env.id:  # only an unknown player can pay group rewards
        terms.pop("env.group_reward")
    terms |= {"objective": options.objective, "seeds": options.seeds}
    return terms | {f"search.{key}": repr(dimension) for key, dimension in space.items()}


def check_same(before: Tree, now: Tree, study: Path) -> None:
    """A study of an earlier release may lack a term: then its runs tell, or it had the default."""
    usual = flatten(defaults(Config))
    unstated = usual | {key: now.get(key) for key in (*_OF_THE_RESULT, *_OF_THE_TIME)}
    with contextlib.suppress(UserError, StopIteration):
        first = usual | flatten(Run(next(study.glob("trial-*/seed-*"))).config())
        unstated |= {key: first[key] for key in _OF_THE_RESULT}
    keys = {*before, *now} - ({"env.group_reward"} - set(now))
    for key in sorted(keys, key=lambda key: (key != "objective", key)):
        then = before.get(key, unstated.get(key))
        if then != now.get(key):
            raise UserError(f"The study in {study} has {key}={then}. Choose another study=DIR.")


def check_searchable(space: Space) -> None:
    fixed = tuple(key for key in OPERATIONAL if key not in ("callbacks", *_OF_THE_TIME))
    for key in space:
        if within(key, (*fixed, "seed", *_OF_THE_TASK)):
            raise UserError(f"Trials that differ in {key} cannot be compared. Sweep over it with -m.")
