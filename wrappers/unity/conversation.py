"""The course of a session in either protocol: a step lasts until some of our agents ask for a decision."""

import logging
import math
import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import MultiDiscrete

from ..layout import Layout, Shapes
from ..masks import permitted
from ..scene import Array, Floats, PlayerLost, SceneError, Step, vector_spaces
from .channel import Channel
from .roster import NO_ROW, Decisions, Ending, Roster
from .session import Session, Wishes

log = logging.getLogger("sb3_control")


class Report(NamedTuple):
    """What one exchange says of our agents."""

    endings: Sequence[Ending] = ()
    decisions: Decisions | None = None


class Conversation(Session):
    """``send`` returns at once, and the player computes until ``collect``."""

    layout: Layout
    roster: Roster

    def __init__(self, channel: Channel, wishes: Wishes) -> None:
        self._channel, self.wishes = channel, wishes
        self._endings: list[Ending] = []
        self._deadline = math.inf
        self._said: set[str] = set()

    @abstractmethod
    def _reset_command(self) -> bytes: ...

    @abstractmethod
    def _step_command(self, actions: Array | None) -> bytes:
        """``actions`` answer the latest decisions; None if there were none."""

    @abstractmethod
    def _read(self, message: bytes) -> Report: ...

    def check(self, wishes: Wishes) -> None:
        """Refuse reset parameters that the player lacks, if it tells."""

    def wish(self, wishes: Wishes) -> None:
        """The player follows them from the next ``reset`` on."""
        self.wishes = wishes

    def reset(self) -> Floats:
        self._channel.send(self._reset_command())
        while (decisions := self._listen()) is None:
            pass
        self._endings, self.roster = [], Roster(decisions, self.wishes.room)
        return self.roster.obs

    def step(self, actions: Floats) -> Step:
        self.send(actions)
        while (step := self.collect()) is None:
            pass
        return step

    def send(self, actions: Floats) -> None:
        """Of a row per agent, those that were asked for. An agent without a row gets zeros."""
        rows, allowed = self.roster.rows, self.roster.decisions.allowed
        asked = actions[rows]
        asked[rows == NO_ROW] = 0
        if allowed is not None:
            asked = permitted(asked, allowed, self.layout.branches)
        self._channel.send(self._step_command(asked))

    def collect(self) -> Step | None:
        """Await one report. None means that nobody asks yet, and that the player has been told to go on."""
        decisions = self._listen()
        if decisions is None:
            return None
        endings, self._endings = self._endings, []
        return self.roster.advance(endings, decisions)

    def _listen(self) -> Decisions | None:
        """An agent reports its end at once, also between the ticks on which agents decide."""
        endings, decisions = self._read(self._channel.receive())
        self._endings += endings
        if decisions is not None:
            self._deadline = math.inf
            if len(set(decisions.ids)) < len(decisions.ids):
                raise malformed("one agent asks twice")
            return decisions
        self._deadline = min(self._deadline, time.monotonic() + self._channel.timeout)
        if time.monotonic() > self._deadline:
            raise self._silence()
        self._channel.send(self._step_command(None))
        return None

    def _silence(self) -> SceneError:
        return PlayerLost(f"No agent asked for a decision for {self._channel.timeout:g} s (env.timeout).")

    def _describe(self, sensors: Shapes, continuous: int, branches: Sequence[int], masked: bool) -> None:
        self.observation_size, self.action_size = sum(map(math.prod, sensors)), continuous + len(branches)
        if min(self.observation_size, self.action_size, *branches) < 1:
            raise SceneError(
                f"The player has {self.observation_size} vector observations, "
                f"{continuous} continuous actions and the discrete branches {list(branches)}."
            )
        observed, acted = vector_spaces(self.observation_size, self.action_size)
        self.layout = Layout(
            observed, MultiDiscrete(list(branches)) if branches else acted, sensors=sensors, masked=masked
        )

    def warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning("%s", message)


def malformed(what: str) -> PlayerLost:
    return PlayerLost(f"The player sent a malformed message: {what}.")


def floats(chunks: Sequence[bytes], size: int) -> Floats:
    """Rows from packed floats."""
    if any(len(chunk) != 4 * size for chunk in chunks):
        raise malformed(f"not {size} values per agent")
    return np.frombuffer(b"".join(chunks), "<f4").reshape(len(chunks), size)
