"""Bookkeeping for a player's agents: which slot each has, and which policy controls it.

A *learner* is a behavior that is being trained. It sees its agents as a vector env, with as many slots as it
has had agents at once. All other agents are controlled by a fixed policy, or get zero actions.
"""

from collections import deque
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from ..errors import SceneError
from ..spec import AgentSpec, get_base_name
from ..step import GROUP_RETURN, NO_AGENTS, Array, Flags, Floats, Step

MAX_SILENCE = 100
"""Steps without a request after which an API-4 agent, which never says that it leaves, can lose its slot."""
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
    groups: Sequence[tuple[int, float]] = ()
    """Id of each agent's group and the group's part of ``reward``. Empty if none has a group."""


def concatenate_decisions(parts: Sequence[Decisions]) -> Decisions | None:
    """Concatenate the decisions of several teams, or return None if there are none."""
    if len(parts) < 2:
        return parts[0] if parts else None
    masks = [part.allowed for part in parts if part.allowed is not None]
    has_groups = any(part.groups for part in parts)
    return Decisions(
        [agent for part in parts for agent in part.ids],
        np.concatenate([part.obs for part in parts]),
        np.concatenate([part.reward for part in parts]),
        np.concatenate(masks) if masks else None,
        [group for part in parts for group in part.groups or [(0, 0.0)] * len(part.ids)]
        if has_groups
        else (),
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
    group_reward: float = 0.0
    """The group's part of ``reward``."""


class AgentIndex:
    """Mapping from agent ids, which a player reports in any order, to slots.

    An agent keeps its slot until its episode ends. If it is absent from a report without having ended, it has
    just made no request.
    """

    def __init__(self, size: int, observation_size: int, mask_size: int = 0) -> None:
        self.size = size
        self.slot_of: dict[int, int] = {}
        self._last_id: list[int | None] = [None] * size
        self._may_have_left: dict[int, int] = {}
        """For each API-4 agent that has not reported since its episode ended, the step of that end."""
        self._count = 0
        masks = np.ones((size, mask_size), bool) if mask_size else None
        self.step = Step.first(np.zeros((size, observation_size), np.float32))._replace(masks=masks)
        """Latest step."""
        self.advance([], None)

    def count_needed(self, endings: Sequence[Ending], ids: Sequence[int]) -> int:
        """Return the number of slots that these endings and then the requests of ``ids`` need."""
        if all(agent in self.slot_of for agent in ids):
            return self.size
        staying = self.slot_of.keys() - {ending.id for ending in endings} - self._find_silent()
        return max(len(staying.union(ids)), self.size)

    def resize(self, size: int) -> None:
        """Append empty slots."""
        self._last_id += [None] * (size - self.size)
        self.step = self.step.padded(size)
        self.size = size

    def advance(self, endings: Sequence[Ending], decisions: Decisions | None) -> Step:
        """Build the next step from the endings since the last decisions, followed by the new decisions."""
        last = self.step
        decisions = decisions or Decisions([], last.obs[:0], np.zeros(0))
        step = Step(last.obs.copy(), np.zeros(self.size), self._flags(), self._flags(), last.obs.copy())
        # Optional fields are allocated only when some agent needs them.
        if last.masks is not None:
            step = step._replace(masks=last.masks.copy())
        if decisions.groups or last.groups is not None:
            groups = np.zeros(self.size, int) if last.groups is None else last.groups.copy()
            step = step._replace(groups=groups, group_reward=np.zeros(self.size))
        if any(ending.is_outlived for ending in endings):
            step = step._replace(outlived=self._flags())
        if any(ending.group_return is not None for ending in endings):
            step = step._replace(infos=[{} for _ in range(self.size)])
        for ending in endings:
            self._record_ending(ending, step)
        continuing = np.array([agent in self.slot_of for agent in decisions.ids], bool)
        for agent in self._may_have_left.keys() & decisions.ids:
            del self._may_have_left[agent]
        if not continuing.all():
            self._assign_slots(decisions.ids)
        self._count += bool(decisions.ids)
        self._may_have_left |= {ending.id: self._count for ending in endings if ending.obs is None}
        self.slots: Array = np.array([self.slot_of[agent] for agent in decisions.ids], int)
        """Slot of each agent in the latest decisions."""
        self.step = self._record_decisions(decisions, continuing, step)
        return self.step

    def _record_ending(self, ending: Ending, step: Step) -> None:
        slot = self.slot_of.pop(ending.id, None)
        if slot is None:  # The agent never requested a decision.
            return
        step.reward[slot] = ending.reward
        (step.truncated if ending.interrupted else step.terminated)[slot] = True
        if ending.group_return is not None:
            step.infos[slot][GROUP_RETURN] = ending.group_return
        if step.groups is not None and step.group_reward is not None:
            step.groups[slot], step.group_reward[slot] = 0, ending.group_reward
        if ending.is_outlived:
            step.outlived[slot] = True
        if ending.obs is not None:
            step.final_obs[slot] = ending.obs

    def _assign_slots(self, ids: list[int]) -> None:
        """Give each new agent the slot of its previous episode if possible, or else the lowest free one."""
        new_agents = [agent for agent in ids if agent not in self.slot_of]
        free = sorted({*range(self.size)} - {*self.slot_of.values()})
        for slot in list(free):
            if (agent := self._last_id[slot]) is not None and agent in new_agents:
                self.slot_of[agent] = slot
                free.remove(slot)
        for agent in (agent for agent in new_agents if agent not in self.slot_of):
            slot = free.pop(0) if free else self._evict()
            self._last_id = [None if last == agent else last for last in self._last_id]
            self.slot_of[agent] = slot
            self._last_id[slot] = agent

    def _find_silent(self) -> set[int]:
        """Return the API-4 agents that seem to have left."""
        return {agent for agent, since in self._may_have_left.items() if self._count - since >= MAX_SILENCE}

    def _evict(self) -> int:
        """Free and return the lowest slot of an agent that seems to have left."""
        agent = min(self._find_silent(), key=self.slot_of.__getitem__)
        del self._may_have_left[agent]
        return self.slot_of.pop(agent)

    def _record_decisions(self, decisions: Decisions, continuing: Flags, step: Step) -> Step:
        """Complete ``step`` with the observations, rewards, masks and groups of the requesting agents."""
        # As in ML-Agents, a reward that comes with a first decision is dropped: no action has earned it.
        requesting, old = self.slots, self.slots[continuing]
        step.obs[requesting] = decisions.obs
        step.final_obs[old], step.reward[old] = decisions.obs[continuing], decisions.reward[continuing]
        if step.masks is not None and decisions.allowed is not None:
            step.masks[requesting] = decisions.allowed
        if step.groups is not None and step.group_reward is not None:
            groups, rewards = (
                np.transpose(decisions.groups) if decisions.groups else np.zeros((2, len(requesting)))
            )
            step.groups[requesting], step.group_reward[old] = groups, rewards[continuing]
        moved = step.done
        moved[old] = True
        step = step._replace(idle=NO_AGENTS if moved.all() else ~moved)
        if len(requesting) == self.size > 0:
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
        return self.step.idle is NO_AGENTS and self.step.waiting is NO_AGENTS


def asynchronous_error(slots: "BehaviorSlots") -> SceneError:
    """Return the error for a caller that needs the same agents to act at every step."""
    count = (
        "more have joined" if slots.is_overfull else f"now {sum(slots.pending.values())} asked for a decision"
    )
    return SceneError(
        f"The scene began with {slots.index.size} agents, but {count}: "
        "its agents act asynchronously, or come and go. "
        "Use env=unity with algo=ppo or algo=sac, and without env.wrappers."
    )


class BehaviorSlots:
    """One learner's share of a player: its agent slots, and the steps that it has not read yet."""

    def __init__(self, spec: AgentSpec, size: int) -> None:
        self.spec = spec
        self.index = self._make_index(size)
        self.needed = size
        """Number of slots that the agents need. While there are fewer, their step waits for ``resize``."""
        self.endings: list[Ending] = []
        """Endings since the last decisions. Agents report them at once, even between decision ticks."""
        self.decisions: Decisions | None = None
        """Latest decisions of all teams."""
        self.steps: deque[Step] = deque()
        self.pending: dict[str, int] = {}
        """Number of agents in each team that wait for the learner's actions."""
        self.is_fresh = True
        """Whether the learner has not started since the last reset."""

    def _make_index(self, size: int) -> AgentIndex:
        return AgentIndex(size, self.spec.frame_size, sum(self.spec.branches) if self.spec.masked else 0)

    @property
    def is_overfull(self) -> bool:
        return self.needed > self.index.size

    def reset(self, decisions: Mapping[str, Decisions]) -> None:
        """Start from the first decisions after a reset, and interrupt any episodes in progress."""
        before = self.index.step.obs
        self.index = self._make_index(self.index.size)
        self.endings = []
        self.advance(decisions)
        # Replace the first step by an interruption that keeps its requests.
        now = self.index.step
        self.steps = deque([Step.from_restart(now.obs, before).with_requests_of(now)])
        self.is_fresh = True

    def advance(self, decisions: Mapping[str, Decisions]) -> None:
        """Queue the step that leads to ``decisions``, which are keyed by each team's full name."""
        self.pending = {name: len(part.ids) for name, part in decisions.items()}
        self.decisions = concatenate_decisions(list(decisions.values()))
        self.needed = self.index.count_needed(self.endings, self.decisions.ids if self.decisions else ())
        if not self.is_overfull:
            self._queue_step()

    def resize(self, size: int) -> None:
        """Append empty slots, and queue the step that has been waiting for them."""
        was_overfull, self.needed = self.is_overfull, size
        self.index.resize(size)
        self.steps = deque(step.padded(size) for step in self.steps)
        if was_overfull:
            self._queue_step()

    def _queue_step(self) -> None:
        self.steps.append(self.index.advance(self.endings, self.decisions))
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
    """Policies for a learner's agents once the learner has left."""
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
