"""This module decodes a camera's or a grid's observation as (channels, height, width)."""

import io
import re

import numpy as np
from PIL import Image

from ..spec import Version
from ..types import Floats
from .api4_messages import Proto

_PNG = b"\x89PNG\r\n\x1a\n"
_CHANNELS_FIRST, _CHANNELS_LAST = [1, 2, 2], [2, 2, 1]


class Picture:
    """Version 2 of Unity's package declares (height, width, channels), and later ones the channels first.

    A sensor's dimension properties tell which. For a custom sensor, the package's version does.
    """

    def __init__(self, sensor: Proto, package: Version) -> None:
        properties = list(sensor.dimension_properties)
        is_channels_first = properties == _CHANNELS_FIRST or (
            properties != _CHANNELS_LAST and package >= (3,)
        )
        self._declared = first, second, third = tuple(sensor.shape)
        self.shape = self._declared if is_channels_first else (third, first, second)
        # These packages declare the channels first, but still write floats with the channels last.
        self._has_channels_last = not is_channels_first or (3,) <= package <= (4, 0, 0)
        self.needs_graphics = not re.search("GridSensor|Match3", sensor.name)

    def decode(self, sensor: Proto) -> Floats:
        if not sensor.compression_type:
            values = np.frombuffer(packed_floats(sensor, int(np.prod(self.shape))), "<f4")
            if self._has_channels_last:
                return values.reshape(*self.shape[1:], self.shape[0]).transpose(2, 0, 1)
            return values.reshape(self.shape)
        channels = np.concatenate([self._rgb(_PNG + data) for data in sensor.compressed_data.split(_PNG)[1:]])
        return self._mapped(channels, list(sensor.compressed_channel_mapping)) / np.float32(255)

    def _rgb(self, data: bytes) -> Floats:
        with Image.open(io.BytesIO(data), formats=["PNG"]) as picture:
            if picture.size != (self.shape[2], self.shape[1]):
                raise ValueError(f"a picture of {picture.size} pixels for a sensor of {self._declared}")
            return np.asarray(picture.convert("RGB"), np.float32).transpose(2, 0, 1)

    def _mapped(self, channels: Floats, targets: list[int]) -> Floats:
        """Each decoded channel has a target, or -1. Those with one target are averaged, as for grey."""
        count = self.shape[0]
        if not targets:
            targets = [0, 0, 0] if count == 1 else list(range(count))
        elif len(targets) > len(channels):
            # Before package 4.1.0, a stack's missing frame is one blank PNG, however many a frame has.
            channels = np.pad(channels, [(len(targets) - len(channels), 0), (0, 0), (0, 0)])
        if len(targets) > len(channels) or set(targets) - {-1} != set(range(count)):
            raise ValueError(f"{len(channels)} channels for a sensor of {self._declared}")
        if targets[:count] == list(range(count)) and set(targets[count:]) <= {-1}:
            return channels[:count]
        return np.stack([channels[np.flatnonzero(np.equal(targets, k))].mean(axis=0) for k in range(count)])


def packed_floats(sensor: Proto, size: int) -> bytes:
    """Packed floats end their message, and NumPy reads those bytes far quicker than the field."""
    if len(sensor.float_data.data) != size:
        raise ValueError(f"not {size} values for a sensor")
    return bytes(sensor.float_data.SerializeToString()[-4 * size :])
