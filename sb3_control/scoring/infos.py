"""This module gathers the numbers in a task's ``info`` for each life."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..wrappers import Array, State

SUCCESS_RATE = "score/success_rate"
_SUCCESS_NAMES = ("is_success", "success")
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
MOST_NAMES = 200
"""A life keeps so many names. More are dropped, lest a task that invents names fill the memory."""

Tally = dict[str, list[float]]
"""For each name, this holds a sum, how many values went into it, and the latest of them."""


class InfoLedger:
    """``info/NAME`` is a life's last value. ``info_mean/NAME`` and ``info_sum/NAME`` go over its steps."""

    def __init__(self, num_agents: int) -> None:
        self._lives: list[Tally] = [{} for _ in range(num_agents)]

    def record(self, infos: Sequence[Mapping[str, object]], done: Array) -> dict[int, dict[str, float]]:
        """Take one step. Return the figures of each life that it ends, by agent."""
        for life, info in zip(self._lives, infos, strict=False):
            _add(life, info)
        ended = np.flatnonzero(done).tolist() if infos else []
        figures = {agent: dict(_figures(self._lives[agent])) for agent in ended}
        for agent in ended:
            self._lives[agent] = {}
        return figures

    def get_state(self) -> State:
        return {"lives": self._lives}

    def set_state(self, state: State) -> None:
        self._lives = state["lives"]


def _add(life: Tally, info: Mapping[str, object], prefix: str = "") -> None:
    for key, value in info.items():
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if isinstance(value, _NUMBERS):
            name, number = f"{prefix}{key}", float(value)
            if math.isfinite(number) and (name in life or len(life) < MOST_NAMES):
                total, count, _ = life.get(name, (0.0, 0, 0.0))
                life[name] = [total + number, count + 1, number]
        elif isinstance(value, Mapping) and prefix.count(".") < 3:
            _add(life, value, f"{prefix}{key}.")


def _figures(life: Tally) -> Iterator[tuple[str, float]]:
    for name, (total, count, last) in life.items():
        yield f"info/{name}", last
        yield f"info_mean/{name}", total / count
        yield f"info_sum/{name}", total
    successes = [life[name][-1] for name in _SUCCESS_NAMES if name in life]
    if successes:
        yield SUCCESS_RATE, float(bool(successes[0]))
