"""Anybody's ONNX model as a policy."""

from pathlib import Path

import numpy as np

from ..errors import UserError
from ..wrappers import Array, Layout
from .onnx_model import OnnxModel
from .policy import Policy, mask_input
from .unity_file import is_unitys, unity_policy


def onnx_policy(path: Path) -> Policy:
    """Unity's kind, or any with one input, whose actions are the first output or that named for them."""
    model = OnnxModel(path)
    if is_unitys(model):
        return unity_policy(model)
    layout, inputs, outputs = model.layout, dict(model.inputs), model.outputs
    takes_masks = bool(layout and inputs.pop(Layout.MASKS, None))
    if [len(entry.shape) for entry in inputs.values()] not in ([1], [2]):
        found = ", ".join(f"{entry.name} {entry.shape}" for entry in inputs.values())
        raise UserError(f"{path} must have one input of shape (batch, observations), but has: {found}.")
    names = ("deterministic_continuous_actions", "continuous_actions", "actions", "action", *outputs)
    (source,), result = inputs.values(), next(outputs[name] for name in names if name in outputs)

    def run(obs: Array) -> Array:
        return model.run(result.name, {source.name: obs})

    def act(obs: Array, allowed: Array | None = None) -> Array:
        if takes_masks and layout:
            return model.run(result.name, {source.name: obs, Layout.MASKS: mask_input(allowed, obs, layout)})
        if len(source.shape) == 1:
            return np.stack([run(row) for row in obs])
        if isinstance(batch := source.shape[0], int) and batch > 0:  # exported for one batch size
            padded = np.resize(obs, (-(-len(obs) // batch) * batch, obs.shape[1]))
            return np.concatenate([run(part) for part in np.split(padded, len(padded) // batch)])[: len(obs)]
        return run(obs)

    sizes = [
        shape[-1] if shape and isinstance(shape[-1], int) else None for shape in (source.shape, result.shape)
    ]
    action_size = layout.action_size if layout else sizes[1]
    return Policy(
        act, sizes[0], action_size, features="inside the file", layout=layout, takes_masks=takes_masks
    )
