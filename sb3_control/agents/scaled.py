"""An on-policy actor works from -1 to 1, and its last layer spreads that over the actions' bounds."""

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from ..wrappers import Floats

WIDEST = 1e6
"""Wider bounds stand for none."""


def centers_and_scales(space: Box) -> tuple[Floats, Floats]:
    low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
    is_bounded = (low < high) & (high - low < WIDEST)
    centers = np.add(low, high, where=is_bounded, out=np.zeros_like(low)) / 2
    return centers.astype(np.float32), np.where(is_bounded, (high - low) / 2, 1).astype(np.float32)


class ScaledLinear(nn.Linear):
    """This takes over the weights of ``layer``. Its outputs are scaled and shifted by constants."""

    center: Tensor
    scale: Tensor

    def __init__(self, layer: nn.Linear, centers: Floats, scales: Floats) -> None:
        super().__init__(layer.in_features, layer.out_features, device="meta")
        self.weight = layer.weight
        self.bias = layer.bias
        self.register_buffer("center", torch.tensor(centers), persistent=False)
        self.register_buffer("scale", torch.tensor(scales), persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) * self.scale + self.center
