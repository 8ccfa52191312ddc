"""This loader reads a model for Unity, whether ``mlagents-learn`` wrote it or we did."""

import math
import re

import numpy as np

from ...errors import UserError
from ...wrappers import AgentSpec, Array, SceneError, unity_spec
from ..policy import Policy, Request
from .onnx_model import OnnxModel

_SENSOR = re.compile(r"(?:obs|visual_observation)_(\d+)|vector_observation")
_MEMORY = "recurrent_in"
_KINDS = ("continuous", "discrete")


def is_unitys(model: OnnxModel) -> bool:
    acts = "is_continuous_control" in model.outputs or any(f"{k}_actions" in model.outputs for k in _KINDS)
    return acts and any(map(_SENSOR.fullmatch, model.inputs))


def unity_policy(model: OnnxModel) -> Policy:
    sensors = _sensors(model)
    spec = model.spec or _spec(model, sensors)
    sampled = _action_outputs(model, bool(spec.continuous), bool(spec.branches))
    noiseless = [
        f"deterministic_{name}" if f"deterministic_{name}" in model.outputs else name for name in sampled
    ]
    memory_size = model.inputs[_MEMORY].shape[-1] if _MEMORY in model.inputs else 0

    def act(request: Request) -> Array:
        inputs = _inputs(model, sensors, request.obs)
        outputs = noiseless if request.deterministic else sampled
        if AgentSpec.MASKS in inputs and spec.branches:
            inputs[AgentSpec.MASKS] = request.mask_input(spec)
        if memory_size and request.memory is not None:
            inputs[_MEMORY] = request.memory[:, None]
            *parts, memory = model.run_for([*outputs, "recurrent_out"], inputs)
            request.memory[:] = memory.reshape(request.memory.shape)
        else:
            parts = model.run_for(outputs, inputs)
        parts = [part.reshape(len(request.obs), -1) for part in parts]
        if spec.branches and parts[-1].dtype.kind == "f":  # Version 2 gives logits, and Unity samples.
            logits = parts.pop()
            logits = logits if request.deterministic else logits + np.random.gumbel(size=logits.shape)
            parts += [each.argmax(axis=1, keepdims=True) for each in np.hsplit(logits, model.mask_ends[:-1])]
        return spec.task_actions(np.hstack(parts))

    return Policy(
        act,
        spec.frame_size,
        spec.action_size,
        can_sample=True,
        features="inside the file",
        spec=spec,
        takes_masks=bool(spec.branches) and AgentSpec.MASKS in model.inputs,
        memory_size=memory_size,
    )


def _action_outputs(model: OnnxModel, is_continuous: bool, is_discrete: bool) -> list[str]:
    """Return the names of the outputs. Models from before hybrid actions have one, named ``action``."""
    names = [f"{kind}_actions" for kind, has in zip(_KINDS, (is_continuous, is_discrete), strict=True) if has]
    return ["action"] if len(names) == 1 and "action" in model.outputs else names


def _as_barracuda_fills(values: Array) -> Array:
    """A model for Barracuda swaps the last two axes of a buffer sensor and reshapes it, which undoes this."""
    if values.ndim != 3:
        return values
    batch, entities, size = values.shape
    return values.reshape(batch, size, entities).swapaxes(1, 2)


def _sensors(model: OnnxModel) -> dict[str, tuple[int, ...]]:
    """Return the sensors in the order of their numbers, which is that on the wire."""
    numbered = {}
    for name, entry in model.inputs.items():
        shape, match = tuple(entry.shape[1:]), _SENSOR.fullmatch(name)
        is_fixed = all(isinstance(size, int) for size in shape)
        if match and len(shape) in (1, 2, 3) and is_fixed:
            numbered[name.startswith("obs"), int(match[1] or -1)] = name, shape
        elif not (is_fixed and (name, len(shape)) in ((AgentSpec.MASKS, 1), (_MEMORY, 2))):
            raise UserError(
                f"{model.path} takes {name} {entry.shape}. Only the inputs of ML-Agents 1.0 and later work."
            )
    return dict(numbered[number] for number in sorted(numbered))


def _inputs(model: OnnxModel, sensors: dict[str, tuple[int, ...]], obs: Array) -> dict[str, Array]:
    """Return each sensor's values, masks that allow all, and an empty memory."""
    ends = np.cumsum(list(map(math.prod, sensors.values())))
    parts = zip(sensors.items(), np.split(obs, ends[:-1], axis=1), strict=True)
    inputs = {name: part.reshape(len(obs), *shape) for (name, shape), part in parts}
    for name in model.transposed_inputs & inputs.keys():
        inputs[name] = _as_barracuda_fills(inputs[name])
    for name, value in ((AgentSpec.MASKS, 1), (_MEMORY, 0)):
        if name in model.inputs:
            inputs[name] = np.full((len(obs), *model.inputs[name].shape[1:]), value)
    return inputs


def _spec(model: OnnxModel, sensors: dict[str, tuple[int, ...]]) -> AgentSpec:
    """Find the sizes from one run on zeros, as Unity does. It does not clip a model's actions."""
    inputs = _inputs(model, sensors, np.zeros((1, sum(map(math.prod, sensors.values())))))
    declared = "discrete_action_output_shape"
    sizes = model.run(declared, inputs).ravel() if declared in model.outputs else np.zeros(0)
    # Version 2 declares only the sum of the branches, but its graph cuts the masks at their ends.
    sizes = np.diff([0, *model.mask_ends]) if model.mask_ends else sizes
    branches = [int(size) for size in sizes if size > 0]
    name = "continuous_actions" if "continuous_actions" in model.outputs or branches else "action"
    continuous = model.run(name, inputs).size if name in model.outputs else 0
    try:
        shapes, bound = list(sensors.values()), float(np.finfo("f").max)
        return unity_spec(shapes, continuous, branches, False, None, bound)
    except SceneError as error:
        raise UserError(f"{model.path} cannot be played. {error}") from error
