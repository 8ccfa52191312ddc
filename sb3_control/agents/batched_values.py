"""In this on-policy rollout only the actor runs at each step, and the critic runs once at the end."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from ..wrappers import Array, State
from .direct import LOG_ROOT_TAU
from .noise import ColoredNoise
from .sampler import Sampler, can_sample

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
