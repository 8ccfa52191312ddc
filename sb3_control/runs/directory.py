"""Layout of a run directory, and read-only access to it."""

import contextlib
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
from ..utils.terminal import log
from . import migrate, mlagents
from .storage import load_state, read_json
from .tables import check_complete, read_info, read_scores, read_table

FORMAT_VERSION = 2
CONFIG, SUMMARY, SCORES, META = "config.yaml", "summary.json", "scores.csv", "meta.json"
LOG, PLAYER_LOG, CURVE, VIDEO, LOCK = "train.log", "player.log", "curve.png", "best.gif", ".lock"
CHECKPOINTS, TENSORBOARD, STATE, REPLAY = "checkpoints", "tensorboard", "state.pt", "replay.npz"
INFO, METRICS, EVALUATIONS = "info.jsonl", "metrics.csv", "evaluations.csv"
BEHAVIORS = "behaviors"
"""Folder with one run per behavior, when several are trained together."""
CONFIGURATION = "configuration.yaml"
"""Copy of the trainer file in a run of ``learn``."""
PENDING_SCORES = "scores.waiting.csv"
"""Rows written while another program had ``scores.csv`` locked."""
_RUN_FILES = (
    CONFIG,
    SUMMARY,
    SCORES,
    META,
    CHECKPOINTS,
    LOG,
    CURVE,
    VIDEO,
    PENDING_SCORES,
    INFO,
    METRICS,
    EVALUATIONS,
    BEHAVIORS,
)
_REQUIRED_KEYS = (
    *("features", "algo._target_", "env.solve_score", "net.activation", "optim.schedule.kind"),
    *("noise.kind", "replay.prioritized", "normalize.obs", "normalize.clip"),
)
"""Keys that reveal a truncated config, which defaults would otherwise turn into a different run."""


class Snapshot(NamedTuple):
    """Content of a checkpoint."""

    state: Tree
    replay: Mapping[str, NDArray[np.generic]] | None
    """Replay buffer arrays, loaded lazily; None if the file is missing or the algorithm has no buffer."""


def find_runs(root: Path) -> Iterator[Path]:
    """Yield the runs below ``root``, then the folders that cannot be listed, since they may be runs."""
    errors: list[OSError] = []
    for folder, folders, names in os.walk(root, onerror=errors.append):
        folders.sort()
        if any(name.endswith(".wandb") for name in names):  # W&B's files hold a copy of the best model
            folders.clear()
        if SUMMARY in names and BEHAVIORS in folders:  # Only the behaviors count as runs.
            folders[:] = [BEHAVIORS]
        elif SUMMARY in names or SCORES in names:
            folders[:] = [name for name in folders if name not in (CHECKPOINTS, TENSORBOARD, "wandb")]
            yield Path(folder)
    yield from (Path(error.filename) for error in errors if isinstance(error, PermissionError))


def find_conflicts(path: Path) -> list[str]:
    """Return the names that a new run in ``path`` would overwrite.

    The files of a run that failed before it had any results do not count, except for its curve and video.
    """
    names = [name for name in _RUN_FILES if os.path.lexists(path / name)]
    with contextlib.suppress(UserError):
        run = Run(path)
        aborted = run.summary.get("status") == "failed" or CONFIG not in names
        has_folders = CHECKPOINTS in names or BEHAVIORS in names
        if "format_version" in run.summary and aborted and not (has_folders or run.has_results()):
            return [name for name in names if name in (CURVE, VIDEO)]
    return names


def holds_run(path: Path) -> bool:
    """Return whether a new run in ``path`` would overwrite anything."""
    return bool(find_conflicts(path))


def get_root_run_dir(path: Path) -> Path:
    """Return the multi-behavior run's directory if ``path`` is one of its behaviors, else ``path``."""
    is_behavior = path.parent.name == BEHAVIORS and (path.parent.parent / CONFIG).is_file()
    return path.parent.parent if is_behavior else path


