"""``Step`` holds all that is known of one step of a scene."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.typing import NDArray

# MERGED: This module holds type aliases for the arrays and plain values that scenes exchange.

Array = NDArray[Any]
Floats = NDArray[np.floating]
Flags = NDArray[np.bool_]
Image = NDArray[np.uint8]
Actions = Box | Discrete | MultiDiscrete
"""This is the action space of a scene: a bounded vector, or choices that count from 0."""
State = dict[str, Any]
"""These are arrays and plain values by name, as a checkpoint holds them."""
Info = dict[str, Any]
"""This is Gymnasium's ``info``, and its ``options``."""


# MERGED: A mask has a column for each choice, branch after branch. True allows the choice.


def columns(branches: Sequence[int]) -> Iterator[slice]:
    return (slice(end - size, end) for size, end in zip(branches, accumulate(branches), strict=True))


def usable(allowed: Flags, branches: Sequence[int]) -> Flags:
    """A branch with no choice left allows them all, since an action must be sent."""
    parts = [allowed[:, branch] for branch in columns(branches)]
    return np.hstack([part | ~part.any(axis=1, keepdims=True) for part in parts])


def permitted(choices: Array, allowed: Flags, branches: Sequence[int]) -> Array:
    """Return ``choices``, with the first that is allowed in the place of each that is not."""
    result, rows = choices.copy(), np.arange(len(choices))
    for index, branch in enumerate(columns(branches), start=-len(branches)):  # Continuous actions come first.
        part, chosen = allowed[:, branch], np.rint(result[:, index]).astype(int)
        result[:, index] = np.where(part[rows, chosen], chosen, part.argmax(axis=1))
    return result


# MERGED: ``Step`` holds all that is known of one step of a scene.

NOBODY: Flags = np.zeros(1, bool)
"""These flags are false for every agent. They broadcast to a scene of any size."""
NOBODY.flags.writeable = False


class Step(NamedTuple):
    """This is one step of all agents. Every array has a row per agent.

    An agent whose life ends starts the next one in the same step. ``obs`` is then the new life's first
    observation, and ``final_obs`` is the old life's last. For other agents the two are equal.
    ``AgentSpec.split`` gives a row's sensors by name.
    """

    obs: Floats
    reward: Floats
    """Agents learn from this reward, which wrappers may have changed."""
    terminated: Flags
    truncated: Flags
    final_obs: Floats
    void: Flags = NOBODY
    """Nothing can be learnt from these agents' step, because of a restart or a non-finite value."""
    cut: Flags = NOBODY
    """These agents' lives end through no doing of their own, and so are not scored."""
    idle: Flags = NOBODY
    """The step ends no transition of these agents, since agents decide apart."""
    waiting: Flags = NOBODY
    """These agents ask for no decision. They keep their observation, and their next action is ignored."""
    vacant: Flags = NOBODY
    """These rows hold no life at present."""
    outlived: Flags = NOBODY
    """These agents' lives end while others of their group live on."""
    masks: Flags | None = None
    """This has a column for each choice, branch after branch, which is True if the agent may make it next."""
    task_reward: Floats | None = None
    """This is the task's own reward, if a wrapper may have changed ``reward``."""
    infos: Sequence[Info] = ()
    env_seconds: float = 0.0
    """The task's own code has run for so long, in all its processes together. It is 0 if that is unknown."""

    @classmethod
    def first(cls, obs: Floats) -> Self:
        """Return a step in which nothing has happened yet."""
        nobody = np.zeros(len(obs), bool)
        return cls(obs, np.zeros(len(obs)), nobody, nobody, obs)

    @classmethod
    def broken_off(cls, obs: Floats, final_obs: Floats | None = None) -> Self:
        """Return the step in which a scene gives up all lives, and starts over with ``obs``."""
        everyone = np.ones(len(obs), bool)
        final_obs = obs if final_obs is None else final_obs
        return cls(obs, np.zeros(len(obs)), ~everyone, everyone, final_obs, void=everyone, cut=everyone)

    @classmethod
    def concatenate(cls, steps: Sequence["Step"]) -> Self:
        """Join the steps of several scenes, the agents of one after those of another."""
        fields = {}
        for name in ("obs", "reward", "terminated", "truncated", "final_obs"):
            fields[name] = np.concatenate([getattr(step, name) for step in steps])
        for name in ("void", "cut", "idle", "waiting", "vacant", "outlived"):
            if any(getattr(step, name) is not NOBODY for step in steps):
                fields[name] = np.concatenate([step.each(getattr(step, name)) for step in steps])
        has_infos = any(step.infos for step in steps)
        masks = [step.masks for step in steps if step.masks is not None]
        return cls(
            **fields,
            env_seconds=sum(step.env_seconds for step in steps),
            masks=np.concatenate(masks) if masks else None,
            task_reward=np.concatenate([step.own_reward for step in steps]),
            infos=[info for step in steps for info in step.infos or [{} for _ in step.obs]]
            if has_infos
            else (),
        )

    @property
    def done(self) -> Flags:
        return self.terminated | self.truncated

    @property
    def broken(self) -> bool:
        """The whole scene had to start over."""
        return bool((self.void & self.cut).all())

    @property
    def own_reward(self) -> Floats:
        """This is the reward before any wrapper."""
        return self.reward if self.task_reward is None else self.task_reward

    @property
    def score(self) -> Floats:
        """This is ``own_reward``, with NaN for each life that must not be scored."""
        if self.void is NOBODY and self.cut is NOBODY and self.task_reward is None:
            return self.reward
        # A vacant row still shows the last observation of its last life, which may not be finite.
        unscored = self.cut | (self.void & ~self.idle) | ~np.isfinite(self.own_reward)
        return np.where(unscored, np.nan, self.own_reward)

    @property
    def moved(self) -> Flags | slice:
        """This indexes the agents that have completed a transition."""
        return slice(None) if self.idle is NOBODY else ~self.each(self.idle)

    @property
    def asking(self) -> Flags | slice:
        """This indexes the agents that ask for a decision."""
        return slice(None) if self.waiting is NOBODY else ~self.each(self.waiting)

    @property
    def transitions(self) -> int:
        return len(self.reward[self.moved])

    def each(self, flags: Flags) -> Flags:
        """Return one of the step's flags with a value for every agent."""
        return np.broadcast_to(flags, len(self.obs))

    def with_requests_of(self, other: "Step") -> Self:
        """Return this step with the ``waiting``, ``vacant`` and ``masks`` of another."""
        return self._replace(waiting=other.waiting, vacant=other.vacant, masks=other.masks)


GROUP_RETURN = "group_return"
"""Info key for the return of an agent's group."""
