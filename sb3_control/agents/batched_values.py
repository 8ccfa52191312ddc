"""In this on-policy rollout only the actor runs at each step, and the critic runs once at the end."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor

from ..wrappers import Array
from .acting import ArrayChain, draw
from .direct import LOG_ROOT_TAU, is_plain

ROWS_AT_ONCE = 2048
_ACTING = ("forward", "predict_values", "extract_features", "_get_action_dist_from_latent")


def is_plain_gaussian(policy: ActorCriticPolicy) -> bool:
    """Return whether it is a Gaussian around plain networks, and nobody has overridden how it acts."""
    kind = type(policy)
    return (
        type(policy.action_dist) is DiagGaussianDistribution
        and policy.share_features_extractor
        and is_plain(policy, kind)
        and all(getattr(kind, name) is getattr(ActorCriticPolicy, name) for name in _ACTING)
    )


class BatchedValues(OnPolicyAlgorithm):
    """It fills the buffer as SB3 does, and gives callbacks SB3's local variables."""

    shows_values = True
    """Also work out ``obs_tensor``, ``values`` and ``log_probs`` at each step, for a callback to read."""

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        policy, space = self.policy, self.action_space
        is_direct = is_plain_gaussian(policy) and type(rollout_buffer) is RolloutBuffer
        if not (is_direct and isinstance(space, Box) and len(space.shape) == 1):
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        policy.set_training_mode(False)
        rollout_buffer.reset()
        callback.on_rollout_start()
        actor = ArrayChain(self.device, policy.mlp_extractor.policy_net, policy.action_net)
        cut_off: dict[tuple[int, int], Array] = {}
        noises = []
        for n_steps in range(n_rollout_steps):
            mean = actor(self._last_obs)
            noise = draw(mean, self.device)
            with np.errstate(over="ignore"):  # A run that diverges says so itself.
                actions = mean + noise * np.exp(policy.log_std.numpy(force=True))
            if self.shows_values:
                obs_tensor = torch.as_tensor(self._last_obs, device=self.device)
                values, log_probs = self._values(obs_tensor), self._log_probs(noise)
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
            noises.append(noise)
            rollout_buffer.observations[n_steps], rollout_buffer.actions[n_steps] = self._last_obs, actions
            rollout_buffer.rewards[n_steps] = rewards
            rollout_buffer.episode_starts[n_steps] = self._last_episode_starts
            rollout_buffer.pos += 1
            self._last_obs, self._last_episode_starts = new_obs, dones  # type: ignore[assignment]
        values, n_steps = self._values(new_obs), n_rollout_steps
        self._complete(rollout_buffer, np.stack(noises), cut_off)
        rollout_buffer.compute_returns_and_advantage(last_values=values, dones=dones)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def _complete(self, buffer: RolloutBuffer, noise: Array, cut_off: dict[tuple[int, int], Array]) -> None:
        """A life that was cut off gets the value of its last observation."""
        buffer.full = True
        buffer.log_probs[:] = self._log_probs(noise).cpu().numpy()
        observations = buffer.observations.reshape(buffer.values.size, -1)
        buffer.values[:] = self._values(observations).cpu().numpy().reshape(buffer.values.shape)
        if cut_off:
            rest = self._values(np.stack(list(cut_off.values()))).cpu().numpy().ravel()
            buffer.rewards[tuple(np.transpose(list(cut_off)))] += self.gamma * rest

    @torch.no_grad()
    def _log_probs(self, noise: Array) -> Tensor:
        squares = torch.as_tensor(noise * noise, device=self.device)
        return -(self.policy.log_std + LOG_ROOT_TAU + squares / 2).sum(dim=-1)

    @torch.no_grad()
    def _values(self, obs: Any) -> Tensor:
        rows = torch.as_tensor(obs, device=self.device)
        return torch.cat([self.policy.predict_values(part) for part in rows.split(ROWS_AT_ONCE)])