def iter_configs(folder: Path) -> Iterator[Tree]:
    """Yield the flattened config of ``folder`` itself and of each run of a sweep or study in it."""
    for pattern in (CONFIG, f"*/{CONFIG}", f"trial-*/seed-*/{CONFIG}"):
        for path in sorted(folder.glob(pattern)):
            with contextlib.suppress(UserError):
                yield flatten(Run(path.parent).config())


def check_not_run_file(path: Path) -> None:
    """Raise a ``UserError`` if ``path`` is a file that a run has, or may write later."""
    in_run = path.name in _RUN_FILES and path.name != VIDEO and os.path.lexists(path.with_name(CHECKPOINTS))
    if in_run or (path.parent.name == CHECKPOINTS and path.suffix == ".pt"):
        raise UserError(f"{path} belongs to a run. Choose another name.")


def read_saved_policy(path: Path) -> Tree:
    """Load a policy that a run has saved, such as its ``last.pt``."""
    policy = load_state(path)
    if not isinstance(policy.get("weights"), dict):
        raise files.Damaged(f"{path} is not a policy of sb3_control.")
    return migrate.policy(policy)


class Run:
    """Read-only view of a run directory. Reading it never runs code from its files.

    The attributes ``summary`` and ``meta`` hold the content of ``summary.json`` and ``meta.json``.

    :param path: the run's directory, available as the attribute ``path``

    Example:
        >>> from pathlib import Path
        >>> from sb3_control import open_run
        >>> _ = Path("summary.json").write_text('{"status": "finished"}')
        >>> open_run(".").summary["status"]
        'finished'
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        with files.convert_os_error(files.cannot_read, self.path):
            if self.path.is_file():
                raise UserError(
                    f"{self.path} is a file, but resume and run_dir take a run's directory. "
                    "enjoy and export take a model's file as policy=FILE."
                )
            if not self.path.is_dir():
                raise UserError(f"There is no directory {self.path}.")
            is_run = any((self.path / name).is_file() for name in (CONFIG, SUMMARY, SCORES))
        if not is_run:
            nested = next(find_runs(self.path), None)
            raise UserError(f"{self.path} is not a run directory." + (f" {nested} is one." if nested else ""))
        self.faults: dict[str, str] = {}
        """Error message by name for each JSON file that cannot be read, and so is treated as empty."""
        self.summary = self._read_json(SUMMARY)
        self.meta = self._read_json(META)
        version = self.summary.get("format_version", self.meta.get("format_version", FORMAT_VERSION))
        if version not in range(1, FORMAT_VERSION + 1):
            raise UserError(
                f"{self.path} has format {version!s:.40}, and this release has {FORMAT_VERSION}. Upgrade it."
            )

    def _read_json(self, name: str) -> Tree:
        try:
            return read_json(self.path / name) if self._exists(name) else {}
        except files.Damaged as error:
            self.faults[name] = str(error)
            return {}

    def _exists(self, name: str) -> bool:
        return os.path.lexists(self.path / name)

    def config(self) -> Tree:
        """Read ``config.yaml``.

        :return: the resolved config as nested dicts, in which ``${...}`` stays text

        Example:
            >>> from pathlib import Path
            >>> from sb3_control import open_run
            >>> Path("summary.json").touch()
            >>> _ = Path("config.yaml").write_text("seed: 7")
            >>> open_run(".").config()["seed"]
            7
        """
        return migrate.config(self._read_config())

    def _read_config(self) -> Tree:
        values = read_yaml(self.path / CONFIG)
        if not isinstance(values, dict):
            raise files.Damaged(f"{self.path / CONFIG} holds no settings.")
        return values

    def checked_config(self) -> Config:
        """Return the config as a validated ``Config``. Raise ``Damaged`` if it is incomplete or invalid."""
        values = self.config()
        present = flatten(values)
        if missing := [key for key in _REQUIRED_KEYS if key not in present]:
            raise files.Damaged(f"{self.path / CONFIG} is incomplete: it lacks {missing[0]}.")
        try:
            return parse(values)
        except UserError as error:
            raise files.Damaged(f"In {self.path / CONFIG}: {str(error).splitlines()[0]}") from None

    def scores(self) -> list[Episode]:
        """Read ``scores.csv``. Raise a ``UserError`` if it is ambiguous or lacks an episode.

        :return: one named tuple per episode, starting with the first

        Example:
            >>> from pathlib import Path
            >>> from sb3_control import open_run
            >>> with Path("scores.csv").open("w") as file:
            ...     print("episode,score,min,max,window_mean,env_steps,wall_seconds", file=file)
            ...     print("1,0.5,0.1,0.9,0.5,20020,3.2", file=file)
            >>> [row.score for row in open_run(".").scores()]
            [0.5]
        """
        rows = read_scores(self.path / SCORES) if self._exists(SCORES) else []
        if self._exists(PENDING_SCORES):
            rows += [row for row in read_scores(self.path / PENDING_SCORES) if row.episode > len(rows)]
        check_complete(rows, self.path / SCORES)
        return rows

    def info(self) -> list[dict[str, float]]:
        """Read the numbers that the env reported in ``info``.

        :return: one dict per episode that had any

        Example:
            >>> from pathlib import Path
            >>> from sb3_control import open_run
            >>> Path("summary.json").touch()
            >>> _ = Path("info.jsonl").write_text('{"episode": 1, "distance": 2.5}')
            >>> open_run(".").info()
            [{'episode': 1, 'distance': 2.5}]
        """
        return read_info(self.path / INFO)

    def metrics(self) -> list[dict[str, float]]:
        r"""Read the losses and diagnostic metrics.

        :return: one dict per episode at which they were recorded

        Example:
            >>> from pathlib import Path
            >>> from sb3_control import open_run
            >>> Path("summary.json").touch()
            >>> _ = Path("metrics.csv").write_text("episode,train/loss\n1,0.25")
            >>> open_run(".").metrics()
            [{'episode': 1, 'train/loss': 0.25}]
        """
        return read_table(self.path / METRICS)

    def evaluations(self) -> list[dict[str, float]]:
        r"""Read the results of the periodic evaluations that ``eval.every`` requests.

        :return: one dict per evaluation

        Example:
            >>> from pathlib import Path
            >>> from sb3_control import open_run
            >>> Path("summary.json").touch()
            >>> _ = Path("evaluations.csv").write_text("episode,mean\n10,31.5")
            >>> open_run(".").evaluations()
            [{'episode': 10, 'mean': 31.5}]
        """
        return read_table(self.path / EVALUATIONS)

    def behaviors(self) -> dict[str, Path]:
        """List the behaviors that were trained together.

        :return: the run directory of each behavior by name; empty for a single-behavior run

        Example:
            >>> from pathlib import Path
            >>> from sb3_control import open_run
            >>> Path("soccer/behaviors/Goalie").mkdir(parents=True)
            >>> Path("soccer/config.yaml").touch()
            >>> Path("soccer/behaviors/Goalie/config.yaml").touch()
            >>> list(open_run("soccer").behaviors())
            ['Goalie']
        """
        configs = sorted((self.path / BEHAVIORS).glob(f"*/{CONFIG}"))
        return {unquote(config.parent.name): config.parent for config in configs}

    def behavior_path(self, name: str) -> Path:
        """Return the directory for a behavior's run, with the name escaped to be a safe folder name."""
        return self.path / BEHAVIORS / quote(name, safe=" ").replace(".", "%2E")

    def of_behavior(self, name: str | None) -> "Run":
        """Return the run that has this behavior's policy."""
        paths = self.behaviors()
        if name in paths:
            return Run(paths[name])
        if not paths and name in (None, self.meta.get("behavior")):
            return self
        problem = f"no behavior {name}" if name else "several behaviors"
        advice = f"Give behavior= one of: {', '.join(paths)}." if paths else "Leave behavior= out."
        raise UserError(f"{self.path} has {problem}. {advice}")

    def parent(self) -> "Run | None":
        """Return the multi-behavior run that this run is part of, if any."""
        path = self.path.resolve()
        return None if get_root_run_dir(path) == path else Run(get_root_run_dir(path))

    def has_results(self) -> bool:
        """Return whether training from scratch would overwrite weights or scores."""
        try:
            policies = any(self._exists(f"{CHECKPOINTS}/{which}.pt") for which in ("best", "last"))
            return bool(policies or self.checkpoints() or self.summary.get("episodes") or self.scores())
        except files.Damaged:
            return True

    def policy_path(self, which: str) -> Path:
        """Return the path of the ``best`` or ``last`` policy. Until an episode ends, ``best`` is ``last``."""
        for name in (which, "last"):
            if self._exists(f"{CHECKPOINTS}/{name}.pt"):
                if name != which:
                    log.warning("%s has no best policy; taking the last.", self.path)
                return self.path / CHECKPOINTS / f"{name}.pt"
        raise UserError(f"{self.path} has no saved {which} policy.")

    def policy(self, which: str) -> Tree:
        """Load the ``best`` or ``last`` policy, or that of a kept checkpoint ``step-N``."""
        if which.startswith("step-"):
            return self._load_checkpoint_policy(int(which.removeprefix("step-")))
        return read_saved_policy(self.policy_path(which))

    def _load_checkpoint_policy(self, env_steps: int) -> Tree:
        """Combine the learned state of a checkpoint with the spaces of the last policy."""
        folder, kept = self.checkpoint_folder(env_steps), self.checkpoints()
        if folder not in kept:
            names = ", ".join(["best", "last", *(path.name for path in kept[:20])])
            raise UserError(f"{self.path} has not kept {folder.name}. It has: {names}.")
        try:
            model = migrate.checkpoint(load_state(folder / STATE))["model"]
            learned = {key: model.get(key) for key in ("normalizer", "wrappers", "raw_sample")}
            learned |= {"weights": model["parameters"]["policy"], "env_steps": env_steps}
        except (LookupError, TypeError):
            raise files.Damaged(f"{folder / STATE} is not a checkpoint of sb3_control.") from None
        return self.policy("last") | learned

    def checkpoint_folder(self, env_steps: int) -> Path:
        return self.path / CHECKPOINTS / f"step-{env_steps:012d}"

    def best_model_files(self) -> list[Path]:
        """Return the files that ``enjoy`` needs to play the best policy; empty if there is none."""
        best = self.path / CHECKPOINTS / "best.pt"
        return [best, self.path / CONFIG, self.path / SUMMARY] if best.is_file() else []

    def checkpoints(self) -> list[Path]:
        """Return the checkpoint folders, newest first, including damaged ones."""
        named = (self.path / CHECKPOINTS).glob("step-*")
        numbered = (path for path in named if re.fullmatch(r"step-\d{12}", path.name))
        with_files = (path for path in numbered if any(os.path.lexists(path / n) for n in (STATE, REPLAY)))
        return sorted(with_files, reverse=True)

    def load_checkpoint_entry(self, name: str) -> Tree:
        """Return one entry of the newest readable checkpoint, or an empty dict."""
        for folder in self.checkpoints():
            with contextlib.suppress(files.Damaged):
                return migrate.checkpoint(load_state(folder / STATE)).get(name) or {}
        return {}

    def lesson_numbers(self) -> dict[str, int]:
        """Return each parameter's curriculum lesson. Across behaviors, the highest is the most recent."""
        saved = [
            Run(path).load_checkpoint_entry("lessons") for path in self.behaviors().values() or [self.path]
        ]
        status = mlagents.read_status(self.path)  # The run may continue one of mlagents-learn.
        saved.append(
            {name: values["lesson_num"] for name, values in status.items() if "lesson_num" in values}
        )
        return {name: max(each.get(name, 0) for each in saved) for numbers in saved for name in numbers}

    def check_resumable(self) -> None:
        """Raise a ``UserError`` if the run has results but no checkpoint to continue from."""
        if not (self.checkpoints() or self.behaviors()) and self.has_results():
            raise self._no_checkpoint_error()

    def _no_checkpoint_error(self) -> UserError:
        return UserError(f"{self.path} has no intact checkpoint. init_from= can start from its policy.")
