"""A cast says who plays which of a player's agents: a learner's scene, a helper, or nobody."""

from collections import deque
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from ..errors import SceneError
from ..spec import AgentSpec
from ..step import NOBODY, Array, Flags, Floats, Step

# MERGED: A player reports rows by id and in any order. A roster gives each life a fixed row.

NO_ROW = -1
GROUP_RETURN = "group_return"


class Decisions(NamedTuple):
    """These are the agents that ask for an action, in the order in which the player wants them."""

    ids: list[int]
    obs: Floats
    reward: Floats
    """This is all that each has earned since it last reported."""
    allowed: Flags | None = None

    def select(self, agents: Flags) -> "Decisions":
        ids = [agent for agent, is_selected in zip(self.ids, agents, strict=True) if is_selected]
        return Decisions(
            ids, self.obs[agents], self.reward[agents], None if self.allowed is None else self.allowed[agents]
        )


def joined(parts: Sequence[Decisions]) -> Decisions | None:
    """Join the decisions of several teams."""
    if len(parts) < 2:
        return parts[0] if parts else None
    masks = [part.allowed for part in parts if part.allowed is not None]
    return Decisions(
        [agent for part in parts for agent in part.ids],
        np.concatenate([part.obs for part in parts]),
        np.concatenate([part.reward for part in parts]),
        np.concatenate(masks) if masks else None,
    )


class Ending(NamedTuple):
    id: int
    obs: Floats | None
    """API-4 does not send it. There the agent always asks once more, even if it is about to leave."""
    reward: float
    interrupted: bool
    is_outlived: bool = False
    """Others of its group live on."""
    group_return: float | None = None


class AgentIndex:
    """A life keeps its row until it ends. An agent that is absent without an end is merely waiting."""

    def __init__(self, size: int, observation_size: int, choices: int = 0) -> None:
        self.size = size
        self.obs: Floats = np.zeros((size, observation_size), np.float32)
        self.allowed = np.ones((size, choices), bool) if choices else None
        self.row_of: dict[int, int] = {}
        self.outside: set[int] = set()
        """These are the agents whose life began while no row was free."""
        self._last_id: list[int | None] = [None] * self.size
        self._may_have_left: set[int] = set()
        self.advance([], None)

    @property
    def living(self) -> int:
        return len(self.row_of) + len(self.outside)

    def advance(self, endings: Sequence[Ending], decisions: Decisions | None) -> Step:
        """Take one step, which has the ends since the last decisions, and then these decisions."""
        decisions = decisions or Decisions([], self.obs[:0], np.zeros(0))
        step = Step(self.obs.copy(), np.zeros(self.size), self._nobody(), self._nobody(), self.obs.copy())
        if any(ending.is_outlived for ending in endings):
            step = step._replace(outlived=self._nobody())
        if any(ending.group_return is not None for ending in endings):
            step = step._replace(infos=[{} for _ in range(self.size)])
        for ending in endings:
            self._end(ending, step)
        going_on = np.array([agent in self.row_of for agent in decisions.ids], bool)
        if not going_on.all():
            self._seat(decisions.ids)
        self._may_have_left.difference_update(decisions.ids)
        self._may_have_left.update(ending.id for ending in endings if ending.obs is None)
        self.decisions = decisions
        self.rows: Array = np.array([self.row_of.get(agent, NO_ROW) for agent in decisions.ids], int)
        """This has the row of each of the ``decisions``."""
        self.step = self._take(decisions, going_on, step)
        self.obs = step.obs
        return self.step

    def _end(self, ending: Ending, step: Step) -> None:
        self.outside.discard(ending.id)
        row = self.row_of.pop(ending.id, None)
        if row is None:  # This life never asked for a decision.
            return
        step.reward[row] = ending.reward
        (step.truncated if ending.interrupted else step.terminated)[row] = True
        if ending.group_return is not None:
            step.infos[row][GROUP_RETURN] = ending.group_return
        if ending.is_outlived:
            step.outlived[row] = True
        if ending.obs is not None:
            step.final_obs[row] = ending.obs

    def _seat(self, ids: list[int]) -> None:
        """An agent gets the row of its last life if it can, and else the lowest that is free."""
        newcomers = [agent for agent in ids if agent not in self.row_of and agent not in self.outside]
        free = sorted({*range(self.size)} - {*self.row_of.values()})
        for row in list(free):
            if (agent := self._last_id[row]) is not None and agent in newcomers:
                self.row_of[agent] = row
                free.remove(row)
        for agent in (agent for agent in newcomers if agent not in self.row_of):
            row = free.pop(0) if free else self._evict(ids)
            if row == NO_ROW:
                self.outside.add(agent)
            else:
                self._last_id = [None if last == agent else last for last in self._last_id]
                self.row_of[agent] = row
                self._last_id[row] = agent

    def _evict(self, present: list[int]) -> int:
        silent = self._may_have_left.intersection(self.row_of).difference(present)
        return self.row_of.pop(min(silent, key=self.row_of.__getitem__)) if silent else NO_ROW

    def _take(self, decisions: Decisions, going_on: Flags, step: Step) -> Step:
        seated = self.rows != NO_ROW
        # As in ML-Agents, a reward that comes with a first decision is dropped: no action has earned it.
        asking, old = self.rows[seated], self.rows[going_on]
        step.obs[asking] = decisions.obs[seated]
        step.final_obs[old], step.reward[old] = decisions.obs[going_on], decisions.reward[going_on]
        if self.allowed is not None and decisions.allowed is not None:
            self.allowed = self.allowed.copy()
            self.allowed[asking] = decisions.allowed[seated]
        moved = step.done
        moved[old] = True
        step = step._replace(idle=NOBODY if moved.all() else ~moved, masks=self.allowed)
        if len(asking) == self.size:
            return step
        waiting, vacant = ~self._nobody(), ~self._nobody()
        waiting[asking] = vacant[asking] = False
        vacant[[row for agent, row in self.row_of.items() if agent not in self._may_have_left]] = False
        return step._replace(waiting=waiting, vacant=vacant)

    def _nobody(self) -> Flags:
        return np.zeros(self.size, bool)

    @property
    def in_step(self) -> bool:
        """This says whether the latest step was one of all agents, and all ask again."""
        return self.step.idle is NOBODY and self.step.waiting is NOBODY and not self.outside


