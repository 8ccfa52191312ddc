"""This package says where a run's progress goes: the console and its log, a plot, TensorBoard and W&B."""

from ..terminal import shell_argument
from .base import Tracker
from .console import Console
from .curve import plot_curve
from .wandb_run import WandbRun

__all__ = ["Console", "Tracker", "WandbRun", "plot_curve", "shell_argument"]
