"""This module reads the demonstrations for an agent, from a file or a folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from .. import files, wrappers
from ..config import resources
from ..errors import UserError
from ..wrappers import AgentSpec, Demonstrations
from .rows import Rows

MOST_BYTES = 2**31
BATCH_VALUES = 2**22


def demo_files(source: str) -> list[Path]:
    path = Path(source).expanduser()
    found = sorted(path.glob("*.demo")) if path.is_dir() else [path]
    if not (found and found[0].is_file()):
        raise UserError(f"There is no demonstration at {path}.")
    return found


class Demos:
    """The transitions in a ``.demo`` file, or in a folder of them. Images are kept as bytes."""

    def __init__(self, source: str, spec: AgentSpec) -> None:
        parts = {path: _read(path, spec) for path in demo_files(source)}
        self.actions = np.concatenate([part.actions for part in parts.values()])
        if isinstance(space := spec.action_space, Box):
            self.actions = self.actions.clip(space.low, space.high)
        self.is_first = np.concatenate([part.is_first for part in parts.values()])
        self.batch_size = max(BATCH_VALUES // spec.frame_size, 1)
        resources.require(len(self) * int(np.where(spec.whites(), 1, 4).sum()), source)
        self.obs = Rows(len(self), spec.whites(), source)
        end = 0
        for path, part in parts.items():
            for start in range(0, len(part.actions), self.batch_size):
                with _naming(path):
                    obs = part.observations(slice(start, start + self.batch_size))
                    _check_values(np.isfinite(obs).all())
                end += len(obs)
                self.obs.put(np.arange(end - len(obs), end), obs)

    def __len__(self) -> int:
        return len(self.actions)


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except wrappers.SceneError as error:
        raise UserError(f"Cannot learn from {path}. {error}") from None


def _check_values(are_valid: object) -> None:
    if not are_valid:
        raise wrappers.SceneError("It has values that no agent can have had.")


def _read(path: Path, spec: AgentSpec) -> Demonstrations:
    with _naming(path):
        demos = wrappers.read_demonstration(files.read_bytes(path, MOST_BYTES), spec)
        theirs, ours = _described(demos.spec, like=spec), _described(spec, like=spec)
        if theirs != ours:
            raise UserError(f"{path} was recorded with {theirs}, but the agent has {ours}.")
        choices = demos.actions[:, spec.continuous :]
        _check_values(np.isfinite(demos.actions).all() and ((choices >= 0) & (choices < spec.branches)).all())
    return demos


def _described(spec: AgentSpec, like: AgentSpec) -> str:
    """A task outside Unity has no sensors but its one vector."""
    shapes = [list(sensor.shape) for sensor in spec.sensors if sensor.size]
    seen = f"the sensors {shapes}" if like.sensor_shapes else f"{spec.frame_size} observations"
    return f"{seen}, {spec.continuous} continuous actions and the branches {spec.branches}"
