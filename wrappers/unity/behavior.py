"""This module reads the rows and writes the actions of one ML-Agents behaviour."""

import math
from collections.abc import Sequence
from importlib import import_module

import numpy as np

from ..masks import permitted, usable
from ..types import Array, Flags, Floats
from .api4_messages import Proto
from .roster import Decisions, Ending
from .session import malformed


class Behavior:
    def __init__(self, brain: Proto, first_row: Proto) -> None:
        spec = import_module("mlagents_envs.rpc_utils").behavior_spec_from_proto(brain, first_row)
        self.sensors: list[tuple[int, ...]] = [sensor.shape for sensor in spec.observation_specs]
        self.continuous: int = spec.action_spec.continuous_size
        self.branches: list[int] = list(spec.action_spec.discrete_branches)
        self._sizes = list(map(math.prod, self.sensors))

    def decisions(self, rows: Sequence[Proto], group_reward: bool) -> Decisions:
        reward = np.array([_reward(row, group_reward) for row in rows])
        return Decisions([row.id for row in rows], self._observations(rows), reward, self._allowed(rows))

    def endings(self, rows: Sequence[Proto], group_reward: bool) -> list[Ending]:
        return [
            Ending(row.id, self._observations([row])[0], _reward(row, group_reward), row.max_step_reached)
            for row in rows
        ]

    def _observations(self, rows: Sequence[Proto]) -> Floats:
        """Packed floats end their message, and NumPy reads those bytes far quicker than the field."""
        sensors = [sensor.float_data for row in rows for sensor in row.observations]
        sizes = self._sizes * len(rows)
        if [len(sensor.data) for sensor in sensors] != sizes:
            raise malformed(f"not {sum(self._sizes)} values per agent")
        packed = (
            sensor.SerializeToString()[-4 * size :] for sensor, size in zip(sensors, sizes, strict=True)
        )
        return np.frombuffer(b"".join(packed), "<f4").reshape(len(rows), sum(self._sizes))

    def _allowed(self, rows: Sequence[Proto]) -> Flags | None:
        """On the wire, True forbids a choice, and an agent that forbids none may send no mask."""
        if not self.branches:
            return None
        forbidden = np.zeros((len(rows), sum(self.branches)), bool)
        for index, row in enumerate(rows):
            forbidden[index] = list(row.action_mask) or False
        return usable(~forbidden, self.branches)

    def write(self, actions: Array, messages: Proto) -> None:
        """Players before API 1.3 read the joint field."""
        for action in actions.tolist():
            messages.add(
                vector_actions_deprecated=action,
                continuous_actions=action[: self.continuous],
                discrete_actions=map(int, action[self.continuous :]),
            )

    def write_zeros(self, rows: Sequence[Proto], messages: Proto) -> None:
        """Write zeros, or the first choice that is allowed where 0 is forbidden."""
        actions = np.zeros((len(rows), self.continuous + len(self.branches)))
        if (allowed := self._allowed(rows)) is not None:
            actions[:, self.continuous :] = permitted(actions[:, self.continuous :], allowed, self.branches)
        self.write(actions, messages)


def _reward(row: Proto, group_reward: bool) -> float:
    return float(row.reward + row.group_reward if group_reward else row.reward)
