"""A mask has a column for each choice, branch after branch. True allows the choice."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from .types import Array, Flags


def columns(branches: Sequence[int]) -> Iterator[slice]:
    return (slice(end - size, end) for size, end in zip(branches, accumulate(branches), strict=True))


def usable(allowed: Flags, branches: Sequence[int]) -> Flags:
    """A branch with no choice left allows them all, since an action must be sent."""
    parts = [allowed[:, branch] for branch in columns(branches)]
    return np.hstack([part | ~part.any(axis=1, keepdims=True) for part in parts])


def permitted(choices: Array, allowed: Flags, branches: Sequence[int]) -> Array:
    """Return ``choices``, with the first that is allowed in the place of each that is not."""
    result, rows = choices.copy(), np.arange(len(choices))
    for index, branch in enumerate(columns(branches), start=-len(branches)):  # Continuous actions come first.
        part, chosen = allowed[:, branch], np.rint(result[:, index]).astype(int)
        result[:, index] = np.where(part[rows, chosen], chosen, part.argmax(axis=1))
    return result
