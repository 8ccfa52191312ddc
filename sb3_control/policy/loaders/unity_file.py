"""This loader reads a model for Unity, whether ``mlagents-learn`` wrote it or we did."""

import math
import re

import numpy as np
from gymnasium.spaces import Box, MultiDiscrete

from ...errors import UserError
from ...wrappers import AgentSpec, Array, SceneError
from ..policy import Policy, Request
from .onnx_model import OnnxModel

_SENSOR = re.compile(r"obs_(\d+)|vector_observation")
_KINDS = ("continuous", "discrete")


def is_unitys(model: OnnxModel) -> bool:
    acts = any(f"{kind}_actions" in model.outputs for kind in _KINDS)
    return acts and any(map(_SENSOR.fullmatch, model.inputs))


def unity_policy(model: OnnxModel) -> Policy:
    sensors = _sensors(model)
    kind, *more = (kind for kind in _KINDS if f"{kind}_actions" in model.outputs)
    if more:
        raise UserError(f"{model.path} has hybrid actions. Only continuous or only discrete ones work.")
    spec = model.spec or _spec(model, sensors, kind)
    sampled = f"{kind}_actions"
    noiseless = f"deterministic_{sampled}" if f"deterministic_{sampled}" in model.outputs else sampled

    def act(request: Request) -> Array:
        inputs = _split(request.obs, sensors)
        for name in model.transposed_inputs & inputs.keys():
            inputs[name] = _as_barracuda_fills(inputs[name])
        if AgentSpec.MASKS in model.inputs:
            inputs[AgentSpec.MASKS] = request.mask_input(spec)
        return spec.task_actions(model.run(noiseless if request.deterministic else sampled, inputs))

    return Policy(
        act,
        spec.frame_size,
        spec.action_size,
        can_sample=True,
        features="inside the file",
        spec=spec,
        takes_masks=kind == "discrete" and AgentSpec.MASKS in model.inputs,
    )


def _as_barracuda_fills(values: Array) -> Array:
    """A model for Barracuda swaps the last two axes of a buffer sensor and reshapes it, which undoes this."""
    if values.ndim != 3:
        return values
    batch, entities, size = values.shape
    return values.reshape(batch, size, entities).swapaxes(1, 2)


def _sensors(model: OnnxModel) -> dict[str, tuple[int, ...]]:
    """Return the sensors in the order of their numbers, which is that on the wire."""
    if "recurrent_in" in model.inputs:
        raise UserError(f"{model.path} has a memory. Train it without network_settings.memory.")
    numbered = {}
    for name, entry in model.inputs.items():
        shape, match = tuple(entry.shape[1:]), _SENSOR.fullmatch(name)
        if match and len(shape) in (1, 2) and all(isinstance(size, int) for size in shape):
            numbered[int(match[1] or 0)] = name, shape
        elif name != AgentSpec.MASKS:
            raise UserError(f"{model.path} takes {name} {entry.shape}. Only vector sensors and masks work.")
    return dict(numbered[number] for number in sorted(numbered))


def _split(obs: Array, sensors: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    ends = np.cumsum(list(map(math.prod, sensors.values())))
    parts = zip(sensors.items(), np.split(obs, ends[:-1], axis=1), strict=True)
    return {name: part.reshape(len(obs), *shape) for (name, shape), part in parts}


def _spec(model: OnnxModel, sensors: dict[str, tuple[int, ...]], kind: str) -> AgentSpec:
    """Find the sizes from one run on zeros, as Unity does."""
    size = sum(map(math.prod, sensors.values()))
    inputs = _split(np.zeros((1, size)), sensors)
    if AgentSpec.MASKS in model.inputs:
        inputs[AgentSpec.MASKS] = np.ones((1, model.inputs[AgentSpec.MASKS].shape[1]))
    count = model.run(f"{kind}_actions", inputs).size
    acted = (
        Box(-np.finfo("f").max, np.finfo("f").max, (count,))
        if kind == "continuous"
        else _branches(model, inputs, count)
    )
    try:
        return AgentSpec(
            Box(-np.inf, np.inf, (size,)), acted, owner=str(model.path), sensor_shapes=list(sensors.values())
        )
    except SceneError as error:
        raise UserError(str(error)) from error


def _branches(model: OnnxModel, inputs: dict[str, Array], count: int) -> MultiDiscrete:
    name = "discrete_action_output_shape"
    sizes = model.run(name, inputs).ravel() if name in model.outputs else np.zeros(0)
    if len(sizes) != count or (sizes < 1).any():
        raise UserError(
            f"{model.path} does not give a choice for each branch, as models of ML-Agents 2 and later do."
        )
    return MultiDiscrete(sizes.astype(int))
