"""A signal is a network that pays for transitions, and learns from them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.nn.functional import one_hot

from ...wrappers import AgentSpec, Floats
from ..encoder import SensorEncoder, encoder_arguments
from ..scaled import centers_and_scales


class Transitions(NamedTuple):
    """The observations are standardised, and the actions are as ``encoded`` gives them."""

    obs: Tensor
    actions: Tensor
    next_obs: Tensor


class Signal(nn.Module, ABC):
    name: str
    strength: float
    learning_rate: float
    is_centered = True
    """Its recent mean is subtracted. Otherwise an agent would avoid a goal that ends its episode."""

    @abstractmethod
    def reward(self, batch: Transitions) -> Tensor: ...

    @abstractmethod
    def loss(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """Return the whole loss, and the part of it that is logged."""


def encoded(actions: Floats, spec: AgentSpec) -> Tensor:
    """Return the continuous actions on a scale from -1 to 1, and each choice one-hot."""
    continuous, space = actions[:, : spec.continuous], spec.action_space
    if isinstance(space, Box):
        centers, scales = centers_and_scales(space)
        continuous = (continuous - centers[: spec.continuous]) / scales[: spec.continuous]
    choices = torch.from_numpy(actions[:, spec.continuous :]).long()
    parts = [one_hot(choices[:, k], size).float() for k, size in enumerate(spec.branches)]
    return torch.cat([torch.from_numpy(continuous), *parts], dim=1)


def layers(*widths: int) -> nn.Sequential:
    """Return linear layers, with an activation between each two."""
    modules: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        linear = nn.Linear(inputs, outputs)
        nn.init.kaiming_normal_(linear.weight, nonlinearity="linear")
        modules += [linear, nn.SiLU()]
    return nn.Sequential(*modules[:-1])


def features(spec: AgentSpec) -> SensorEncoder:
    return SensorEncoder(spec.observation_space, **encoder_arguments(spec, is_normalized=True))


def encoder(spec: AgentSpec, widths: Sequence[int]) -> nn.Sequential:
    first = features(spec)
    return nn.Sequential(first, layers(first.features_dim, *widths), nn.SiLU())
