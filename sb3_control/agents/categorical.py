"""This module holds a critic that gives a distribution of returns over evenly spaced atoms."""

from typing import Any

import torch
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor, nn

SHRINKING = 3e-4
"""This is the share of its slack that the support gives up in an update."""


def project(returns: Tensor, probs: Tensor, atoms: Tensor) -> Tensor:
    """Share the chance of each return between the two atoms around it, by their nearness."""
    last = len(atoms) - 1
    places = ((returns - atoms[0]) / (atoms[-1] - atoms[0]) * last).nan_to_num().clamp(0, last)
    below = places.floor().clamp(max=last - 1)
    upwards, index = probs * (places - below), below.long()
    return torch.zeros_like(probs).scatter_add_(1, index, probs - upwards).scatter_add_(1, index + 1, upwards)


class CategoricalCritic(ContinuousCritic):
    """Called as SB3's, it gives the distributions' means."""

    atoms: Tensor

    def __init__(self, *arguments: Any, n_atoms: int, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for network in self.q_networks:
            network[-1] = nn.Linear(network[-1].in_features, n_atoms)  # type: ignore[index, operator]
        self.register_buffer("atoms", torch.linspace(-1e-6, 1e-6, n_atoms))

    def logits(self, obs: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        return super().forward(obs, actions)

    def mean(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1) @ self.atoms[:, None]

    def forward(self, obs: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(self.mean, self.logits(obs, actions)))

    def q1_forward(self, obs: Tensor, actions: Tensor) -> Tensor:
        return self.mean(super().q1_forward(obs, actions))

    def cover(self, rewards: Tensor, discounts: Tensor) -> None:
        """Span what each reward would add up to if it went on for ever. Widen at once, and shrink slowly."""
        low, high = (rewards / (1 - discounts).clamp(min=1e-3)).aminmax()
        ends = [
            (self.atoms[0].item(), min(low.item(), -1e-6)),
            (self.atoms[-1].item(), max(high.item(), 1e-6)),
        ]
        first, last = (new if abs(new) > abs(old) else old + SHRINKING * (new - old) for old, new in ends)
        torch.linspace(first, last, len(self.atoms), out=self.atoms)


class CategoricalPolicy(TD3Policy):
    def __init__(self, *arguments: Any, n_atoms: int = 51, n_critics: int = 1, **options: Any) -> None:
        if not (isinstance(n_atoms, int) and 2 <= n_atoms <= 1000):
            raise ValueError(f"n_atoms must be a whole number from 2 to 1000, not {n_atoms!r}")
        self.n_atoms = n_atoms
        super().__init__(*arguments, n_critics=n_critics, **options)  # type: ignore[misc]

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> CategoricalCritic:
        arguments = self._update_features_extractor(self.critic_kwargs, features_extractor)
        return CategoricalCritic(**arguments, n_atoms=self.n_atoms).to(self.device)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "n_atoms": self.n_atoms}
