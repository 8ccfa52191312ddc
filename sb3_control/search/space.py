"""Search spaces, and checks that a study's trials are comparable.

A search space nests like the config, with a list of choices or a range at each leaf.
"""

import contextlib
import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from ..config.commands import Tune
from ..config.fields import Count, Number, Role, Section, Tree, defaults, flatten, is_under, merge, validate
from ..config.schema import Config, has_role, option_keys, to_dict
from ..config.validation import find_need
from ..errors import UserError
from ..runs.directory import Run
from ..runs.migrate import CHANGED_DEFAULTS, drop_auto_update_factor

if TYPE_CHECKING:
    from optuna import Trial

_RESULT_KEYS = option_keys(Role.BUDGET | Role.SETUP)
"""Options that may change when a run resumes, but that affect a trial's value."""


class Range(Section):
    """Numeric dimension of a search space.

    Studies store its ``repr``, so the class and its fields must keep their names.
    """

    low: Number
    high: Number
    log: bool = False
    integer: bool = False
    points: Annotated[Count, Field(le=1000)] = 3
    """Number of values in a grid search."""

    @property
    def int_bounds(self) -> tuple[int, int]:
        return math.ceil(self.low), math.floor(self.high)

    def round_value(self, value: float) -> float:
        """Round within the range, to four significant digits or more if the range is narrow."""
        if self.integer:
            low, high = self.int_bounds
            return min(max(round(value), low), high)
        narrowness = abs(value) / (self.high - self.low or 1.0)
        digits = 4 + int(math.log10(max(narrowness, 1.0)))
        return min(max(float(f"{value:.{digits}g}"), self.low), self.high)


Scalar = bool | int | float | str | None
Space = dict[str, Range | list[object]]


def parse_space(tree: Tree, prefix: str = "") -> Space:
    """Validate a nested search space and flatten it to dotted keys. Null leaves are dropped."""
    space: Space = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict) and {"low", "high"} & set(value):
            space[key] = span = validate(Range, value, f"search.{key}.")
            if span.low > span.high or (span.log and span.low <= 0):
                raise UserError(f"search.{key} needs low <= high, and low > 0 with log.")
            if span.integer and span.int_bounds[0] > span.int_bounds[1]:
                raise UserError(f"search.{key} holds no whole number.")
        elif isinstance(value, dict):
            space |= parse_space(value, f"{key}.")
        elif isinstance(value, list) and value:
            space[key] = value
        elif value is not None:
            raise UserError(f"search.{key} must be a list of choices, or {{low: A, high: B}}.")
    return space


def get_grid_values(dimension: Range | list[object]) -> list[object]:
    """Return the values that a grid search tries for one dimension."""
    if isinstance(dimension, list):
        return dimension
    spacing = np.geomspace if dimension.log else np.linspace
    points = spacing(dimension.low, dimension.high, dimension.points).tolist()
    if dimension.integer:
        points = map(dimension.round_value, points)
    return list(dict.fromkeys(points))


def make_grid(space: Space) -> dict[str, list[Scalar]]:
    """Return the search space in the form that Optuna's ``GridSampler`` takes."""
    return {key: list(map(_to_scalar, get_grid_values(dimension))) for key, dimension in space.items()}


def sample(space: Space, trial: "Trial") -> Tree:
    """Sample a value for each dimension."""
    sampled: Tree = {}
    for key, dimension in space.items():
        if isinstance(dimension, list):
            choices = list(map(_to_scalar, dimension))
            sampled[key] = dimension[choices.index(trial.suggest_categorical(key, choices))]
        elif dimension.integer:
            sampled[key] = trial.suggest_int(key, *dimension.int_bounds, log=dimension.log)
        else:
            exact = trial.suggest_float(key, dimension.low, dimension.high, log=dimension.log)
            sampled[key] = dimension.round_value(exact)
    return sampled


def to_params(space: Space, settings: Tree) -> dict[str, Scalar]:
    """Convert settings to Optuna parameters. The result is empty if any lies outside the space."""
    inside = all(_contains(dimension, settings[key]) for key, dimension in space.items())
    return {key: _to_scalar(settings[key]) for key in space} if inside else {}


def _contains(dimension: Range | list[object], value: object) -> bool:
    if isinstance(dimension, list):
        return _to_scalar(value) in list(map(_to_scalar, dimension))
    types = int if dimension.integer else (int, float)
    return isinstance(value, types) and dimension.low <= value <= dimension.high


def find_inactive(space: Space, base: Config) -> dict[str, str]:
    """Map each key that has no effect anywhere in the space to the setting that it requires."""
    changes = [{key: value} for key, dimension in space.items() for value in get_grid_values(dimension)]
    values = to_dict(base)
    configs = [validate(Config, merge(values, change)) for change in changes]
    needs = {key: [find_need(config, key) for config in configs] for key in space}
    return {key: str(needed[0]) for key, needed in needs.items() if all(needed)}


def _to_scalar(value: object) -> Scalar:
    """Encode a non-scalar value as JSON, because Optuna stores only scalars."""
    return value if isinstance(value, bool | int | float | str | None) else json.dumps(value)


def get_terms(base: Config, space: Space, options: Tune) -> Tree:
    """Return the study's terms: the settings that must stay fixed for its trials to be comparable."""
    relevant = _RESULT_KEYS + (option_keys(Role.COMPUTE) if options.objective == "time" else ())
    terms = {
        key: value
        for key, value in flatten(to_dict(base)).items()
        if key in relevant or not has_role(key, Role.RESUMABLE | Role.LABEL)
    }
    if base.env.id:  # Only an unknown player can give group rewards.
        terms.pop("env.group_reward")
    terms |= {"objective": options.objective, "seeds": options.seeds}
    return terms | {f"search.{key}": repr(dimension) for key, dimension in space.items()}


def check_terms(stored: Tree, current: Tree, study: Path) -> None:
    """Raise a ``UserError`` if the current terms differ from those stored in the study.

    A study from an earlier release may lack a term. Its value is then read from one of the study's runs, or
    else taken to be the default.
    """
    stored, default_values = drop_auto_update_factor(stored), flatten(defaults(Config))
    fallback = default_values | {key: current.get(key) for key in (*_RESULT_KEYS, *option_keys(Role.COMPUTE))}
    with contextlib.suppress(UserError, StopIteration):
        run_values = default_values | flatten(Run(next(study.glob("trial-*/seed-*"))).config())
        fallback |= {key: run_values.get(key) for key in (*_RESULT_KEYS, *CHANGED_DEFAULTS)}
    keys = {*stored, *current} - ({"env.group_reward"} - set(current))
    for key in sorted(keys, key=lambda key: (key != "objective", key)):
        previous = stored.get(key, fallback.get(key))
        if previous != current.get(key):
            raise UserError(f"The study in {study} has {key}={previous}. Choose another study=DIR.")


def check_searchable(space: Space) -> None:
    """Raise a ``UserError`` if the space varies an option that makes trials incomparable."""
    fixed = {"seed", "env.id", "env.name", "env.curriculum"}
    fixed.update(option_keys(Role.RESUMABLE | Role.ENV | Role.SOLVE_RULE))
    fixed -= {"callbacks", *option_keys(Role.COMPUTE)}
    for key in space:
        if is_under(key, tuple(fixed)):
            raise UserError(f"Trials that differ in {key} cannot be compared. Sweep over it with -m.")
