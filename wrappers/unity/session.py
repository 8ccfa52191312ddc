"""A session speaks one protocol with one player process. It knows behaviours by their full names."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import PlayerLost
from ..spec import AgentSpec
from ..types import Array, Floats
from .channel import Channel
from .roster import Decisions, Ending
from .settings import PlayerSettings

log = logging.getLogger("sb3_control")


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
