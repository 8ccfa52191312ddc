"""This module finds and reads the file of ``VecNormalize.save`` that goes with a model."""

import contextlib
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Space, flatdim, flatten_space
from stable_baselines3.common.vec_env import VecNormalize

from ... import files
from ...errors import UserError
from ...runs.state import MAX_BYTES
from ...terminal import say
from ...wrappers import AgentSpec, Array
from .sb3_pickles import unpickle

_WAYS_OUT = "Give normalizer=FILE, or normalizer=none if it saw raw observations."


class LastSeen(NamedTuple):
    """A zip holds its model's last observations, which tell whether it had a ``VecNormalize``."""

    obs: Any
    original: Any
    """With one, these are the raw ones. Without, they are None, or off-policy those of the step before."""
    is_off_policy: bool

    def were_normalized(self, space: Space[Any]) -> bool | None:
        """Return None if the zip does not tell."""
        if self.obs is None or self.original is None:
            return None if self.obs is None else False
        obs, original = _rows(self.obs), _rows(self.original)
        if np.array_equal(obs, original):
            return False
        if not self.is_off_policy or obs.shape != original.shape or obs.dtype != original.dtype:
            return True
        box = flatten_space(space)
        if isinstance(space, Box) and isinstance(box, Box):
            inside = [bool(((box.low <= rows) & (rows <= box.high)).all()) for rows in (obs, original)]
            if inside == [False, True]:
                return True
        return True if _are_in_line(obs, original) else None

    def come_from(self, normalizer: VecNormalize) -> bool:
        if self.obs is None or not normalizer.norm_obs:
            return True
        obs, original = _rows(self.obs), _rows(self.original)
        error = np.abs(_rows(normalizer.normalize_obs(self.original)) - obs).mean()
        return bool(error < min(np.abs(original - obs).mean(), np.abs(obs).mean()) / 2)


def _rows(batch: Any) -> Array:
    parts = [batch[key] for key in sorted(batch)] if isinstance(batch, dict) else [batch]
    return np.hstack([np.reshape(part, (len(part), -1)) for part in parts])


def _are_in_line(obs: Array, original: Array) -> bool:
    """Among several copies of a task, a normaliser makes each value a line of its original."""
    if len(obs) < 3:
        return False
    y, x = (rows - rows.mean(axis=0) for rows in (obs.astype(float), original.astype(float)))
    slopes = (x * y).sum(axis=0) / np.maximum((x * x).sum(axis=0), 1e-30)
    return bool(np.abs(y - slopes * x).max() < 1e-4 and not np.allclose(slopes, 1, atol=0.05))


def read_normalizer(
    model: Path, given: str | None, seen: LastSeen, is_ours: bool, own: AgentSpec
) -> VecNormalize | None:
    was_used = False if is_ours and seen.obs is None else seen.were_normalized(own.observed)
    if given == "none" or (given is None and was_used is False):
        return None
    path = Path(given).expanduser() if given else _beside(model)
    if path is None and was_used:
        raise UserError(f"{model} was trained with VecNormalize, whose file is not beside it. {_WAYS_OUT}")
    normalizer = _read(path) if path else None
    size = flatdim(normalizer.observation_space) if normalizer and normalizer.norm_obs else own.frame_size
    is_in_doubt = not given and was_used is None and seen.obs is not None
    if is_in_doubt and not (normalizer and size == own.frame_size and seen.come_from(normalizer)):
        unrelated = f" {path} does not fit its last observations." if path else ""
        say(f"{model} gets raw observations.{unrelated} If it had a VecNormalize, give normalizer=FILE.")
        return None
    if own.frame_size % size:
        raise UserError(f"{path} is for {size} observations, but {model} takes {own.frame_size}. {_WAYS_OUT}")
    if normalizer:
        say(f"Observations are normalised as {path} says.")
    return normalizer


def _beside(model: Path) -> Path | None:
    """Look in the model's folder, or one below as in RL Zoo. Of several files, take that with its name."""
    for depth in ("*", "*/*"):
        found = [path for path in sorted(model.parent.glob(depth)) if _is_one(path)]
        named = [path for path in found if _bare(path) == _bare(model)]
        unnamed = [path for path in found if not _bare(path)]
        for candidates in (named, unnamed, found):
            if len(candidates) == 1:
                return candidates[0]
        if found:
            listed = ", ".join(map(str, found[:5]))
            raise UserError(f"Several files beside {model} may be its VecNormalize: {listed}. {_WAYS_OUT}")
    return None


def _bare(path: Path) -> str:
    return re.sub(r"vec_?norm(ali[sz]e)?|[\W_]", "", path.stem.lower())


def _is_one(path: Path) -> bool:
    """Judge a file by its first bytes, so that no other pickle is opened."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(120)
            return start[:1] == b"\x80" and b"VecNormalize" in start
    return False


def _read(path: Path) -> VecNormalize:
    data = files.read_bytes(path, MAX_BYTES)
    try:
        normalizer = unpickle(data)
    except Exception as error:  # A pickle raises whatever its code does.
        raise UserError(f"Cannot read {path}: {type(error).__name__}: {error!s:.200}.") from error
    if not isinstance(normalizer, VecNormalize):
        raise UserError(f"{path} is no file of VecNormalize.save.")
    return normalizer
