"""This module writes files whole or not at all, and reads them within a limit."""

import contextlib
import itertools
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from .errors import UserError


class Damaged(UserError):
    """A file exists, but cannot be what we wrote."""


class Locked(UserError):
    """Another program holds a file, as a spreadsheet or a virus scanner does on Windows."""


def read_bytes(path: Path, limit: int) -> bytes:
    """Return the content of an ordinary file of at most ``limit`` bytes."""
    check_size(path, limit)
    try:
        return path.read_bytes()
    except OSError as error:
        raise cannot_read(path, error) from None


def check_size(path: Path, limit: int) -> None:
    try:
        facts = path.stat()
    except OSError as error:
        raise cannot_read(path, error) from None
    if not stat.S_ISREG(facts.st_mode):
        raise Damaged(f"{path} is not an ordinary file.")
    if facts.st_size > limit:
        raise Damaged(f"{path} is larger than the limit of {limit / 2**20:,.0f} MB.")


def cannot_read(path: Path, error: OSError) -> Damaged:
    return Damaged(f"Cannot read {path}: {error.strerror or error}.")


def unused(path: Path) -> Path:
    """Return ``path``, or else the first of ``path-2``, ``path-3`` and so on that does not exist."""
    names = (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], names) if not os.path.lexists(name))


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of ``path`` only if the block succeeds."""
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        try:
            rename(partial, path, seconds=1.0 if durable else 0.05)
        except PermissionError:  # Windows renames nothing onto an open file, but a reader lets us write
            shutil.copyfile(partial, path)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def rename(old: Path, new: Path, seconds: float = 1.0) -> None:
    """Wait so long for a reader, who on Windows is in the way."""
    for _ in range(round(seconds / 0.05)):
        with contextlib.suppress(PermissionError):
            old.replace(new)
            return
        time.sleep(0.05)
    old.replace(new)


def remove_partial(folder: Path) -> None:
    """Delete what a killed writer left of its files. No other may be writing there."""
    for path in folder.glob(".partial-*"):
        if re.match(r"\.partial-\d+-", path.name):
            with contextlib.suppress(OSError):
                path.unlink()


def cannot_write(path: Path, error: OSError) -> UserError:
    message = f"Cannot write {path}: {error.strerror or error}."
    if isinstance(error, PermissionError) and os.access(path, os.W_OK):
        return Locked(f"{message} Close the program that has it open.")
    return UserError(f"{message} What was saved before is intact.")


def check_writable(path: Path) -> None:
    """Refuse an output path before the work that would fill it."""
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if os.path.isdir(path) or not folder.is_dir() or not os.access(folder, os.W_OK):  # noqa: PTH112
        raise UserError(f"Cannot write the file {path}.")


def write_text(path: Path, text: str, durable: bool = True) -> None:
    with replacing(path, durable) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def append_text(path: Path, text: str) -> None:
    try:
        with path.open("a", encoding="utf-8", newline="") as file:
            file.write(text)
    except OSError as error:
        raise cannot_write(path, error) from error
