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
        if "written" in state and len(state["valid"]) != min(state["written"].max(), self.buffer_size):
            state = self._resized(state)
        super().set_state(state)
        self.written[:] = state["written"] if "written" in state else self.pos + self.full * self.buffer_size

    def _resized(self, state: Mapping[str, Array]) -> dict[str, Array]:
        """Return the newest transitions of a buffer of another size, each column from its first row on."""
        rows, written = len(state["valid"]), state["written"]
        kept = np.minimum(written, min(rows, self.buffer_size))
        places = np.arange(kept.max())[:, None]
        cells = (written - kept + places) % rows * self.n_envs + np.arange(self.n_envs)
        resized = {"written": kept, "position": kept.max() % self.buffer_size}
        for name, array in state.items():
            if name.endswith(("weights", "_pixels", "_floats")):
                resized[name] = array.take(cells.ravel(), axis=0, mode="clip")
            elif name not in resized:
                resized[name] = array[cells // self.n_envs, cells % self.n_envs] if array.ndim else array
        resized["valid"] &= places < kept
        resized["weights"] *= (places < kept).ravel()
        return resized


def _flags(infos: list[State], key: str) -> Array:
    return np.array([info.get(key, False) for info in infos], bool)
