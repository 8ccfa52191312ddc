"""State files and JSON files of a run.

State files hold tensors, arrays and plain values, and load without running code. The JSON files are
``meta.json`` and ``summary.json``, which includes the findings.
"""

import io
import json
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from ..config.fields import Tree
from ..config.yaml_file import MAX_BYTES, MAX_DEPTH
from ..errors import UserError
from ..utils.files import Damaged, atomic_write, cannot_read, check_size, read_bytes

_ARRAY_KEY = "__numpy__"
MAX_STATE_BYTES = 2 * 2**30


def save_state(path: Path, state: Tree) -> None:
    """Write ``state`` atomically."""
    data = serialize_state(state)
    with atomic_write(path) as temporary:
        temporary.write_bytes(data)


def serialize_state(state: Tree) -> bytes:
    """Return a ``.pt`` file, with NumPy values converted so that Torch's ``weights_only`` can load it."""
    import torch

    def encode(value: object) -> object:
        if isinstance(value, np.ndarray):
            return {_ARRAY_KEY: torch.from_numpy(value.copy())}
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
    return buffer.getvalue()


def load_state(path: Path) -> Tree:
    """Load a file written by ``save_state`` onto the CPU. Raise ``Damaged`` for any other content."""
    import torch

    check_size(path, MAX_STATE_BYTES)
    check_archive(path)
    try:
        state = _decode(torch.load(path, map_location="cpu", weights_only=True), {})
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
        raise Damaged(f"{path} holds something other than tensors and plain values, so it is not loaded.")
    return state


def _decode(value: object, memo: dict[int, object]) -> object:
    """Restore the NumPy arrays in a loaded state.

    :param memo: decoded containers by id, since a pickle may refer to one any number of times
    """
    if not isinstance(value, dict | list | tuple):
        return value
    if id(value) in memo:
        return memo[id(value)]
    if not isinstance(value, dict):
        memo[id(value)] = type(value)(_decode(item, memo) for item in value)
    elif _ARRAY_KEY in value:
        memo[id(value)] = value[_ARRAY_KEY].numpy()
    else:
        memo[id(value)] = {key: _decode(item, memo) for key, item in value.items()}
    return memo[id(value)]


def check_archive(path: Path) -> None:
    """Verify the checksums of a .pt or .npz file. Torch would load corrupted data without an error."""
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            if unpacked > max(path.stat().st_size, 100 * 2**20):  # Our files are uncompressed.
                raise Damaged(f"{path} would unpack to more than the limit of 100 MB.")
            intact = archive.testzip() is None
    except PermissionError as error:
        raise cannot_read(path, error) from None
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError):
        intact = False
    if not intact:
        raise Damaged(f"{path} is damaged.")


class _JsonSchema(BaseModel):
    """Types of the JSON entries that we compute with. All are optional, and others are allowed."""

    model_config = ConfigDict(strict=True)

    status: str = ""
    episodes: float = 0
    env_steps: float = 0
    wall_seconds: float = 0
    solved_episode: float | None = None
    first_episode_at_threshold: float | None = None
    window_mean: float | None = None
    non_finite_lives: int = 0
    non_finite_values: int = 0
    findings: list[object] = []
    variables: Tree = {}
    wandb_id: str = ""
    wandb_step: int = 0
    wandb_episode: int = 0
    wandb_unsent: list[object] = []


def read_json(path: Path) -> Tree:
    """Read ``summary.json`` or ``meta.json``, checking its size, nesting depth and entry types."""
    too_deep = Damaged(f"{path} nests deeper than the limit of {MAX_DEPTH} levels.")
    try:
        values = json.loads(read_bytes(path, MAX_BYTES))
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Damaged(f"Cannot read {path}: {error}.") from None
    if not isinstance(values, dict):
        raise Damaged(f"{path} holds no named values.")
    if _compute_depth(values) > MAX_DEPTH:
        raise too_deep
    try:
        _JsonSchema.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise Damaged(f"{path} has {problem['input']!r:.40} for {problem['loc'][0]}.") from None
    return values


def _compute_depth(values: Tree) -> int:
    """Return the number of nested levels. Pydantic has only fixed limits, far above ``MAX_DEPTH``."""
    depth = 0
    level: list[object] = [values]
    while level := [item for item in level if isinstance(item, dict | list)]:
        level = [inner for item in level for inner in (item.values() if isinstance(item, dict) else item)]
        depth += 1
    return depth


class Finding(NamedTuple):
    """Problem diagnosed in a run. The message gives the evidence, then what to change."""

    code: str
    episode: int
    message: str

    def __str__(self) -> str:
        return f"{self.code}, at episode {self.episode}: {self.message}"


def get_findings(summary: Tree) -> list[Finding]:
    """Return the findings stored in a summary, skipping entries that are not dicts."""
    entries = (entry for entry in summary.get("findings", ()) if isinstance(entry, dict))
    return [Finding(str(e.get("code")), e.get("episode", 0), str(e.get("message"))) for e in entries]
