"""This module says where a run came from."""

import platform
import subprocess
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from .. import __version__
from ..config.tree import Tree

_PACKAGES = ("stable-baselines3", "torch", "gymnasium", "numpy", "numba", "hydra-core", "wandb")


def provenance(arguments: Sequence[str] | None = None) -> Tree:
    """``arguments`` are those that started the run, by default the command line's."""
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "arguments": sys.argv[1:] if arguments is None else list(arguments),
        "platform": platform.platform(),
        "versions": {
            "python": platform.python_version(),
            "sb3_control": __version__,
            **{name: version(name) for name in _PACKAGES},
        },
        "git_commit": _commit(),
    }


def _commit() -> str | None:
    """Return the commit of this code's checkout, or else of the working directory. ``-dirty`` marks edits."""
    checkout = Path(__file__).parents[2]
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        folder = checkout if (checkout / ".git").exists() else None
        return (
            subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=5).stdout.strip()
            or None
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
