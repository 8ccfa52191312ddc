"""This module holds our changes to SB3's loop of acting and updating."""

from functools import cached_property

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy

from ..wrappers import Array
from .acting import Explorer
from .direct import DirectNetworks
from .noise import ColoredNoise


class DirectActions(DirectNetworks):
    """This skips ``predict``, whose checks and scaling to and fro take as long as a small actor."""

    colored: ColoredNoise | None = None

    @cached_property
    def _acts_as_sb3(self) -> bool:
        """This is false once somebody has overridden a method that we would skip."""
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
        if self.num_timesteps < learning_starts and self.colored:
            even = 2 * torch.special.ndtr(torch.from_numpy(self.colored())).numpy() - 1
            return self.policy.unscale_action(even), even
        if self.num_timesteps < learning_starts or not self._acts_as_sb3:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        scaled = self._made(Explorer, self.actor)(self._last_obs, self.colored)
        scaled = scaled.reshape(len(scaled), *self.action_space.shape or ())
        if action_noise is not None:
            scaled = np.minimum(np.maximum(scaled + action_noise(), -1), 1)
        return self.policy.unscale_action(scaled), scaled


class OptionalUpdates(OnPolicyAlgorithm):
    """This lets a callback drop a rollout, as ``gradient_steps = 0`` does off-policy."""

    update_due = True

    def train(self) -> None:
        if self.update_due:
            super().train()
