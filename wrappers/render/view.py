"""A view says where a viewer has moved a scene's camera."""

import math
from dataclasses import dataclass

import numpy as np

from ..types import Floats

_LOWEST, _HIGHEST = math.radians(4), math.radians(88)


@dataclass
class View:
    """This has two angles in radians and a magnification, relative to the scene's own camera."""

    yaw: float = 0.0
    pitch: float = 0.0
    zoom: float = 1.0

    def orbit(self, across: float, down: float) -> None:
        self.yaw = self.yaw + across
        self.pitch = min(max(self.pitch + down, -0.7), 1.2)

    def magnify(self, factor: float) -> None:
        self.zoom = min(max(self.zoom * factor, 0.4), 8.0)

    def turned(self, offset: Floats) -> Floats:
        """Return the offset from the camera's target to its eye, which stays above the floor."""
        distance = float(np.linalg.norm(offset))
        yaw = math.atan2(offset[0], offset[2]) + self.yaw
        pitch = min(max(math.asin(offset[1] / distance) + self.pitch, _LOWEST), _HIGHEST)
        level = math.cos(pitch)
        return np.multiply(distance, [level * math.sin(yaw), math.sin(pitch), level * math.cos(yaw)])
