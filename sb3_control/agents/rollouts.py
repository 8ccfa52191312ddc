"""What we change in SB3's loop of acting and updating."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor

from ..wrappers import Array, State
from .acting import Explorer
from .direct import LOG_ROOT_TAU, DirectNetworks, is_plain

_ACTING = ("forward", "predict_values", "extract_features", "_get_action_dist_from_latent")


class DirectActions(DirectNetworks):
    """Skips ``predict``, whose checks and scaling to and fro take as long as a small actor."""

    @cached_property
    def _acts_as_sb3(self) -> bool:
        """False once somebody has overridden a method that we would skip."""
        policy = type(self.policy)
        return (
            type(self).predict is BaseAlgorithm.predict
            and policy.predict is BasePolicy.predict
            and policy._predict in (TD3Policy._predict, SACPolicy._predict)
            and isinstance(self._last_obs, np.ndarray)
        )

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_acts_as_sb3"]

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[Array, Array]:
        if self.num_timesteps < learning_starts or not self._acts_as_sb3:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        scaled = self._made(Explorer, self.actor)(self._last_obs)
        if action_noise is not None:
            scaled = np.minimum(np.maximum(scaled + action_noise(), -1), 1)
        return self.policy.unscale_action(scaled), scaled

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: Array,
        new_obs: Any,
        reward: Array,
        dones: Array,
        infos: list[State],
    ) -> None:
        """While no life ends, there is nothing to put right, and so nothing to copy."""
        if not isinstance(new_obs, np.ndarray) or np.count_nonzero(dones):
            return super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        normalizer: Any = self._vec_normalize_env
        before: Any = self._last_original_obs if normalizer else self._last_obs
        after, reward = (
            (normalizer.old_obs.copy(), normalizer.old_reward) if normalizer else (new_obs, reward)
        )
        replay_buffer.add(before, after, buffer_action, reward, dones, infos)
        self._last_obs, self._last_original_obs = new_obs, after if normalizer else before
        return None


class DirectGaussian(ActorCriticPolicy):
    """Draws an on-policy action without building a distribution object for each step."""

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        gaussian = isinstance(self.action_dist, DiagGaussianDistribution)
        if deterministic or not gaussian or not self.share_features_extractor:
            return super().forward(obs, deterministic)
        features = self.features_extractor(obs.float())
        mean = self.action_net(self.mlp_extractor.policy_net(features))
        noise = torch.randn_like(mean)
        surprise = torch.addcmul(self.log_std + LOG_ROOT_TAU, noise, noise, value=0.5)
        value = self.value_net(self.mlp_extractor.value_net(features))
        return torch.addcmul(mean, noise, self.log_std.exp()), value, -surprise.sum(dim=1)

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        if not self.is_direct:
            return super().evaluate_actions(obs, actions)
        mean = self.action_net(self.mlp_extractor.policy_net(obs.float()))
        value = self.value_net(self.mlp_extractor.value_net(obs.float()))
        noise, width = (actions - mean) * (-self.log_std).exp(), (self.log_std + LOG_ROOT_TAU).sum()
        entropy = width + len(self.log_std) / 2
        return value, -0.5 * (noise * noise).sum(dim=1) - width, entropy.expand(len(obs))

    @property
    def is_direct(self) -> bool:
        """Whether it is a Gaussian around plain networks, and nobody has overridden how it acts."""
        kind = type(self)
        return (
            type(self.action_dist) is DiagGaussianDistribution
            and self.share_features_extractor
            and is_plain(self, kind)
            and all(getattr(kind, name) is getattr(DirectGaussian, name) for name in _ACTING)
        )


class OptionalUpdates(OnPolicyAlgorithm):
    """Lets a callback drop a rollout, as ``gradient_steps = 0`` does off-policy."""

    update_due = True

    def train(self) -> None:
        if self.update_due:
            super().train()
