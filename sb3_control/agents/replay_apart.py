"""This module holds the replay buffer for agents that may decide apart."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..wrappers import Array, State
from .replay import SceneReplayBuffer
from .sum_tree import Indices


class ApartReplayBuffer(SceneReplayBuffer):
    """Each agent's column fills at its own pace. Its action is kept until it reports again."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.written = np.zeros(self.n_envs, np.int64)
        """Each column has had so many transitions."""
        self._pending = np.zeros((self.n_envs, self.action_dim), np.float32)

    def add(
        self, obs: Array, next_obs: Array, action: Array, reward: Array, done: Array, infos: list[State]
    ) -> None:
        sent, idle = ~_flags(infos, "unsent"), _flags(infos, "idle")
        self._pending[sent] = action[sent]
        if (cut := idle & done).any():
            self._truncate(np.flatnonzero(cut))
        agents = np.flatnonzero(~idle)
        cells = self.written[agents] % self.buffer_size, agents
        self._put(cells[0] * self.n_envs + agents, obs[agents], next_obs[agents])
        self.actions[cells] = self._pending[agents]
        self.rewards[cells] = reward[agents]
        self.dones[cells] = done[agents]
        self.timeouts[cells] = _flags(infos, "TimeLimit.truncated")[agents]
        self.valid[cells] = ~_flags(infos, "invalid")[agents]
        self._weigh(cells[0] * self.n_envs + agents, self.valid[cells])
        self.written[agents] += 1
        longest = int(self.written.max())
        self.pos = longest % self.buffer_size
        self.full = longest >= self.buffer_size

    def _newest(self) -> Indices:
        return (self.written - 1) % self.buffer_size

    def get_state(self) -> dict[str, Array]:
        return super().get_state() | {"written": self.written}

    def set_state(self, state: Mapping[str, Array]) -> None:
        super().set_state(state)
        self.written[:] = state["written"] if "written" in state else self.pos + self.full * self.buffer_size


def _flags(infos: list[State], key: str) -> Array:
    return np.array([info.get(key, False) for info in infos], bool)
