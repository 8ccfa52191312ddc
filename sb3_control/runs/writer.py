"""Writes a run directory, so that a kill at any moment leaves one that opens."""

import json
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import filelock
import numpy as np
import yaml

from .. import files
from ..config.tree import Tree
from ..errors import UserError
from ..scoring import Episode
from .directory import (
    CHECKPOINTS,
    CONFIG,
    CURVE,
    FORMAT_VERSION,
    LOCK,
    LOG,
    META,
    PLAYER_LOG,
    REPLAY,
    SCORES,
    STATE,
    SUMMARY,
    TENSORBOARD,
    VIDEO,
    Run,
    Snapshot,
    holds_run,
)
from .state import check_archive, load_state, save_state

log = logging.getLogger("sb3_control")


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

    def update_summary(self, **changes: object) -> None:
        self.summary |= changes
        text = json.dumps(self.summary, indent=2) + "\n"
        files.write_text(self.path / SUMMARY, text, durable="status" in changes)

    def update_meta(self, **changes: object) -> None:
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
        save_state(self.path / CHECKPOINTS / f"{which}.pt", {"format_version": FORMAT_VERSION, **policy})

    def save_checkpoint(self, env_steps: int, snapshot: Snapshot, keep: int) -> None:
        """The checkpoint appears whole, by one rename. Older ones go only after that."""
        folder = self.path / CHECKPOINTS
        partial, final = folder / ".partial", folder / f"step-{env_steps:012d}"
        try:
            shutil.rmtree(partial, ignore_errors=True)
            save_state(partial / STATE, {"format_version": FORMAT_VERSION, **snapshot.state})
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
                state, has_replay = load_state(folder / STATE), (folder / REPLAY).exists()
            except files.Damaged as error:
                log.warning("%s Trying the checkpoint before it.", error)
                continue
            try:
                if has_replay:
                    check_archive(folder / REPLAY)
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
