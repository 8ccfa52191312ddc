"""What is in a run directory, and how it is read."""

import contextlib
import csv
import json
import logging
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from numpy.typing import NDArray

from .. import files
from ..config.tree import Tree
from ..errors import UserError
from ..scoring import Episode
from .state import load_state

FORMAT_VERSION = 1
CONFIG, SUMMARY, SCORES, META = "config.yaml", "summary.json", "scores.csv", "meta.json"
LOG, PLAYER_LOG, CURVE, VIDEO, LOCK = "train.log", "player.log", "curve.png", "best.gif", ".lock"
CHECKPOINTS, TENSORBOARD, STATE, REPLAY = "checkpoints", "tensorboard", "state.pt", "replay.npz"

Arrays = Mapping[str, NDArray[np.generic]]
log = logging.getLogger("sb3_control")


class Snapshot(NamedTuple):
    state: Tree
    replay: Arrays | None
    """Read array by array; None if the file is gone or the algorithm has no buffer."""


def find_runs(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders.sort()
        if SUMMARY in names or SCORES in names:
            folders[:] = [name for name in folders if name not in (CHECKPOINTS, TENSORBOARD, "wandb")]
            yield Path(folder)


def holds_run(path: Path) -> bool:
    """Whether a new run in ``path`` would overwrite something. A run that never began does not count."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        summary = json.loads((path / SUMMARY).read_bytes())
        aborted = summary["status"] == "failed" or not (path / CONFIG).exists()
        if (
            summary["format_version"]
            and aborted
            and not summary["episodes"]
            and not (path / CHECKPOINTS).exists()
        ):
            return False
    return any((path / name).exists() for name in (CONFIG, SUMMARY, SCORES, META, CHECKPOINTS, LOG))


class Run:
    """A run directory, for reading. Nothing in it is trusted to be code."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        if not self.path.is_dir():
            raise UserError(f"There is no directory {self.path}.")
        if not any((self.path / name).is_file() for name in (CONFIG, SUMMARY, SCORES)):
            below = next(find_runs(self.path), None)
            raise UserError(f"{self.path} is not a run directory." + (f" {below} is one." if below else ""))
        self.summary, self.meta = self._json(SUMMARY), self._json(META)
        version = self.summary.get("format_version", self.meta.get("format_version", FORMAT_VERSION))
        if version != FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format {version}; this release reads {FORMAT_VERSION}. Upgrade it."
            )

    def _json(self, name: str) -> Tree:
        try:
            values = json.loads((self.path / name).read_bytes())
        except (OSError, ValueError):
            return {}
        return values if isinstance(values, dict) else {}

    def config(self) -> Tree:
        """The resolved config as plain data: ``${...}`` stays text."""
        try:
            text = (self.path / CONFIG).read_bytes()
            values = yaml.load(text, yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader)
        except (OSError, yaml.YAMLError) as error:
            raise files.Damaged(f"Cannot read {self.path / CONFIG}: {' '.join(str(error).split())}") from None
        if not isinstance(values, dict):
            raise files.Damaged(f"{self.path / CONFIG} holds no settings.")
        return values

    def scores(self) -> list[Episode]:
        """The rows up to the first that is torn."""
        rows: list[Episode] = []
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, OverflowError, csv.Error):
            lines = (self.path / SCORES).read_text("utf-8-sig", "replace").split("\n")[:-1]
            for row in csv.DictReader(lines):
                number, score, low, high, window, steps, seconds = (
                    float(row[key]) for key in Episode._fields
                )
                if not math.isfinite(score + window + seconds):
                    break
                rows.append(Episode(int(number), score, low, high, window, int(steps), seconds))
        return rows

    def policy_path(self, which: str) -> Path:
        """``best`` is ``last`` until a life has ended."""
        for name in (which, "last"):
            if (path := self.path / CHECKPOINTS / f"{name}.pt").is_file():
                if name != which:
                    log.warning("%s has no best policy; taking the last.", self.path)
                return path
        raise UserError(f"{self.path} has no saved {which} policy.")

    def policy(self, which: str) -> Tree:
        return load_state(self.policy_path(which))

    def best_model_files(self) -> list[Path]:
        """The files that make a directory in which ``enjoy`` finds the best policy; none if there is none."""
        best = self.path / CHECKPOINTS / "best.pt"
        return [best, self.path / CONFIG, self.path / SUMMARY] if best.is_file() else []

    def checkpoints(self) -> list[Path]:
        """Newest first."""
        return sorted((self.path / CHECKPOINTS).glob("step-*"), reverse=True)
