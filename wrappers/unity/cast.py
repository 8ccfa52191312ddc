"""A cast says who plays which of a player's agents: a learner's scene, a helper, or nobody."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ..errors import SceneError
from ..spec import AgentSpec
from ..types import Array
from .roster import Decisions

ANY_OTHER = ""


class Helper(Protocol):
    """A helper plays agents that no learner's scene holds. Their ids are counted for each player."""

    def act(self, player: Hashable, spec: AgentSpec, decisions: Decisions) -> Array:
        """Return a row of actions for each of the agents that ask."""

    def forget(self, player: Hashable, ids: Sequence[int] | None = None) -> None:
        """Forget the lives of these agents, or all of this player."""


@dataclass
class Cast:
    """All the players of a run share one cast. A name is a behaviour's, with or without ``?team=N``."""

    helpers: dict[str, Helper] = field(default_factory=dict)
    """These play the behaviours that do not learn."""
    stand_ins: dict[str, Helper] = field(default_factory=dict)
    """These play a learner's agents that find no row, and all of them once it has left."""
    opponents: dict[str, Helper] = field(default_factory=dict)
    """In self-play, these play the teams that do not learn at present."""
    plays_itself: Callable[[str], bool] = lambda _: False
    """This says whether a learner is in self-play."""
    learning_team: int | None = None
    teams: dict[str, list[int]] = field(default_factory=dict)
    """Each learner has agents in these teams."""
    resets: int = 0
    """A player resets its scene when this count rises."""

    def is_learning(self, name: str) -> bool:
        """Return whether the agents with this full name go to a learner's scene, if they have one."""
        return not self.plays_itself(base_of(name)) or team_of(name) == self.learning_team

    def helper_for(self, name: str) -> Helper | None:
        if not self.is_learning(name) and (opponent := self.opponents.get(base_of(name))):
            return opponent
        named = self.helpers | self.stand_ins
        return named.get(name) or named.get(base_of(name)) or named.get(ANY_OTHER)


def base_of(name: str) -> str:
    """Return ``Name`` for ML-Agents' ``Name?team=0``."""
    return name.partition("?")[0]


def team_of(name: str) -> int:
    team = name.partition("?team=")[2]
    return int(team) if team.removeprefix("-").isdecimal() else 0


def learner_of(name: str, wanted: str | None) -> str | None:
    """Return the learner that takes the agents with this full name. The teams of one name share one."""
    if wanted is None:
        return base_of(name)
    return wanted if wanted in (name, base_of(name)) else None


def no_such_behavior(names: Collection[str], wanted: str | None) -> SceneError:
    if not names:
        return SceneError("The player has no brain or behaviour that takes actions from Python.")
    problem = f"no behaviour {wanted}" if wanted else "several behaviours"
    return SceneError(f"The player has {problem}. Set env.behavior to one of: {', '.join(sorted(names))}.")
