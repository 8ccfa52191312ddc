"""This module gets a Gymnasium task's own picture, or says why there is none."""

import os

import numpy as np

from ..errors import NoPictures
from ..render.window import has_display
from ..types import Image
from .contract import GymEnv

_OFFSCREEN = "Without a display, set MUJOCO_GL=egl or MUJOCO_GL=osmesa, and install that library."


def picture_of(env: GymEnv, name: str) -> Image:
    modules = " ".join(kind.__module__ for kind in type(env.unwrapped).__mro__)
    is_mujoco = "mujoco" in modules or "dm_control" in modules
    if is_mujoco and not (has_display() or os.environ.get("MUJOCO_GL")):  # It would fail, and at length.
        raise NoPictures(f"MuJoCo cannot draw {name} here. {_OFFSCREEN}")
    try:
        frame: object = env.render() if env.render_mode == "rgb_array" else None
    except NotImplementedError:
        frame = None
    except Exception as error:
        if not is_mujoco:
            raise
        reason = " ".join(str(error).split())
        raise NoPictures(f"MuJoCo cannot draw {name} ({reason:.100}). {_OFFSCREEN}") from error
    if not isinstance(frame, np.ndarray):
        raise NoPictures("This task draws no pictures (render_mode='rgb_array').")
    return frame.copy()
