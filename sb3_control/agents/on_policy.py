"""The critic may learn from longer returns than the actor's advantages have."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_wrapper
from torch import Tensor

from ..wrappers import Array, Flags, Floats, Info, SceneVecEnv, State, Step
from .fast_inference import LOG_ROOT_TAU, Sampler, can_sample
from .noise import ColoredNoise
from .recurrent import MemoryVecEnv
from .rollout_buffer import AsyncRolloutBuffer

# MERGED: In this on-policy rollout only the actor runs at each step, and the critic runs once at the end

ROWS_AT_ONCE = 2048
_FILLED = ("observations", "actions", "rewards", "episode_starts")


class BatchedValues(OnPolicyAlgorithm):
    """It fills the buffer as SB3 does, and gives callbacks SB3's local variables."""

    colored: ColoredNoise | None = None
    shows_values = True
    """Also work out ``obs_tensor``, ``values`` and ``log_probs`` at each step, for a callback to read."""
    between_steps: Callable[[], bool] | None = None
    """Called where a rollout can be saved. If it returns False, training ends."""
    is_collecting = False
    """Whether the buffer holds the first part of a rollout, which the next call goes on with."""

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "between_steps", "is_collecting", "_noises", "_cut_off"]

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self.is_collecting = False
        return super()._setup_learn(*args, **kwargs)

    def _begin_rollout(self, buffer: RolloutBuffer, callback: BaseCallback) -> None:
        self.policy.set_training_mode(False)
        if not self.is_collecting:
            buffer.reset()
            self._noises: list[Array] = []
            self._cut_off: dict[tuple[int, int], Array] = {}
        callback.on_rollout_start()
        self.is_collecting = True

    def get_rollout(self) -> State:
        """Return the part of a rollout that has been collected."""
        buffer = self.rollout_buffer
        filled = {name: getattr(buffer, name)[: buffer.pos] for name in _FILLED}
        return filled | {"noises": self._noises, "cut_off": self._cut_off}

    def set_rollout(self, state: State, is_reset: bool) -> None:
        """Go on with a saved rollout. If the env ``is_reset``, its episodes are truncated first."""
        buffer = self.rollout_buffer
        buffer.pos = len(state["rewards"])
        for name in _FILLED:
            getattr(buffer, name)[: buffer.pos] = state[name]
        self._noises, self._cut_off = state["noises"], state["cut_off"]
        for agent in (
            np.flatnonzero(~np.asarray(self._last_episode_starts)) if is_reset and buffer.pos else ()
        ):
            self._cut_off[buffer.pos - 1, int(agent)] = np.asarray(self._last_obs)[agent]
        self.is_collecting = True

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        policy, space = self.policy, self.action_space
        if not (can_sample(policy) and type(rollout_buffer) is RolloutBuffer):
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        self._begin_rollout(rollout_buffer, callback)
        sampler, noises, cut_off = Sampler(policy, self.colored), self._noises, self._cut_off
        for n_steps in range(rollout_buffer.pos, n_rollout_steps):
            if self.between_steps and not self.between_steps():
                return False
            actions = clipped_actions = sampler(self._last_obs)
            if self.shows_values:
                obs_tensor = torch.as_tensor(self._last_obs, device=self.device)
                values, log_probs = self._evaluate(obs_tensor, actions)
            if isinstance(space, Box):
                clipped_actions = np.minimum(np.maximum(actions, space.low), space.high)
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            self.num_timesteps += env.num_envs
            callback.update_locals(locals())
            if not callback.on_step():
                return False
            self._update_info_buffer(infos, dones)
            for agent in dones.nonzero()[0].tolist():
                if infos[agent].get("TimeLimit.truncated") and "terminal_observation" in infos[agent]:
                    cut_off[n_steps, agent] = infos[agent]["terminal_observation"]
            if not sampler.branches:
                noises.append(sampler.noise)
            rollout_buffer.observations[n_steps] = self._last_obs
            rollout_buffer.actions[n_steps] = actions.reshape(len(actions), -1)
            rollout_buffer.rewards[n_steps] = rewards
            rollout_buffer.episode_starts[n_steps] = self._last_episode_starts
            rollout_buffer.pos += 1
            self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
        self.is_collecting = False
        values, n_steps = self._values(new_obs), n_rollout_steps
        self._complete(rollout_buffer, noises, cut_off)
        rollout_buffer.compute_returns_and_advantage(last_values=values, dones=dones)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def _complete(
        self, buffer: RolloutBuffer, noises: list[Array], cut_off: dict[tuple[int, int], Array]
    ) -> None:
        """A life that was cut off gets the value of its last observation."""
        buffer.full = True
        observations = buffer.observations.reshape(buffer.values.size, -1)
        if noises:
            values, log_probs = self._values(observations), self._log_probs(np.stack(noises))
        else:
            values, log_probs = self._evaluate(observations, buffer.actions)
        buffer.values[:] = values.cpu().numpy().reshape(buffer.values.shape)
        buffer.log_probs[:] = log_probs.cpu().numpy().reshape(buffer.values.shape)
        if cut_off:
            rest = self._values(np.stack(list(cut_off.values()))).cpu().numpy().ravel()
            buffer.rewards[tuple(np.transpose(list(cut_off)))] += self.gamma * rest

    @torch.no_grad()
    def _log_probs(self, noise: Array) -> Tensor:
        squares = torch.as_tensor(noise * noise, device=self.device)
        return -(self.policy.log_std + LOG_ROOT_TAU + squares / 2).sum(dim=-1)

    @torch.no_grad()
    def _evaluate(self, obs: Any, actions: Array) -> tuple[Tensor, Tensor]:
        """Return the values and the log_probs."""
        rows, shape = torch.as_tensor(obs, device=self.device), (-1,) if self.action_space.shape else ()
        taken = torch.as_tensor(actions, device=self.device).reshape(len(rows), *shape)
        return self.policy.evaluate_actions(rows, taken)[:2]

    @torch.no_grad()
    def _values(self, obs: Any) -> Tensor:
        rows = torch.as_tensor(obs, device=self.device)
        return torch.cat([self.policy.predict_values(part) for part in rows.split(ROWS_AT_ONCE)])


