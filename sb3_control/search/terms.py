"""This module says what must stay the same for a study's trials to be comparable."""

import contextlib
from pathlib import Path

from ..config.commands import Tune
from ..config.roles import Role
from ..config.schema import Config, has_role, option_keys, plain
from ..config.tree import Tree, defaults, flatten, within
from ..errors import UserError
from ..runs.directory import Run
from ..runs.migrate import CHANGED_DEFAULTS, study_terms
from .space import Space

_OF_THE_RESULT = option_keys(Role.BUDGET | Role.SETUP)
"""These may change when a run resumes, but they bear on a trial's value."""


def terms_of(base: Config, space: Space, options: Tune) -> Tree:
    bearing = _OF_THE_RESULT + (option_keys(Role.COMPUTE) if options.objective == "time" else ())
    terms = {
        key: value
        for key, value in flatten(plain(base)).items()
        if key in bearing or not has_role(key, Role.RESUMABLE | Role.LABEL)
    }
    if base.env.id:  # Only an unknown player can pay group rewards.
        terms.pop("env.group_reward")
    terms |= {"objective": options.objective, "seeds": options.seeds}
    return terms | {f"search.{key}": repr(dimension) for key, dimension in space.items()}


def check_same(before: Tree, now: Tree, study: Path) -> None:
    """A study of an earlier release may lack a term: then its runs tell, or it had the default."""
    before, usual = study_terms(before), flatten(defaults(Config))
    unstated = usual | {key: now.get(key) for key in (*_OF_THE_RESULT, *option_keys(Role.COMPUTE))}
    with contextlib.suppress(UserError, StopIteration):
        first = usual | flatten(Run(next(study.glob("trial-*/seed-*"))).config())
        unstated |= {key: first.get(key) for key in (*_OF_THE_RESULT, *CHANGED_DEFAULTS)}
    keys = {*before, *now} - ({"env.group_reward"} - set(now))
    for key in sorted(keys, key=lambda key: (key != "objective", key)):
        then = before.get(key, unstated.get(key))
        if then != now.get(key):
            raise UserError(f"The study in {study} has {key}={then}. Choose another study=DIR.")


def check_searchable(space: Space) -> None:
    fixed = {
        *option_keys(Role.RESUMABLE | Role.TASK | Role.SOLVE_RULE),
        "seed",
        "env.id",
        "env.name",
        "env.curriculum",
    }
    fixed -= {"callbacks", *option_keys(Role.COMPUTE)}
    for key in space:
        if within(key, tuple(fixed)):
            raise UserError(f"Trials that differ in {key} cannot be compared. Sweep over it with -m.")
