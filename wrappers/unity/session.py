"""A session speaks one protocol with one player process. It knows behaviours by their full names."""

import difflib
import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..errors import PlayerLost, SceneError
from ..scene import Parameters, Statistics
from ..spec import AgentSpec
from ..step import Array, Floats
from .agents import Decisions, Ending
from .process import Channel

log = logging.getLogger("sb3_control")


# MERGED: These are the settings of a player, and the checks that both protocols make on them.


@dataclass(frozen=True)
class PlayerSettings:
    """A session asks these of its player."""

    reset_parameters: Parameters
    time_scale: float | None
    num_areas: int = 1
    group_reward: bool = True
    side_channels: Sequence[Callable[[], object]] = ()
    """Each makes a ``SideChannel`` of ``mlagents-envs``."""
    statistics: Statistics = field(default_factory=Statistics, compare=False)
    """This takes those that the player sends."""
    engine: Mapping[str, int] = field(default_factory=dict)
    """These are further arguments of the engine's side channel, such as ``width``."""


def check_parameters(given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(sorted(known)) or 'none'}."
            raise SceneError(f"The player has no reset parameter {name}. {hint}")


# MERGED: A session speaks one protocol with one player process. It knows behaviours by their full names.


class Ids(NamedTuple):
    """The latest exchange has these agents of one behaviour."""

    ended: list[int]
    asking: list[int]


class Report(NamedTuple):
    endings: Sequence[Ending] = ()
    decisions: Decisions | None = None


class Session(ABC):
    """The player computes between a ``send`` and ``receive``."""

    knows_all_names = False
    """The player has named all its behaviours in its greeting."""
    draws_at_reset = False
    """Ranges of parameters are drawn by us, and go only with a reset."""

    def __init__(self, channel: Channel, settings: PlayerSettings) -> None:
        self.channel = channel
        self.settings = settings
        self.latest: dict[str, Ids] = {}
        """These behaviours have rows in the latest exchange."""
        self._said: set[str] = set()

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """These behaviours are known so far."""

    @abstractmethod
    def spec(self, name: str) -> AgentSpec: ...

    @abstractmethod
    def send_reset(self) -> None: ...

    @abstractmethod
    def send_actions(self, actions: Mapping[str, Array]) -> None:
        """Answer the latest exchange. The agents of a behaviour without actions get zeros."""

    @abstractmethod
    def receive(self) -> None: ...

    @abstractmethod
    def report(self, name: str) -> Report:
        """Decode a behaviour's rows of the latest exchange."""

    def needs_graphics(self, name: str) -> bool:
        return False

    def check(self, settings: PlayerSettings) -> None:  # noqa: B027
        """Refuse reset parameters that the player lacks, if it tells."""

    def configure(self, settings: PlayerSettings) -> None:
        """The player follows them from the next reset on."""
        self.settings = settings

    def warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning("%s", message)


def malformed(what: str) -> PlayerLost:
    return PlayerLost(f"The player sent a malformed message: {what}.")


def floats(chunks: Sequence[bytes], size: int) -> Floats:
    """Return rows from packed floats."""
    if any(len(chunk) != 4 * size for chunk in chunks):
        raise malformed(f"not {size} values per agent")
    return np.frombuffer(b"".join(chunks), "<f4").reshape(len(chunks), size)


# MERGED: This module counts the rows that a scene needs. An agent is known only once it asks for a decis

SHORT, LONG = 100, 1000
"""Agents that have always decided together are watched for the first number of steps, others the second."""
SETTLED = 20
"""An agent that is first seen after so many steps was not there from the start."""


class _Count:
    """This follows the agents of one behaviour and team."""

    def __init__(self) -> None:
        self.living: set[int] = set()
        self.seen: set[int] = set()
        self.most = 0
        self.is_uneven = False
        self.has_newcomers = False

    def add(self, ids: Ids, step: int) -> None:
        self.living = self.living - set(ids.ended) | set(ids.asking)
        if not ids.asking:
            return
        self.is_uneven |= bool(self.most) and not len(ids.asking) == len(self.living) == self.most
        self.has_newcomers |= bool(self.most) and step >= SETTLED and not self.seen.issuperset(ids.asking)
        self.most = max(self.most, len(self.living))
        self.seen.update(ids.asking)


class AgentCounter:
    """This watches a scene whose agents get zeros."""

    def __init__(self) -> None:
        self._counts: defaultdict[str, _Count] = defaultdict(_Count)
        self._steps = 0

    def add(self, exchange: Mapping[str, Ids]) -> None:
        for name, ids in exchange.items():
            self._counts[name].add(ids, self._steps)
        if any(ids.asking for ids in exchange.values()):
            self._steps += 1

    @property
    def is_sure(self) -> bool:
        is_uneven = any(count.is_uneven for count in self._counts.values())
        return self._steps > (LONG if is_uneven else SHORT)

    @property
    def rooms(self) -> dict[str, int]:
        """This has the most agents of each name that lived at once, or twice that if they come and go."""
        return {
            name: 2 * count.most if count.is_uneven and count.has_newcomers else count.most
            for name, count in self._counts.items()
            if count.most
        }
