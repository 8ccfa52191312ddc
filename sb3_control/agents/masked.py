"""Masks reach any on-policy algorithm as the last columns of an observation, with 1 for allowed.

So they reach the rollout buffer and each update as they are. sb3-contrib has masks for PPO alone.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, flatdim
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import Tensor, cat

from ..config.tree import Tree
from ..wrappers import AgentSpec, Array, Scene
from .hybrid import HybridDistribution
from .policies import ActorCriticPolicy

FORBIDDEN = -1e9
"""This is the logit of a forbidden choice. It is finite, so that entropies and divergences are too."""


def with_masks(space: Box, spec: AgentSpec) -> Box:
    return Box(-np.inf, np.inf, (space.shape[0] + sum(spec.branches),), np.float32)


def masked_logits(logits: Tensor, allowed: Tensor) -> Tensor:
    return logits * allowed + (1 - allowed) * FORBIDDEN


class MaskedVecEnv(VecEnvWrapper):
    """This goes around the normaliser."""

    def __init__(self, venv: VecEnv, scene: Scene) -> None:
        assert isinstance(venv.observation_space, Box)
        super().__init__(venv, with_masks(venv.observation_space, scene.agent_spec))
        self._spec = scene.agent_spec
        self._no_masks = np.ones(sum(scene.agent_spec.branches), np.float32)

    def reset(self) -> Array:
        return self._widened(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        obs, reward, done, infos = self.venv.step_wait()
        for agent in np.flatnonzero(done):
            infos[agent]["terminal_observation"] = np.append(
                infos[agent]["terminal_observation"], self._no_masks
            )
        return self._widened(obs), reward, done, infos

    def _widened(self, obs: Any) -> Array:
        env: Any = self.unwrapped
        return np.concatenate([obs, self._spec.masks_of(env.last_step)], axis=1, dtype=np.float32)


class MaskedPolicy(ActorCriticPolicy):
    """Its networks never see the masks, so its weights are those of a plain policy.

    :param branches: those of hybrid actions, whose choices take the last columns of a ``Box``
    """

    def __init__(
        self,
        observation_space: Box,
        action_space: Any,
        *args: Any,
        branches: Sequence[int] = (),
        **kwargs: Any,
    ) -> None:
        self.branches = list(branches)
        self.choices = sum(branches) or flatdim(action_space)
        seen = Box(-np.inf, np.inf, (observation_space.shape[0] - self.choices,), np.float32)
        super().__init__(seen, action_space, *args, **kwargs)
        self.observation_space = observation_space

    def _build(self, lr_schedule: Schedule) -> None:
        if self.branches:
            continuous = flatdim(self.action_space) - len(self.branches)
            self.action_dist = HybridDistribution(continuous, self.branches)
        super()._build(lr_schedule)

    def _get_constructor_parameters(self) -> Tree:
        return {**super()._get_constructor_parameters(), "branches": self.branches}

    def _seen(self, obs: Tensor) -> Tensor:
        self._allowed = obs[:, -self.choices :]
        return obs[:, : -self.choices]

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        return super().forward(self._seen(obs), deterministic)

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        return super().evaluate_actions(self._seen(obs), actions)

    def get_distribution(self, obs: Any) -> Distribution:
        return super().get_distribution(self._seen(obs))

    def predict_values(self, obs: Any) -> Tensor:
        return super().predict_values(self._seen(obs))

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> Distribution:
        head = self.action_net(latent_pi)
        logits = masked_logits(head[:, -self.choices :], self._allowed)
        if not self.branches:
            return self.action_dist.proba_distribution(logits)
        return self.action_dist.proba_distribution(cat([head[:, : -self.choices], logits], 1), self.log_std)


def takes_masks(policy: type, spec: AgentSpec) -> bool:
    """Return whether ``MaskedPolicy`` takes this class's place.

    ``MaskablePPO``'s asks the env for masks itself.
    """
    return spec.masked and policy is ActorCriticPolicy
