"""Files that are whole or absent, and state that loads without running code."""

import contextlib
import io
import os
import pickle
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .errors import UserError

_ARRAY = "__numpy__"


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


def save_state(path: Path, state: dict[str, Any]) -> None:
    """Write tensors, arrays and plain values."""
    import torch

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return {_ARRAY: torch.from_numpy(value.copy())}
        if isinstance(value, dict):
            return {key: encode(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(encode, value))
        return value.item() if isinstance(value, np.generic) else value

    buffer = io.BytesIO()  # torch would report a full disk as a RuntimeError
    torch.save(encode(state), buffer)
    with replacing(path) as partial:
        partial.write_bytes(buffer.getbuffer())


def load_state(path: Path) -> dict[str, Any]:
    import torch

    def decode(value: Any) -> Any:
        if isinstance(value, dict):
            return (
                value[_ARRAY].numpy()
                if _ARRAY in value
                else {key: decode(item) for key, item in value.items()}
            )
        return type(value)(map(decode, value)) if isinstance(value, list | tuple) else value

    check_archive(path)
    try:
        return dict(decode(torch.load(path, map_location="cpu", weights_only=True)))
    except (pickle.UnpicklingError, RuntimeError, TypeError, ValueError, AttributeError, EOFError) as error:
        raise Damaged(
            f"{path} holds something other than tensors and plain values, so it stays shut."
        ) from error


def check_archive(path: Path) -> None:
    """Verify the checksums of a .pt or .npz file. Torch itself would load flipped bits."""
    try:
        with zipfile.ZipFile(path) as archive:
            intact = archive.testzip() is None
    except (OSError, zipfile.BadZipFile, EOFError, ValueError, RuntimeError):
        intact = False
    if not intact:
        raise Damaged(f"{path} is damaged.")
