"""This module stores rows of observations, with their pictures as bytes."""

import math
from collections.abc import Mapping

import numpy as np

from ..config import resources
from ..wrappers import Array, Floats, compiled


@compiled
def _pack(rows: Floats, runs: Array, whites: Floats, pixels: Array) -> bool:
    """Return whether each value is a byte's share of its white, or for grey the mean of three such."""
    misses = 0
    for row in range(len(rows)):
        for run in range(len(runs)):
            start, place, count = runs[run]
            scale = np.float32(255 / whites[run])
            for k in range(count):
                value = rows[row, start + k] * scale
                misses += not (-0.01 < value < 255.01 and abs(3 * value - np.rint(3 * value)) < 0.01)
                pixels[row, place + k] = np.uint8(min(max(value, 0), 255) + 0.5)
    return misses == 0


@compiled
def _unpack(pixels: Array, indices: Array, runs: Array, whites: Floats, rows: Floats) -> None:
    for row in range(len(rows)):
        for run in range(len(runs)):
            start, place, count = runs[run]
            source, target = pixels[indices[row], place : place + count], rows[row, start : start + count]
            scale = np.float32(whites[run] / 255)
            for k in range(count):
                target[k] = source[k] * scale


class Rows:
    """This is a table of rows. It turns to floats if a picture has a value that no byte stands for.

    :param whites: as ``AgentSpec.whites`` gives them
    :param option: the setting that makes the table so large, for a refusal
    """

    def __init__(self, count: int, whites: Floats, option: str) -> None:
        self.size = len(whites)
        self._option = option
        self._lay_out(count, whites)

    def _lay_out(self, count: int, whites: Floats) -> None:
        borders = np.flatnonzero(np.diff(whites, prepend=-1, append=-1))
        is_picture = whites[borders[:-1]] > 0
        starts, sizes = borders[:-1][is_picture], np.diff(borders)[is_picture]
        self._runs = np.stack([starts, np.cumsum(sizes) - sizes, sizes], axis=1)
        self._whites = whites[starts]
        self._plain = np.flatnonzero(whites == 0)
        self._pixels = np.zeros((count, sizes.sum()), np.uint8)
        self._floats = np.zeros((count, len(self._plain)), np.float32)
        self._used = 0

    def put(self, indices: Array, rows: Floats) -> None:
        if len(self._runs):
            pixels = np.empty((len(rows), self._pixels.shape[1]), np.uint8)
            if _pack(np.ascontiguousarray(rows, np.float32), self._runs, self._whites, pixels):
                self._pixels[indices] = pixels
                rows = rows[:, self._plain]
            else:
                self._widen()
        self._floats[indices] = rows
        self._used = max(self._used, indices.max(initial=-1) + 1)

    def take(self, indices: Array) -> Floats:
        if not len(self._runs):
            return self._floats.take(indices, axis=0)
        rows = np.empty((len(indices), self.size), np.float32)
        rows[:, self._plain] = self._floats[indices]
        _unpack(self._pixels, indices, self._runs, self._whites, rows)
        return rows

    def _widen(self) -> None:
        count, used = len(self._floats), self._used
        resources.require(4 * math.prod((count, self.size)), f"With pictures of floats, {self._option}")
        rows = self.take(np.arange(used))
        self._lay_out(count, np.zeros(self.size, np.float32))
        self.put(np.arange(used), rows)

    def get_state(self, name: str) -> dict[str, Array]:
        return {f"{name}_pixels": self._pixels[: self._used], f"{name}_floats": self._floats[: self._used]}

    def set_state(self, name: str, state: Mapping[str, Array]) -> None:
        pixels, floats = state[f"{name}_pixels"], state[f"{name}_floats"]
        if not pixels.shape[1]:
            self._widen()
        self._used = len(floats)
        self._pixels[: self._used] = pixels
        self._floats[: self._used] = floats
