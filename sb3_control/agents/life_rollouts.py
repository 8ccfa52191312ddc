"""In this on-policy rollout, only the agents that ask for a decision get one."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_wrapper

from ..wrappers import Array, Flags, Floats, Info, SceneVecEnv, State, Step
from .batched_values import BatchedValues
from .life_buffer import LifeRolloutBuffer
from .memory import MemoryVecEnv
from .sampler import Sampler, can_sample


class LifeRollouts(BatchedValues):
    """With a ``LifeRolloutBuffer``, a rollout lasts for ``n_steps`` transitions per row of the scene."""

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        if not isinstance(rollout_buffer, LifeRolloutBuffer):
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
        return buffer.get_state() if isinstance(buffer, LifeRolloutBuffer) else super().get_rollout()

    def set_rollout(self, state: State, is_reset: bool) -> None:
        buffer = self.rollout_buffer
        if not isinstance(buffer, LifeRolloutBuffer):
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


def _record(buffer: LifeRolloutBuffer, step: Step, rewards: Floats, dones: Flags, infos: list[Info]) -> None:
    moved, void = ~step.each(step.idle), step.each(step.void)
    buffer.complete(moved, rewards, void)
    if dones.any():
        cut_off = np.flatnonzero(moved & dones & ~step.terminated & ~void)
        if len(cut_off):
            buffer.observe(cut_off, np.stack([infos[agent]["terminal_observation"] for agent in cut_off]))
        buffer.end_lives(dones)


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
