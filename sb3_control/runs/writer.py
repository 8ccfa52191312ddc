"""Writing of a run directory, such that it can be opened after a kill at any moment.

A checkpoint is a folder with a state file and a replay buffer. It may also hold the user's files.
"""

import contextlib
import json
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Self

import filelock
import numpy as np

from .. import __version__
from ..config.fields import Tree
from ..config.yaml_file import to_yaml
from ..errors import UserError
from ..scoring.episodes import Episode
from ..utils import files
from ..utils.terminal import log
from . import directory, migrate
from .directory import CHECKPOINTS, CONFIG, FORMAT_VERSION, META, REPLAY, STATE, SUMMARY, Run, Snapshot
from .storage import check_archive, load_state, save_state
from .tables import ScoreWriter, TableWriter, append_info, truncate_info

_PACKAGES = ("stable-baselines3", "torch", "gymnasium", "numpy", "numba", "hydra-core", "wandb")
_INITIAL_SUMMARY: Tree = {
    "format_version": FORMAT_VERSION,
    "status": "running",
    "episodes": 0,
    "env_steps": 0,
    "wall_seconds": 0.0,
    **dict.fromkeys(("solved_episode", "first_episode_at_threshold", "window_mean")),
}
_RESULTS = (
    *(CHECKPOINTS, directory.SCORES, directory.PENDING_SCORES, directory.INFO, directory.METRICS),
    *(directory.EVALUATIONS, directory.CURVE, directory.TENSORBOARD, "wandb"),
)
"""Files that belong to one behavior."""
_LEARNER_KEYS = ("behavior", "network", "num_agents", "device", "wandb")
_RUN_KEYS = ("backend", "algo", "env", "features", "wall_seconds")


def get_provenance(arguments: Sequence[str] | None = None) -> Tree:
    """Return the start time, arguments, platform and code versions of a run.

    :param arguments: arguments that started the run, by default those of the command line
    """
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "arguments": sys.argv[1:] if arguments is None else list(arguments),
        "platform": platform.platform(),
        "versions": {
            "python": platform.python_version(),
            "sb3_control": __version__,
            **{name: version(name) for name in _PACKAGES},
        },
        "git_commit": _get_commit(),
    }


def _get_commit() -> str | None:
    """Return the commit of this code's checkout, or else of the working directory; ``-dirty`` if edited."""
    checkout = Path(__file__).parents[2]
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        folder = checkout if (checkout / ".git").exists() else None
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=5)
        return result.stdout.strip() or None
    except (OSError, subprocess.TimeoutExpired):
        return None


def _write_checkpoint(folder: Path, snapshot: Snapshot) -> None:
    """Write a checkpoint atomically, by renaming a temporary folder."""
    temporary = folder.with_name(".partial")
    try:
        shutil.rmtree(temporary, ignore_errors=True)
        save_state(temporary / STATE, {"format_version": FORMAT_VERSION, **snapshot.state})
        if snapshot.replay is not None:
            with files.atomic_write(temporary / REPLAY) as path:
                np.savez(path, allow_pickle=False, **snapshot.replay)
        if folder.exists():
            _set_aside(folder)
        files.rename(temporary, folder)
    except OSError as error:
        raise files.cannot_write(folder, error) from error
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _read_checkpoint(folder: Path, has_fallback: bool) -> Snapshot | None:
    """Load a checkpoint, or return None if it is damaged and an older one can be tried.

    Without a fallback, a damaged replay buffer is left out, and a damaged state raises ``Damaged``.
    """
    try:
        state = migrate.checkpoint(load_state(folder / STATE))
    except files.Damaged as error:
        if not has_fallback:
            raise
        log.warning("%s Trying the checkpoint before it.", error)
        return None
    if not (folder / REPLAY).is_file():
        return Snapshot(state, None)
    try:
        check_archive(folder / REPLAY)
    except files.Damaged as error:
        log.warning("%s", error)
        return None if has_fallback else Snapshot(state, None)
    return Snapshot(state, np.load(folder / REPLAY))


def _remove_checkpoint(folder: Path) -> None:
    """Delete a checkpoint, but not the user's files in it. A locked file is left for the next call."""
    if not folder.is_symlink():
        with contextlib.suppress(OSError):
            (folder / STATE).unlink(missing_ok=True)
            (folder / REPLAY).unlink(missing_ok=True)
            folder.rmdir()


def _set_aside(folder: Path) -> None:
    """Rename a checkpoint folder to ``damaged``, or ``damaged-N`` if that exists."""
    with files.convert_os_error(files.cannot_write, folder):
        files.rename(folder, files.unused_path(folder.with_name("damaged")))


