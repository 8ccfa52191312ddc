"""Network layers, a features extractor for images and entities, and a distribution for hybrid actions."""

from collections.abc import Sequence
from typing import Self, TypedDict

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.distributions import DiagGaussianDistribution, MultiCategoricalDistribution
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from ..config.fields import Tree
from ..config.schema import Config
from ..wrappers import AgentSpec, Floats, Sensor
from .encoders import MIN_SIZES, BufferEncoder, concat, make_convolutions

MAX_RANGE = 1e6
"""Range from which an action counts as unbounded."""
IMAGE_FEATURES = 128
"""Number of features per image sensor."""
MIN_CAMERA_SIZE = 32
"""Shortest side, in pixels, of an image that gets the large strides of ML-Agents' encoder."""
BUFFER_SCALE = 1024.0
"""Divisor of buffer sensors in a normalizer, which keeps their padding zero and their values unclipped."""


class AffineMap(TypedDict):
    """Parameters of a ``ClippedAffine``, as plain data that an SB3 zip can hold.

    Output j is ``(input[columns[j]] - center[j]) * scale[j] + offset[j]``, clipped to ``low`` and ``high``.
    """

    inputs: int
    columns: list[int]
    center: list[float]
    scale: list[float]
    offset: list[float]
    low: list[float]
    high: list[float]


