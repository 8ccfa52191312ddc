"""Every command follows one rule: it replaces only what we wrote and nobody has edited.

A hidden file in each folder lists the digest of all that we wrote there. A file of ours that has been edited
is set aside under another name. Any other file is somebody's, and the command is refused.
"""

import contextlib
import hashlib
import itertools
import json
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from ..errors import UserError
from .terminal import say

# MERGED: This module writes files whole or not at all, and reads them within a limit.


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


# MERGED: Every command follows one rule: it replaces only what we wrote and nobody has edited.
# MERGED:
# MERGED: A hidden file in each folder lists the digest of all that we wrote there. A file of ours that h
# MERGED: is set aside under another name. Any other file is somebody's, and the command is refused.

DIGESTS = ".sb3_control-digests"
ANY = b""
"""This is the mark for a name that only we would choose."""
_MOST_BYTES = 2**30


def check_output_path(path: Path, mark: bytes | None = None) -> None:
    """Refuse a path before the work that would fill it.

    :param mark: bytes by which a file that is not listed, as one that was copied, is known to be of ours
    """
    check_writable(path)
    if not os.path.lexists(path) or _digests(path):
        return
    if mark is None or not path.is_file() or mark not in read_bytes(path, _MOST_BYTES):
        raise UserError(f"{path} exists, and sb3_control did not write it. Delete it, or write elsewhere.")


def back_up_if_edited(path: Path, mark: bytes | None = None) -> None:
    """Afterwards ``path`` may be replaced."""
    check_output_path(path, mark)
    if not path.exists() or _digest(path) in _digests(path):
        return
    endings = itertools.chain([".kept"], (f".kept-{number}" for number in itertools.count(2)))
    names = (path.with_stem(path.stem + ending) for ending in endings)
    kept = next(name for name in names if not os.path.lexists(name))
    try:
        rename(path, kept)
    except OSError as error:
        raise cannot_write(path, error) from error
    say(f"{path} may have been edited, so it is kept as {kept.name}.")


@contextlib.contextmanager
def writing_output(path: Path, mark: bytes | None = None, durable: bool = True) -> Iterator[Path]:
    """Do as ``files.replacing`` does, under the rule."""
    with replacing(path, durable) as partial:
        yield partial
        digest = _digest(partial)
        if not (path.is_file() and _digest(path) == digest):
            back_up_if_edited(path, mark)
        if digest not in _digests(path):
            append_text(path.with_name(DIGESTS), f"{digest} {json.dumps(path.name)}\n")


def write_output(path: Path, content: str | bytes, mark: bytes | None = None) -> None:
    with writing_output(path, mark) as partial:
        partial.write_bytes(
            content.encode(errors="backslashreplace") if isinstance(content, str) else content
        )


def remove_output(path: Path) -> None:
    """Delete a file, if it is ours and nobody has edited it."""
    if path.is_file() and _digest(path) in _digests(path):
        path.unlink()


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise cannot_read(path, error) from None


def _digests(path: Path) -> set[str]:
    """Return the digest of each version that we wrote under this name."""
    listing = path.with_name(DIGESTS)
    text = read_bytes(listing, _MOST_BYTES).decode(errors="replace") if listing.exists() else ""
    entries = (line.partition(" ") for line in text.splitlines())
    return {digest for digest, _, name in entries if name == json.dumps(path.name)}
