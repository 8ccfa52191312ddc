"""What we change in SB3's loop of acting and updating."""

import math
from functools import cached_property

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor

from ..wrappers import Array


class DirectActions(OffPolicyAlgorithm):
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
        with torch.inference_mode():
            scaled = self.actor(torch.as_tensor(self._last_obs, device=self.device)).cpu().numpy()
        if action_noise is not None:
            scaled = (scaled + action_noise()).clip(-1, 1)
        return self.policy.unscale_action(scaled), scaled


class DirectGaussian(ActorCriticPolicy):
    """Draws an on-policy action without building a distribution object for each step."""

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        gaussian = isinstance(self.action_dist, DiagGaussianDistribution)
        if deterministic or not gaussian or not self.share_features_extractor:
            return super().forward(obs, deterministic)
        features = self.features_extractor(obs.float())
        mean = self.action_net(self.mlp_extractor.policy_net(features))
        noise = torch.randn_like(mean)
        surprise = torch.addcmul(self.log_std + math.log(2 * math.pi) / 2, noise, noise, value=0.5)
        value = self.value_net(self.mlp_extractor.value_net(features))
        return torch.addcmul(mean, noise, self.log_std.exp()), value, -surprise.sum(dim=1)


class OptionalUpdates(OnPolicyAlgorithm):
    """Lets a callback drop a rollout, as ``gradient_steps = 0`` does off-policy."""

    update_due = True

    def train(self) -> None:
        if self.update_due:
            super().train()
