"""This module draws indices in proportion to their weights, in logarithmic time."""

import numpy as np
from numpy.typing import NDArray

from ..wrappers import compiled

Indices = NDArray[np.int64]
Weights = NDArray[np.float64]


@compiled
def _assign(nodes: Weights, indices: Indices, weights: Weights) -> None:
    for item in range(len(indices)):
        node = len(nodes) // 2 + indices[item]
        nodes[node] = weights[item]
        while node > 1:
            node //= 2
            # Each node is summed afresh, so no error builds up.
            nodes[node] = nodes[2 * node] + nodes[2 * node + 1]


@compiled
def _descend(nodes: Weights, masses: Weights) -> Indices:
    found = np.ones(len(masses), np.int64)
    while found[0] < len(nodes) // 2:  # Going level by level lets the cache misses of a batch overlap.
        for item in range(len(masses)):
            left = 2 * found[item]
            right = (masses[item] >= nodes[left]) & (nodes[left + 1] > 0)
            masses[item] -= right * nodes[left]
            found[item] = left + right
    return found - len(nodes) // 2


class SumTree:
    """Node 1 is the root, and node n has the children 2n and 2n + 1."""

    def __init__(self, size: int) -> None:
        leaves = 1 << (size - 1).bit_length()
        self._nodes = np.zeros(2 * leaves)
        self.weights = self._nodes[leaves : leaves + size]

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def assign(self, indices: Indices, weights: Weights) -> None:
        _assign(self._nodes, np.asarray(indices, np.int64), np.asarray(weights, np.float64))

    def sample(self, count: int) -> Indices:
        """Return independent draws. An index of weight 0 is never drawn."""
        return np.asarray(_descend(self._nodes, np.random.random(count) * self.total))
