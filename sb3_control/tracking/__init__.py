"""Where a run's progress goes: the console, the log, a plot and W&B."""

from .console import Console, shell_argument
from .curve import plot_curve
from .wandb_run import WandbRun

__all__ = ["Console", "WandbRun", "plot_curve", "shell_argument"]
