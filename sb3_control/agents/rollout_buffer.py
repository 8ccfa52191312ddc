"""Rollout storage, for agents that act in lockstep and for agents that act asynchronously."""

import math
from collections.abc import Generator, Mapping
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import BaseBuffer, RolloutBuffer
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import RolloutBufferSamples
from torch import Tensor

from ..wrappers import Array, Flags, Floats, Info, State, compiled
from .fast_inference import LOG_ROOT_TAU
from .layers import by_part
from .recurrent import memory_of
from .storage import Rows

NONE = -1
_BY_ENTRY = ("_actions", "_rewards", "_log_probs", "_agents", "_successors", "_usable")
_PROGRESS = ("pos", "steps", "transitions", "_padding", "_carried", "_ages", "_pending", "_latest")
_STORED_EACH_STEP = ("observations", "actions", "rewards", "episode_starts")
ROWS_AT_ONCE = 2048
VALUES_AT_ONCE = 2**21
"""The networks take about so many inputs at a time."""


@torch.no_grad()
def evaluate_actions(policy: ActorCriticPolicy, obs: Any, actions: Array) -> tuple[Tensor, Tensor]:
    """Return the values and the log probabilities."""
    rows, shape = torch.as_tensor(obs, device=policy.device), (-1,) if policy.action_space.shape else ()
    taken = torch.as_tensor(actions, device=policy.device).reshape(len(rows), *shape)
    return policy.evaluate_actions(rows, taken)[:2]


class LockstepRollout:
    """Fill SB3's ``RolloutBuffer``, but leave values and log probabilities to the end of the rollout."""

    def __init__(self, buffer: RolloutBuffer, model: OnPolicyAlgorithm) -> None:
        self._buffer = buffer
        self._model = model
        self._noises: list[Floats] = []
        self._truncated: dict[tuple[int, int], Array] = {}
        """The last observation of each truncated episode, by step and agent."""

    @property
    def steps(self) -> int:
        return self._buffer.pos

    @property
    def is_due(self) -> bool:
        return self.steps >= self._model.n_steps

    def acting_agents(self, env: object) -> slice:
        return slice(None)

    def add_step(
        self,
        obs: Floats,
        actions: Array,
        noise: Floats | None,
        rewards: Floats,
        dones: Flags,
        infos: list[Info],
    ) -> None:
        buffer, step = self._buffer, self.steps
        for agent in dones.nonzero()[0].tolist():
            if infos[agent].get("TimeLimit.truncated") and "terminal_observation" in infos[agent]:
                self._truncated[step, agent] = infos[agent]["terminal_observation"]
        if noise is not None:
            self._noises.append(noise)
        buffer.observations[step] = obs
        buffer.actions[step] = actions.reshape(len(actions), -1)
        buffer.rewards[step] = rewards
        buffer.episode_starts[step] = self._model._last_episode_starts
        buffer.pos += 1

    def truncate(self, obs: Floats) -> None:
        """End all episodes at ``obs``, since the env is about to be reset."""
        if self.steps:
            for agent in np.flatnonzero(~np.asarray(self._model._last_episode_starts)).tolist():
                self._truncated[self.steps - 1, agent] = obs[agent]

    @torch.no_grad()
    def finish(self, obs: Floats, dones: Flags) -> Tensor:
        """Compute values, log probabilities and advantages. Return the values of ``obs``."""
        buffer, policy, shape = self._buffer, self._model.policy, self._buffer.values.shape
        last_values = self._predict_values(obs)
        observations = buffer.observations.reshape(buffer.values.size, -1)
        if self._noises:  # A Gaussian's log probabilities follow from its noise, without the actor.
            noise = torch.as_tensor(np.stack(self._noises), device=policy.device)
            log_probs = -(policy.log_std + LOG_ROOT_TAU + noise * noise / 2).sum(dim=-1)
            values = self._predict_values(observations)
        else:
            values, log_probs = evaluate_actions(policy, observations, buffer.actions)
        buffer.values[:] = values.cpu().numpy().reshape(shape)
        buffer.log_probs[:] = log_probs.cpu().numpy().reshape(shape)
        if self._truncated:  # Bootstrap from the last observation, as SB3 does.
            rest = self._predict_values(np.stack(list(self._truncated.values()))).cpu().numpy().ravel()
            buffer.rewards[tuple(np.transpose(list(self._truncated)))] += self._model.gamma * rest
        buffer.full = True
        buffer.compute_returns_and_advantage(last_values, dones)
        return last_values

    def _predict_values(self, obs: Floats) -> Tensor:
        batches = torch.as_tensor(obs, device=self._model.device).split(ROWS_AT_ONCE)
        return torch.cat([self._model.policy.predict_values(batch) for batch in batches])

    def get_state(self) -> State:
        stored = {name: getattr(self._buffer, name)[: self.steps] for name in _STORED_EACH_STEP}
        return stored | {"noises": self._noises, "cut_off": self._truncated}

    def set_state(self, state: State) -> bool:
        self._buffer.pos = len(state["rewards"])
        for name in _STORED_EACH_STEP:
            getattr(self._buffer, name)[: self.steps] = state[name]
        self._noises, self._truncated = state["noises"], state["cut_off"]
        return True


