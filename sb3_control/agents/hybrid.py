"""This distribution has continuous actions, and after them a choice for each branch."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from stable_baselines3.common.distributions import DiagGaussianDistribution, MultiCategoricalDistribution
from torch import Tensor, nn


class HybridDistribution(DiagGaussianDistribution):
    """The two parts are independent. The policy's last layer gives the means, and then the logits."""

    def __init__(self, continuous: int, branches: Sequence[int]) -> None:
        super().__init__(continuous)
        self.choices = MultiCategoricalDistribution(list(branches))

    def proba_distribution_net(
        self, latent_dim: int, log_std_init: float = 0.0
    ) -> tuple[nn.Module, nn.Parameter]:
        _, log_std = super().proba_distribution_net(latent_dim, log_std_init)
        return nn.Linear(latent_dim, self.action_dim + sum(self.choices.action_dims)), log_std

    def proba_distribution(self, mean_actions: Tensor, log_std: Tensor) -> Self:
        self.choices.proba_distribution(mean_actions[:, self.action_dim :])
        return super().proba_distribution(mean_actions[:, : self.action_dim], log_std)

    def log_prob(self, actions: Tensor) -> Tensor:
        continuous, choices = actions[:, : self.action_dim], actions[:, self.action_dim :]
        return super().log_prob(continuous) + self.choices.log_prob(choices)

    def entropy(self) -> Tensor:
        return self.distribution.entropy().sum(dim=1) + self.choices.entropy()  # type: ignore[no-any-return]

    def sample(self) -> Tensor:
        return torch.cat([super().sample(), self.choices.sample()], dim=1)

    def mode(self) -> Tensor:
        return torch.cat([super().mode(), self.choices.mode()], dim=1)


def by_part(distribution: Any, actions: Tensor) -> tuple[Tensor, Tensor]:
    """Return a log probability for each continuous action and each branch, and ML-Agents' entropy.

    That entropy is the mean over the continuous actions plus the sum over the branches.
    """
    log_probs, entropies, count = [], [], 0
    if isinstance(distribution, DiagGaussianDistribution):
        count = distribution.action_dim
        log_probs.append(distribution.distribution.log_prob(actions[:, :count]))
        entropies.append(distribution.distribution.entropy().mean(dim=1))
    if type(distribution) is not DiagGaussianDistribution:
        branches = getattr(distribution, "choices", distribution).distribution
        branches = branches if isinstance(branches, list) else [branches]
        for branch, chosen in zip(branches, actions.reshape(len(actions), -1).T[count:], strict=True):
            log_probs.append(branch.log_prob(chosen)[:, None])
            entropies.append(branch.entropy())
    return torch.cat(log_probs, dim=1), torch.stack(entropies).sum(dim=0)
