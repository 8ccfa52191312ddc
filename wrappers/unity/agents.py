"""Bookkeeping for a player's agents: which slot each has, and which policy controls it.

A *learner* is a behavior that is being trained. It sees its agents as a vector env with a fixed number of
slots. All other agents are controlled by a fixed policy, or get zero actions.
"""

from collections import deque
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from ..errors import SceneError
from ..spec import AgentSpec, get_base_name
from ..step import GROUP_RETURN, NO_AGENTS, Array, Flags, Floats, Step

NO_SLOT = -1
ANY_OTHER = ""
"""Key of the fixed policy for behaviors that have none under their own name."""


class Decisions(NamedTuple):
    """Agents that request an action, in the order in which the player expects the actions."""

    ids: list[int]
    obs: Floats
    reward: Floats
    """Reward that each agent has accumulated since it last reported."""
    allowed: Flags | None = None
    """Action masks, True where an action is allowed."""

    def select(self, agents: Flags) -> "Decisions":
        ids = [agent for agent, is_selected in zip(self.ids, agents, strict=True) if is_selected]
        allowed = None if self.allowed is None else self.allowed[agents]
        return Decisions(ids, self.obs[agents], self.reward[agents], allowed)


def concatenate_decisions(parts: Sequence[Decisions]) -> Decisions | None:
    """Concatenate the decisions of several teams, or return None if there are none."""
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
    """End of one agent's episode."""

    id: int
    obs: Floats | None
    """Final observation. API-4 sends none, and its agents always request once more, even before leaving."""
    reward: float
    interrupted: bool
    is_outlived: bool = False
    """Whether other agents of this agent's group are still active."""
    group_return: float | None = None


