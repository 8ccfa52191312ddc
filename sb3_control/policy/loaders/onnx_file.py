"""This loader reads anybody's ONNX model."""

from pathlib import Path

import numpy as np

from ...errors import UserError
from ...wrappers import AgentSpec, Array
from ..policy import Policy, Request
from .onnx_model import OnnxModel
from .unity_file import is_unitys, unity_policy


def onnx_policy(path: Path) -> Policy:
    """Read a model for Unity, or any with one input. Its actions are the output named so, or the first."""
    model = OnnxModel(path)
    if is_unitys(model):
        return unity_policy(model)
    spec, inputs, outputs = model.spec, dict(model.inputs), model.outputs
    takes_masks = bool(spec and inputs.pop(AgentSpec.MASKS, None))
    memory = inputs.pop("memory", None) if spec else None
    if [len(entry.shape) for entry in inputs.values()] not in ([1], [2]):
        found = ", ".join(f"{entry.name} {entry.shape}" for entry in inputs.values())
        raise UserError(f"{path} must have one input of shape (batch, observations), but has: {found}.")
    names = ("deterministic_continuous_actions", "continuous_actions", "actions", "action", *outputs)
    (source,), result = inputs.values(), next(outputs[name] for name in names if name in outputs)

    def run(obs: Array) -> Array:
        return model.run(result.name, {source.name: obs})

    def act(request: Request) -> Array:
        obs = request.obs
        masks = {AgentSpec.MASKS: request.mask_input(spec)} if takes_masks and spec else {}
        if memory and request.memory is not None:
            given = {source.name: obs, memory.name: request.memory, **masks}
            actions, request.memory[:] = model.run_for([result.name, "next_memory"], given)
            return actions
        if masks:
            return model.run(result.name, {source.name: obs, **masks})
        if len(source.shape) == 1:
            return np.stack([run(row) for row in obs])
        if isinstance(batch := source.shape[0], int) and batch > 0:  # It was exported for one batch size.
            padded = np.resize(obs, (-(-len(obs) // batch) * batch, obs.shape[1]))
            return np.concatenate([run(part) for part in np.split(padded, len(padded) // batch)])[: len(obs)]
        return run(obs)

    sizes = [
        shape[-1] if shape and isinstance(shape[-1], int) else None for shape in (source.shape, result.shape)
    ]
    action_size = spec.action_size if spec else sizes[1]
    return Policy(
        act,
        sizes[0],
        action_size,
        features="inside the file",
        spec=spec,
        takes_masks=takes_masks,
        memory_size=memory.shape[1] if memory else 0,
    )
