"""``Step``, the result of stepping a ``Scene``, with type aliases and functions for action masks.

An action mask has one column per discrete action, branch after branch. True allows the action.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating]
Flags = NDArray[np.bool_]
Image = NDArray[np.uint8]
Actions = Box | Discrete | MultiDiscrete
"""Action space of a ``Scene``: a bounded vector, or discrete actions that count from 0."""
State = dict[str, Any]
"""Arrays and plain values by name, as stored in a checkpoint."""
Info = dict[str, Any]
"""Gymnasium's ``info`` or ``options``."""

NO_AGENTS: Flags = np.zeros(1, bool)
"""Mask that is False for every agent. It broadcasts to any number of agents."""
NO_AGENTS.flags.writeable = False
GROUP_RETURN = "group_return"
"""Info key for the return of an agent's group."""


def resize_rows(array: Array, count: int, fill: float = 0) -> Array:
    """Return a copy of ``array`` with ``count`` rows. Those that are added hold ``fill``."""
    added = np.full((max(count - len(array), 0), *array.shape[1:]), fill, array.dtype)
    return np.concatenate([array[:count], added])


def _branch_slices(branches: Sequence[int]) -> Iterator[slice]:
    return (slice(end - size, end) for size, end in zip(branches, accumulate(branches), strict=True))


def unmask_empty_branches(allowed: Flags, branches: Sequence[int]) -> Flags:
    """Return the masks with every fully masked branch unmasked, since some action must be sent."""
    parts = [allowed[:, branch] for branch in _branch_slices(branches)]
    return np.hstack([part | ~part.any(axis=1, keepdims=True) for part in parts])


def replace_masked_actions(actions: Array, allowed: Flags, branches: Sequence[int]) -> Array:
    """Return ``actions``, with each masked one replaced by the first allowed action of its branch."""
    result, rows = actions.copy(), np.arange(len(actions))
    # Index from the end, since continuous actions come first.
    for index, branch in enumerate(_branch_slices(branches), start=-len(branches)):
        part, chosen = allowed[:, branch], np.rint(result[:, index]).astype(int)
        result[:, index] = np.where(part[rows, chosen], chosen, part.argmax(axis=1))
    return result


