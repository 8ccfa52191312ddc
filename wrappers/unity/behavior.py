"""This module reads the rows and writes the actions of one ML-Agents behaviour."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..masks import permitted, usable
from ..spec import AgentSpec, Engine, Version, unity_spec
from ..types import Array, Flags, Floats
from .api4_messages import Proto
from .pictures import Picture, packed_floats
from .roster import Decisions, Ending


class Behavior:
    def __init__(self, brain: Proto, first_row: Proto, package: Version) -> None:
        self._package = package
        self._groups: dict[int, int] = {}
        """This has the group of each living agent that is in one."""
        self._group_returns: defaultdict[int, float] = defaultdict(float)
        sensors = first_row.observations
        self.pictures = {
            k: Picture(sensor, package) for k, sensor in enumerate(sensors) if len(sensor.shape) == 3
        }
        self._shapes = [
            self.pictures[k].shape if k in self.pictures else tuple(sensor.shape)
            for k, sensor in enumerate(sensors)
        ]
        self._sizes = list(map(math.prod, self._shapes))
        self._continuous: int = brain.action_spec.num_continuous_actions
        self._branches = list(brain.action_spec.discrete_branch_sizes)
        if not (self._continuous or self._branches):  # Players before API 1.3 use other fields.
            sizes = list(brain.vector_action_size_deprecated)
            is_continuous = brain.vector_action_space_type_deprecated == 1
            self._continuous = sizes[0] if is_continuous else 0
            self._branches = [] if is_continuous else sizes

    @cached_property
    def spec(self) -> AgentSpec:
        engine: Engine | None = "sentis" if self._package >= (3,) else "barracuda" if self._package else None
        spec = unity_spec(self._shapes, self._continuous, self._branches, bool(self._branches), engine)
        spec.package = self._package
        return spec

    def decisions(self, rows: Sequence[Proto], group_reward: bool) -> Decisions:
        reward = np.array([_reward(row, group_reward) for row in rows])
        for row in (row for row in rows if row.group_id):
            self._group_returns[row.id] += row.group_reward if row.id in self._groups else 0
            self._groups[row.id] = row.group_id
        masks = self._masks(rows) if self.spec.masked else None
        return Decisions([row.id for row in rows], self.observations(rows), reward, masks)

    def endings(self, rows: Sequence[Proto], group_reward: bool) -> list[Ending]:
        for row in rows:
            self._groups.pop(row.id, None)
        living = set(self._groups.values())
        return [
            Ending(
                row.id,
                obs,
                _reward(row, group_reward),
                row.max_step_reached,
                row.group_id in living,
                self._group_return(row),
            )
            for row, obs in zip(rows, self.observations(rows), strict=True)
        ]

    def forget_lives(self) -> None:
        self._groups.clear()
        self._group_returns.clear()

    def _group_return(self, last: Proto) -> float | None:
        return self._group_returns.pop(last.id, 0.0) + last.group_reward if last.group_id else None

    def observations(self, rows: Sequence[Proto]) -> Floats:
        parts = (
            self.pictures[k].decode(sensor).tobytes() if k in self.pictures else packed_floats(sensor, size)
            for row in rows
            for k, (sensor, size) in enumerate(zip(row.observations, self._sizes, strict=True))
        )
        return np.frombuffer(b"".join(parts), "<f4").reshape(len(rows), sum(self._sizes))

    def _masks(self, rows: Sequence[Proto]) -> Flags:
        """On the wire, True forbids a choice, and an agent that forbids none may send no mask."""
        forbidden = np.zeros((len(rows), sum(self._branches)), bool)
        for index, row in enumerate(rows):
            if row.action_mask:
                forbidden[index] = list(row.action_mask)
        return usable(~forbidden, self._branches) if forbidden.any() else ~forbidden

    def write(self, actions: Array, messages: Proto) -> None:
        """Players before API 1.3 read the joint field. An idle branch gets its one choice."""
        padding = [0] * (self._continuous + len(self._branches) - actions.shape[1])
        for action in actions.tolist():
            action += padding
            messages.add(
                vector_actions_deprecated=action,
                continuous_actions=action[: self._continuous],
                discrete_actions=map(int, action[self._continuous :]),
            )

    def write_zeros(self, rows: Sequence[Proto], messages: Proto) -> None:
        """Write zeros, or the first choice that is allowed where 0 is forbidden."""
        actions = np.zeros((len(rows), self._continuous + len(self._branches)))
        self.write(permitted(actions, self._masks(rows), self._branches), messages)


def _reward(row: Proto, group_reward: bool) -> float:
    return float(row.reward + row.group_reward if group_reward else row.reward)
