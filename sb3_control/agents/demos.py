"""This module reads the demonstrations for an agent, from a file or a folder."""

from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from .. import files, wrappers
from ..errors import UserError
from ..wrappers import AgentSpec, Demonstrations

MOST_BYTES = 2**31


def demo_files(source: str) -> list[Path]:
    path = Path(source).expanduser()
    found = sorted(path.glob("*.demo")) if path.is_dir() else [path]
    if not (found and found[0].is_file()):
        raise UserError(f"There is no demonstration at {path}.")
    return found


def read_demos(source: str, spec: AgentSpec) -> Demonstrations:
    _, *columns = zip(*(_read(path, spec) for path in demo_files(source)), strict=True)
    obs, actions, is_first = map(np.concatenate, columns)
    if isinstance(space := spec.action_space, Box):
        actions = actions.clip(space.low, space.high)
    return Demonstrations(spec, obs, actions, is_first)


def _read(path: Path, spec: AgentSpec) -> Demonstrations:
    try:
        demos = wrappers.read_demonstration(files.read_bytes(path, MOST_BYTES), spec)
    except wrappers.SceneError as error:
        raise UserError(f"Cannot learn from {path}. {error}") from None
    theirs, ours = _described(demos.spec, like=spec), _described(spec, like=spec)
    if theirs != ours:
        raise UserError(f"{path} was recorded with {theirs}, but the agent has {ours}.")
    choices = demos.actions[:, spec.continuous :]
    is_sound = np.isfinite(demos.obs).all() and np.isfinite(demos.actions).all()
    if not (is_sound and ((choices >= 0) & (choices < spec.branches)).all()):
        raise UserError(f"Cannot learn from {path}. It has values that no agent can have had.")
    return demos


def _described(spec: AgentSpec, like: AgentSpec) -> str:
    """A task outside Unity has no sensors but its one vector."""
    shapes = [list(sensor.shape) for sensor in spec.sensors if sensor.size]
    seen = f"the sensors {shapes}" if like.sensor_shapes else f"{spec.frame_size} observations"
    return f"{seen}, {spec.continuous} continuous actions and the branches {spec.branches}"
