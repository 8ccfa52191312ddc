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

from ..wrappers import Array, Flags, Floats, Info, State, Stateful, Step, compiled
from .fast_inference import LOG_SQRT_2PI, PartEvaluator
from .recurrent import get_memory
from .storage import ObservationTable

NONE = -1
"""Index that refers to no entry."""
_PROGRESS = ("pos", "steps", "transitions", "_padding", "_carried", "_ages", "_pending", "_latest")
_STORED_EACH_STEP = ("observations", "actions", "rewards", "episode_starts")
MAX_BATCH_ROWS = 2048
MAX_BATCH_ELEMENTS = 2**21
"""Approximate size of the batches in which a finished rollout is evaluated, in observation elements."""


@torch.no_grad()
def evaluate_actions(policy: ActorCriticPolicy, obs: Any, actions: Array) -> tuple[Tensor, Tensor]:
    """Return the values and the log probabilities."""
    rows, shape = torch.as_tensor(obs, device=policy.device), (-1,) if policy.action_space.shape else ()
    taken = torch.as_tensor(actions, device=policy.device).reshape(len(rows), *shape)
    return policy.evaluate_actions(rows, taken)[:2]


class LockstepRollout:
    """Rollout in SB3's ``RolloutBuffer``, whose values and log probabilities are computed at its end."""

    def __init__(self, buffer: RolloutBuffer, model: OnPolicyAlgorithm) -> None:
        self._buffer = buffer
        self._model = model
        self._noises: list[Floats] = []
        self._truncated: dict[tuple[int, int], Array] = {}
        """Final observation of each truncated episode, by step and agent."""

    @property
    def steps(self) -> int:
        return self._buffer.pos

    @property
    def is_due(self) -> bool:
        return self.steps >= self._model.n_steps

    def acting_agents(self, env: object) -> slice:
        return slice(None)

    def add_step(
        self, obs: Floats, action: Array, noise: Floats | None, reward: Floats, done: Flags, infos: list[Info]
    ) -> None:
        buffer, step = self._buffer, self.steps
        for agent in done.nonzero()[0].tolist():
            if infos[agent].get("TimeLimit.truncated") and "terminal_observation" in infos[agent]:
                self._truncated[step, agent] = infos[agent]["terminal_observation"]
        if noise is not None:
            self._noises.append(noise)
        buffer.observations[step] = obs
        buffer.actions[step] = action.reshape(len(action), -1)
        buffer.rewards[step] = reward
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
            log_probs = -(policy.log_std + LOG_SQRT_2PI + noise * noise / 2).sum(dim=-1)
            values = self._predict_values(observations)
        else:
            values, log_probs = evaluate_actions(policy, observations, buffer.actions)
        buffer.values[:] = values.cpu().numpy().reshape(shape)
        buffer.log_probs[:] = log_probs.cpu().numpy().reshape(shape)
        if self._truncated:  # Bootstrap from the last observation, as SB3 does.
            bootstrap = self._predict_values(np.stack(list(self._truncated.values()))).cpu().numpy().ravel()
            buffer.rewards[tuple(np.transpose(list(self._truncated)))] += self._model.gamma * bootstrap
        buffer.full = True
        buffer.compute_returns_and_advantage(last_values, dones)
        return last_values

    def _predict_values(self, obs: Floats) -> Tensor:
        batches = torch.as_tensor(obs, device=self._model.device).split(MAX_BATCH_ROWS)
        return torch.cat([self._model.policy.predict_values(batch) for batch in batches])

    def get_state(self) -> State:
        stored = {name: getattr(self._buffer, name)[: self.steps] for name in _STORED_EACH_STEP}
        return stored | {"noises": self._noises, "cut_off": self._truncated}

    def set_state(self, state: State) -> bool:
        """Restore a rollout. Return False if it is that of another number of agents."""
        if state["rewards"].shape[1] != self._buffer.n_envs:
            return False
        self._buffer.pos = len(state["rewards"])
        for name in _STORED_EACH_STEP:
            getattr(self._buffer, name)[: self.steps] = state[name]
        self._noises, self._truncated = state["noises"], state["cut_off"]
        return True


@compiled
def _compute_gae(
    rewards: Floats, values: Floats, successors: Array, usable: Flags, gamma: float, lam: float, horizon: int
) -> Floats:
    """Return the GAE advantage of each entry.

    An entry that is not usable has no outcome: it only bootstraps its predecessor with its value.
    """
    advantages, ages = np.zeros_like(values), np.ones(len(values), np.int64)
    for index in range(len(values)):
        if successors[index] != NONE:
            ages[successors[index]] = ages[index] + 1
    for index in range(len(values) - 1, -1, -1):
        if usable[index]:
            advantages[index] = rewards[index] - values[index]
            successor = successors[index]
            if successor != NONE:
                next_advantage = advantages[successor] if ages[index] % horizon else 0
                advantages[index] += gamma * (values[successor] + lam * next_advantage)
    return advantages


