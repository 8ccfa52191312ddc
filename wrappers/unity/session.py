"""In either protocol, a step lasts until some of our agents ask for a decision."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import MultiDiscrete

from ..errors import PlayerLost, SceneError
from ..masks import permitted
from ..spec import AgentSpec, Engine, Shapes, vector_spaces
from ..step import Step
from ..types import Array, Floats
from .channel import Channel
from .roster import NO_ROW, Decisions, Ending, Roster
from .settings import PlayerSettings

log = logging.getLogger("sb3_control")


class Report(NamedTuple):
    """One exchange says this of our agents."""

    endings: Sequence[Ending] = ()
    decisions: Decisions | None = None


class Session(ABC):
    """A session talks to one player process. ``send`` returns at once, and ``collect`` waits."""

    agent_spec: AgentSpec
    roster: Roster
    engine: Engine | None = None

    def __init__(self, channel: Channel, settings: PlayerSettings) -> None:
        self._channel = channel
        self.settings = settings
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

    def check(self, settings: PlayerSettings) -> None:  # noqa: B027
        """Refuse reset parameters that the player lacks, if it tells."""

    def configure(self, settings: PlayerSettings) -> None:
        """The player follows them from the next ``reset`` on."""
        self.settings = settings

    def reset(self) -> Floats:
        self._channel.send(self._reset_command())
        while (decisions := self._listen()) is None:
            pass
        self._endings = []
        self.roster = Roster(decisions, self.settings.room)
        return self.roster.obs

    def with_requests(self, step: Step) -> Step:
        now = self.roster.step
        return step._replace(waiting=now.waiting, vacant=now.vacant, masks=now.masks)

    def step(self, actions: Floats) -> Step:
        self.send(actions)
        while (step := self.collect()) is None:
            pass
        return step

    def send(self, actions: Floats) -> None:
        """Send the actions of the rows that asked. An agent without a row gets zeros."""
        rows, allowed = self.roster.rows, self.roster.decisions.allowed
        asked = actions[rows]
        asked[rows == NO_ROW] = 0
        if allowed is not None:
            asked = permitted(asked, allowed, self.agent_spec.branches)
        self._channel.send(self._step_command(asked))

    def collect(self) -> Step | None:
        """Await one report. None means that nobody asks yet, and that the player has been told to go on."""
        decisions = self._listen()
        if decisions is None:
            return None
        endings = self._endings
        self._endings = []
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
        self.observation_size = sum(map(math.prod, sensors))
        self.action_size = continuous + len(branches)
        if min(self.observation_size, self.action_size, *branches) < 1:
            raise SceneError(
                f"The player has {self.observation_size} vector observations, "
                f"{continuous} continuous actions and the discrete branches {list(branches)}."
            )
        observed, acted = vector_spaces(self.observation_size, self.action_size)
        acted_on = MultiDiscrete(list(branches)) if branches else acted
        self.agent_spec = AgentSpec(
            observed,
            acted_on,
            sensor_shapes=sensors,
            masked=masked,
            engine=self.engine,
        )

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