@compiled
def _advantages(
    rewards: Floats,
    values: Floats,
    successors: Array,
    usable: Flags,
    gamma: float,
    gae_lambda: float,
    horizon: int,
) -> Floats:
    """A decision without an outcome adds its value to the one before it, and nothing else."""
    advantages, ages = np.zeros_like(values), np.ones(len(values), np.int64)
    for index in range(len(values)):
        if successors[index] != NONE:
            ages[successors[index]] = ages[index] + 1
    for index in range(len(values) - 1, -1, -1):
        if usable[index]:
            advantages[index] = rewards[index] - values[index]
            after = successors[index]
            if after != NONE:
                later = advantages[after] if ages[index] % horizon else 0
                advantages[index] += gamma * (values[after] + gae_lambda * later)
    return advantages


class AsyncRolloutBuffer(RolloutBuffer):
    """An entry is a decision, which points to the next of its life. One that is pending outlasts a rollout.

    The last observation of a life that is cut off is an entry too, though nothing is learnt from it.
    After ``finish``, SB3's attributes have one value for each transition, agent after agent.

    :param whites: as ``AgentSpec.whites`` gives them
    :param sequence_length: a memory is trained on at most so many decisions in a row
    :param time_horizon: after each so many decisions of a life, the critic stands for the rest
    :param count_padding: as in ML-Agents, a life's last sequence counts in full toward a rollout and a batch
    :param normalize: as in ML-Agents, advantages are standardised over the whole rollout
    :param parts: as in ML-Agents, keep a log_prob for each of an action's so many parts
    """

    def __init__(
        self,
        *args: Any,
        gamma: float,
        gae_lambda: float,
        pixel_max: Floats,
        sequence_length: int,
        time_horizon: int | None = None,
        count_padding: bool = False,
        normalize: bool = False,
        parts: int = 0,
        **kwargs: Any,
    ) -> None:
        BaseBuffer.__init__(self, *args, **kwargs)  # SB3's own arrays would hold pictures as floats.
        self.gamma = gamma
        self.gae_lambda = gae_lambda
        self.sequence_length = sequence_length
        self.time_horizon = time_horizon or 2**62
        self._normalize = normalize
        self._padded_length = sequence_length if count_padding else 1
        count = 2 * (self.buffer_size + 4) * self.n_envs
        pixel_max = np.pad(pixel_max, (0, self.obs_shape[0] - len(pixel_max)))
        self._obs = Rows(count, pixel_max, f"algo.n_steps={self.buffer_size}")
        self._actions = np.zeros((count, self.action_dim), np.float32)
        self._rewards = np.zeros(count, np.float32)
        self._log_probs = np.zeros((count, parts) if parts else count, np.float32)
        self._agents = np.zeros(count, np.int64)
        self._successors = np.zeros(count, np.int64)
        self._usable = np.zeros(count, bool)
        self._pending = np.full(self.n_envs, NONE)
        """Each agent waits for the outcome of this entry."""
        self._latest = np.full(self.n_envs, NONE)
        """The agent's next entry follows this one."""
        self.reset()

    def reset(self) -> None:
        """Begin a rollout with the decisions that are pending. They keep the policy's old log_prob."""
        agents = np.flatnonzero(self._pending != NONE)
        kept = self._pending[agents]
        obs, actions, log_probs = self._obs.take(kept), self._actions[kept], self._log_probs[kept]
        self.pos = self.steps = self.transitions = self._padding = 0
        self._ages = np.zeros(self.n_envs, np.int64)
        self.full = False
        self.decide(agents, obs, actions)
        self._log_probs[: len(kept)] = log_probs
        self._carried = len(kept)

    @property
    def is_due(self) -> bool:
        is_crowded = self.pos > len(self._usable) - 3 * self.n_envs
        return is_crowded or self.transitions + self._padding >= self.buffer_size * self.n_envs

    def acting_agents(self, env: Any) -> Array:
        return np.arange(self.n_envs)[env.unwrapped.last_step.asking]  # type: ignore[no-any-return]

    def add_step(
        self,
        env: Any,
        agents: Array,
        obs: Floats,
        actions: Array,
        rewards: Floats,
        dones: Flags,
        infos: list[Info],
    ) -> None:
        """Store the actions of ``agents``, and the outcome of each transition that the step completes."""
        step = env.unwrapped.last_step
        moved, invalid = ~step.each(step.idle), step.each(step.void)
        self.decide(agents, obs[agents], actions[agents])
        self.complete(moved, rewards, invalid)
        if dones.any():
            truncated = np.flatnonzero(moved & dones & ~step.terminated & ~invalid)
            if len(truncated):
                self.observe(
                    truncated, np.stack([infos[agent]["terminal_observation"] for agent in truncated])
                )
            self.end_episodes(dones)

    def decide(self, agents: Array, obs: Floats, actions: Array) -> None:
        self._pending[agents] = entries = self.observe(agents, obs)
        self._actions[entries] = actions.reshape(len(agents), self.action_dim)

    def observe(self, agents: Array, obs: Floats) -> Array:
        """Add entries that follow these agents' latest."""
        entries = np.arange(self.pos, self.pos + len(agents))
        self.pos += len(agents)
        self._obs.put(entries, obs)
        self._actions[entries] = 0
        self._agents[entries] = agents
        self._successors[entries] = NONE
        self._usable[entries] = False
        before = self._latest[agents]
        self._successors[before[before != NONE]] = entries[before != NONE]
        self._latest[agents] = NONE
        return entries

    def complete(self, moved: Flags, rewards: Floats, void: Flags) -> None:
        """Take the outcomes of these agents' pending decisions."""
        agents = np.flatnonzero(moved & (self._pending != NONE))
        entries = self._pending[agents]
        self._rewards[entries] = rewards[agents]
        self._usable[entries] = ~void[agents]
        self._latest[agents] = entries
        self._pending[agents] = NONE
        self._ages[agents] += 1
        self.transitions += len(agents)
        self.steps += 1

    def end_episodes(self, agents: Flags) -> None:
        self._pending[agents] = self._latest[agents] = NONE
        self._padding += int((-self._ages[agents] % self._padded_length).sum())
        self._ages[agents] = 0

    def truncate(self, obs: Floats) -> None:
        """End all episodes at ``obs``, since the env is about to be reset."""
        agents = np.flatnonzero(self._latest != NONE)
        self.observe(agents, obs[agents])
        self.end_episodes(np.ones(self.n_envs, bool))

    def get_state(self) -> State:
        """Return a rollout that is under way."""
        entries = {name: getattr(self, name)[: self.pos] for name in _BY_ENTRY}
        return entries | {name: getattr(self, name) for name in _PROGRESS} | self._obs.get_state("obs")

    def set_state(self, state: State) -> bool:
        """Return False if the rollout does not fit, because a trainer file has made the buffer smaller."""
        if max(state["pos"] + 4 * self.n_envs, len(state["obs_floats"])) > len(self._usable):
            return False
        for name in _BY_ENTRY:
            getattr(self, name)[: state["pos"]] = state[name]
        vars(self).update({name: state[name] for name in _PROGRESS})
        self._obs.set_state("obs", state)
        return True

    def finish(self, policy: ActorCriticPolicy, obs: Floats) -> None:
        """Work out values and advantages. The lives under way go on from ``obs``."""
        agents = np.flatnonzero(self._latest != NONE)
        self.observe(agents, obs[agents])
        self._values = self._evaluate(policy)
        entries = np.flatnonzero(self._usable[: self.pos])
        self._entries = entries = entries[np.argsort(self._agents[entries], kind="stable")]
        self.actions = self._actions[entries]
        self.rewards = self._rewards[entries]
        self.log_probs = self._log_probs[entries]
        self.values = self._values[entries]
        self.compute_returns_and_advantage()
        self._memory = memory_of(policy)
        self.full = True

    def compute_returns_and_advantage(self, last_values: object = None, dones: object = None) -> None:
        """SB3's arguments are not needed, since the last observations are entries too."""
        advantages = _advantages(
            self._rewards,
            self._values,
            self._successors,
            self._usable,
            float(self.gamma),
            float(self.gae_lambda),
            self.time_horizon,
        )[self._entries]
        self.returns = advantages + self.values
        if self._normalize and len(advantages):
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        self.advantages = advantages

    @torch.no_grad()
    def _evaluate(self, policy: ActorCriticPolicy) -> Floats:
        values, log_probs = np.zeros(self.pos, np.float32), np.zeros_like(self._log_probs[: self.pos])
        for part in np.array_split(np.arange(self.pos), 1 + self.pos * self._obs.size // VALUES_AT_ONCE):
            value, log_prob = evaluate_actions(policy, self._obs.take(part), self._actions[part])
            values[part] = value.cpu().numpy().ravel()
            if log_probs.ndim > 1:
                log_prob = by_part(policy.action_dist, self._tensor(self._actions[part]))[0]
            log_probs[part] = log_prob.cpu().numpy()
        self._log_probs[self._carried : self.pos] = log_probs[self._carried :]
        return values

    @property
    def observations(self) -> Floats:  # type: ignore[override]
        return self._obs.take(self._entries)

    def get(self, batch_size: int | None = None) -> Generator[RolloutBufferSamples, None, None]:
        """Yield batches of about this size. With a memory, they hold whole sequences."""
        count = len(self._entries)
        size = math.ceil(batch_size * count / (count + self._padding)) if batch_size else count
        if self._memory:
            continues = self._continues()
            sequence = np.cumsum(~continues) - 1
            order = np.argsort(np.random.permutation(sequence[-1] + 1)[sequence], kind="stable")
            starts = np.flatnonzero(~continues[order])
        else:
            order, starts = np.random.permutation(count), np.arange(count)
        # A few rows that are left over would make a step as large as that of a whole batch.
        wanted = np.searchsorted(starts, np.arange(size, count - size // 4, size))
        for batch in np.split(order, np.unique(starts[wanted[wanted < len(starts)]])):
            obs = self._obs.take(self._entries[batch])
            if self._memory:
                obs[:, self._memory.columns.stop] = continues[batch]
            columns = (self.actions, self.values, self.log_probs, self.advantages, self.returns)
            yield RolloutBufferSamples(*map(self._tensor, (obs, *(column[batch] for column in columns))))

    def _continues(self) -> Flags:
        """Return for each transition whether it is in one sequence with the transition before."""
        follows = np.append(False, self._successors[self._entries[:-1]] == self._entries[1:])
        places = np.arange(len(follows))
        ages = places - np.maximum.accumulate(np.where(follows, 0, places))
        return np.asarray(ages % self.sequence_length > 0)

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)


def lengthen_returns(buffer: RolloutBuffer, most_lambda: float, variables: Mapping[str, Any]) -> None:
    """Move the lambda of a full buffer's returns towards ``most_lambda``, by the share of rewarded steps.

    With short returns, a critic lags behind dense rewards, and its error leads the actor astray.
    Long returns of rare rewards are mostly noise. ``variables`` are the local ones of SB3's rollout.
    """
    if most_lambda <= buffer.gae_lambda:
        return
    advantages, actor_lambda = buffer.advantages.copy(), buffer.gae_lambda
    share = np.count_nonzero(buffer.rewards) / max(buffer.rewards.size, 1)
    buffer.gae_lambda += share * (most_lambda - actor_lambda)
    buffer.compute_returns_and_advantage(variables.get("values"), variables["dones"])  # type: ignore[arg-type]
    buffer.advantages = advantages
    buffer.gae_lambda = actor_lambda
