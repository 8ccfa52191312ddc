"""A checkpoint is a folder with a state and a replay buffer. It may hold the user's files too."""

import contextlib
import logging
import shutil
from pathlib import Path

import numpy as np

from .. import files
from . import migrate
from .directory import FORMAT_VERSION, REPLAY, STATE, Snapshot
from .state import check_archive, load_state, save_state

log = logging.getLogger("sb3_control")


def write(folder: Path, snapshot: Snapshot) -> None:
    """The folder appears whole, by one rename."""
    partial = folder.with_name(".partial")
    try:
        shutil.rmtree(partial, ignore_errors=True)
        save_state(partial / STATE, {"format_version": FORMAT_VERSION, **snapshot.state})
        if snapshot.replay is not None:
            with files.replacing(partial / REPLAY) as path:
                np.savez(path, allow_pickle=False, **snapshot.replay)
        if folder.exists():
            set_aside(folder)
        files.rename(partial, folder)
    except OSError as error:
        raise files.cannot_write(folder, error) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def read(folder: Path, has_fallback: bool) -> Snapshot | None:
    """Return None if it is torn. A state without its buffer will do where there is no other."""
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


def remove(folder: Path) -> None:
    """Only our own files go. One that another program holds waits for the next time."""
    if not folder.is_symlink():
        with contextlib.suppress(OSError):
            (folder / STATE).unlink(missing_ok=True)
            (folder / REPLAY).unlink(missing_ok=True)
            folder.rmdir()


def set_aside(folder: Path) -> None:
    try:
        files.rename(folder, files.unused(folder.with_name("damaged")))
    except OSError as error:
        raise files.cannot_write(folder, error) from error
