"""Files that are whole or absent."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from .errors import UserError


class Damaged(UserError):
    """A file exists, but cannot be what we wrote."""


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
        _replace(partial, path)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _replace(partial: Path, path: Path) -> None:
    for _ in range(20):
        with contextlib.suppress(PermissionError):  # on Windows, while someone reads the file
            partial.replace(path)
            return
        time.sleep(0.05)
    partial.replace(path)


def remove_partial(folder: Path) -> None:
    """Delete what a killed writer left of its files. No other may be writing there."""
    for path in folder.glob(".partial-*"):
        path.unlink(missing_ok=True)


def cannot_write(path: Path, error: OSError) -> UserError:
    return UserError(f"Cannot write {path}: {error.strerror or error}. What was saved before is intact.")


def check_writable(path: Path) -> None:
    """Refuse an output path before the work that would fill it."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UserError(f"Cannot write the file {path}.")


def write_text(path: Path, text: str, durable: bool = True) -> None:
    with replacing(path, durable) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