class AgentIndex:
    """Mapping from agent ids, which a player reports in any order, to fixed slots.

    An agent keeps its slot until its episode ends. If it is absent from a report without having ended, it has
    just made no request.
    """

    def __init__(self, size: int, observation_size: int, mask_size: int = 0) -> None:
        self.size = size
        self.obs: Floats = np.zeros((size, observation_size), np.float32)
        self.allowed = np.ones((size, mask_size), bool) if mask_size else None
        self.slot_of: dict[int, int] = {}
        self.overflow: set[int] = set()
        """Agents whose episode began while no slot was free."""
        self._last_id: list[int | None] = [None] * self.size
        self._may_have_left: set[int] = set()
        """API-4 agents that have not reported since their episode ended."""
        self.advance([], None)

    @property
    def num_active(self) -> int:
        """Number of agents that are in an episode, with or without a slot."""
        return len(self.slot_of) + len(self.overflow)

    def advance(self, endings: Sequence[Ending], decisions: Decisions | None) -> Step:
        """Build the next step from the endings since the last decisions, followed by the new decisions."""
        decisions = decisions or Decisions([], self.obs[:0], np.zeros(0))
        step = Step(self.obs.copy(), np.zeros(self.size), self._flags(), self._flags(), self.obs.copy())
        # Optional fields are allocated only when some ending needs them.
        if any(ending.is_outlived for ending in endings):
            step = step._replace(outlived=self._flags())
        if any(ending.group_return is not None for ending in endings):
            step = step._replace(infos=[{} for _ in range(self.size)])
        for ending in endings:
            self._record_ending(ending, step)
        continuing = np.array([agent in self.slot_of for agent in decisions.ids], bool)
        if not continuing.all():
            self._assign_slots(decisions.ids)
        self._may_have_left.difference_update(decisions.ids)
        self._may_have_left.update(ending.id for ending in endings if ending.obs is None)
        self.decisions = decisions
        self.slots: Array = np.array([self.slot_of.get(agent, NO_SLOT) for agent in decisions.ids], int)
        """Slot of each agent in ``decisions``, or ``NO_SLOT``."""
        self.step = self._record_decisions(decisions, continuing, step)
        self.obs = step.obs
        return self.step

    def _record_ending(self, ending: Ending, step: Step) -> None:
        self.overflow.discard(ending.id)
        slot = self.slot_of.pop(ending.id, None)
        if slot is None:  # The agent had no slot, or never requested a decision.
            return
        step.reward[slot] = ending.reward
        (step.truncated if ending.interrupted else step.terminated)[slot] = True
        if ending.group_return is not None:
            step.infos[slot][GROUP_RETURN] = ending.group_return
        if ending.is_outlived:
            step.outlived[slot] = True
        if ending.obs is not None:
            step.final_obs[slot] = ending.obs

    def _assign_slots(self, ids: list[int]) -> None:
        """Give each new agent the slot of its previous episode if possible, or else the lowest free one."""
        new_agents = [agent for agent in ids if agent not in self.slot_of and agent not in self.overflow]
        free = sorted({*range(self.size)} - {*self.slot_of.values()})
        for slot in list(free):
            if (agent := self._last_id[slot]) is not None and agent in new_agents:
                self.slot_of[agent] = slot
                free.remove(slot)
        for agent in (agent for agent in new_agents if agent not in self.slot_of):
            slot = free.pop(0) if free else self._evict(ids)
            if slot == NO_SLOT:
                self.overflow.add(agent)
            else:
                self._last_id = [None if last == agent else last for last in self._last_id]
                self.slot_of[agent] = slot
                self._last_id[slot] = agent

    def _evict(self, present: list[int]) -> int:
        """Free and return the lowest slot of an API-4 agent that seems to have left, or ``NO_SLOT``."""
        silent = self._may_have_left.intersection(self.slot_of).difference(present)
        return self.slot_of.pop(min(silent, key=self.slot_of.__getitem__)) if silent else NO_SLOT

    def _record_decisions(self, decisions: Decisions, continuing: Flags, step: Step) -> Step:
        """Complete ``step`` with the observations, rewards and masks of the requesting agents."""
        has_slot = self.slots != NO_SLOT
        # As in ML-Agents, a reward that comes with a first decision is dropped: no action has earned it.
        requesting, old = self.slots[has_slot], self.slots[continuing]
        step.obs[requesting] = decisions.obs[has_slot]
        step.final_obs[old], step.reward[old] = decisions.obs[continuing], decisions.reward[continuing]
        if self.allowed is not None and decisions.allowed is not None:
            self.allowed = self.allowed.copy()
            self.allowed[requesting] = decisions.allowed[has_slot]
        moved = step.done
        moved[old] = True
        step = step._replace(idle=NO_AGENTS if moved.all() else ~moved, masks=self.allowed)
        if len(requesting) == self.size:
            return step
        # Some slots need no action: their agent made no request, or they are empty.
        waiting, vacant = ~self._flags(), ~self._flags()
        waiting[requesting] = vacant[requesting] = False
        vacant[[slot for agent, slot in self.slot_of.items() if agent not in self._may_have_left]] = False
        return step._replace(waiting=waiting, vacant=vacant)

    def _flags(self) -> Flags:
        return np.zeros(self.size, bool)

    @property
    def is_synchronous(self) -> bool:
        """Whether every agent completed a transition in the latest step, and needs an action again."""
        return self.step.idle is NO_AGENTS and self.step.waiting is NO_AGENTS and not self.overflow


def asynchronous_error(index: AgentIndex) -> SceneError:
    """Return the error for a caller that needs all agents to act at every step."""
    known = int((index.slots != NO_SLOT).sum())
    extra = f", and so did {len(index.slots) - known} more" if index.overflow else ""
    return SceneError(
        f"{known} of the scene's {index.size} agents asked for a decision{extra}: "
        "its agents act asynchronously, or come and go. "
        "Use env=unity with algo=ppo or algo=sac, and without env.wrappers."
    )


