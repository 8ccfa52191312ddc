"""This package holds our algorithms. It builds a model from a config, and saves and restores its state."""

from ..runs.migrate import restore_pickled_names
from .algorithms import A2C, DDPG, PPO, SAC, TD3
from .build import build_model
from .checks import check_algorithm
from .d4pg import D4PG
from .frozen import load_model
from .onnx import rounding_error, write_onnx
from .process import torch_settings
from .state import check_finite, policy_state, restore, snapshot, start_from

__all__ = [
    "A2C",
    "D4PG",
    "DDPG",
    "PPO",
    "SAC",
    "TD3",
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

restore_pickled_names()
