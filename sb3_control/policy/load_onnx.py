"""Loader for ONNX files: models for Unity, our own exports, and any model with one input."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import UserError
from ..utils import terminal
from ..wrappers import AgentSpec, Array, Flags, Floats, SceneError, unity_spec
from .policy import Memory, Output, Policy

if TYPE_CHECKING:
    from onnx import ModelProto

_TYPES = {"tensor(double)": np.float64, "tensor(float16)": np.float16}
_SENSOR = re.compile(r"(?:obs|visual_observation)_(\d+)|vector_observation")
_MEMORY = "recurrent_in"
_KINDS = ("continuous", "discrete")


class OnnxModel:
    """ONNX Runtime session on one CPU thread, with the model's inputs, outputs and any stored spec."""

    def __init__(self, path: Path) -> None:
        terminal.require_extra("onnx", "ONNX")
        import onnx
        import onnxruntime

        self.path = path
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        onnxruntime.set_seed(0)  # Otherwise the clock would seed a model that samples.
        try:
            model = onnx.load(path, format="protobuf", load_external_data=False)
            source = _repair_outputs(model, path)
            self._session = onnxruntime.InferenceSession(source, settings, providers=["CPUExecutionProvider"])
        except Exception as error:  # Onnxruntime's errors share no base class.
            raise UserError(f"{path} is not a usable ONNX model: {error}") from None
        self.inputs = {entry.name: entry for entry in self._session.get_inputs()}
        # In a model for Unity, these reveal Barracuda's buffer sensors and the ends of the discrete branches.
        self.transposed_inputs = {node.input[0] for node in model.graph.node if node.op_type == "Transpose"}
        slices = [n for n in model.graph.node if n.op_type == "Slice" and AgentSpec.MASKS in n.input]
        self.mask_ends = sorted({a.ints[0] for node in slices for a in node.attribute if a.name == "ends"})
        self.outputs = {entry.name: entry for entry in self._session.get_outputs()}
        # Only our own exports store their spec.
        stored = self._session.get_modelmeta().custom_metadata_map.get(AgentSpec.KEY)
        try:
            self.spec = None if stored is None else AgentSpec.from_state(json.loads(stored))
        except ValueError as error:
            raise UserError(f"{path} is damaged. {error}") from None

    def run(self, output: str, inputs: Mapping[str, Array]) -> Array:
        return self.run_many([output], inputs)[0]

    def run_many(self, outputs: list[str], inputs: Mapping[str, Array]) -> list[Array]:
        dtypes = {name: _TYPES.get(entry.type, np.float32) for name, entry in self.inputs.items()}
        typed = {name: values.astype(dtypes[name]) for name, values in inputs.items()}
        try:
            return list(map(np.asarray, self._session.run(outputs, typed)))
        except Exception as error:
            raise UserError(f"{self.path} fails on these observations: {error}") from None


def _repair_outputs(model: "ModelProto", path: Path) -> str | bytes:
    """Return the model's bytes without outputs that no node produces, or its path if it has none.

    Under torch 1.7 and 1.8, ML-Agents declared such outputs for its constants.
    """
    graph = model.graph
    produced = {name for node in graph.node for name in node.output}
    produced |= {weight.name for weight in graph.initializer} | {entry.name for entry in graph.input}
    orphans = [output for output in graph.output if output.name not in produced]
    for output in orphans:
        graph.output.remove(output)
    return bytes(model.SerializeToString()) if orphans else str(path)


def is_unity_model(model: OnnxModel) -> bool:
    acts = "is_continuous_control" in model.outputs or any(f"{k}_actions" in model.outputs for k in _KINDS)
    return acts and any(map(_SENSOR.fullmatch, model.inputs))


class UnityPolicy(Policy):
    """Model for Unity, written by ``mlagents-learn`` or by our exporter."""

    spec: AgentSpec
    features = "inside the file"
    can_sample = True

    def __init__(self, model: OnnxModel) -> None:
        self._model = model
        self._sensors = _get_sensors(model)
        self.spec = spec = model.spec or _infer_spec(model, self._sensors)
        self.observation_size, self.action_size = spec.frame_size, spec.action_size
        self.takes_masks = bool(spec.branches) and AgentSpec.MASKS in model.inputs
        self.memory_size = model.inputs[_MEMORY].shape[-1] if _MEMORY in model.inputs else 0

    def forward(self, obs: Floats, masks: Flags | None, memory: Memory, deterministic: bool) -> Output:
        model, spec = self._model, self.spec
        inputs = _make_inputs(model, self._sensors, obs)
        if self.takes_masks and masks is not None:
            inputs[AgentSpec.MASKS] = masks
        outputs = _get_action_outputs(model, spec, deterministic)
        if self.memory_size and memory is not None:
            *parts, after = model.run_many([*outputs, "recurrent_out"], inputs | {_MEMORY: memory[:, None]})
            memory = after.reshape(memory.shape)
        else:
            parts = model.run_many(outputs, inputs)
        parts = [part.reshape(len(obs), -1) for part in parts]
        if spec.branches and parts[-1].dtype.kind == "f":  # Version 2 gives logits, and Unity samples.
            logits = parts.pop()
            logits = logits if deterministic else logits + np.random.gumbel(size=logits.shape)
            parts += [each.argmax(axis=1, keepdims=True) for each in np.hsplit(logits, model.mask_ends[:-1])]
        return spec.to_env_actions(np.hstack(parts)), memory


