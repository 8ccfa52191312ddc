"""Interface shared by both protocols, and the settings of a player."""

import difflib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ..errors import PlayerLost, SceneError
from ..scene import Parameters, Statistics
from ..spec import AgentSpec
from ..step import Array, Floats
from .agents import Decisions, Ending, PolicyAssignment
from .process import Channel

log = logging.getLogger("sb3_control")


@dataclass(frozen=True)
class PlayerSettings:
    """How a player is launched and configured."""

    executable: str | Path | None
    """The build; None waits for the Editor."""
    protocol: str = "auto"
    """``api4``, ``mlagents``, or ``auto`` for whichever the player speaks."""
    behavior: str | None = None
    """The behavior that learns; None means each that has no fixed policy in ``assignment``."""
    seed: int = 0
    """Sent at launch, so a reset with another seed relaunches the player."""
    reset_parameters: Parameters = field(default_factory=dict)
    """Environment parameters, as values or as distributions to sample."""
    headless: bool | Literal["always"] = True
    """True turns graphics off unless the player has cameras; ``always`` does so regardless."""
    time_scale: float | None = None
    """Multiple of real time; None is as fast as training allows."""
    timeout: float = 60.0
    """Seconds to wait for the player, at launch and at every step."""
    max_restarts: int = 3
    """How often a player that crashes or stalls is replaced; that step is ``broken``."""
    port: int | None = None
    """Loopback port; None picks a free one, or the Editor's default."""
    log_file: str | Path | None = None
    """The player's log; None uses a temporary file, which is kept after an error."""
    num_areas: int = 1
    """Number of areas that the Unity scene's ``TrainingAreaReplicator`` creates."""
    group_reward: bool = True
    """Add the reward of an agent's group to its own."""
    side_channels: Sequence[Callable[[], object]] = ()
    """Factories that each return a ``SideChannel`` of ``mlagents-envs``, called at every launch."""
    statistics: Statistics = field(default_factory=Statistics)
    """Collector for the statistics that the player sends."""
    asynchronous: bool = False
    """Allow agents to act asynchronously; the caller must then handle ``Step.waiting`` and ``Step.idle``."""
    is_training: bool = False
    """Keep the player through resets with any seed, and accept behaviors that appear later."""
    assignment: PolicyAssignment = field(default_factory=PolicyAssignment)
    """Policies for the other agents; by default they get zero actions."""
    arguments: Sequence[str] = ()
    """Appended to the player's command line."""
    engine: Mapping[str, int] = field(default_factory=dict)
    """ML-Agents' settings for the window, the quality and the frame rates."""


def check_parameters(given: Collection[str], known: Collection[str]) -> None:
    """Raise if a reset parameter is unknown to the player."""
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(sorted(known)) or 'none'}."
            raise SceneError(f"The player has no reset parameter {name}. {hint}")


class Ids(NamedTuple):
    """Ids of one behavior's agents in the latest exchange."""

    ended: list[int]
    requesting: list[int]


class Report(NamedTuple):
    """Decoded data of one behavior in the latest exchange."""

    endings: Sequence[Ending]
    decisions: Decisions | None


class Session(ABC):
    """Connection to one player process in one protocol. Behaviors are identified by their full names.

    The player simulates between a ``send_*`` call and ``receive``.
    """

    knows_all_behaviors = False
    """Whether the player lists all its behaviors in the handshake."""
    samples_at_reset = False
    """Whether parameter ranges are sampled on our side, and sent only with a reset."""

    def __init__(self, channel: Channel, settings: PlayerSettings) -> None:
        self.channel = channel
        self.settings = settings
        self.latest: dict[str, Ids] = {}
        """Agent ids of each behavior that has agents in the latest exchange."""
        self._warned: set[str] = set()

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """Full names of the behaviors known so far."""

    @abstractmethod
    def spec(self, name: str) -> AgentSpec: ...

    @abstractmethod
    def send_reset(self) -> None: ...

    @abstractmethod
    def send_actions(self, actions: Mapping[str, Array]) -> None:
        """Reply to the latest exchange. Behaviors missing from ``actions`` get zero actions."""

    @abstractmethod
    def receive(self) -> None: ...

    @abstractmethod
    def report(self, name: str) -> Report:
        """Decode one behavior's part of the latest exchange."""

    def needs_graphics(self, name: str) -> bool:
        return False

    def check(self, settings: PlayerSettings) -> None:  # noqa: B027
        """Raise for reset parameters that the player lacks, if the protocol lists them."""

    def configure(self, settings: PlayerSettings) -> None:
        """Set the settings that the player uses from the next reset on."""
        self.settings = settings

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s", message)


def malformed_error(what: str) -> PlayerLost:
    return PlayerLost(f"The player sent a malformed message: {what}.")


def unpack_floats(chunks: Sequence[bytes], size: int) -> Floats:
    """Return an array with one row per chunk of ``size`` packed floats."""
    if any(len(chunk) != 4 * size for chunk in chunks):
        raise malformed_error(f"not {size} values per agent")
    return np.frombuffer(b"".join(chunks), "<f4").reshape(len(chunks), size)
