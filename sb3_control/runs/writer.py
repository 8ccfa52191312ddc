"""This module writes a run directory, so that a kill at any moment leaves one that opens."""

import contextlib
import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import filelock

from .. import files
from ..config.tree import Tree
from ..config.yaml_file import as_yaml
from ..errors import UserError
from ..scoring import Episode
from . import checkpoint_folder
from .directory import (
    CHECKPOINTS,
    CONFIG,
    CURVE,
    EVALUATIONS,
    FORMAT_VERSION,
    INFO,
    LOCK,
    LOG,
    META,
    METRICS,
    PLAYER_LOG,
    SCORES,
    SUMMARY,
    TENSORBOARD,
    VIDEO,
    WAITING,
    Run,
    Snapshot,
    in_the_way,
)
from .info_file import append_info, cut_info
from .score_writer import ScoreWriter
from .state import load_state, save_state
from .table_file import TableWriter

log = logging.getLogger("sb3_control")
_FIRST_SUMMARY: Tree = {
    "format_version": FORMAT_VERSION,
    "status": "running",
    "episodes": 0,
    "env_steps": 0,
    "wall_seconds": 0.0,
    **dict.fromkeys(("solved_episode", "first_episode_at_threshold", "window_mean")),
}


class RunWriter(Run):
    """This is a run directory that this process alone may write, until ``close``.

    What it must overwrite and cannot make again, it first copies to ``checkpoints/superseded``.
    """

    def __init__(self, path: str | Path, config: Tree | None = None, meta: Tree | None = None) -> None:
        """Claim ``path`` for a new run with this config; without one, reopen the run in it."""
        self.path = path = Path(path).expanduser()
        self.faults = {}
        if config is None:
            super().__init__(path)
        else:
            self._check_free()
        self._scores = ScoreWriter(path / SCORES, path / WAITING, self._keep)
        self.metric_table = TableWriter(path / METRICS, self._keep)
        self.evaluation_table = TableWriter(path / EVALUATIONS, self._keep)
        self._postponed: dict[str, Callable[[], None]] = {}
        self._torn: list[Path] = []
        self._player_logs = {log.stat().st_ino: log for log in path.glob("player*.log") if log.is_file()}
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
                self.summary = _FIRST_SUMMARY | self.summary
        except BaseException:
            self.close()
            raise
        self.log_path = path / LOG
        self.player_log_path = path / PLAYER_LOG
        self.curve_path = path / CURVE
        self.video_path = path / VIDEO
        self.tensorboard_path = path / TENSORBOARD

    def _check_free(self) -> None:
        names = in_the_way(self.path)
        if SUMMARY in names:
            raise UserError(
                f"{self.path} already holds a run. Continue it with resume=, or choose another directory."
            )
        if names:
            raise UserError(f"{self.path} already holds a run's {names[0]}. Choose another directory.")

    def _create(self, config: Tree, meta: Tree) -> None:
        self._check_free()  # Check again, now that nobody else can begin one.
        self.summary = {**_FIRST_SUMMARY, "findings": []}
        self.meta = {}
        self.update_summary(backend=meta.get("backend"), features=config.get("features"))
        self.update_meta(**meta)
        files.write_text(self.path / CONFIG, as_yaml(config))
        self.write_scores([])

    def tidy(self) -> None:
        """Clear away what a killed writer has left."""
        files.remove_partial(self.path)
        files.remove_partial(self.path / CHECKPOINTS)
        while self._torn:
            checkpoint_folder.set_aside(self._torn.pop(0))

    def restore_player_logs(self, error: BaseException) -> None:
        """Put the player logs back as they were before a failed resume.

        A new log that ``error`` names moves to a temporary folder, and the message is changed to match.
        """
        with contextlib.suppress(OSError):
            logs = {log.stat().st_ino: log for log in self.path.glob("player*.log")}
            for log in (logs[inode] for inode in logs.keys() - self._player_logs.keys()):
                if str(log.absolute()) in str(error):
                    moved = shutil.move(log, tempfile.mkdtemp(prefix="sb3_control_"))
                    error.args = (str(error).replace(str(log.absolute()), str(moved)),)
                log.unlink(missing_ok=True)
            for inode in logs.keys() & self._player_logs.keys():
                logs[inode].rename(self._player_logs[inode])

    def write_config(self, config: Tree) -> None:
        with contextlib.suppress(files.Damaged):
            there = self._stored_config()
            if there == config:
                return
            if as_yaml(there).encode() != (self.path / CONFIG).read_bytes():  # The user has added comments.
                self._keep(self.path / CONFIG)
        self._write(CONFIG, partial(files.write_text, text=as_yaml(config)))

    def update_summary(self, **changes: object) -> None:
        self.summary |= changes
        text = json.dumps(self.summary, indent=2) + "\n"
        self._write(SUMMARY, partial(files.write_text, text=text, durable="status" in changes))

    def update_meta(self, **changes: object) -> None:
        self.meta = {"format_version": FORMAT_VERSION} | self.meta | changes
        self._write(META, partial(files.write_text, text=json.dumps(self.meta, indent=2) + "\n"))

    def write_scores(self, rows: Sequence[Episode]) -> None:
        self._scores.write(rows)
        cut_info(self.path / INFO, len(rows), self._keep)

    def append_score(self, row: Episode) -> None:
        self._scores.add(row)

    def append_info(self, episode: int, numbers: Mapping[str, float]) -> None:
        append_info(self.path / INFO, episode, numbers)

    def save_policy(self, which: str, policy: Tree) -> None:
        state = {"format_version": FORMAT_VERSION, **policy}
        self._write(f"{CHECKPOINTS}/{which}.pt", partial(save_state, state=state))

    def keep_policies_unlike(self, env_steps: dict[str, list[int | None]]) -> None:
        """Copy the policies that a checkpoint's will replace.

        ``env_steps`` says when each of those may have been made.
        """
        for which, steps in env_steps.items():
            path = self.path / CHECKPOINTS / f"{which}.pt"
            with contextlib.suppress(files.Damaged):
                if not path.exists() or load_state(path).get("env_steps", -1) in steps:
                    continue
            self._keep(path)

    def _write(self, name: str, write: Callable[[Path], None]) -> None:
        """A file that another program holds is written when the run ends, if not before."""
        if self.faults.pop(name, None):
            self._keep(self.path / name)
        try:
            write(self.path / name)
            self._postponed.pop(name, None)
        except files.Locked as error:
            if name not in self._postponed:
                log.warning("%s Training goes on.", error)
            self._postponed[name] = partial(write, self.path / name)

    @cached_property
    def _superseded(self) -> Path:
        return files.unused(self.path / CHECKPOINTS / "superseded")

    def _keep(self, path: Path) -> None:
        copy = files.unused(self._superseded / path.name)
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        except OSError as error:
            raise UserError(f"Cannot keep a copy of {path}: {error.strerror or error}.") from None
        log.info("The %s that was there is kept as %s.", path.name, copy)

    def save_checkpoint(self, env_steps: int, snapshot: Snapshot, keep: int) -> None:
        """Older ones go only once the new one is whole."""
        checkpoint_folder.write(self.checkpoint_folder(env_steps), snapshot)
        for old in self.checkpoints()[keep:]:
            checkpoint_folder.remove(old)

    def drop_checkpoints(self) -> None:
        """Free the space that resuming needs. The policies stay."""
        for checkpoint in self.checkpoints():
            checkpoint_folder.remove(checkpoint)

    def load_checkpoint(self) -> Snapshot | None:
        """Return the newest intact checkpoint; None if the run never wrote one."""
        self.check_resumable()
        checkpoints = self.checkpoints()
        for index, folder in enumerate(checkpoints):
            try:
                snapshot = checkpoint_folder.read(folder, has_fallback=index + 1 < len(checkpoints))
            except files.Damaged as error:
                raise UserError(f"{error} {self._no_checkpoint()}") from None
            if snapshot:
                self._torn = checkpoints[:index]
                return snapshot
        return None

    def discard(self) -> None:
        """Take back the files of a run that never began."""
        for name in (CONFIG, SCORES, META, LOG, SUMMARY):
            (self.path / name).unlink(missing_ok=True)
        self.close()
        (self.path / LOCK).unlink(missing_ok=True)

    def close(self) -> None:
        tables: list[Callable[[], object]] = [
            self._scores.flush,
            self.metric_table.flush,
            self.evaluation_table.flush,
        ]
        for write in [*tables, *self._postponed.values()]:
            try:
                write()
            except UserError as error:
                log.warning("%s Then resume= brings it up to date.", error)
        self._postponed.clear()
        self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
