"""This distribution has continuous actions, and after them a choice for each branch."""

import math
from collections.abc import Sequence
from typing import Any, Self, TypedDict

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.distributions import DiagGaussianDistribution, MultiCategoricalDistribution
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from ..config.fields import Tree
from ..wrappers import AgentSpec, Floats, Sensor

# MERGED: ``ClippedAffine`` holds the work of wrappers that normalise, rescale, clip or select values.


class AffineMap(TypedDict):
    """Output j is ``(input[columns[j]] - center[j]) * scale[j] + offset[j]``, within ``low`` and ``high``.

    It is plain data, so that an SB3 zip can hold it.
    """

    inputs: int
    columns: list[int]
    center: list[float]
    scale: list[float]
    offset: list[float]
    low: list[float]
    high: list[float]


class ClippedAffine(nn.Module):
    """A row may hold several frames, each of which is mapped."""

    center: Tensor
    scale: Tensor
    offset: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, mapping: AffineMap, frames: int = 1) -> None:
        super().__init__()
        columns = [
            frame * mapping["inputs"] + column for frame in range(frames) for column in mapping["columns"]
        ]
        self.size = len(columns)
        self.runs = _runs(columns)
        for name in ("center", "scale", "offset", "low", "high"):
            values = torch.tensor([mapping[name] * frames], dtype=torch.float32)
            self.register_buffer(name, values.nan_to_num(), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        # Slices import into every engine of Unity's.
        parts = [rows[:, run.start : run.stop] for run in self.runs]
        values = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        values = (values - self.center) * self.scale + self.offset
        return torch.minimum(torch.maximum(values, self.low), self.high)


def _runs(columns: list[int]) -> list[range]:
    """Join neighbouring columns."""
    runs: list[range] = []
    for column in columns:
        start = runs.pop().start if runs and runs[-1].stop == column else column
        runs.append(range(start, column + 1))
    return runs


# MERGED: An on-policy actor works from -1 to 1, and its last layer spreads that over the actions' bounds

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


# MERGED: This features extractor runs a small convolutional network on each picture of an observation.

FEATURES = 128
"""Each picture becomes so many features."""
SMALLEST_FOR_STRIDES = 32


def encoder_arguments(spec: AgentSpec, is_normalized: bool) -> Tree:
    """Return plain data, which an SB3 zip can hold. A normaliser has already scaled the pictures."""
    sensors = [sensor._replace(white=1.0) if is_normalized else sensor for sensor in spec.sensors]
    return {"sensors": [sensor._asdict() for sensor in sensors], "frames": spec.frames}


class SensorEncoder(BaseFeaturesExtractor):
    """The other sensors pass unchanged. A picture's stacked frames become its channels."""

    def __init__(self, space: Box, sensors: Sequence[Tree], frames: int) -> None:
        # By position, since the zips of earlier releases have other names for some fields.
        sensors = [Sensor(*sensor.values())._asdict() for sensor in sensors]
        images = [sensor for sensor in sensors if sensor["is_image"]]
        vectors = [sensor for sensor in sensors if not sensor["is_image"] and math.prod(sensor["shape"])]
        size = frames * sum(math.prod(sensor["shape"]) for sensor in vectors)
        super().__init__(space, size + FEATURES * len(images))
        self.images = images
        self.vectors = vectors
        self.frame_starts = range(0, space.shape[0], space.shape[0] // frames)
        self.networks = nn.ModuleList(_network(sensor, frames) for sensor in images)

    def forward(self, obs: Tensor) -> Tensor:
        features = [part for sensor in self.vectors for part in self._frames(obs, sensor)]
        for sensor, network in zip(self.images, self.networks, strict=True):
            frames = [_as_picture(part, sensor) for part in self._frames(obs, sensor)]
            features.append(network(_joined(frames)))
        return _joined(features)

    def _frames(self, obs: Tensor, sensor: Tree) -> list[Tensor]:
        size = math.prod(sensor["shape"])
        if size == self._observation_space.shape[0]:  # type: ignore[index]
            return [obs]
        starts = (frame + sensor["start"] for frame in self.frame_starts)
        return [obs[:, start : start + size] for start in starts]


class _Rows(nn.Module):
    """This flattens by a Reshape, since Barracuda 2 gets Flatten wrong after a convolution."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, values: Tensor) -> Tensor:
        return values.reshape(-1, self.size)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def _as_picture(values: Tensor, sensor: Tree) -> Tensor:
    picture = values.reshape(-1, *sensor["shape"])
    if sensor["channels_last"]:
        picture = picture.permute(0, 3, 1, 2)
    return picture if sensor["white"] == 1 else picture / sensor["white"]


def _network(sensor: Tree, frames: int) -> nn.Sequential:
    """A camera gets the layers of ML-Agents' simple encoder. Those would skip most cells of a small grid."""
    first, second, third = sensor["shape"]
    channels, height, width = (third, first, second) if sensor["channels_last"] else (first, second, third)
    channels *= frames
    if min(height, width) >= SMALLEST_FOR_STRIDES:
        lower, upper = nn.Conv2d(channels, 16, 8, stride=4), nn.Conv2d(16, 32, 4, stride=2)
    else:
        stride = 1 if min(height, width) < 12 else 2
        lower, upper = nn.Conv2d(channels, 16, 3, stride, padding=1), nn.Conv2d(16, 32, 3, 2, padding=1)
    with torch.no_grad():
        size = upper(lower(torch.zeros(1, channels, height, width))).numel()
    layers = [lower, nn.LeakyReLU(), upper, nn.LeakyReLU(), _Rows(size), nn.Linear(size, FEATURES)]
    return nn.Sequential(*layers, nn.LeakyReLU())


# MERGED: This distribution has continuous actions, and after them a choice for each branch.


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