class ClippedAffine(nn.Module):
    """Layer that does the work of wrappers that normalize, rescale, clip or select values.

    :param frames: number of stacked frames in the input, each of which is mapped the same way
    """

    center: Tensor
    scale: Tensor
    offset: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, mapping: AffineMap, frames: int = 1) -> None:
        super().__init__()
        frame_size = mapping["inputs"]
        columns = [frame * frame_size + column for frame in range(frames) for column in mapping["columns"]]
        self.size = len(columns)
        self.ranges = _group_columns(columns)
        for name in ("center", "scale", "offset", "low", "high"):
            values = torch.tensor([mapping[name] * frames], dtype=torch.float32)
            self.register_buffer(name, values.nan_to_num(), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        # Select columns with slices, which all of Unity's inference engines can import.
        values = concat([inputs[:, span.start : span.stop] for span in self.ranges])
        values = (values - self.center) * self.scale + self.offset
        return torch.minimum(torch.maximum(values, self.low), self.high)


def _group_columns(columns: list[int]) -> list[range]:
    """Merge consecutive columns into ranges."""
    ranges: list[range] = []
    for column in columns:
        start = ranges.pop().start if ranges and ranges[-1].stop == column else column
        ranges.append(range(start, column + 1))
    return ranges


def centers_and_scales(space: Box) -> tuple[Floats, Floats]:
    """Return the center and half the range of each dimension, or 0 and 1 if it is unbounded or constant."""
    low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
    is_bounded = (low < high) & (high - low < MAX_RANGE)
    centers = np.add(low, high, where=is_bounded, out=np.zeros_like(low)) / 2
    return centers.astype(np.float32), np.where(is_bounded, (high - low) / 2, 1).astype(np.float32)


class ScaledLinear(nn.Linear):
    """Linear layer that takes over the weights of ``layer``, and scales and shifts its output by constants.

    It lets an on-policy actor work in [-1, 1] whatever the action bounds are.
    """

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


def get_buffers(config: Config, spec: AgentSpec) -> list[Sensor]:
    """Return the sensors that are not standardized, since attention or the user's extractor reads them."""
    has_attention = spec.sensor_shapes and config.net.attention and not config.net.extractor
    return spec.categorical_sensors if has_attention or config.net.observations == "extractor" else []


def get_encoder_kwargs(spec: AgentSpec, is_normalized: bool, config: Config | None = None) -> Tree:
    """Return the arguments of a ``SensorEncoder``, as plain data that an SB3 zip can hold.

    :param is_normalized: whether a normalizer has already scaled the images and the buffers
    :param config: chooses the image encoder and the attention
    """
    sensors = [sensor._replace(pixel_max=1.0) if is_normalized else sensor for sensor in spec.sensors]
    kwargs: Tree = {"sensors": [sensor._asdict() for sensor in sensors], "frames": spec.frames}
    if config and (name := config.net.image_encoder):
        kwargs |= {"image_encoder": name, "image_features": [*config.widths[0], IMAGE_FEATURES][0]}
    if config and get_buffers(config, spec):
        kwargs |= {"attention": config.net.attention, "buffer_scale": BUFFER_SCALE if is_normalized else 1.0}
    return kwargs


class SensorEncoder(BaseFeaturesExtractor):
    """Features extractor that runs a CNN on each image and attention on buffers, and passes vectors through.

    The features are vectors, then images, then buffers. Stacked frames become the channels of an image.

    :param image_encoder: one of ML-Agents' ``vis_encode_type`` names; None chooses by the image's size
    :param attention: width of the attention; with 0, buffer sensors are vectors
    :param buffer_scale: what a normalizer has divided the buffer sensors by
    """

    def __init__(
        self,
        space: Box,
        sensors: Sequence[Tree],
        frames: int,
        image_encoder: str | None = None,
        image_features: int = IMAGE_FEATURES,
        attention: int = 0,
        buffer_scale: float = 1.0,
    ) -> None:
        # Read the fields by position, since the zips of earlier releases have other names for some fields.
        parsed = [sensor for values in sensors if (sensor := Sensor(*values.values())).size]
        images = [sensor for sensor in parsed if sensor.is_image]
        buffers = [sensor for sensor in parsed if attention and len(sensor.shape) == 2]
        vectors = [sensor for sensor in parsed if sensor not in images + buffers]
        size = frames * sum(sensor.size for sensor in vectors) + image_features * len(images)
        super().__init__(space, size + attention)
        self.images = images
        self.vectors = vectors
        self.buffer_sensors = buffers
        self.buffer_scale = buffer_scale
        self.frame_starts = range(0, space.shape[0], space.shape[0] // frames)
        self.networks = nn.ModuleList(
            _build_cnn(each, frames, image_encoder, image_features) for each in images
        )
        entity_sizes = [sensor.shape[1] for sensor in buffers for _ in range(frames)]
        self.buffer_encoder = BufferEncoder(size, entity_sizes, attention) if buffers else None

    def forward(self, obs: Tensor) -> Tensor:
        features = [part for sensor in self.vectors for part in self._get_frames(obs, sensor)]
        for sensor, network in zip(self.images, self.networks, strict=True):
            frames = [_to_image(part, sensor) for part in self._get_frames(obs, sensor)]
            features.append(network(concat(frames)))
        if self.buffer_encoder:
            buffers = [
                (part * self.buffer_scale).reshape(-1, *sensor.shape)
                for sensor in self.buffer_sensors
                for part in self._get_frames(obs, sensor)
            ]
            features.append(self.buffer_encoder(concat(features) if features else None, buffers))
        return concat(features)

    def _get_frames(self, obs: Tensor, sensor: Sensor) -> list[Tensor]:
        """Return a sensor's columns in each stacked frame."""
        if sensor.size == self._observation_space.shape[0]:  # type: ignore[index]
            return [obs]
        starts = (frame + sensor.start for frame in self.frame_starts)
        return [obs[:, start : start + sensor.size] for start in starts]


class _Reshape(nn.Module):
    """Replacement for ``nn.Flatten``, which Barracuda 2 gets wrong after a convolution."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, values: Tensor) -> Tensor:
        return values.reshape(-1, self.size)


def _to_image(values: Tensor, sensor: Sensor) -> Tensor:
    """Reshape flat pixels to channels-first images in [0, 1]."""
    image = values.reshape(-1, *sensor.shape)
    if sensor.channels_last:
        image = image.permute(0, 3, 1, 2)
    return image if sensor.pixel_max == 1 else image / sensor.pixel_max


def _build_cnn(sensor: Sensor, frames: int, name: str | None, features: int) -> nn.Sequential:
    """Build the CNN for an image sensor.

    Without a ``name``, a camera gets ML-Agents' simple encoder. A small grid gets smaller kernels and
    strides, since that encoder would skip most of its cells.
    """
    first, second, third = sensor.shape
    channels, height, width = (third, first, second) if sensor.channels_last else (first, second, third)
    channels, side = channels * frames, min(height, width)
    # Simple is the default of a trainer file, so it also stands for a grid that is too small for it.
    if side < {None: MIN_CAMERA_SIZE, "simple": MIN_SIZES["simple"]}.get(name, 0):
        conv1, conv2 = nn.Conv2d(channels, 16, 3, 1 if side < 12 else 2, 1), nn.Conv2d(16, 32, 3, 2, 1)
        layers = [conv1, nn.LeakyReLU(), conv2, nn.LeakyReLU()]
    else:
        layers = make_convolutions(name or "simple", channels, side)
    with torch.no_grad():
        size = nn.Sequential(*layers)(torch.zeros(1, channels, height, width)).numel()
    activation = nn.ReLU() if name == "resnet" else nn.LeakyReLU()
    return nn.Sequential(*layers, _Reshape(size), nn.Linear(size, features), activation)


class HybridDistribution(DiagGaussianDistribution):
    """Distribution over continuous actions, followed by one discrete action per branch.

    The two parts are independent. The policy's last layer outputs the means, and then the logits.
    """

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
        continuous, discrete = actions[:, : self.action_dim], actions[:, self.action_dim :]
        return super().log_prob(continuous) + self.choices.log_prob(discrete)

    def entropy(self) -> Tensor:
        return self.distribution.entropy().sum(dim=1) + self.choices.entropy()  # type: ignore[no-any-return]

    def sample(self) -> Tensor:
        return torch.cat([super().sample(), self.choices.sample()], dim=1)

    def mode(self) -> Tensor:
        return torch.cat([super().mode(), self.choices.mode()], dim=1)