# MERGED: In this on-policy rollout, only the agents that ask for a decision get one.


class LifeRollouts(BatchedValues):
    """With a ``AsyncRolloutBuffer``, a rollout lasts for ``n_steps`` transitions per row of the scene."""

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        if not isinstance(rollout_buffer, AsyncRolloutBuffer):
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        scene: Any = env.unwrapped
        assert isinstance(scene, SceneVecEnv)
        if self.use_sde:
            self.policy.reset_noise(env.num_envs)
        self._begin_rollout(rollout_buffer, callback)
        actor = _Actor(self, env)
        n_steps = first_step = rollout_buffer.steps
        actions = np.zeros((env.num_envs, *(self.action_space.shape or ())), self.action_space.dtype)
        while not (rollout_buffer.is_due and n_steps > first_step):
            if self.between_steps and not self.between_steps():
                return False
            if self.use_sde and self.sde_sample_freq > 0 and n_steps % self.sde_sample_freq == 0:
                self.policy.reset_noise(env.num_envs)
            obs, asking = np.asarray(self._last_obs), np.arange(env.num_envs)[scene.last_step.asking]
            if len(asking):
                actions = actions.copy()
                actions[asking] = actor.act(obs, asking)
                rollout_buffer.decide(asking, obs[asking], actions[asking])
            if self.shows_values:
                obs_tensor = torch.as_tensor(obs, device=self.device)
                values, log_probs = self._evaluate(obs_tensor, actions)
            clipped_actions = self._within_bounds(actions)
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            self.num_timesteps += env.num_envs
            callback.update_locals(locals())
            if not callback.on_step():
                return False
            self._update_info_buffer(infos, dones)
            n_steps += 1
            _record(rollout_buffer, scene.last_step, rewards, dones, infos)
            self._last_obs = new_obs  # type: ignore[assignment]
            self._last_episode_starts = dones
        self.is_collecting = False
        rollout_buffer.finish(self.policy, np.asarray(new_obs))
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def get_rollout(self) -> State:
        buffer = self.rollout_buffer
        return buffer.get_state() if isinstance(buffer, AsyncRolloutBuffer) else super().get_rollout()

    def set_rollout(self, state: State, is_reset: bool) -> None:
        buffer = self.rollout_buffer
        if not isinstance(buffer, AsyncRolloutBuffer):
            return super().set_rollout(state, is_reset)
        self.is_collecting = buffer.set_state(state)
        if self.is_collecting and is_reset:
            buffer.truncate(np.asarray(self._last_obs))

    def train(self) -> None:
        if self.rollout_buffer.values.size > 1:  # Every step of a rollout may have been void.
            super().train()

    def _within_bounds(self, actions: Array) -> Array:
        space = self.action_space
        if not isinstance(space, Box):
            return actions
        if self.policy.squash_output:
            return self.policy.unscale_action(actions)
        return np.asarray(np.minimum(np.maximum(actions, space.low), space.high))


def _record(buffer: AsyncRolloutBuffer, step: Step, rewards: Floats, dones: Flags, infos: list[Info]) -> None:
    moved, void = ~step.each(step.idle), step.each(step.void)
    buffer.complete(moved, rewards, void)
    if dones.any():
        cut_off = np.flatnonzero(moved & dones & ~step.terminated & ~void)
        if len(cut_off):
            buffer.observe(cut_off, np.stack([infos[agent]["terminal_observation"] for agent in cut_off]))
        buffer.end_episodes(dones)


class _Actor:
    """This draws the actions of one rollout, and hands on what the agents remember."""

    def __init__(self, model: LifeRollouts, env: VecEnv) -> None:
        self._policy = policy = model.policy
        self._device = model.device
        self._sampler = Sampler(policy, model.colored) if can_sample(policy) else None
        self._memories: Any = unwrap_vec_wrapper(env, MemoryVecEnv)
        if self._memories:  # A resumed run has them in its last observations only.
            self._memories.network = policy.features_extractor
            self._memories.memory[:] = np.asarray(model._last_obs)[:, self._memories.network.columns]

    def act(self, obs: Floats, agents: Array) -> Array:
        # gSDE tells the agents apart by their rows.
        rows, wanted = (obs, agents) if self._policy.use_sde else (obs[agents], slice(None))
        if self._sampler:
            actions = self._sampler(rows, agents)
        else:
            with torch.inference_mode():
                distribution = self._policy.get_distribution(torch.as_tensor(rows, device=self._device))
                actions = distribution.sample().cpu().numpy()[wanted]
        if self._memories:
            self._memories.memory[agents] = self._memories.network.next_memory.cpu().numpy()[wanted]
        return actions


# MERGED: The critic may learn from longer returns than the actor's advantages have.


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
