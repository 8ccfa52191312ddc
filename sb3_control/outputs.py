"""Every command follows one rule: it replaces only what we wrote and nobody has edited.

A hidden file in each folder lists the digest of all that we wrote there. A file of ours that has been edited
is set aside under another name. Any other file is somebody's, and the command is refused.
"""

import contextlib
import hashlib
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path

from . import files
from .errors import UserError
from .terminal import say

DIGESTS = ".sb3_control-digests"
ANY = b""
"""This is the mark for a name that only we would choose."""
_MOST_BYTES = 2**30


def check(path: Path, mark: bytes | None = None) -> None:
    """Refuse a path before the work that would fill it.

    :param mark: bytes by which a file that is not listed, as one that was copied, is known to be of ours
    """
    files.check_writable(path)
    if not os.path.lexists(path) or _digests(path):
        return
    if mark is None or not path.is_file() or mark not in files.read_bytes(path, _MOST_BYTES):
        raise UserError(f"{path} exists, and sb3_control did not write it. Delete it, or write elsewhere.")


def make_room(path: Path, mark: bytes | None = None) -> None:
    """Afterwards ``path`` may be replaced."""
    check(path, mark)
    if not path.exists() or _digest(path) in _digests(path):
        return
    endings = itertools.chain([".kept"], (f".kept-{number}" for number in itertools.count(2)))
    names = (path.with_stem(path.stem + ending) for ending in endings)
    kept = next(name for name in names if not os.path.lexists(name))
    try:
        files.rename(path, kept)
    except OSError as error:
        raise files.cannot_write(path, error) from error
    say(f"{path} may have been edited, so it is kept as {kept.name}.")


@contextlib.contextmanager
def writing(path: Path, mark: bytes | None = None, durable: bool = True) -> Iterator[Path]:
    """Do as ``files.replacing`` does, under the rule."""
    with files.replacing(path, durable) as partial:
        yield partial
        digest = _digest(partial)
        if not (path.is_file() and _digest(path) == digest):
            make_room(path, mark)
        if digest not in _digests(path):
            files.append_text(path.with_name(DIGESTS), f"{digest} {json.dumps(path.name)}\n")


def write(path: Path, content: str | bytes, mark: bytes | None = None) -> None:
    with writing(path, mark) as partial:
        partial.write_bytes(
            content.encode(errors="backslashreplace") if isinstance(content, str) else content
        )


def remove(path: Path) -> None:
    """Delete a file, if it is ours and nobody has edited it."""
    if path.is_file() and _digest(path) in _digests(path):
        path.unlink()


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise files.cannot_read(path, error) from None


def _digests(path: Path) -> set[str]:
    """Return the digest of each version that we wrote under this name."""
    listing = path.with_name(DIGESTS)
    text = files.read_bytes(listing, _MOST_BYTES).decode(errors="replace") if listing.exists() else ""
    entries = (line.partition(" ") for line in text.splitlines())
    return {digest for digest, _, name in entries if name == json.dumps(path.name)}
