"""This module draws an on-policy actor's actions on arrays, several times quicker than its distribution."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common import distributions
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.policies import ActorCriticPolicy

from ..wrappers import Array, Floats
from .acting import ArrayChain, draw
from .direct import is_hooked, is_plain
from .hybrid import HybridDistribution
from .masked import MaskedPolicy
from .noise import ColoredNoise

_ACTING = (
    *("forward", "predict_values", "extract_features", "evaluate_actions"),
    *("get_distribution", "_predict", "_get_action_dist_from_latent"),
)
_DISTRIBUTIONS = (
    distributions.DiagGaussianDistribution,
    distributions.CategoricalDistribution,
    distributions.MultiCategoricalDistribution,
    HybridDistribution,
)


def can_sample(policy: object) -> bool:
    """Return whether it has a usual distribution, and nobody has overridden how it acts."""
    if not isinstance(policy, ActorCriticPolicy) or type(policy.action_dist) not in _DISTRIBUTIONS:
        return False
    known = MaskedPolicy if isinstance(policy, MaskedPolicy) else ActorCriticPolicy
    is_usual = all(getattr(type(policy), name) is getattr(known, name) for name in _ACTING)
    return is_usual and len(policy.observation_space.shape or ()) == 1 and not is_hooked(policy)


class Sampler:
    """Without ``colored`` noise, this draws what the policy would, from the same generator."""

    noise: Floats
    """These are the standard normal values behind the latest continuous actions."""

    def __init__(self, policy: Any, colored: ColoredNoise | None = None) -> None:
        self._policy = policy
        self._colored = colored
        self._device = policy.device
        self._head = ArrayChain(self._device, policy.mlp_extractor.policy_net, policy.action_net)
        self._extractor = None if is_plain(policy, type(policy)) else policy.pi_features_extractor
        self._masks = policy.choices if isinstance(policy, MaskedPolicy) else 0
        distribution = policy.action_dist
        self._continuous = len(policy.log_std) if hasattr(policy, "log_std") else 0
        choices = getattr(distribution, "choices", distribution)
        is_single = isinstance(choices, CategoricalDistribution)
        self.branches = list(
            map(int, [choices.action_dim] if is_single else getattr(choices, "action_dims", []))
        )

    def __call__(self, obs: Any, agents: Array | slice = slice(None)) -> Array:
        """``obs`` are those of these ``agents``."""
        head = self._head(self._features(obs[:, : obs.shape[1] - self._masks]))
        colored = self._colored(agents) if self._colored else None
        parts, start = [], self._continuous
        if start:
            self.noise = draw(head[:, :start], self._device) if colored is None else colored[:, :start]
            with np.errstate(over="ignore"):  # A run that diverges says so itself.
                parts.append(head[:, :start] + self.noise * np.exp(self._policy.log_std.numpy(force=True)))
        if not self.branches:
            return np.asarray(parts[0]).reshape(len(obs), *self._policy.action_space.shape)
        if np.isnan(head).any():
            raise FloatingPointError("A logit is NaN.")
        logits = head[:, start:]
        if self._masks:
            logits = np.where(obs[:, -self._masks :] > 0, logits, -np.inf)
        parts.append(self._choices(logits, None if colored is None else colored[:, start:]))
        space = self._policy.action_space
        return np.hstack(parts).astype(space.dtype).reshape(len(obs), *space.shape)

    def _features(self, obs: Floats) -> Floats:
        if self._extractor is None:
            return obs
        with torch.inference_mode():
            return np.asarray(self._extractor(torch.as_tensor(obs, device=self._device).float()).cpu())

    def _choices(self, logits: Floats, normal: Floats | None) -> Array:
        """Each choice waits for an exponential time over its probability, and the first to come wins."""
        if normal is None:
            each = [
                torch.empty(len(logits), size, device=self._device).exponential_() for size in self.branches
            ]
            times = each[0] if len(each) == 1 else torch.cat(each, dim=1)
        else:
            times = -torch.special.log_ndtr(torch.from_numpy(normal))
        scores = logits - times.log().cpu().numpy()
        parts = np.split(scores, np.cumsum(self.branches[:-1]), axis=1) if self.branches[1:] else [scores]
        return np.stack([part.argmax(axis=1) for part in parts], axis=1)
