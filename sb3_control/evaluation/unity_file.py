"""A model for Unity as a policy, whether ``mlagents-learn`` wrote it or we did."""

import math
import re
from functools import partial

import numpy as np
from gymnasium.spaces import Box, MultiDiscrete

from ..errors import UserError
from ..wrappers import Array, Layout, SceneError
from .onnx_model import OnnxModel
from .policy import Policy, mask_input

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
    layout = model.layout or _layout(model, sensors, kind)
    sampled = f"{kind}_actions"
    noiseless = f"deterministic_{sampled}" if f"deterministic_{sampled}" in model.outputs else sampled

    def act(output: str, obs: Array, allowed: Array | None = None) -> Array:
        inputs = _split(obs, sensors)
        if Layout.MASKS in model.inputs:
            inputs[Layout.MASKS] = mask_input(allowed, obs, layout)
        return layout.task_actions(model.run(output, inputs))

    return Policy(
        partial(act, noiseless),
        layout.frame_size,
        layout.action_size,
        sample=partial(act, sampled),
        features="inside the file",
        layout=layout,
        takes_masks=kind == "discrete" and Layout.MASKS in model.inputs,
    )


def _sensors(model: OnnxModel) -> dict[str, tuple[int, ...]]:
    """In the order of their numbers, which is that on the wire."""
    if "recurrent_in" in model.inputs:
        raise UserError(f"{model.path} has a memory. Train it without network_settings.memory.")
    numbered = {}
    for name, entry in model.inputs.items():
        shape, match = tuple(entry.shape[1:]), _SENSOR.fullmatch(name)
        if match and len(shape) in (1, 2) and all(isinstance(size, int) for size in shape):
            numbered[int(match[1] or 0)] = name, shape
        elif name != Layout.MASKS:
            raise UserError(f"{model.path} takes {name} {entry.shape}. Only vector sensors and masks work.")
    return dict(numbered[number] for number in sorted(numbered))


def _split(obs: Array, sensors: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    ends = np.cumsum(list(map(math.prod, sensors.values())))
    parts = zip(sensors.items(), np.split(obs, ends[:-1], axis=1), strict=True)
    return {name: part.reshape(len(obs), *shape) for (name, shape), part in parts}


def _layout(model: OnnxModel, sensors: dict[str, tuple[int, ...]], kind: str) -> Layout:
    """From one run on zeros, as Unity finds the sizes."""
    size = sum(map(math.prod, sensors.values()))
    inputs = _split(np.zeros((1, size)), sensors)
    if Layout.MASKS in model.inputs:
        inputs[Layout.MASKS] = np.ones((1, model.inputs[Layout.MASKS].shape[1]))
    count = model.run(f"{kind}_actions", inputs).size
    acted = (
        Box(-np.finfo("f").max, np.finfo("f").max, (count,))
        if kind == "continuous"
        else _branches(model, inputs, count)
    )
    try:
        return Layout(
            Box(-np.inf, np.inf, (size,)), acted, owner=str(model.path), sensors=list(sensors.values())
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
