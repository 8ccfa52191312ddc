"""A search space: the config's own nesting, with a list of choices or a range at each leaf."""

import json
from typing import TYPE_CHECKING

import numpy as np

from ..config.schema import Count, Number, Section
from ..config.tree import Tree, validate
from ..errors import UserError

if TYPE_CHECKING:
    from optuna import Trial


class Range(Section):
    low: Number
    high: Number
    log: bool = False
    integer: bool = False
    points: Count = 3
    """How many values a grid takes from it."""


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
        elif isinstance(value, dict):
            space |= parse_space(value, f"{key}.")
        elif isinstance(value, list) and value:
            space[key] = value
        elif value is not None:
            raise UserError(f"search.{key} must be a list of choices, or {{low: A, high: B}}.")
    return space


def values_of(dimension: Range | list[object]) -> list[object]:
    """What a grid tries."""
    if isinstance(dimension, list):
        return dimension
    points = (np.geomspace if dimension.log else np.linspace)(dimension.low, dimension.high, dimension.points)
    return list(dict.fromkeys(round(point) if dimension.integer else point for point in points.tolist()))


def grid(space: Space) -> dict[str, list[Scalar]]:
    return {key: list(map(_storable, values_of(dimension))) for key, dimension in space.items()}


def draw(space: Space, trial: "Trial") -> Tree:
    drawn: Tree = {}
    for key, dimension in space.items():
        if isinstance(dimension, list):
            choices = list(map(_storable, dimension))
            drawn[key] = dimension[choices.index(trial.suggest_categorical(key, choices))]
        elif dimension.integer:
            drawn[key] = trial.suggest_int(
                key, round(dimension.low), round(dimension.high), log=dimension.log
            )
        else:
            drawn[key] = float(
                f"{trial.suggest_float(key, dimension.low, dimension.high, log=dimension.log):.4g}"
            )
    return drawn


def _storable(value: object) -> Scalar:
    """Optuna stores scalars only."""
    return value if isinstance(value, bool | int | float | str | None) else json.dumps(value)
