"""This module names the optional dependencies, and asks for one that is missing."""

from importlib.util import find_spec

from .errors import UserError
from .terminal import command

_MODULES = {
    "box2d": ("Box2D",),
    "contrib": ("sb3_contrib",),
    "dashboard": ("wandb_workspaces",),
    "learn": ("onnx", "onnxruntime", "tensorboard"),
    "mp4": ("imageio_ffmpeg",),
    "onnx": ("onnx", "onnxruntime"),
    "tensorboard": ("tensorboard",),
}


def require(extra: str, purpose: str) -> None:
    """Refuse ``purpose`` unless this extra is installed. Nothing is imported."""
    if not all(map(find_spec, _MODULES[extra])):
        raise UserError(f'{purpose} needs `{command("pip", "install")} ".[{extra}]"`, run in the checkout.')
