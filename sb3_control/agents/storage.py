"""Data structures for buffers: compact storage of observations, and a sum tree."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ..config import resources
from ..wrappers import Array, Floats, compiled

Indices = NDArray[np.int64]
Weights = NDArray[np.float64]


@compiled
def _pack(rows: Floats, runs: Array, pixel_max: Floats, pixels: Array) -> bool:
    """Convert the image columns of ``rows`` to bytes in ``pixels``. Return whether all values fit.

    A value fits if it is a multiple of ``pixel_max / 255``, or for grayscale the mean of three such values.
    """
    misses = 0
    for row in range(len(rows)):
        for run in range(len(runs)):
            start, offset, count = runs[run]
            scale = np.float32(255 / pixel_max[run])
            for k in range(count):
                value = rows[row, start + k] * scale
                misses += not (-0.01 < value < 255.01 and abs(3 * value - np.rint(3 * value)) < 0.01)
                pixels[row, offset + k] = np.uint8(min(max(value, 0), 255) + 0.5)
    return misses == 0


@compiled
def _unpack(pixels: Array, indices: Array, runs: Array, pixel_max: Floats, rows: Floats) -> None:
    for row in range(len(rows)):
        for run in range(len(runs)):
            start, offset, count = runs[run]
            source, target = pixels[indices[row], offset : offset + count], rows[row, start : start + count]
            scale = np.float32(pixel_max[run] / 255)
            for k in range(count):
                target[k] = source[k] * scale


class ObservationTable:
    """Table of flat observations that stores images as bytes.

    It switches to floats for good once an image has a value that no byte represents.

    :param pixel_max: the pixel maximum of each column, from ``AgentSpec.pixel_max``
    :param option: the option that sets the table's size, for the error if memory runs out
    """

    def __init__(self, count: int, pixel_max: Floats, option: str) -> None:
        self.size = len(pixel_max)
        self._option = option
        self._allocate(count, pixel_max)

    def _allocate(self, count: int, pixel_max: Floats) -> None:
        # A run is a range of image columns with one pixel maximum: (start, offset in the bytes, size).
        borders = np.flatnonzero(np.diff(pixel_max, prepend=-1, append=-1))
        is_image = pixel_max[borders[:-1]] > 0
        starts, sizes = borders[:-1][is_image], np.diff(borders)[is_image]
        self._runs = np.stack([starts, np.cumsum(sizes) - sizes, sizes], axis=1)
        self._pixel_max = pixel_max[starts]
        self._float_columns = np.flatnonzero(pixel_max == 0)
        self._pixels = np.zeros((count, sizes.sum()), np.uint8)
        self._floats = np.zeros((count, len(self._float_columns)), np.float32)
        self._used = 0

    def put(self, indices: Array, rows: Floats) -> None:
        if len(self._runs):
            pixels = np.empty((len(rows), self._pixels.shape[1]), np.uint8)
            if _pack(np.ascontiguousarray(rows, np.float32), self._runs, self._pixel_max, pixels):
                self._pixels[indices] = pixels
                rows = rows[:, self._float_columns]
            else:
                self._convert_to_floats()
        self._floats[indices] = rows
        self._used = max(self._used, indices.max(initial=-1) + 1)

    def take(self, indices: Array) -> Floats:
        if not len(self._runs):
            return self._floats.take(indices, axis=0)
        rows = np.empty((len(indices), self.size), np.float32)
        rows[:, self._float_columns] = self._floats[indices]
        _unpack(self._pixels, indices, self._runs, self._pixel_max, rows)
        return rows

    def _convert_to_floats(self) -> None:
        count, used = len(self._floats), self._used
        resources.require(4 * count * self.size, f"With images stored as floats, {self._option}")
        rows = self.take(np.arange(used))
        self._allocate(count, np.zeros(self.size, np.float32))
        self.put(np.arange(used), rows)

    def get_state(self, name: str) -> dict[str, Array]:
        return {f"{name}_pixels": self._pixels[: self._used], f"{name}_floats": self._floats[: self._used]}

    def set_state(self, name: str, state: Mapping[str, Array]) -> None:
        pixels, floats = state[f"{name}_pixels"], state[f"{name}_floats"]
        if not pixels.shape[1]:
            self._convert_to_floats()
        self._used = len(floats)
        self._pixels[: self._used] = pixels
        self._floats[: self._used] = floats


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
def _find_leaves(nodes: Weights, masses: Weights) -> Indices:
    """Return the index at which the cumulative weight passes each mass. Overwrites ``masses``."""
    found = np.ones(len(masses), np.int64)
    while found[0] < len(nodes) // 2:  # Going level by level lets the cache misses of a batch overlap.
        for item in range(len(masses)):
            left = 2 * found[item]
            right = (masses[item] >= nodes[left]) & (nodes[left + 1] > 0)
            masses[item] -= right * nodes[left]
            found[item] = left + right
    return found - len(nodes) // 2


class SumTree:
    """Binary tree that samples indices in proportion to their weights, in logarithmic time.

    Node 1 is the root, and node n has the children 2n and 2n + 1.
    """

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
        """Sample indices with replacement. An index of weight 0 is never sampled."""
        return np.asarray(_find_leaves(self._nodes, np.random.random(count) * self.total))
