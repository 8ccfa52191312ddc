"""A task's parameters are the values that a user may set, such as the size of Reacher's goal."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

Range = tuple[float, float]


@dataclass(frozen=True)
class Gaussian:
    mean: float
    std: float


Parameter = float | Range | list[Range] | Gaussian
"""This is a value, or what values are drawn from: a range, several ranges, or a normal distribution."""
Parameters = Mapping[str, Parameter]


def drawn(parameters: Parameters, rng: np.random.Generator) -> dict[str, float]:
    return {name: _draw(value, rng) for name, value in sorted(parameters.items())}


def _draw(value: Parameter, rng: np.random.Generator) -> float:
    if isinstance(value, Gaussian):
        return rng.normal(value.mean, value.std)
    if isinstance(value, list):
        widths = np.ptp(value, axis=1) + 1e-12
        value = value[rng.choice(len(value), p=widths / widths.sum())]
    return rng.uniform(*value) if isinstance(value, tuple) else value


def has_ranges(parameters: Parameters) -> bool:
    return not all(isinstance(value, int | float) for value in parameters.values())
