"""Layout of a results folder that ``mlagents-learn`` wrote."""

from pathlib import Path

from ..config.fields import Tree
from .storage import read_json

CHECKPOINT, STATUS = "checkpoint.pt", "run_logs/training_status.json"


def find_checkpoints(path: Path) -> dict[str, Path]:
    """Return the latest checkpoint of each behavior, given a run's folder or one behavior's."""
    return {
        file.parent.name: file for file in sorted([*path.glob(CHECKPOINT), *path.glob(f"*/{CHECKPOINT}")])
    }


def is_mlagents_run(path: Path) -> bool:
    """Return whether ``path`` holds checkpoints of ``mlagents-learn``, and none of ours."""
    return bool(find_checkpoints(path)) and not any(path.glob("**/checkpoints/last.pt"))


def read_status(path: Path) -> dict[str, Tree]:
    """Return each behavior's ``elo`` and each parameter's ``lesson_num``, by name, where the run has them."""
    status = read_json(path / STATUS) if (path / STATUS).is_file() else {}
    return {name: values for name, values in status.items() if isinstance(values, dict)}
