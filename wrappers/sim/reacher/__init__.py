"""This package holds the built-in Reacher."""

from .features import ReacherFeatures
from .scene import ReacherEnv, ReacherScene, ReacherVectorEnv

__all__ = ["ReacherEnv", "ReacherFeatures", "ReacherScene", "ReacherVectorEnv"]
