"""What is in a run directory, and how it is read and written."""

import contextlib
import csv
import json
import logging
import math
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import filelock
import numpy as np
import yaml
from numpy.typing import NDArray

from . import files
from .errors import UserError
from .options import Tree
from .scoring import Episode

FORMAT_VERSION = 1
CONFIG, SUMMARY, SCORES, META = "config.yaml", "summary.json", "scores.csv", "meta.json"
LOG, PLAYER_LOG, CURVE, VIDEO, LOCK = "train.log", "player.log", "curve.png", "best.gif", ".lock"
CHECKPOINTS, TENSORBOARD, STATE, REPLAY = "checkpoints", "tensorboard", "state.pt", "replay.npz"

Arrays = Mapping[str, NDArray[Any]]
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
        return files.load_state(self.policy_path(which))

    def best_model_files(self) -> list[Path]:
        """The files that make a directory in which ``enjoy`` finds the best policy; none if there is none."""
        best = self.path / CHECKPOINTS / "best.pt"
        return [best, self.path / CONFIG, self.path / SUMMARY] if best.is_file() else []

    def checkpoints(self) -> list[Path]:
        """Newest first."""
        return sorted((self.path / CHECKPOINTS).glob("step-*"), reverse=True)


class RunWriter(Run):
    """A run directory that this process alone may write, until ``close``."""

    def __init__(self, path: str | Path, config: Tree | None = None, meta: Tree | None = None) -> None:
        """Claim ``path`` for a new run with this config; without one, reopen the run in it."""
        self.path = path = Path(path).expanduser()
        if config is None:
            super().__init__(path)
        self._unwritten: list[Episode] = []
        self._lock = filelock.FileLock(path / LOCK, timeout=0)
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise UserError(f"Another process is writing to {path}.") from None
        except OSError as error:
            raise files.cannot_write(path, error) from None
        try:
            if config is not None:
                self._create(config, meta or {})
            else:
                files.remove_partial(path)
                files.remove_partial(path / CHECKPOINTS)
        except BaseException:
            self.close()
            raise
        self.log_path, self.player_log_path = path / LOG, path / PLAYER_LOG
        self.curve_path, self.video_path, self.tensorboard_path = (
            path / CURVE,
            path / VIDEO,
            path / TENSORBOARD,
        )

    def _create(self, config: Tree, meta: Tree) -> None:
        if holds_run(self.path):
            raise UserError(
                f"{self.path} already holds a run. Continue it with resume=, or choose another directory."
            )
        self.summary = {"format_version": FORMAT_VERSION, "status": "running"}
        self.summary |= {"episodes": 0, "env_steps": 0, "wall_seconds": 0.0}
        self.summary |= dict.fromkeys(("solved_episode", "first_episode_at_threshold", "window_mean"))
        self.meta = {"format_version": FORMAT_VERSION}
        self.update_summary(backend=meta.get("backend"), features=config.get("features"))
        self.update_meta(**meta)
        self.write_config(config)
        self.write_scores([])

    def write_config(self, config: Tree) -> None:
        files.write_text(self.path / CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def update_summary(self, **changes: Any) -> None:
        self.summary |= changes
        text = json.dumps(self.summary, indent=2) + "\n"
        files.write_text(self.path / SUMMARY, text, durable="status" in changes)

    def update_meta(self, **changes: Any) -> None:
        self.meta |= changes
        files.write_text(self.path / META, json.dumps(self.meta, indent=2) + "\n")

    def write_scores(self, rows: Sequence[Episode]) -> None:
        files.write_text(self.path / SCORES, "".join(map(_line, [Episode._fields, *rows])))

    def append_score(self, row: Episode) -> None:
        self._unwritten.append(row)
        try:
            with (self.path / SCORES).open("a", encoding="utf-8", newline="") as file:
                file.writelines(map(_line, self._unwritten))
            self._unwritten.clear()
        except PermissionError:  # on Windows, a spreadsheet locks the file that it shows
            if len(self._unwritten) == 1:
                log.warning("%s is locked. Close it, and the rows will follow with the next episode.", SCORES)
        except OSError as error:
            raise files.cannot_write(self.path / SCORES, error) from error

    def save_policy(self, which: str, policy: Tree) -> None:
        files.save_state(
            self.path / CHECKPOINTS / f"{which}.pt", {"format_version": FORMAT_VERSION, **policy}
        )

    def save_checkpoint(self, env_steps: int, snapshot: Snapshot, keep: int) -> None:
        """The checkpoint appears whole, by one rename. Older ones go only after that."""
        folder = self.path / CHECKPOINTS
        partial, final = folder / ".partial", folder / f"step-{env_steps:012d}"
        try:
            shutil.rmtree(partial, ignore_errors=True)
            files.save_state(partial / STATE, {"format_version": FORMAT_VERSION, **snapshot.state})
            if snapshot.replay is not None:
                with files.replacing(partial / REPLAY) as path:
                    np.savez(path, allow_pickle=False, **snapshot.replay)
            partial.rename(final)
            for old in self.checkpoints()[keep:]:
                self._remove(old)
        except OSError as error:
            raise files.cannot_write(final, error) from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def drop_checkpoints(self) -> None:
        """Free the space that resuming needs. The policies stay."""
        for checkpoint in self.checkpoints():
            self._remove(checkpoint)

    def _remove(self, checkpoint: Path) -> None:
        doomed = checkpoint.with_name(".doomed")
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(checkpoint.rename(doomed), ignore_errors=True)

    def load_checkpoint(self) -> Snapshot | None:
        """The newest intact checkpoint; None if the run never wrote one. Torn ones are set aside."""
        checkpoints = self.checkpoints()
        for index, folder in enumerate(checkpoints):
            try:
                state, has_replay = files.load_state(folder / STATE), (folder / REPLAY).exists()
            except files.Damaged as error:
                log.warning("%s Trying the checkpoint before it.", error)
                continue
            try:
                if has_replay:
                    files.check_archive(folder / REPLAY)
            except files.Damaged as error:
                log.warning("%s", error)
                if index + 1 < len(checkpoints):
                    continue
                has_replay = False
            for torn in checkpoints[:index]:
                shutil.rmtree(torn.with_name("damaged"), ignore_errors=True)
                torn.rename(torn.with_name("damaged"))
            return Snapshot(state, np.load(folder / REPLAY) if has_replay else None)
        if checkpoints or self.scores():
            raise UserError(f"{self.path} has no intact checkpoint. init_from= can start from its policy.")
        return None

    def discard(self) -> None:
        """Take back the files of a run that never began."""
        for name in (CONFIG, SCORES, META, LOG, SUMMARY):
            (self.path / name).unlink(missing_ok=True)
        self.close()
        (self.path / LOCK).unlink(missing_ok=True)

    def close(self) -> None:
        self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _line(values: Sequence[object]) -> str:
    return ",".join(map(str, values)) + "\n"
