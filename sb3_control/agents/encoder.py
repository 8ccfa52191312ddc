"""This features extractor runs a small convolutional network on each picture of an observation."""

import math
from collections.abc import Sequence

import torch
from gymnasium.spaces import Box
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from ..config.tree import Tree
from ..wrappers import AgentSpec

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
        pictures = [sensor for sensor in sensors if sensor["is_picture"]]
        vectors = [sensor for sensor in sensors if not sensor["is_picture"] and math.prod(sensor["shape"])]
        size = frames * sum(math.prod(sensor["shape"]) for sensor in vectors)
        super().__init__(space, size + FEATURES * len(pictures))
        self.pictures = pictures
        self.vectors = vectors
        self.frame_starts = range(0, space.shape[0], space.shape[0] // frames)
        self.networks = nn.ModuleList(_network(sensor, frames) for sensor in pictures)

    def forward(self, obs: Tensor) -> Tensor:
        features = [part for sensor in self.vectors for part in self._frames(obs, sensor)]
        for sensor, network in zip(self.pictures, self.networks, strict=True):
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
