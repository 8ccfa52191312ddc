"""A task's parameters are the values that a user may set, such as the size of Reacher's goal."""

from collections.abc import Mapping

import numpy as np

Parameters = Mapping[str, float | tuple[float, float]]
"""Each is a value, or a range from which values are drawn uniformly."""


def drawn(parameters: Parameters, rng: np.random.Generator) -> dict[str, float]:
    return {
        name: rng.uniform(*value) if isinstance(value, tuple) else value
        for name, value in sorted(parameters.items())
    }


def has_ranges(parameters: Parameters) -> bool:
    return any(isinstance(value, tuple) for value in parameters.values())
