"""From a config to an SB3 model, and from a saved policy to one that acts on raw observations."""

from .build import build_model, check_algorithm, torch_settings
from .frozen import load_model
from .onnx import rounding_error, write_onnx
from .state import check_finite, policy_state, restore, snapshot, start_from

__all__ = [
    "build_model",
    "check_algorithm",
    "check_finite",
    "load_model",
    "policy_state",
    "restore",
    "rounding_error",
    "snapshot",
    "start_from",
    "torch_settings",
    "write_onnx",
]
