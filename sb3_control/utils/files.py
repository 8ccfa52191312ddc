"""Atomic writes, size-limited reads, and protection of the user's files.

A command overwrites an output only if we wrote it and nobody has edited it. A hidden file in each folder
lists the digests of the outputs written there. An edited output is renamed before it is replaced. Any
other existing file belongs to the user, and the command fails.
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
from collections.abc import Callable, Iterator
from pathlib import Path

from ..errors import UserError
from .terminal import say

DIGESTS = ".sb3_control-digests"
ANY_CONTENT = b""
"""``mark`` that matches any content, for file names that only we would choose."""
_MAX_BYTES = 2**30


class Damaged(UserError):
    """Error for a file that is unreadable, or whose content is not what we write."""


class Locked(UserError):
    """Error for a file that another program has locked, as spreadsheets and virus scanners do on Windows."""


@contextlib.contextmanager
def convert_os_error(make_error: Callable[[Path, OSError], UserError], path: Path) -> Iterator[None]:
    """Turn an ``OSError`` into the error that ``cannot_read`` or ``cannot_write`` makes for ``path``."""
    try:
        yield
    except OSError as error:
        raise make_error(path, error) from error


def read_bytes(path: Path, limit: int) -> bytes:
    """Return the content of a regular file of at most ``limit`` bytes."""
    check_size(path, limit)
    with convert_os_error(cannot_read, path):
        return path.read_bytes()


def check_size(path: Path, limit: int) -> None:
    """Raise ``Damaged`` unless ``path`` is a regular file of at most ``limit`` bytes."""
    with convert_os_error(cannot_read, path):
        status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise Damaged(f"{path} is not an ordinary file.")
    if status.st_size > limit:
        raise Damaged(f"{path} is larger than the limit of {limit / 2**20:,.0f} MB.")


def cannot_read(path: Path, error: OSError) -> Damaged:
    return Damaged(f"Cannot read {path}: {error.strerror or error}.")


def unused_path(path: Path) -> Path:
    """Return the first of ``path``, ``path-2``, ``path-3`` and so on that does not exist."""
    names = (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], names) if not os.path.lexists(name))


@contextlib.contextmanager
def atomic_write(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces ``path`` only if the block succeeds.

    :param durable: sync the file to disk, and wait longer for a reader to close ``path``
    """
    temporary = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        if durable:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        try:
            rename(temporary, path, seconds=1.0 if durable else 0.05)
        except PermissionError:  # Windows cannot rename onto an open file, but can write to it.
            shutil.copyfile(temporary, path)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def rename(old: Path, new: Path, seconds: float = 1.0) -> None:
    """Rename a file or folder, retrying for ``seconds``: on Windows, a reader blocks the rename."""
    for _ in range(round(seconds / 0.05)):
        with contextlib.suppress(PermissionError):
            old.replace(new)
            return
        time.sleep(0.05)
    old.replace(new)


def remove_partial(folder: Path) -> None:
    """Delete the temporary files of a killed writer. No other process may be writing to ``folder``."""
    for path in folder.glob(".partial-*"):
        if re.match(r"\.partial-\d+-", path.name):
            with contextlib.suppress(OSError):
                path.unlink()


def cannot_write(path: Path, error: OSError) -> UserError:
    """Return the error for a failed write: ``Locked`` if it was denied although the file is writable."""
    message = f"Cannot write {path}: {error.strerror or error}."
    if isinstance(error, PermissionError) and os.access(path, os.W_OK):
        return Locked(f"{message} Close the program that has it open.")
    return UserError(f"{message} What was saved before is intact.")


def check_writable(path: Path) -> None:
    """Raise a ``UserError`` if ``path`` cannot be written. Call it before computing the content."""
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if os.path.isdir(path) or not folder.is_dir() or not os.access(folder, os.W_OK):  # noqa: PTH112
        raise UserError(f"Cannot write the file {path}.")


def write_text(path: Path, text: str, durable: bool = True) -> None:
    with atomic_write(path, durable) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def append_text(path: Path, text: str) -> None:
    with convert_os_error(cannot_write, path), path.open("a", encoding="utf-8", newline="") as file:
        file.write(text)


def check_output_path(path: Path, mark: bytes | None = None) -> None:
    """Raise a ``UserError`` if ``path`` is unwritable or not ours. Call it before computing the content.

    :param mark: bytes that identify a file as ours although its digest is not listed, as with a copied file
    """
    check_writable(path)
    if not os.path.lexists(path) or _read_digests(path):
        return
    if mark is None or not path.is_file() or mark not in read_bytes(path, _MAX_BYTES):
        raise UserError(f"{path} exists, and sb3_control did not write it. Delete it, or write elsewhere.")


def back_up_if_edited(path: Path, mark: bytes | None = None) -> None:
    """Rename an output that may have been edited to ``NAME.kept.EXT``, so that ``path`` can be replaced."""
    check_output_path(path, mark)
    if not path.exists() or _compute_digest(path) in _read_digests(path):
        return
    suffixes = itertools.chain([".kept"], (f".kept-{number}" for number in itertools.count(2)))
    names = (path.with_stem(path.stem + suffix) for suffix in suffixes)
    kept = next(name for name in names if not os.path.lexists(name))
    with convert_os_error(cannot_write, path):
        rename(path, kept)
    say(f"{path} may have been edited, so it is kept as {kept.name}.")


@contextlib.contextmanager
def writing_output(path: Path, mark: bytes | None = None, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path as ``atomic_write`` does, but back up an edited file and record the digest."""
    with atomic_write(path, durable) as temporary:
        yield temporary
        digest = _compute_digest(temporary)
        if not (path.is_file() and _compute_digest(path) == digest):
            back_up_if_edited(path, mark)
        if digest not in _read_digests(path):
            append_text(path.with_name(DIGESTS), f"{digest} {json.dumps(path.name)}\n")


def write_output(path: Path, content: str | bytes, mark: bytes | None = None) -> None:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with writing_output(path, mark) as temporary:
        temporary.write_bytes(data)


def remove_output(path: Path) -> None:
    """Delete a file if we wrote it and nobody has edited it."""
    if path.is_file() and _compute_digest(path) in _read_digests(path):
        path.unlink()


def _compute_digest(path: Path) -> str:
    with convert_os_error(cannot_read, path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_digests(path: Path) -> set[str]:
    """Return the digests of all versions that we wrote under this name."""
    listing = path.with_name(DIGESTS)
    text = read_bytes(listing, _MAX_BYTES).decode(errors="replace") if listing.exists() else ""
    entries = (line.partition(" ") for line in text.splitlines())
    return {digest for digest, _, name in entries if name == json.dumps(path.name)}