class Step(NamedTuple):
    """Result of one step of all agents. Every array has one row per agent.

    An agent whose episode ends is reset in the same step. The fields from ``void`` to ``outlived`` are
    boolean masks that default to a single False; ``each`` broadcasts one to all agents.
    ``AgentSpec.split`` separates observations into named sensors.

    :param obs: the observations to act on next; after an episode ends, the first of the new episode
    :param reward: the rewards to learn from, which wrappers may have changed
    :param terminated: True where the episode reached a terminal state
    :param truncated: True where the episode ended otherwise, as by a time limit
    :param final_obs: the observations before any reset; equal to ``obs`` where the episode continues
    :param void: True where the transition is invalid, because of a restart or a non-finite value, and must
        not be learned from
    :param cut: True where an outside reset interrupted the episode, which is then not scored
    :param idle: True where the step completes no transition, because agents act asynchronously
    :param waiting: True where the agent requests no action; it keeps its observation, and its next action
        is ignored
    :param vacant: True where the slot is empty, with no episode in progress
    :param outlived: True where the episode ended while other agents of its group continue
    :param masks: the action masks for the next step, with one column per discrete action, branch after
        branch; True allows the action
    :param task_reward: the env's raw rewards, if a wrapper may have changed ``reward``
    :param groups: the id of the group of each agent in ``obs``, or 0; None if no agent has had a group
    :param group_reward: the part of the raw rewards that is the group's, if there is any
    :param infos: one ``info`` dict per agent, or none at all
    :param env_seconds: the time spent in the env's own code, summed over its processes; 0 if unknown

    Example:
        >>> import numpy as np
        >>> from sb3_control.wrappers import GymScene
        >>> scene = GymScene("CartPole-v1", num_agents=2)
        >>> obs = scene.reset(seed=0)
        >>> step = scene.step(np.array([0, 1]))
        >>> step.obs.shape, step.reward.tolist(), step.done.tolist()
        ((2, 4), [1.0, 1.0], [False, False])
    """

    obs: Floats
    reward: Floats
    terminated: Flags
    truncated: Flags
    final_obs: Floats
    void: Flags = NO_AGENTS
    cut: Flags = NO_AGENTS
    idle: Flags = NO_AGENTS
    waiting: Flags = NO_AGENTS
    vacant: Flags = NO_AGENTS
    outlived: Flags = NO_AGENTS
    masks: Flags | None = None
    task_reward: Floats | None = None
    infos: Sequence[Info] = ()
    env_seconds: float = 0.0
    groups: Array | None = None
    group_reward: Floats | None = None

    @classmethod
    def first(cls, obs: Floats) -> Self:
        """Return the step of a reset: observations, but no rewards or episode ends."""
        not_done = np.zeros(len(obs), bool)
        return cls(obs, np.zeros(len(obs)), not_done, not_done, obs)

    @classmethod
    def from_restart(cls, obs: Floats, final_obs: Floats | None = None) -> Self:
        """Return a step that interrupts and invalidates all episodes, and restarts from ``obs``."""
        everyone = np.ones(len(obs), bool)
        final_obs = obs if final_obs is None else final_obs
        return cls(obs, np.zeros(len(obs)), ~everyone, everyone, final_obs, void=everyone, cut=everyone)

    @classmethod
    def concatenate(cls, steps: Sequence["Step"]) -> Self:
        """Concatenate the steps of several envs along the agent axis."""
        fields = {}
        for name in ("obs", "reward", "terminated", "truncated", "final_obs"):
            fields[name] = np.concatenate([getattr(step, name) for step in steps])
        for name in ("void", "cut", "idle", "waiting", "vacant", "outlived"):
            if any(getattr(step, name) is not NO_AGENTS for step in steps):
                fields[name] = np.concatenate([step.each(getattr(step, name)) for step in steps])
        for name in ("groups", "group_reward"):
            parts = [getattr(step, name) for step in steps]
            if any(part is not None for part in parts):
                zeros = (np.zeros(len(step.obs), int) for step in steps)
                fields[name] = np.concatenate(
                    [z if p is None else p for p, z in zip(parts, zeros, strict=True)]
                )
        infos = [info for step in steps for info in step.infos or [{} for _ in step.obs]]
        masks = [step.masks for step in steps if step.masks is not None]
        return cls(
            **fields,
            env_seconds=sum(step.env_seconds for step in steps),
            masks=np.concatenate(masks) if masks else None,
            task_reward=np.concatenate([step.raw_reward for step in steps]),
            infos=infos if any(step.infos for step in steps) else (),
        )

    def take(self, agents: Array) -> Self:
        """Return the step of these agents, in this order."""
        arrays = {name: value for name, value in self._asdict().items() if isinstance(value, np.ndarray)}
        taken: State = {name: array[agents] for name, array in arrays.items() if array is not NO_AGENTS}
        return self._replace(**taken, infos=self.infos and [self.infos[agent] for agent in agents])

    def padded(self, num_agents: int) -> Self:
        """Return this step with empty slots appended, up to ``num_agents``."""
        added = Step.first(resize_rows(self.obs[:0], num_agents - len(self.obs)))
        masks = None if self.masks is None else resize_rows(self.masks[:0], len(added.obs), True)
        empty = ~added.done
        return self.concatenate([self, added._replace(idle=empty, waiting=empty, vacant=empty, masks=masks)])

    @property
    def done(self) -> Flags:
        return self.terminated | self.truncated

    @property
    def broken(self) -> bool:
        """Whether the whole env had to restart."""
        return bool((self.void & self.cut).all())

    @property
    def raw_reward(self) -> Floats:
        """Raw rewards, before any wrapper."""
        return self.reward if self.task_reward is None else self.task_reward

    @property
    def score(self) -> Floats:
        """Raw rewards, with NaN where the agent's episode must not be scored."""
        if self.void is NO_AGENTS and self.cut is NO_AGENTS and self.task_reward is None:
            return self.reward
        # An empty slot still shows the final observation of its last episode, which may be non-finite.
        unscored = self.cut | (self.void & ~self.idle) | ~np.isfinite(self.raw_reward)
        return np.where(unscored, np.nan, self.raw_reward)

    @property
    def moved(self) -> Flags | slice:
        """Index of the agents that completed a transition."""
        return slice(None) if self.idle is NO_AGENTS else ~self.each(self.idle)

    @property
    def asking(self) -> Flags | slice:
        """Index of the agents that need an action."""
        return slice(None) if self.waiting is NO_AGENTS else ~self.each(self.waiting)

    @property
    def transitions(self) -> int:
        """Number of agents that completed a transition."""
        return len(self.reward[self.moved])

    def each(self, flags: Flags) -> Flags:
        """Broadcast one of the step's boolean masks to one value per agent."""
        return np.broadcast_to(flags, len(self.obs))

    def with_requests_of(self, other: "Step") -> Self:
        """Return this step with the ``waiting``, ``vacant``, ``masks`` and ``groups`` of another."""
        return self._replace(
            waiting=other.waiting, vacant=other.vacant, masks=other.masks, groups=other.groups
        )