class RunWriter(Run):
    """Run directory that only this process may write to, until ``close``.

    A file that must be overwritten and cannot be recreated is first copied to ``checkpoints/superseded``.

    :param config: config of a new run to create in ``path``; None reopens the run that is there
    :param meta: entries for the ``meta.json`` of a new run
    """

    def __init__(self, path: str | Path, config: Tree | None = None, meta: Tree | None = None) -> None:
        self.path = path = Path(path).expanduser()
        self.faults = {}
        if config is None:
            super().__init__(path)
        else:
            self._check_no_conflicts()
        self._scores = ScoreWriter(path / directory.SCORES, path / directory.PENDING_SCORES, self._back_up)
        self.metric_table = TableWriter(path / directory.METRICS, self._back_up)
        self.evaluation_table = TableWriter(path / directory.EVALUATIONS, self._back_up)
        self._postponed: dict[str, Callable[[], None]] = {}
        self._damaged_checkpoints: list[Path] = []
        # Keyed by inode, to recognize a log after it has been renamed.
        self._player_logs = {file.stat().st_ino: file for file in path.glob("player*.log") if file.is_file()}
        self._lock = filelock.FileLock(path / directory.LOCK, timeout=0)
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
                self.summary = _INITIAL_SUMMARY | self.summary
        except BaseException:
            self.close()
            raise
        self.log_path = path / directory.LOG
        self.player_log_path = path / directory.PLAYER_LOG
        self.curve_path = path / directory.CURVE
        self.video_path = path / directory.VIDEO
        self.tensorboard_path = path / directory.TENSORBOARD

    def _check_no_conflicts(self) -> None:
        names = directory.find_conflicts(self.path)
        if SUMMARY in names:
            raise UserError(
                f"{self.path} already holds a run. Continue it with resume=, or choose another directory."
            )
        if names:
            raise UserError(f"{self.path} already holds a run's {names[0]}. Choose another directory.")

    def _create(self, config: Tree, meta: Tree) -> None:
        self._check_no_conflicts()  # Check again, now that we hold the lock.
        self.summary = {**_INITIAL_SUMMARY, "findings": []}
        self.meta = {}
        self.update_summary(backend=meta.get("backend"), features=config.get("features"))
        self.update_meta(**meta)
        files.write_text(self.path / CONFIG, to_yaml(config))
        self.write_scores([])

    def tidy(self) -> None:
        """Delete a killed writer's temporary files, and set aside the checkpoints that failed to load."""
        files.remove_partial(self.path)
        files.remove_partial(self.path / CHECKPOINTS)
        while self._damaged_checkpoints:
            _set_aside(self._damaged_checkpoints.pop(0))

    def restore_player_logs(self, error: BaseException) -> None:
        """Restore the player logs to their state before a failed resume.

        A new log that ``error`` mentions moves to a temporary folder, and the message is updated to match.
        """
        with contextlib.suppress(OSError):
            logs = {file.stat().st_ino: file for file in self.path.glob("player*.log")}
            for file in (logs[inode] for inode in logs.keys() - self._player_logs.keys()):
                if str(file.absolute()) in str(error):
                    moved = shutil.move(file, tempfile.mkdtemp(prefix="sb3_control_"))
                    error.args = (str(error).replace(str(file.absolute()), str(moved)),)
                file.unlink(missing_ok=True)
            for inode in logs.keys() & self._player_logs.keys():
                logs[inode].rename(self._player_logs[inode])

    def write_config(self, config: Tree) -> None:
        with contextlib.suppress(files.Damaged):
            stored = self._read_config()
            if stored == config:
                return
            if to_yaml(stored).encode() != (self.path / CONFIG).read_bytes():  # The user has added comments.
                self._back_up(self.path / CONFIG)
        self._write(CONFIG, partial(files.write_text, text=to_yaml(config)))

    def update_summary(self, **changes: object) -> None:
        self.summary |= changes
        text = json.dumps(self.summary, indent=2) + "\n"
        self._write(SUMMARY, partial(files.write_text, text=text, durable="status" in changes))

    def update_meta(self, **changes: object) -> None:
        self.meta = {"format_version": FORMAT_VERSION} | self.meta | changes
        self._write(META, partial(files.write_text, text=json.dumps(self.meta, indent=2) + "\n"))

    def write_scores(self, rows: Sequence[Episode]) -> None:
        """Replace all scores, and drop the ``info`` rows of later episodes."""
        self._scores.write(rows)
        truncate_info(self.path / directory.INFO, len(rows), self._back_up)

    def append_score(self, row: Episode) -> None:
        self._scores.add(row)

    def append_info(self, episode: int, numbers: Mapping[str, float]) -> None:
        append_info(self.path / directory.INFO, episode, numbers)

    def save_policy(self, which: str, policy: Tree) -> None:
        state = {"format_version": FORMAT_VERSION, **policy}
        self._write(f"{CHECKPOINTS}/{which}.pt", partial(save_state, state=state))

    def back_up_other_policies(self, env_steps: dict[str, list[int | None]]) -> None:
        """Back up the saved policies that differ from those of the checkpoint being resumed.

        :param env_steps: for ``best`` and ``last``, the step counts that the checkpoint's policy may have
        """
        for which, steps in env_steps.items():
            path = self.path / CHECKPOINTS / f"{which}.pt"
            with contextlib.suppress(files.Damaged):
                if not path.exists() or load_state(path).get("env_steps", -1) in steps:
                    continue
            self._back_up(path)

    def _write(self, name: str, write: Callable[[Path], None]) -> None:
        """Write a file, first backing it up if it was unreadable.

        If it is locked, the write is postponed until the next one or until ``close``.
        """
        if self.faults.pop(name, None):
            self._back_up(self.path / name)
        try:
            write(self.path / name)
            self._postponed.pop(name, None)
        except files.Locked as error:
            if name not in self._postponed:
                log.warning("%s Training goes on.", error)
            self._postponed[name] = partial(write, self.path / name)

    @cached_property
    def _backup_dir(self) -> Path:
        return files.unused_path(self.path / CHECKPOINTS / "superseded")

    def _back_up(self, path: Path) -> None:
        copy = files.unused_path(self._backup_dir / path.name)
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        except OSError as error:
            raise UserError(f"Cannot keep a copy of {path}: {error.strerror or error}.") from None
        log.info("The %s that was there is kept as %s.", path.name, copy)

    def save_checkpoint(self, env_steps: int, snapshot: Snapshot, keep: int) -> None:
        """Write a checkpoint, and only then delete all but the newest ``keep``."""
        _write_checkpoint(self.checkpoint_folder(env_steps), snapshot)
        for old in self.checkpoints()[keep:]:
            _remove_checkpoint(old)

    def drop_checkpoints(self) -> None:
        """Delete all checkpoints to free disk space. The policies stay."""
        for checkpoint in self.checkpoints():
            _remove_checkpoint(checkpoint)

    def load_checkpoint(self) -> Snapshot | None:
        """Return the newest intact checkpoint, or None if the run never wrote one."""
        self.check_resumable()
        checkpoints = self.checkpoints()
        for index, folder in enumerate(checkpoints):
            try:
                snapshot = _read_checkpoint(folder, has_fallback=index + 1 < len(checkpoints))
            except files.Damaged as error:
                raise UserError(f"{error} {self._no_checkpoint_error()}") from None
            if snapshot:
                self._damaged_checkpoints = checkpoints[:index]
                return snapshot
        return None

    def move_to_behavior(self, config: Tree) -> None:
        """Move what the run's only behavior has learned to a run of its own, with this config.

        ``meta.json`` names the behavior until the end, so a move that was killed can be repeated.
        """
        path = self.behavior_path(self.meta["behavior"])
        with files.convert_os_error(files.cannot_write, path):
            path.mkdir(parents=True, exist_ok=True)
            if not (path / CONFIG).exists():
                files.write_text(
                    path / SUMMARY, json.dumps(self.summary | {"status": "interrupted"}, indent=2)
                )
                files.write_text(path / META, json.dumps(self.meta, indent=2))
                files.write_text(path / CONFIG, to_yaml(config))
            for name in _RESULTS:
                if (self.path / name).exists():
                    files.rename(self.path / name, path / name)
        self.meta = {key: value for key, value in self.meta.items() if not key.startswith(_LEARNER_KEYS)}
        self.summary = _INITIAL_SUMMARY | {key: self.summary.get(key) for key in _RUN_KEYS}
        self.update_meta()
        self.update_summary()

    def discard(self) -> None:
        """Delete the files of a run that never started, and close it."""
        for name in (CONFIG, directory.SCORES, META, directory.LOG, SUMMARY):
            (self.path / name).unlink(missing_ok=True)
        self.close()
        (self.path / directory.LOCK).unlink(missing_ok=True)

    def close(self) -> None:
        """Retry the postponed writes, and release the lock."""
        tables = (self._scores, self.metric_table, self.evaluation_table)
        for write in [*(table.flush for table in tables), *self._postponed.values()]:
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