def out_of_step(roster: AgentIndex) -> SceneError:
    """Return the error for a caller that needs a step of every agent each time."""
    known = int((roster.rows != NO_ROW).sum())
    newcomers = f", and so did {len(roster.rows) - known} more" if roster.outside else ""
    return SceneError(
        f"{known} of the scene's {roster.size} agents asked for a decision{newcomers}: "
        "its agents decide apart, or come and go. "
        "Use env=unity with algo=ppo or algo=sac, and without env.wrappers."
    )


# MERGED: A seat is one learner's share of a player: its rows, and the steps that it has yet to take.


class BehaviorSlots:
    def __init__(self, spec: AgentSpec, rows: int) -> None:
        self.spec = spec
        self.roster = self._new_roster(rows)
        self.endings: list[Ending] = []
        """An agent reports its end at once, also between the ticks on which agents decide."""
        self.steps: deque[Step] = deque()
        self.asked: dict[str, int] = {}
        """So many agents of each team wait for the learner's actions."""
        self.is_fresh = True
        """The learner has not begun since the last reset."""

    def _new_roster(self, rows: int) -> AgentIndex:
        return AgentIndex(rows, self.spec.frame_size, sum(self.spec.branches) if self.spec.masked else 0)

    def start_over(self, decisions: Mapping[str, Decisions]) -> None:
        """Take the first decisions after a reset. A learner that is under way loses its lives."""
        before = self.roster.obs
        self.roster = self._new_roster(self.roster.size)
        self.endings = []
        self.steps.clear()
        self.advance(decisions)
        now = self.steps.pop()
        broken = Step.broken_off(now.obs, before)
        self.steps.append(broken._replace(waiting=now.waiting, vacant=now.vacant, masks=now.masks))
        self.is_fresh = True

    def advance(self, decisions: Mapping[str, Decisions]) -> None:
        self.asked = {name: len(part.ids) for name, part in decisions.items()}
        self.steps.append(self.roster.advance(self.endings, joined(list(decisions.values()))))
        self.endings = []

    def by_team(self, actions: Array) -> dict[str, Array]:
        """Split the actions for the latest decisions, which are then answered."""
        asked, self.asked = self.asked, {}
        if len(asked) == 1:
            return dict.fromkeys(asked, actions)
        return dict(zip(asked, np.split(actions, np.cumsum(list(asked.values()))[:-1]), strict=True))


# MERGED: A cast says who plays which of a player's agents: a learner's scene, a helper, or nobody.

ANY_OTHER = ""


class FixedPolicy(Protocol):
    """A helper plays agents that no learner's scene holds. Their ids are counted for each player."""

    def act(self, player: Hashable, spec: AgentSpec, decisions: Decisions) -> Array:
        """Return a row of actions for each of the agents that ask."""

    def forget(self, player: Hashable, ids: Sequence[int] | None = None) -> None:
        """Forget the lives of these agents, or all of this player."""


@dataclass
class PolicyAssignment:
    """All the players of a run share one cast. A name is a behaviour's, with or without ``?team=N``."""

    fixed_policies: dict[str, FixedPolicy] = field(default_factory=dict)
    """These play the behaviours that do not learn."""
    fallbacks: dict[str, FixedPolicy] = field(default_factory=dict)
    """These play a learner's agents that find no row, and all of them once it has left."""
    opponents: dict[str, FixedPolicy] = field(default_factory=dict)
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

    def fixed_policy_for(self, name: str) -> FixedPolicy | None:
        if not self.is_learning(name) and (opponent := self.opponents.get(base_of(name))):
            return opponent
        named = self.fixed_policies | self.fallbacks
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