def _get_action_outputs(model: OnnxModel, spec: AgentSpec, deterministic: bool) -> list[str]:
    """Return the names of the action outputs. Models from before hybrid actions have one, ``action``."""
    sizes = spec.continuous, spec.branches
    names = [f"{kind}_actions" for kind, size in zip(_KINDS, sizes, strict=True) if size]
    names = ["action"] if len(names) == 1 and "action" in model.outputs else names
    prefix = "deterministic_" if deterministic else ""
    return [prefix + name if prefix + name in model.outputs else name for name in names]


def _to_barracuda_layout(values: Array) -> Array:
    """Lay out a buffer sensor as Barracuda fills it.

    A model for Barracuda undoes this by swapping the last two axes and reshaping.
    """
    if values.ndim != 3:
        return values
    batch, entities, size = values.shape
    return values.reshape(batch, size, entities).swapaxes(1, 2)


def _get_sensors(model: OnnxModel) -> dict[str, tuple[int, ...]]:
    """Return the sensor shapes by input name, in numeric order, which is the order on the wire."""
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


def _make_inputs(model: OnnxModel, sensors: dict[str, tuple[int, ...]], obs: Array) -> dict[str, Array]:
    """Return the model's inputs: each sensor's values, masks that allow every action, and zero memory."""
    ends = np.cumsum(list(map(math.prod, sensors.values())))
    parts = zip(sensors.items(), np.split(obs, ends[:-1], axis=1), strict=True)
    inputs = {name: part.reshape(len(obs), *shape) for (name, shape), part in parts}
    for name in model.transposed_inputs & inputs.keys():
        inputs[name] = _to_barracuda_layout(inputs[name])
    for name, value in ((AgentSpec.MASKS, 1), (_MEMORY, 0)):
        if name in model.inputs:
            inputs[name] = np.full((len(obs), *model.inputs[name].shape[1:]), value)
    return inputs


def _infer_spec(model: OnnxModel, sensors: dict[str, tuple[int, ...]]) -> AgentSpec:
    """Infer the spec from one run on zeros, as Unity does. Like Unity, leave the actions unclipped."""
    inputs = _make_inputs(model, sensors, np.zeros((1, sum(map(math.prod, sensors.values())))))
    declared = "discrete_action_output_shape"
    sizes = model.run(declared, inputs).ravel() if declared in model.outputs else np.zeros(0)
    # Version 2 declares only the sum of the branches, but its graph slices the masks at their ends.
    sizes = np.diff([0, *model.mask_ends]) if model.mask_ends else sizes
    branches = [int(size) for size in sizes if size > 0]
    name = "continuous_actions" if "continuous_actions" in model.outputs or branches else "action"
    continuous = model.run(name, inputs).size if name in model.outputs else 0
    try:
        shapes, bound = list(sensors.values()), float(np.finfo("f").max)
        return unity_spec(shapes, continuous, branches, False, None, bound)
    except SceneError as error:
        raise UserError(f"{model.path} cannot be played. {error}") from error


class OnnxPolicy(Policy):
    """Any model with one observation input. It acts with the output named for actions, or else the first."""

    features = "inside the file"

    def __init__(self, model: OnnxModel) -> None:
        self._model = model
        self.spec = spec = model.spec
        inputs = dict(model.inputs)
        self.takes_masks = bool(spec and inputs.pop(AgentSpec.MASKS, None))
        self.memory_size = inputs.pop("memory").shape[1] if spec and "memory" in inputs else 0
        if [len(entry.shape) for entry in inputs.values()] not in ([1], [2]):
            found = ", ".join(f"{entry.name} {entry.shape}" for entry in inputs.values())
            raise UserError(
                f"{model.path} must have one input of shape (batch, observations), but has: {found}."
            )
        names = ("deterministic_continuous_actions", "continuous_actions", "actions", "action")
        (self._input,) = inputs.values()
        self._output = next(model.outputs[name] for name in (*names, *model.outputs) if name in model.outputs)
        self.observation_size = _last_size(self._input.shape)
        self.action_size = spec.action_size if spec else _last_size(self._output.shape)

    def forward(self, obs: Floats, masks: Flags | None, memory: Memory, deterministic: bool) -> Output:
        model, output = self._model, self._output.name
        extra: dict[str, Array] = {}
        if self.takes_masks and self.spec:
            shape = len(obs), sum(self.spec.branches)
            extra[AgentSpec.MASKS] = np.ones(shape) if masks is None else masks
        if self.memory_size and memory is not None:
            inputs = {self._input.name: obs, "memory": memory, **extra}
            actions, memory = model.run_many([output, "next_memory"], inputs)
            return actions, memory

        def run(batch: Array) -> Array:
            return model.run(output, {self._input.name: batch, **extra})

        if len(self._input.shape) == 1:
            return np.stack([run(row) for row in obs]), None
        if isinstance(size := self._input.shape[0], int) and size > 0:  # Exported with a fixed batch size.
            padded = np.resize(obs, (-(-len(obs) // size) * size, obs.shape[1]))
            actions = np.concatenate([run(part) for part in np.split(padded, len(padded) // size)])
            return actions[: len(obs)], None
        return run(obs), None


def _last_size(shape: list[object]) -> int | None:
    return shape[-1] if shape and isinstance(shape[-1], int) else None


def load_onnx(path: Path, options: object = None) -> Policy:
    """Load an ONNX file. No loader option applies to it."""
    model = OnnxModel(path)
    return UnityPolicy(model) if is_unity_model(model) else OnnxPolicy(model)
