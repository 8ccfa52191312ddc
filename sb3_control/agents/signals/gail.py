"""This signal pays for steps that a discriminator takes for the demonstrations' (Ho and Ermon, 2016)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from ...config.schema import Imitation
from ...wrappers import AgentSpec, Floats
from ..demos import Demos
from .signal import Signal, Transitions, encoded, features, layers

GRADIENT_PENALTY = 10


class Gail(Signal):
    """GAIL, with a penalty that holds the slope of the logit near 1 between the two kinds of step."""

    name = "gail"
    is_centered = False

    def __init__(
        self,
        spec: AgentSpec,
        settings: Imitation,
        demos: Demos,
        standard: Callable[[Floats], Tensor],
    ) -> None:
        super().__init__()
        self.strength = settings.gail
        self.learning_rate = settings.learning_rate
        self._obs = demos.obs
        self._actions = encoded(demos.actions, spec)
        self._standard = standard
        self._judged = self._actions.shape[1] if settings.gail_actions else 0
        self.features = features(spec)
        self.discriminator = layers(self.features.features_dim + self._judged, *settings.net_arch, 1)

    def _inputs(self, obs: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([self.features(obs), actions[:, : self._judged]], dim=1)

    def reward(self, batch: Transitions) -> Tensor:
        """This is -log(1 - D)."""
        return softplus(self.discriminator(self._inputs(batch.obs, batch.actions))[:, 0].clamp(max=16))

    def loss(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        rows = np.random.randint(len(self._actions), size=len(batch.obs))
        ours = self._inputs(batch.obs, batch.actions)
        theirs = self._inputs(self._standard(self._obs.take(rows)), self._actions[rows])
        between = torch.lerp(ours, theirs, torch.rand(len(ours), 1)).detach().requires_grad_()
        (slope,) = torch.autograd.grad(self.discriminator(between).sum(), between, create_graph=True)
        penalty = ((slope.square().sum(dim=1) + 1e-7).sqrt() - 1).square().mean()
        mistakes = softplus(self.discriminator(ours)) + softplus(-self.discriminator(theirs))
        return mistakes.mean() + GRADIENT_PENALTY * penalty, mistakes.mean()
