"""This module keeps tensors, arrays and plain values in files that load without running code."""

import io
import pickle
import zipfile
import zlib
from pathlib import Path

import numpy as np

from ..config.tree import Tree
from ..errors import UserError
from ..files import Damaged, cannot_read, check_size, replacing

_ARRAY = "__numpy__"
MAX_BYTES = 2 * 2**30


def save_state(path: Path, state: Tree) -> None:
    import torch

    def encode(value: object) -> object:
        if isinstance(value, np.ndarray):
            return {_ARRAY: torch.from_numpy(value.copy())}
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, dict):
            return {encode(key): encode(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(encode, value))
        if isinstance(value, tuple):
            return tuple(map(encode, value))
        if isinstance(value, torch.Tensor | torch.dtype | int | float | str | bytes | None):
            return value
        raise UserError(
            f"A checkpoint cannot hold a {type(value).__name__}. "
            "get_state must give numbers, text, arrays, tensors, and lists and dicts of those."
        )

    buffer = io.BytesIO()  # Torch would report a full disk as a RuntimeError.
    torch.save(encode(state), buffer)
    with replacing(path) as partial:
        partial.write_bytes(buffer.getbuffer())


def load_state(path: Path) -> Tree:
    import torch

    check_size(path, MAX_BYTES)
    check_archive(path)
    try:
        state = _decoded(torch.load(path, map_location="cpu", weights_only=True), {})
    except (
        pickle.UnpicklingError,
        RuntimeError,
        TypeError,
        ValueError,
        AttributeError,
        EOFError,
        LookupError,
    ):
        state = None
    if not isinstance(state, dict):
        raise Damaged(f"{path} holds something other than tensors and plain values, so it stays shut.")
    return state


def _decoded(value: object, done: dict[int, object]) -> object:
    """``done`` holds the containers already decoded, which a pickle may name any number of times."""
    if not isinstance(value, dict | list | tuple):
        return value
    if id(value) in done:
        return done[id(value)]
    if not isinstance(value, dict):
        done[id(value)] = type(value)(_decoded(item, done) for item in value)
    elif _ARRAY in value:
        done[id(value)] = value[_ARRAY].numpy()
    else:
        done[id(value)] = {key: _decoded(item, done) for key, item in value.items()}
    return done[id(value)]


def check_archive(path: Path) -> None:
    """Verify the checksums of a .pt or .npz file. Torch itself would load flipped bits."""
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            if unpacked > max(path.stat().st_size, 100 * 2**20):  # We compress nothing.
                raise Damaged(f"{path} would unpack to more than the limit of 100 MB.")
            intact = archive.testzip() is None
    except PermissionError as error:
        raise cannot_read(path, error) from None
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError):
        intact = False
    if not intact:
        raise Damaged(f"{path} is damaged.")
