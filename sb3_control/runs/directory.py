"""This module says what is in a run directory, and how it is read."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np
from numpy.typing import NDArray

from ..config.fields import Tree, flatten
from ..config.resolve import parse
from ..config.schema import Config
from ..config.yaml_file import read_yaml
from ..errors import UserError
from ..scoring.episodes import Episode
from ..utils import files
from . import migrate
from .storage import load_state, read_json
from .tables import check_complete, read_info, read_scores, read_table

FORMAT_VERSION = 1
CONFIG, SUMMARY, SCORES, META = "config.yaml", "summary.json", "scores.csv", "meta.json"
LOG, PLAYER_LOG, CURVE, VIDEO, LOCK = "train.log", "player.log", "curve.png", "best.gif", ".lock"
CHECKPOINTS, TENSORBOARD, STATE, REPLAY = "checkpoints", "tensorboard", "state.pt", "replay.npz"
INFO, METRICS, EVALUATIONS = "info.jsonl", "metrics.csv", "evaluations.csv"
BEHAVIORS = "behaviors"
"""Where several behaviours learn together, each has a run of its own in this folder."""
CONFIGURATION = "configuration.yaml"
"""A run of ``learn`` keeps its trainer file under this name."""
WAITING = "scores.waiting.csv"
"""These are the rows that came while another program held ``scores.csv``."""
_OURS = (
    CONFIG,
    SUMMARY,
    SCORES,
    META,
    CHECKPOINTS,
    LOG,
    CURVE,
    VIDEO,
    WAITING,
    INFO,
    METRICS,
    EVALUATIONS,
    BEHAVIORS,
)
_IN_EVERY_CONFIG = (
    *("features", "algo._target_", "env.solve_score", "net.activation", "optim.schedule.kind"),
    *("noise.kind", "replay.prioritized", "normalize.obs", "normalize.clip"),
)
"""A file that was cut short lacks the last of these, and its defaults would make another run of it."""

Arrays = Mapping[str, NDArray[np.generic]]
log = logging.getLogger("sb3_control")


class Snapshot(NamedTuple):
    state: Tree
    replay: Arrays | None
    """Read array by array; None if the file is gone or the algorithm has no buffer."""


def find_runs(root: Path) -> Iterator[Path]:
    """Yield the runs below ``root``, and also the folders that cannot be listed, since they may be runs."""
    shut: list[OSError] = []
    for folder, folders, names in os.walk(root, onerror=shut.append):
        folders.sort()
        if any(name.endswith(".wandb") for name in names):  # W&B's files hold a copy of the best model
            folders.clear()
        if SUMMARY in names and BEHAVIORS in folders:
            folders[:] = [BEHAVIORS]
        elif SUMMARY in names or SCORES in names:
            folders[:] = [name for name in folders if name not in (CHECKPOINTS, TENSORBOARD, "wandb")]
            yield Path(folder)
    yield from (Path(error.filename) for error in shut if isinstance(error, PermissionError))


def in_the_way(path: Path) -> list[str]:
    """Return what a new run in ``path`` would overwrite. The files of a run that never began do not count."""
    names = [name for name in _OURS if os.path.lexists(path / name)]
    with contextlib.suppress(UserError):
        run = Run(path)
        aborted = run.summary.get("status") == "failed" or CONFIG not in names
        if (
            "format_version" in run.summary
            and aborted
            and not ({CHECKPOINTS, BEHAVIORS} & {*names} or run.has_results())
        ):
            return [name for name in names if name in (CURVE, VIDEO)]
    return names


def holds_run(path: Path) -> bool:
    return bool(in_the_way(path))


def whole_of(path: Path) -> Path:
    """Return the directory of the run that a behavior is part of; for any other run, its own."""
    is_part = path.parent.name == BEHAVIORS and (path.parent.parent / CONFIG).is_file()
    return path.parent.parent if is_part else path


def configs_in(folder: Path) -> Iterator[Tree]:
    """Yield the config of each run of a sweep or study, or that of the folder itself, by dotted key."""
    for pattern in (CONFIG, f"*/{CONFIG}", f"trial-*/seed-*/{CONFIG}"):
        for path in sorted(folder.glob(pattern)):
            with contextlib.suppress(UserError):
                yield flatten(Run(path.parent).config())


def check_output(path: Path) -> None:
    """Refuse a name that a run has, or may yet need."""
    is_beside = path.name in _OURS and path.name != VIDEO and os.path.lexists(path.with_name(CHECKPOINTS))
    if is_beside or (path.parent.name == CHECKPOINTS and path.suffix == ".pt"):
        raise UserError(f"{path} belongs to a run. Choose another name.")


class Run:
    """This is a run directory, for reading. Nothing in it is trusted to be code."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        try:
            if self.path.is_file():
                raise UserError(
                    f"{self.path} is a file, but resume, init_from and run_dir take a run's directory. "
                    "enjoy and export take a model's file as policy=FILE."
                )
            if not self.path.is_dir():
                raise UserError(f"There is no directory {self.path}.")
            is_run = any((self.path / name).is_file() for name in (CONFIG, SUMMARY, SCORES))
        except OSError as error:
            raise files.cannot_read(self.path, error) from None
        if not is_run:
            below = next(find_runs(self.path), None)
            raise UserError(f"{self.path} is not a run directory." + (f" {below} is one." if below else ""))
        self.faults: dict[str, str] = {}
        """This says why ``summary.json`` or ``meta.json`` cannot be read, and so counts as empty."""
        self.summary = self._json(SUMMARY)
        self.meta = self._json(META)
        version = self.summary.get("format_version", self.meta.get("format_version", FORMAT_VERSION))
        if version != FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format {version!s:.40}; this release reads {FORMAT_VERSION}. Upgrade it."
            )

    def _json(self, name: str) -> Tree:
        try:
            return read_json(self.path / name) if self._has(name) else {}
        except files.Damaged as error:
            self.faults[name] = str(error)
            return {}

    def _has(self, name: str) -> bool:
        return os.path.lexists(self.path / name)

    def config(self) -> Tree:
        """Return the resolved config as plain data: ``${...}`` stays text."""
        return migrate.config(self._stored_config())

    def _stored_config(self) -> Tree:
        values = read_yaml(self.path / CONFIG)
        if not isinstance(values, dict):
            raise files.Damaged(f"{self.path / CONFIG} holds no settings.")
        return values

    def checked_config(self) -> Config:
        values = self.config()
        present = flatten(values)
        if missing := [key for key in _IN_EVERY_CONFIG if key not in present]:
            raise files.Damaged(f"{self.path / CONFIG} is incomplete: it lacks {missing[0]}.")
        try:
            return parse(values)
        except UserError as error:
            raise files.Damaged(f"In {self.path / CONFIG}: {str(error).splitlines()[0]}") from None

    def scores(self) -> list[Episode]:
        """Every episode from the first. A file that could be misread is refused."""
        rows = read_scores(self.path / SCORES) if self._has(SCORES) else []
        if self._has(WAITING):
            rows += [row for row in read_scores(self.path / WAITING) if row.episode > len(rows)]
        check_complete(rows, self.path / SCORES)
        return rows

    def info(self) -> list[dict[str, float]]:
        """Return the numbers in the task's ``info``, for each episode that had any."""
        return list(read_info(self.path / INFO))

    def metrics(self) -> list[dict[str, float]]:
        """Return losses and the figures of the diagnosis, for the episodes at which they were taken."""
        return read_table(self.path / METRICS)

    def evaluations(self) -> list[dict[str, float]]:
        """Return the evaluations of ``eval.every``."""
        return read_table(self.path / EVALUATIONS)

    def behaviors(self) -> dict[str, Path]:
        """Return the run of each behaviour, if several have learnt together."""
        configs = sorted((self.path / BEHAVIORS).glob(f"*/{CONFIG}"))
        return {unquote(config.parent.name): config.parent for config in configs}

    def behavior_path(self, name: str) -> Path:
        return self.path / BEHAVIORS / quote(name, safe=" ").replace(".", "%2E")

    def of_behavior(self, name: str | None) -> "Run":
        """Return the run that has this behaviour's policy."""
        paths = self.behaviors()
        if name in paths:
            return Run(paths[name])
        if not paths and name in (None, self.meta.get("behavior")):
            return self
        problem = f"no behaviour {name}" if name else "several behaviours"
        advice = f"Give behavior= one of: {', '.join(paths)}." if paths else "Leave behavior= out."
        raise UserError(f"{self.path} has {problem}. {advice}")

    def parent(self) -> "Run | None":
        """Return the run in which this one's behaviour has learnt with others."""
        path = self.path.resolve()
        return None if whole_of(path) == path else Run(whole_of(path))

    def has_results(self) -> bool:
        """Return whether training it from the start would overwrite weights or scores."""
        try:
            policies = any(self._has(f"{CHECKPOINTS}/{which}.pt") for which in ("best", "last"))
            return bool(policies or self.checkpoints() or self.summary.get("episodes") or self.scores())
        except files.Damaged:
            return True

    def policy_path(self, which: str) -> Path:
        """``best`` is ``last`` until an episode has ended."""
        for name in (which, "last"):
            if self._has(f"{CHECKPOINTS}/{name}.pt"):
                if name != which:
                    log.warning("%s has no best policy; taking the last.", self.path)
                return self.path / CHECKPOINTS / f"{name}.pt"
        raise UserError(f"{self.path} has no saved {which} policy.")

    def policy(self, which: str) -> Tree:
        """Return the policy ``best``, ``last``, or that of a kept checkpoint ``step-N``."""
        if which.startswith("step-"):
            return self._checkpoint_policy(int(which.removeprefix("step-")))
        path = self.policy_path(which)
        policy = load_state(path)
        if not isinstance(policy.get("weights"), dict):
            raise files.Damaged(f"{path} is not a policy of sb3_control.")
        return migrate.policy(policy)

    def _checkpoint_policy(self, env_steps: int) -> Tree:
        """A checkpoint holds all that a policy has learnt. The spaces are those of the last policy."""
        folder, kept = self.checkpoint_folder(env_steps), self.checkpoints()
        if folder not in kept:
            names = ", ".join(["best", "last", *(path.name for path in kept[:20])])
            raise UserError(f"{self.path} has not kept {folder.name}. It has: {names}.")
        try:
            model = migrate.checkpoint(load_state(folder / STATE))["model"]
            learnt = {key: model[key] for key in ("normalizer", "wrappers", "task")}
            learnt |= {"weights": model["parameters"]["policy"], "env_steps": env_steps}
        except (LookupError, TypeError):
            raise files.Damaged(f"{folder / STATE} is not a checkpoint of sb3_control.") from None
        return self.policy("last") | learnt

    def checkpoint_folder(self, env_steps: int) -> Path:
        return self.path / CHECKPOINTS / f"step-{env_steps:012d}"

    def best_model_files(self) -> list[Path]:
        """Return the files that make a directory in which ``enjoy`` finds the best policy; none if there is
        none.
        """
        best = self.path / CHECKPOINTS / "best.pt"
        return [best, self.path / CONFIG, self.path / SUMMARY] if best.is_file() else []

    def checkpoints(self) -> list[Path]:
        """Return the folders of the checkpoints, the newest first."""
        named = (self.path / CHECKPOINTS).glob("step-*")
        ours = (path for path in named if re.fullmatch(r"step-\d{12}", path.name))
        whole_or_torn = (path for path in ours if any(os.path.lexists(path / n) for n in (STATE, REPLAY)))
        return sorted(whole_or_torn, reverse=True)

    def saved_part(self, name: str) -> Tree:
        """Return a part of the newest checkpoint that can be read, or nothing."""
        for folder in self.checkpoints():
            with contextlib.suppress(files.Damaged):
                return migrate.checkpoint(load_state(folder / STATE)).get(name) or {}
        return {}

    def lesson_numbers(self) -> dict[str, int]:
        """Return each parameter's lesson. Of several behaviors, the last to be saved knows it."""
        saved = [Run(path).saved_part("lessons") for path in self.behaviors().values() or [self.path]]
        return {name: max(each.get(name, 0) for each in saved) for numbers in saved for name in numbers}

    def check_resumable(self) -> None:
        if not (self.checkpoints() or self.behaviors()) and self.has_results():
            raise self._no_checkpoint()

    def _no_checkpoint(self) -> UserError:
        return UserError(f"{self.path} has no intact checkpoint. init_from= can start from its policy.")
