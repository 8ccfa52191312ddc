"""This module finds and reads the file of ``VecNormalize.save`` that goes with a model."""

import contextlib
import re
from pathlib import Path

from gymnasium.spaces import flatdim
from stable_baselines3.common.vec_env import VecNormalize

from ... import files
from ...errors import UserError
from ...runs.state import MAX_BYTES
from ...terminal import say
from ...wrappers import AgentSpec
from .sb3_pickles import unpickle

_WAYS_OUT = "Give normalizer=FILE, or normalizer=none if it saw raw observations."


def read_normalizer(
    model: Path, given: str | None, was_used: bool | None, own: AgentSpec
) -> VecNormalize | None:
    """``was_used`` is None if the model does not say whether it was trained with one."""
    if given == "none" or (given is None and was_used is False):
        return None
    path = Path(given).expanduser() if given else _beside(model)
    if path is None:
        if was_used:
            raise UserError(
                f"{model} was trained with VecNormalize, whose file is not beside it. {_WAYS_OUT}"
            )
        return None
    normalizer = _read(path)
    size = flatdim(normalizer.observation_space)
    if normalizer.norm_obs and size != own.frame_size:
        raise UserError(f"{path} is for {size} observations, but {model} takes {own.frame_size}. {_WAYS_OUT}")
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