class AsyncRolloutBuffer(Stateful, RolloutBuffer):
    """Rollout buffer for agents that act asynchronously.

    An entry is a decision, linked to the next one of the same agent episode. A decision whose outcome is
    still pending carries over to the next rollout. The final observation of a truncated episode is an entry
    too, which is only used to bootstrap. After ``finish``, SB3's attributes have one value for each
    transition, ordered by agent.

    :param pixel_max: the pixel maximum of each observation column, from ``AgentSpec.pixel_max``
    :param sequence_length: the maximum number of consecutive decisions on which a memory is trained
    :param time_horizon: bootstrap from the critic each time an episode has had this many more decisions
    :param count_padding: as in ML-Agents, count an episode's last sequence at its padded length, toward the
        size of both a rollout and a batch
    :param normalize: as in ML-Agents, standardize advantages over the whole rollout
    :param parts: as in ML-Agents, keep a log probability for each of this many parts of an action
    """

    agent_fields = dict.fromkeys(("_pending", "_latest"), NONE) | {"_ages": 0}
    entry_fields: tuple[str, ...] = (
        "_actions",
        "_rewards",
        "_log_probs",
        "_agents",
        "_successors",
        "_usable",
    )
    """Arrays with one row per entry. A checkpoint stores them by name, like ``_PROGRESS``."""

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
        BaseBuffer.__init__(self, *args, **kwargs)  # SB3's own arrays would hold images as floats.
        self.gamma = gamma
        self.gae_lambda = gae_lambda
        self.sequence_length = sequence_length
        self.time_horizon = time_horizon or 2**62
        self._normalize = normalize
        self._padded_length = sequence_length if count_padding else 1
        count = 2 * (self.buffer_size + 4) * self.n_envs
        pixel_max = np.pad(pixel_max, (0, self.obs_shape[0] - len(pixel_max)))
        self._obs = ObservationTable(count, pixel_max, f"algo.n_steps={self.buffer_size}")
        self._allocate(count, parts)
        self.reset()

    def _allocate(self, count: int, parts: int) -> None:
        self._actions = np.zeros((count, self.action_dim), np.float32)
        self._rewards = np.zeros(count, np.float32)
        self._log_probs = np.zeros((count, parts) if parts else count, np.float32)
        self._agents = np.zeros(count, np.int64)
        self._successors = np.zeros(count, np.int64)
        self._usable = np.zeros(count, bool)
        self._pending = np.full(self.n_envs, NONE)
        """For each agent, the entry whose outcome it is waiting for."""
        self._latest = np.full(self.n_envs, NONE)
        """For each agent, the entry to which its next one will be linked."""

    def reset(self) -> None:
        """Start a rollout with the pending decisions, which keep the old policy's log probabilities."""
        agents = np.flatnonzero(self._pending != NONE)
        kept = self._pending[agents]
        obs, actions, log_probs = self._obs.take(kept), self._actions[kept], self._log_probs[kept]
        self.pos = self.steps = self.transitions = self._padding = 0
        self._ages = np.zeros(self.n_envs, np.int64)
        self.full = False
        self.add_decisions(agents, obs, actions)
        self._log_probs[: len(kept)] = log_probs
        self._carried = len(kept)

    @property
    def is_due(self) -> bool:
        """Whether there are enough transitions for an update, or another step might not fit."""
        is_nearly_full = self.pos > len(self._usable) - 3 * self.n_envs
        return is_nearly_full or self.transitions + self._padding >= self.buffer_size * self.n_envs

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
        self.add_decisions(agents, obs[agents], actions[agents])
        self.add_outcomes(step, rewards)
        if dones.any():
            truncated = np.flatnonzero(dones & ~(step.idle | step.terminated | step.void))
            if len(truncated):
                final_obs = np.stack([infos[agent]["terminal_observation"] for agent in truncated])
                self.add_observations(truncated, final_obs)
            self.end_episodes(dones)

    def add_decisions(self, agents: Array, obs: Floats, actions: Array) -> None:
        """Add an entry for each of these agents, whose outcome is now pending."""
        self._pending[agents] = entries = self.add_observations(agents, obs)
        self._actions[entries] = actions.reshape(len(agents), self.action_dim)

    def add_observations(self, agents: Array, obs: Floats) -> Array:
        """Add an entry for each of these agents, linked to the agent's latest. Return their indices."""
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

    def add_outcomes(self, step: Step, rewards: Floats) -> None:
        """Complete the pending decision of each agent that has a transition in this step."""
        agents = np.flatnonzero(~step.idle & (self._pending != NONE))
        entries = self._pending[agents]
        self._rewards[entries] = rewards[agents]
        self._usable[entries] = ~step.each(step.void)[agents]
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
        self.add_observations(agents, obs[agents])
        self.end_episodes(np.ones(len(obs), bool))

    def get_state(self) -> State:
        """Return the state of a rollout in progress."""
        entries = {name: getattr(self, name)[: self.pos] for name in self.entry_fields}
        return entries | {name: getattr(self, name) for name in _PROGRESS} | self._obs.get_state("obs")

    def set_state(self, state: State) -> bool:  # type: ignore[override]
        """Restore a rollout. Return False if it does not fit, as after a trainer file shrank the buffer."""
        if max(state["pos"] + 3 * self.n_envs + len(state["_latest"]), len(state["obs_floats"])) > len(
            self._usable
        ):
            return False
        for name in self.entry_fields:
            getattr(self, name)[: state["pos"]] = state[name]
        vars(self).update({name: state[name] for name in _PROGRESS})
        self._obs.set_state("obs", state)
        return True

    def finish(self, policy: ActorCriticPolicy, obs: Floats) -> None:
        """Compute values and advantages. Unfinished episodes are bootstrapped from ``obs``."""
        agents = np.flatnonzero(self._latest != NONE)
        self.add_observations(agents, obs[agents])
        self._values = self._evaluate(policy)
        entries = np.flatnonzero(self._usable[: self.pos])
        self._entries = entries = entries[np.argsort(self._agents[entries], kind="stable")]
        self.actions = self._actions[entries]
        self.rewards = self._rewards[entries]
        self.log_probs = self._log_probs[entries]
        self.values = self._values[entries]
        self.compute_returns_and_advantage()
        self._memory = get_memory(policy)
        self.full = True

    def compute_returns_and_advantage(self, last_values: object = None, dones: object = None) -> None:
        """Compute GAE. SB3's arguments are ignored, since the last observations are entries too."""
        self.returns, advantages = self._compute_targets()
        if self._normalize and len(advantages):
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        self.advantages = advantages

    def _compute_targets(self) -> tuple[Floats, Floats]:
        """Return the return and the advantage of each transition."""
        advantages = self._compute_gae(self._rewards, self._values, self._successors)[self._entries]
        return advantages + self.values, advantages

    def _compute_gae(self, rewards: Floats, values: Floats, successors: Array) -> Floats:
        gamma, lam = float(self.gamma), float(self.gae_lambda)
        return _compute_gae(rewards, values, successors, self._usable, gamma, lam, self.time_horizon)

    @torch.no_grad()
    def _evaluate(self, policy: ActorCriticPolicy) -> Floats:
        """Return all entries' values, and store the log probabilities of those not carried over."""
        values, log_probs = np.zeros(self.pos, np.float32), np.zeros_like(self._log_probs[: self.pos])
        for part in np.array_split(np.arange(self.pos), 1 + self.pos * self._obs.size // MAX_BATCH_ELEMENTS):
            obs, actions = self._to_tensor(self._obs.take(part)), self._actions[part]
            if log_probs.ndim > 1:
                value, log_prob, _ = PartEvaluator(policy)(obs, self._to_tensor(actions))
            else:
                value, log_prob = evaluate_actions(policy, obs, actions)
            values[part] = value.cpu().numpy().ravel()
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
            # Shuffle the sequences, but keep the order within each.
            continues = self._find_continuations()
            sequence = np.cumsum(~continues) - 1
            order = np.argsort(np.random.permutation(sequence[-1] + 1)[sequence], kind="stable")
            starts = np.flatnonzero(~continues[order])
        else:
            order, starts = np.random.permutation(count), np.arange(count)
        # A small remainder joins the last batch, or it would get a full gradient step of its own.
        splits = np.searchsorted(starts, np.arange(size, count - size // 4, size))
        for batch in np.split(order, np.unique(starts[splits[splits < len(starts)]])):
            obs = self._obs.take(self._entries[batch])
            if self._memory:
                obs[:, self._memory.columns.stop] = continues[batch]
            columns = (self.actions, self.values, self.log_probs, self.advantages, self.returns)
            yield RolloutBufferSamples(*map(self._to_tensor, (obs, *(column[batch] for column in columns))))

    def _find_continuations(self) -> Flags:
        """Return for each transition whether it continues the sequence of the one before."""
        follows = np.append(False, self._successors[self._entries[:-1]] == self._entries[1:])
        positions = np.arange(len(follows))
        ages = positions - np.maximum.accumulate(np.where(follows, 0, positions))
        return np.asarray(ages % self.sequence_length > 0)

    def _to_tensor(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)


def lengthen_returns(buffer: RolloutBuffer, max_lambda: float, locals_: Mapping[str, Any]) -> None:
    """Recompute a full buffer's returns with a larger lambda, and leave its advantages unchanged.

    With short returns, the critic lags behind dense rewards, and its error misleads the actor. Long returns
    of sparse rewards are mostly noise. So lambda moves toward ``max_lambda`` by the share of rewarded steps.

    :param locals_: the local variables of ``collect_rollouts``
    """
    if max_lambda <= buffer.gae_lambda:
        return
    advantages, actor_lambda = buffer.advantages.copy(), buffer.gae_lambda
    share = np.count_nonzero(buffer.rewards) / max(buffer.rewards.size, 1)
    buffer.gae_lambda += share * (max_lambda - actor_lambda)
    buffer.compute_returns_and_advantage(locals_.get("values"), locals_["dones"])  # type: ignore[arg-type]
    buffer.advantages = advantages
    buffer.gae_lambda = actor_lambda