class BehaviorSlots:
    """One learner's share of a player: its agent slots, and the steps that it has not read yet."""

    def __init__(self, spec: AgentSpec, capacity: int) -> None:
        self.spec = spec
        self.index = self._make_index(capacity)
        self.endings: list[Ending] = []
        """Endings since the last decisions. Agents report them at once, even between decision ticks."""
        self.steps: deque[Step] = deque()
        self.pending: dict[str, int] = {}
        """Number of agents in each team that wait for the learner's actions."""
        self.is_fresh = True
        """Whether the learner has not started since the last reset."""

    def _make_index(self, capacity: int) -> AgentIndex:
        return AgentIndex(capacity, self.spec.frame_size, sum(self.spec.branches) if self.spec.masked else 0)

    def reset(self, decisions: Mapping[str, Decisions]) -> None:
        """Start from the first decisions after a reset, and interrupt any episodes in progress."""
        before = self.index.obs
        self.index = self._make_index(self.index.size)
        self.endings = []
        self.steps.clear()
        self.advance(decisions)
        # Replace the first step by an interruption that keeps its requests.
        now = self.steps.pop()
        broken = Step.from_restart(now.obs, before)
        self.steps.append(broken.with_requests_of(now))
        self.is_fresh = True

    def advance(self, decisions: Mapping[str, Decisions]) -> None:
        """Queue the step that leads to ``decisions``, which are keyed by each team's full name."""
        self.pending = {name: len(part.ids) for name, part in decisions.items()}
        self.steps.append(self.index.advance(self.endings, concatenate_decisions(list(decisions.values()))))
        self.endings = []

    def split_by_team(self, actions: Array) -> dict[str, Array]:
        """Split the actions for the latest decisions by team, and mark the decisions as answered."""
        pending, self.pending = self.pending, {}
        if len(pending) == 1:
            return dict.fromkeys(pending, actions)
        return dict(zip(pending, np.split(actions, np.cumsum(list(pending.values()))[:-1]), strict=True))


class FixedPolicy(Protocol):
    """Policy for agents that no learner controls. Agent ids are unique only within one player."""

    def act(self, player: Hashable, spec: AgentSpec, decisions: Decisions) -> Array:
        """Return one action for each agent in ``decisions``."""

    def forget(self, player: Hashable, ids: Sequence[int] | None = None) -> None:
        """Drop the episode state of the given agents, or of all agents of this player."""


@dataclass
class PolicyAssignment:
    """Assignment of policies to behaviors, shared by all players of a run.

    Behavior names may be given with or without ``?team=N``.
    """

    fixed_policies: dict[str, FixedPolicy] = field(default_factory=dict)
    """Policies for the behaviors that do not learn."""
    fallbacks: dict[str, FixedPolicy] = field(default_factory=dict)
    """Policies for a learner's agents that get no slot, and for all of them once the learner has left."""
    opponents: dict[str, FixedPolicy] = field(default_factory=dict)
    """Self-play policies for the teams that are not currently learning."""
    plays_itself: Callable[[str], bool] = lambda _: False
    """Predicate for whether a learner uses self-play."""
    learning_team: int | None = None
    teams: dict[str, list[int]] = field(default_factory=dict)
    """Teams in which each learner has agents."""
    resets: int = 0
    """Counter of requested resets. Each player resets its Unity scene when it increases."""

    def is_learning(self, name: str) -> bool:
        """Return whether the agents with this full name are controlled by their learner, if they have one."""
        return not self.plays_itself(get_base_name(name)) or get_team(name) == self.learning_team

    def fixed_policy_for(self, name: str) -> FixedPolicy | None:
        if not self.is_learning(name) and (opponent := self.opponents.get(get_base_name(name))):
            return opponent
        named = self.fixed_policies | self.fallbacks
        return named.get(name) or named.get(get_base_name(name)) or named.get(ANY_OTHER)


def get_team(name: str) -> int:
    team = name.partition("?team=")[2]
    return int(team) if team.removeprefix("-").isdecimal() else 0


def match_learner(name: str, wanted: str | None) -> str | None:
    """Return the learner for the agents with this full name, or None if they do not match ``wanted``.

    Teams with the same base name share a learner.
    """
    if wanted is None:
        return get_base_name(name)
    return wanted if wanted in (name, get_base_name(name)) else None


def behavior_error(names: Collection[str], wanted: str | None) -> SceneError:
    """Return the error for a player whose behavior is missing or ambiguous."""
    if not names:
        return SceneError("The player has no brain or behavior that takes actions from Python.")
    problem = f"no behavior {wanted}" if wanted else "several behaviors"
    return SceneError(f"The player has {problem}. Set env.behavior to one of: {', '.join(sorted(names))}.")
