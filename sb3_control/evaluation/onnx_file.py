"""Anybody's ONNX model as a policy."""

import json
from pathlib import Path

import numpy as np

from .. import extras
from ..errors import UserError
from ..wrappers import Array, Layout
from .policy import Policy


def onnx_policy(path: Path) -> Policy:
    """A model with one input of observations. Its actions are the first output, or that named for them."""
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    extras.require("onnx", "ONNX")
    import onnxruntime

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
    layout = _layout(session.get_modelmeta().custom_metadata_map, path)
    action_size = layout.action_size if layout else sizes[1]
    return Policy(act, sizes[0], action_size, features="inside the file", layout=layout)


def _layout(metadata: dict[str, str], path: Path) -> Layout | None:
    """Our own exports describe their task."""
    try:
        return Layout.from_state(json.loads(metadata[Layout.KEY])) if Layout.KEY in metadata else None
    except ValueError as error:
        raise UserError(f"{path} is damaged. {error}") from None
