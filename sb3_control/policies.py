"""Policies from files that may be someone else's: a run directory, or ONNX."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .config import parse
from .errors import UserError
from .options import Tree
from .runs import Run
from .schema import Config

Array = NDArray[Any]
_KNOWN_TARGET = r"(stable_baselines3|sb3_contrib)\.[A-Z][A-Za-z0-9]*"


class Policy(NamedTuple):
    """Maps a batch of raw observations to actions."""

    act: Callable[[Array], Array]
    observation_size: int | None
    action_size: int | None

    def check_fit(self, observation_size: int, action_size: int) -> None:
        if self.observation_size not in (None, observation_size) or self.action_size not in (
            None,
            action_size,
        ):
            raise UserError(
                f"The policy takes {self.observation_size} inputs and gives {self.action_size} actions, "
                f"but the env has {observation_size} and {action_size}."
            )


def trusted_config(run: Run, trust: bool = False) -> Config:
    """The run's config, unless using it would import a module of the run's choosing."""
    config = parse(run.config())
    if not trust and not re.fullmatch(_KNOWN_TARGET, config.algo.target):
        raise UserError(
            f"The run names algo._target_={config.algo.target}. If you trust that code, add trust=true."
        )
    if not trust and ":" in (config.env.id or ""):
        raise UserError(
            f"The run's env.id={config.env.id} imports a module. If you trust that code, add trust=true."
        )
    return config


def saved_policy(config: Config, saved: Tree, deterministic: bool = True) -> Policy:
    from .agents import load_model

    model: Any = load_model(config, saved)
    return Policy(
        lambda obs: model.predict(obs, deterministic=deterministic)[0],
        *model.observation_space.shape,
        *model.action_space.shape,
    )


def onnx_policy(path: Path) -> Policy:
    """A model with one input of observations. Its actions are the first output, or that named for them."""
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    try:
        import onnxruntime
    except ImportError:
        raise UserError('ONNX needs `pip install ".[onnx]"`, run in the checkout.') from None
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(str(path), settings, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no base class
        raise UserError(f"{path} is no usable ONNX model: {error}") from None
    inputs, outputs = session.get_inputs(), {output.name: output for output in session.get_outputs()}
    if len(inputs) != 1 or len(inputs[0].shape) not in (1, 2):
        found = ", ".join(f"{entry.name} {entry.shape}" for entry in inputs)
        raise UserError(f"{path} must have one input of shape (batch, observations), but has: {found}.")
    names = ("deterministic_continuous_actions", "continuous_actions", "actions", "action", *outputs)
    source, result = inputs[0], next(outputs[name] for name in names if name in outputs)
    dtype = {"tensor(double)": np.float64, "tensor(float16)": np.float16}.get(source.type, np.float32)

    def run(obs: Array) -> Array:
        try:
            return np.asarray(session.run([result.name], {source.name: obs.astype(dtype)})[0])
        except Exception as error:
            raise UserError(f"{path} fails on these observations: {error}") from None

    def act(obs: Array) -> Array:
        if len(source.shape) == 1:
            return np.stack([run(row) for row in obs])
        if isinstance(batch := source.shape[0], int) and batch > 0:  # exported for one batch size
            padded = np.resize(obs, (-(-len(obs) // batch) * batch, obs.shape[1]))
            return np.concatenate([run(part) for part in np.split(padded, len(padded) // batch)])[: len(obs)]
        return run(obs)

    sizes = [
        shape[-1] if shape and isinstance(shape[-1], int) else None for shape in (source.shape, result.shape)
    ]
    return Policy(act, sizes[0], sizes[1])
