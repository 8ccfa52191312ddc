"""What we change in SB3's loop of acting and updating."""

import math
from typing import Any

import torch
from numpy.typing import NDArray
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor


class DirectActions(OffPolicyAlgorithm):
    """Skips ``predict``, whose checks and scaling to and fro take as long as a small actor."""

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        if self.num_timesteps < learning_starts:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        with torch.inference_mode():
            scaled = self.actor(torch.as_tensor(self._last_obs, device=self.device)).cpu().numpy()
        if action_noise is not None:
            scaled = (scaled + action_noise()).clip(-1, 1)
        return self.policy.unscale_action(scaled), scaled


class DirectGaussian(ActorCriticPolicy):
    """Draws an on-policy action without building a distribution object for each step."""

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        if deterministic or self.use_sde or not self.share_features_extractor:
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
