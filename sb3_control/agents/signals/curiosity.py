"""These signals pay for surprise (Pathak et al., 2017) and for novelty (Burda et al., 2018)."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ...config.schema import Curiosity
from ...wrappers import AgentSpec
from .signal import Signal, Transitions, encoder, layers

HIDDEN = 256


class Icm(Signal):
    """It pays the error in predicting those features of the next observation that actions bear on."""

    name = "curiosity"

    def __init__(self, spec: AgentSpec, settings: Curiosity) -> None:
        super().__init__()
        self.strength = settings.icm
        self.learning_rate = settings.learning_rate
        self.sizes = [spec.continuous, *spec.branches]
        width = settings.net_arch[-1]
        self.encoder = encoder(spec, settings.net_arch)
        self.next_features = layers(width + sum(self.sizes), HIDDEN, width)
        self.action_between = layers(2 * width, HIDDEN, sum(self.sizes))

    def _error(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        predicted: Tensor = self.next_features(torch.cat([before, actions], dim=1))
        return (predicted - after).square().sum(dim=1) / 2

    def reward(self, batch: Transitions) -> Tensor:
        """As in ML-Agents, a step is paid at most 1."""
        before, after = self.encoder(torch.cat([batch.obs, batch.next_obs])).chunk(2)
        return self._error(before, batch.actions, after).clamp(max=1 / self.strength)

    def loss(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        before, after = self.encoder(torch.cat([batch.obs, batch.next_obs])).chunk(2)
        means, *logits = self.action_between(torch.cat([before, after], dim=1)).split(self.sizes, dim=1)
        continuous, *choices = batch.actions.split(self.sizes, dim=1)
        inverse: Tensor = (means - continuous).square().sum(dim=1).mean() + sum(
            map(cross_entropy, logits, choices)
        )
        forward = self._error(before, batch.actions, after).mean()
        return 2 * forward + 8 * inverse, forward


class Rnd(Signal):
    """It pays the error in predicting what a fixed random network makes of the next observation."""

    name = "rnd"

    def __init__(self, spec: AgentSpec, settings: Curiosity) -> None:
        super().__init__()
        self.strength = settings.rnd
        self.learning_rate = settings.learning_rate
        self.target = encoder(spec, settings.net_arch).requires_grad_(False)
        self.predictor = encoder(spec, settings.net_arch)

    def reward(self, batch: Transitions) -> Tensor:
        error: Tensor = self.predictor(batch.next_obs) - self.target(batch.next_obs)
        return error.square().sum(dim=1)

    def loss(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        loss = self.reward(batch).mean()
        return loss, loss
