"""The user's Gymnasium wrappers on a scene. They change what is learnt from, and never a score."""

from .base import Factory
from .state import attributes_of, freeze_wrappers, get_wrapper_state, set_wrapper_state
from .wrap import wrap_scene, wrap_task

__all__ = [
    "Factory",
    "attributes_of",
    "freeze_wrappers",
    "get_wrapper_state",
    "set_wrapper_state",
    "wrap_scene",
    "wrap_task",
]
