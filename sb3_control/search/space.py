"""A search space nests as the config does, with a list of choices or a range at each leaf."""

import contextlib
import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from ..config.commands import Tune
from ..config.fields import Count, Number, Role, Section, Tree, defaults, flatten, merged, validate, within
from ..config.schema import Config, has_role, option_keys, plain
from ..config.validation import needed_for
from ..errors import UserError
from ..runs.directory import Run
from ..runs.migrate import CHANGED_DEFAULTS, study_terms

# MERGED: A search space nests as the config does, with a list of choices or a range at each leaf.

if TYPE_CHECKING:
    from optuna import Trial


class Range(Section):
    low: Number
    high: Number
    log: bool = False
    integer: bool = False
    points: Annotated[Count, Field(le=1000)] = 3
    """A grid takes so many values from it."""

    @property
    def whole_bounds(self) -> tuple[int, int]:
        return math.ceil(self.low), math.floor(self.high)

    def rounded(self, value: float) -> float:
        """Round to four digits, or to more where those would be coarse for the range."""
        if self.integer:
            low, high = self.whole_bounds
            return min(max(round(value), low), high)
        narrowness = abs(value) / (self.high - self.low or 1.0)
        digits = 4 + int(math.log10(max(narrowness, 1.0)))
        return min(max(float(f"{value:.{digits}g}"), self.low), self.high)


Scalar = bool | int | float | str | None
Space = dict[str, Range | list[object]]


def parse_space(tree: Tree, prefix: str = "") -> Space:
    space: Space = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict) and {"low", "high"} & set(value):
            space[key] = span = validate(Range, value, f"search.{key}.")
            if span.low > span.high or (span.log and span.low <= 0):
                raise UserError(f"search.{key} needs low <= high, and low > 0 with log.")
            if span.integer and span.whole_bounds[0] > span.whole_bounds[1]:
                raise UserError(f"search.{key} holds no whole number.")
        elif isinstance(value, dict):
            space |= parse_space(value, f"{key}.")
        elif isinstance(value, list) and value:
            space[key] = value
        elif value is not None:
            raise UserError(f"search.{key} must be a list of choices, or {{low: A, high: B}}.")
    return space


def values_of(dimension: Range | list[object]) -> list[object]:
    """Return what a grid tries."""
    if isinstance(dimension, list):
        return dimension
    points = (np.geomspace if dimension.log else np.linspace)(dimension.low, dimension.high, dimension.points)
    return list(
        dict.fromkeys(dimension.rounded(point) if dimension.integer else point for point in points.tolist())
    )


def grid(space: Space) -> dict[str, list[Scalar]]:
    return {key: list(map(_storable, values_of(dimension))) for key, dimension in space.items()}


def draw(space: Space, trial: "Trial") -> Tree:
    drawn: Tree = {}
    for key, dimension in space.items():
        if isinstance(dimension, list):
            choices = list(map(_storable, dimension))
            drawn[key] = dimension[choices.index(trial.suggest_categorical(key, choices))]
        elif dimension.integer:
            drawn[key] = trial.suggest_int(key, *dimension.whole_bounds, log=dimension.log)
        else:
            exact = trial.suggest_float(key, dimension.low, dimension.high, log=dimension.log)
            drawn[key] = dimension.rounded(exact)
    return drawn


def as_params(space: Space, settings: Tree) -> dict[str, Scalar]:
    """These settings as Optuna's parameters; none if one lies outside the space."""
    inside = all(_contains(dimension, settings[key]) for key, dimension in space.items())
    return {key: _storable(settings[key]) for key in space} if inside else {}


def _contains(dimension: Range | list[object], value: object) -> bool:
    if isinstance(dimension, list):
        return _storable(value) in list(map(_storable, dimension))
    kinds = int if dimension.integer else (int, float)
    return isinstance(value, kinds) and dimension.low <= value <= dimension.high


def switched_off(space: Space, base: Config) -> dict[str, str]:
    """Return the keys that no value in the space brings into effect, each with the setting that would."""
    changes = [{key: value} for key, dimension in space.items() for value in values_of(dimension)]
    values = plain(base)
    configs = [validate(Config, merged(values, change)) for change in changes]
    needs = {key: [needed_for(config, key) for config in configs] for key in space}
    return {key: str(needed[0]) for key, needed in needs.items() if all(needed)}


def _storable(value: object) -> Scalar:
    """Optuna stores scalars only."""
    return value if isinstance(value, bool | int | float | str | None) else json.dumps(value)


# MERGED: This module says what must stay the same for a study's trials to be comparable.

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
        *option_keys(Role.RESUMABLE | Role.ENV | Role.SOLVE_RULE),
        "seed",
        "env.id",
        "env.name",
        "env.curriculum",
    }
    fixed -= {"callbacks", *option_keys(Role.COMPUTE)}
    for key in space:
        if within(key, tuple(fixed)):
            raise UserError(f"Trials that differ in {key} cannot be compared. Sweep over it with -m.")
