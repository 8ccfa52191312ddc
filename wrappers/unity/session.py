"""What the two protocols have in common."""

import difflib
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..scene import Array, Floats, SceneError, Step


@dataclass(frozen=True)
class Wishes:
    """What a session asks of its player."""

    behavior: str | None
    reset_parameters: Mapping[str, float]
    time_scale: float | None


class Session(ABC):
    """The conversation with one player process, after its handshake. The sizes are known after ``reset``."""

    observation_size: int
    action_size: int

    @abstractmethod
    def reset(self) -> Floats: ...

    @abstractmethod
    def step(self, actions: Floats) -> Step: ...


class Slots:
    """Gives each agent a fixed row, whatever the order of a report. A new id takes a vanished one's row."""

    def __init__(self, ids: Sequence[int]) -> None:
        self.row_of = {agent: row for row, agent in enumerate(ids)}
        self._ids = list(ids)
        self.rows: NDArray[np.intp] = np.arange(len(ids))
        """The row of each agent in the latest report."""

    def update(self, ids: list[int]) -> None:
        if ids == self._ids:
            return
        if len(ids) != len(self.row_of) or len(set(ids)) != len(ids):
            raise SceneError(
                f"{len(set(ids))} of the scene's {len(self.row_of)} agents asked for a decision. "
                "A vectorized env needs a fixed number of agents that decide together."
            )
        present = set(ids)
        free = iter(sorted(row for agent, row in self.row_of.items() if agent not in present))
        self.row_of = {agent: self.row_of[agent] if agent in self.row_of else next(free) for agent in ids}
        self._ids, self.rows = ids, np.array(list(self.row_of.values()))

    def arrange(self, reported: Array) -> Array:
        """From the report's order to ours."""
        arranged = np.empty_like(reported)
        arranged[self.rows] = reported
        return arranged


def choose_behavior(names: Collection[str], wanted: str | None) -> str:
    """``Name`` also matches ML-Agents' ``Name?team=0``."""
    matches = [name for name in names if wanted in (None, name, name.partition("?")[0])]
    if len(matches) == 1:
        return matches[0]
    if not names:
        raise SceneError("The player has no brain or behaviour that takes actions from Python.")
    problem = "several behaviours" if matches else f"no behaviour {wanted}"
    raise SceneError(f"The player has {problem}. Set env.behavior to one of: {', '.join(sorted(names))}.")


def check_parameters(given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(sorted(known)) or 'none'}."
            raise SceneError(f"The player has no reset parameter {name}. {hint}")


def unsupported(behavior: str, what: str) -> SceneError:
    return SceneError(f"{behavior} uses {what}. Only vector observations and continuous actions work.")
