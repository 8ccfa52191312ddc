"""This module holds type aliases for the arrays and plain values that scenes exchange."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating]
Flags = NDArray[np.bool_]
Image = NDArray[np.uint8]
Actions = Box | Discrete | MultiDiscrete
"""This is the action space of a scene: a bounded vector, or choices that count from 0."""
State = dict[str, Any]
"""These are arrays and plain values by name, as a checkpoint holds them."""
Info = dict[str, Any]
"""This is Gymnasium's ``info``, and its ``options``."""
