"""Replay buffer of the off-policy algorithms."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from ..config.schema import Replay
from ..wrappers import Array, State, compiled
from .storage import Indices, ObservationTable, SumTree

MIN_PRIORITY = 1e-6
_EMPTY_SPACE = Box(0, 0, (0,))
_OBS_FIELDS = ("observations", "next_observations")
_FLAGS = ("TimeLimit.truncated", "invalid", "idle", "unsent")
_STORED = (*_OBS_FIELDS, "actions", "rewards", "dones", "timeouts", "valid")


@compiled
def _sum_rewards(
    starts: Indices, rewards: Array, dones: Array, valid: Array, newest: Indices, n_steps: int, gamma: float
) -> tuple[Indices, Array, Array]:
    """Sum up to ``n_steps`` rewards from each start. Return the last indices, returns and discounts."""
    rows, agents = rewards.shape
    ends = np.empty_like(starts)
    returns, discounts = np.empty((len(starts), 1), np.float32), np.empty((len(starts), 1), np.float32)
    for item, start in enumerate(starts):
        row, agent = divmod(start, agents)
        total, discount = rewards[row, agent] * 1.0, gamma
        for _ in range(n_steps - 1):
            if dones[row, agent] or row == newest[agent] or not valid[(row + 1) % rows, agent]:
                break
            row = (row + 1) % rows
            total += discount * rewards[row, agent]
            discount *= gamma
        ends[item], returns[item, 0], discounts[item, 0] = row * agents + agent, total, discount
    return ends, returns, discounts


@compiled
def _store_step(
    arrays: Any, written: Indices, pending: Array, action: Array, reward: Array, done: Array, flags: Array
) -> Indices:
    """Store all but the observations of the transitions that a step completes. Return their flat indices."""
    actions, rewards, dones, timeouts, valid = arrays
    size, n_envs = rewards.shape
    cells = []
    for agent in range(n_envs):
        is_truncated, is_invalid, is_idle, is_unsent = flags[:, agent]
        row = written[agent] % size
        # An agent that needed no action is still carrying out its pending one.
        if not is_unsent:
            pending[agent] = action[agent]
        if not is_idle:
            actions[row, agent] = pending[agent]
            rewards[row, agent] = reward[agent]
            dones[row, agent] = done[agent]
            timeouts[row, agent] = is_truncated
            valid[row, agent] = not is_invalid
            written[agent] += 1
            cells.append(row * n_envs + agent)
        elif done[agent] and not dones[row - 1, agent]:  # The episode ends at the transition before.
            dones[row - 1, agent] = timeouts[row - 1, agent] = 1
    return np.array(cells, np.int64)


class SceneReplayBuffer(ReplayBuffer):
    """Replay buffer with n-step returns and priorities, for agents that may act asynchronously.

    A transition is sampled with a probability proportional to its weight in a sum tree. The weight is
    ``env_step ** recency``. If prioritized, it starts as the highest so far, and then becomes
    ``(|TD error| + 1e-6) ** alpha``. It is 0 for an invalid transition, and for one that
    ``settings.agents_per_step`` left out.

    Each agent has its own column and write position. Its action is held until the transition is complete.

    :param pixel_max: the pixel maximum of each observation column, from ``AgentSpec.pixel_max``
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: Box,
        *args: Any,
        n_steps: int = 1,
        gamma: float = 0.99,
        settings: Replay | None = None,
        pixel_max: Array | None = None,
        **kwargs: Any,
    ) -> None:
        has_images = pixel_max is not None and pixel_max.any()
        super().__init__(buffer_size, _EMPTY_SPACE if has_images else observation_space, *args, **kwargs)
        self.packed: dict[str, ObservationTable] = {}
        """Byte storage that replaces SB3's two observation arrays if there are images."""
        if pixel_max is not None and has_images:
            count, option = self.buffer_size * self.n_envs, f"algo.buffer_size={buffer_size}"
            # Action masks may follow the observation.
            pixel_max = np.pad(pixel_max, (0, observation_space.shape[0] - len(pixel_max)))
            self.packed = {name: ObservationTable(count, pixel_max, option) for name in _OBS_FIELDS}
        self.n_steps = n_steps
        self.gamma = gamma
        self.settings = settings or Replay()
        self.valid = np.zeros((self.buffer_size, self.n_envs), bool)
        self.written = np.zeros(self.n_envs, np.int64)
        """Number of transitions that each agent has had."""
        self._pending = np.zeros((self.n_envs, self.action_dim), np.float32)
        self.tree = SumTree(self.valid.size)
        self.max_priority = 1.0
        self.env_steps = 0
        self.is_optimistic = self.settings.optimistic
        """Whether targets may be optimistic. Once an episode has terminated, a mistake may be final."""
        self.importance: torch.Tensor | None = None
        """Importance weights of the latest sample, if prioritized. The largest is 1."""
        self.sampled: Indices = np.zeros(0, np.int64)

    def add(
        self, obs: Array, next_obs: Array, action: Array, reward: Array, done: Array, infos: list[State]
    ) -> None:
        flags = np.zeros((len(_FLAGS), self.n_envs), bool)
        for agent, info in enumerate(infos):
            if info:
                flags[:, agent] = [info.get(key, False) for key in _FLAGS]
        arrays = self.actions, self.rewards, self.dones, self.timeouts, self.valid
        action = action.reshape(self.n_envs, -1)
        cells = _store_step(arrays, self.written, self._pending, action, reward, done, flags)

        agents = slice(None) if len(cells) == self.n_envs else cells % self.n_envs
        for name, values in zip(_OBS_FIELDS, (obs, next_obs), strict=True):
            if self.packed:
                self.packed[name].put(cells, values[agents])
            else:
                getattr(self, name).reshape(-1, *self.obs_shape)[cells] = values[agents]

        weights = self.valid.take(cells) * self._new_weight
        if self.settings.agents_per_step:
            weights[np.random.permutation(len(weights))[self.settings.agents_per_step :]] = 0
        self.tree.assign(cells, weights)
        self.env_steps += len(cells)
        if self.is_optimistic and (self.dones.take(cells) > self.timeouts.take(cells)).any():
            self.is_optimistic = False
        wraps, self.pos = divmod(int(self.written.max()), self.buffer_size)
        self.full = wraps > 0

    @property
    def _new_weight(self) -> float:
        if self.settings.prioritized:
            return float(self.max_priority**self.settings.alpha)
        return float((self.env_steps + 1) ** self.settings.recency)

    def _get_obs(self, name: str, cells: Indices, env: VecNormalize | None) -> torch.Tensor:
        obs = self.packed[name].take(cells) if self.packed else _take(getattr(self, name), cells)
        return self._to_batch(obs, env)

    def _to_batch(self, rows: Array, env: VecNormalize | None) -> torch.Tensor:
        return self._to_tensor(self._normalize_obs(rows, env))

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        starts = self.sampled = self.tree.sample(batch_size)
        arrays = self.rewards, self.dones, self.valid, self._newest_rows()
        n_steps = 1 if self.is_optimistic else self.n_steps
        ends, returns, discounts = _sum_rewards(starts, *arrays, n_steps, float(self.gamma))
        if self.settings.prioritized:
            weights = self.tree.weights[starts]
            importance = (weights.min() / weights) ** self.beta
            self.importance = self._to_tensor(importance.astype(np.float32)[:, None])
        return ReplayBufferSamples(
            observations=self._get_obs("observations", starts, env),
            actions=self._to_tensor(_take(self.actions, starts)),
            next_observations=self._get_obs("next_observations", ends, env),
            dones=self._to_tensor(_take(self.dones, ends) * (1 - _take(self.timeouts, ends))),
            rewards=self._to_tensor(self._normalize_reward(returns, env)),
            discounts=self._to_tensor(discounts),
        )

    @property
    def can_sample(self) -> bool:
        return self.tree.total > 0

    def _newest_rows(self) -> Indices:
        """Return the row of each agent's latest transition."""
        return (self.written - 1) % self.buffer_size

    @property
    def beta(self) -> float:
        """Importance sampling exponent, which rises linearly to 1."""
        progress = min(self.env_steps / self.settings.beta_steps, 1)
        return self.settings.beta + (1 - self.settings.beta) * progress

    def update_priorities(self, td_errors: Array) -> None:
        """Set the priorities of the latest sample from its TD errors, unless one is not finite."""
        priorities = np.abs(td_errors.astype(np.float64)) + MIN_PRIORITY
        if np.isfinite(priorities).all():
            self.max_priority = max(self.max_priority, float(priorities.max()))
            self.tree.assign(self.sampled, priorities**self.settings.alpha)

    def truncate(self) -> None:
        """Truncate each agent's episode at its newest transition, since the next does not continue it."""
        cells = self._newest_rows(), np.arange(self.n_envs)
        self.timeouts[cells] = np.where(self.dones[cells] == 0, 1, self.timeouts[cells])
        self.dones[cells] = 1

    def get_state(self) -> dict[str, Array]:
        """Return views, not copies, of the part that is filled."""
        return {
            **{name: getattr(self, name)[: self.size()] for name in _STORED},
            **{key: part for name, rows in self.packed.items() for key, part in rows.get_state(name).items()},
            "weights": self.tree.weights[: self.size() * self.n_envs],
            "position": np.array(self.pos),
            "written": self.written,
            "max_priority": np.array(self.max_priority),
            "is_optimistic": np.array(self.is_optimistic),
        }

    def set_state(self, state: Mapping[str, Array]) -> None:
        """Restore the state of a buffer, which may have had another size or number of agents."""
        (rows, agents), position = state["valid"].shape, int(state["position"])
        written = state.get("written", np.full(agents, position + rows * (rows > position)))
        if (rows, agents) != (min(written.max(), self.buffer_size), self.n_envs):
            return self.set_state(self._redistribute(state, written))
        for name in _STORED:
            getattr(self, name)[:rows] = state[name]
        for name, packed in self.packed.items():
            packed.set_state(name, state)
        self.tree.assign(np.arange(rows * agents), state["weights"])
        self.pos = position
        self.full = rows == self.buffer_size
        self.written[:] = written
        self.max_priority = float(state["max_priority"])
        self.is_optimistic = bool(state.get("is_optimistic", False))

    def _redistribute(self, state: Mapping[str, Array], written: Indices) -> dict[str, Array]:
        """Return the state with the newest transitions that fit, dealt evenly to this buffer's columns."""
        rows, agents = state["valid"].shape
        kept = np.minimum(written, rows)
        kept = kept * min(kept.sum(), self.valid.size) // max(kept.sum(), 1)
        # Line up the old columns, each from its oldest transition on, and cut that line into new ones.
        columns = [
            np.arange(end - count, end) % max(rows, 1) for end, count in zip(written, kept, strict=True)
        ]
        line = np.concatenate([column * agents + agent for agent, column in enumerate(columns)])
        counts = np.array([len(part) for part in np.array_split(line, self.n_envs)])
        positions = np.arange(counts.max())[:, None]
        places = np.cumsum(counts) - counts + positions
        cells = line.take(places, mode="clip")

        result = {"written": counts, "position": counts.max() % self.buffer_size}
        for name, array in state.items():
            if name.endswith(("weights", "_pixels", "_floats")):
                result[name] = array.take(cells.ravel(), axis=0, mode="clip")
            elif name not in result:
                result[name] = array[cells // agents, cells % agents] if array.ndim else array
        result["valid"] &= positions < counts
        result["weights"] *= (positions < counts).ravel()
        # What follows the end of an old or a new column is no longer the same episode.
        is_cut = (np.isin(places + 1, np.cumsum(kept)) | (positions + 1 == counts)) & (result["dones"] == 0)
        result["dones"][is_cut] = result["timeouts"][is_cut] = 1
        return result

    def take_over(self, other: "SceneReplayBuffer") -> None:
        """Take the transitions and the pending actions of a buffer with fewer agents."""
        self.set_state(other.get_state())
        self.env_steps = other.env_steps
        self._pending[: other.n_envs] = other._pending

    def _to_tensor(self, array: Array | dict[str, Array]) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)


def _take(array: Array, indices: Indices) -> Array:
    """Index an array of shape (rows, agents, ...) by flat indices."""
    return array.reshape(array.shape[0] * array.shape[1], -1).take(indices, axis=0)
