"""ONNX exporters: a plain model, and a model for ML-Agents' Behavior Parameters.

Importing this module needs the ``onnx`` extra.
"""

import copy
import io
import json
import math
import warnings
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from gymnasium.spaces import Box
from onnx import helper, numpy_helper
from torch import Tensor, nn

from ..agents.checkpoint import preserve_rng
from ..config.fields import Tree
from ..errors import UserError
from ..wrappers import AgentSpec, Engine
from .exporter import Exporter, ExportJob, plain_usage
from .inference import NEXT_MEMORY, InferenceModel, choose_per_branch, float32_bounds, greedy_action
from .load_onnx import load_onnx
from .policy import Policy

OPSET = 9
"""Opset of models for Unity: Barracuda's, which Sentis and the Inference Engine also accept."""
PORTABLE_OPERATORS = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Exp", "Neg", "Min", "Max", "Clip", "Gemm", "MatMul"),
    *("Concat", "Slice", "Transpose", "Gather", "Squeeze", "Unsqueeze", "Reshape", "Flatten"),
    *("Conv", "ArgMax", "ReduceMean", "BatchNormalization", "Relu", "LeakyRelu", "Elu", "Sigmoid", "Tanh"),
    *("Cast", "Identity", "RandomNormalLike", "Multinomial", "MaxPool", "Softmax", "Less", "ReduceSum"),
}
"""Operators that every runtime of ML-Agents 2 and later supports."""

Shapes = list[tuple[int, ...]]


def write_plain(job: ExportJob, path: Path) -> Policy:
    """Write a plain ONNX model, and load it back."""
    if model := job.inference_model():
        shapes = {"observations": model.spec.observation_space.shape} | model.extra_inputs
        outputs = ["actions", NEXT_MEMORY] if model.memory_size else ["actions"]
        save_with_spec(trace_to_onnx(model, shapes, outputs, opset=17), model.spec, path)
    else:  # The source may keep its weights in a second file.
        onnx.save(onnx.load(job.source, format="protobuf"), path, format="protobuf")
    return load_onnx(path)


def trace_to_onnx(
    module: nn.Module, shapes: Mapping[str, tuple[int, ...]], outputs: list[str], opset: int
) -> onnx.ModelProto:
    """Trace a module into an ONNX model with a dynamic batch axis.

    :param shapes: shape of each input, without the batch axis
    """
    file = io.BytesIO()
    # The caller checks the result, so tracer warnings add nothing.
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), preserve_rng():
        torch.onnx.export(
            module.eval(),
            tuple(torch.ones(2, *shape) for shape in shapes.values()),
            file,  # type: ignore[arg-type]
            input_names=list(shapes),
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in (*shapes, *outputs)},
            opset_version=opset,
            dynamo=False,
        )
    return onnx.load_model_from_string(file.getvalue())


def save_with_spec(model: onnx.ModelProto, spec: AgentSpec, path: Path) -> None:
    """Save the model with the spec in its metadata."""
    model.metadata_props.add(key=AgentSpec.KEY, value=json.dumps(spec.get_state()))
    path.write_bytes(model.SerializeToString())


class _UnityModel(nn.Module):
    """Actor with Unity's inputs and outputs. Unity neither concatenates inputs nor clips actions."""

    def __init__(self, actor: InferenceModel, sensors: Shapes, engine: Engine | None, sample: bool) -> None:
        super().__init__()
        self.actor = _replace_erf(actor)
        self.engine = engine
        self.sample = sample
        spec = actor.spec
        self.sensors = {f"obs_{index}": shape for index, shape in enumerate(sensors)}
        self.sensors = self.sensors or {"vector_observation": spec.observation_space.shape}
        self.branches = spec.branches or [1] * spec.idle_branches
        self.inputs = dict(self.sensors)
        self.outputs: dict[str, tuple[int, ...]] = {}
        for name, size, is_sampled in (
            ("continuous_actions", spec.continuous, sample),
            ("discrete_actions", len(self.branches), sample and spec.branches),
        ):
            if size:
                self.outputs[name] = (size,)
            if size and is_sampled:
                self.outputs[f"deterministic_{name}"] = (size,)
        if self.branches:
            self.inputs[AgentSpec.MASKS] = (sum(self.branches),)
        if actor.memory_size:
            self.inputs["recurrent_in"] = self.outputs["recurrent_out"] = (1, actor.memory_size)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        size = self.actor.memory_size
        named = dict(zip(self.inputs, inputs, strict=True))
        sensors = {name: shape for name, shape in self.sensors.items() if math.prod(shape)}
        rows = [self._flatten_sensor(named[name], shape) for name, shape in sensors.items()]
        obs, allowed = rows[0] if len(rows) == 1 else torch.cat(rows, dim=1), named.get(AgentSpec.MASKS)
        memory = named["recurrent_in"].reshape(-1, size) if size else None
        continuous, logits, memory, sampled = self.actor.compute_outputs(obs, memory, self.sample)
        outputs = [self._clip_actions(actions) for actions in (sampled, continuous) if actions is not None]
        if logits is not None:
            rules = [_Multinomial.apply, greedy_action] if self.sample else [greedy_action]
            outputs += [choose_per_branch(rule, logits, allowed, self.branches) for rule in rules]
        elif allowed is not None:  # Each branch has one action.
            outputs.append(choose_per_branch(greedy_action, allowed, None, self.branches))
        return (*outputs, memory.reshape(-1, 1, size)) if memory is not None else tuple(outputs)

    def _clip_actions(self, actions: Tensor) -> Tensor:
        spec = self.actor.spec
        assert isinstance(spec.acted, Box)
        bounds = float32_bounds(spec.acted)
        low, high = (torch.tensor(bound.reshape(1, -1)[:, : spec.continuous]) for bound in bounds)
        return torch.minimum(torch.maximum(actions, low), high)

    def _flatten_sensor(self, values: Tensor, shape: tuple[int, ...]) -> Tensor:
        if len(shape) == 2 and self.engine == "barracuda":  # Barracuda fills a buffer sensor transposed.
            values = values.transpose(1, 2)
        return values if len(shape) == 1 else values.reshape(-1, math.prod(shape))


class _Multinomial(torch.autograd.Function):
    """Sampling from logits. ``torch.multinomial`` would add a softmax and a logarithm to the graph."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor) -> Tensor:
        return greedy_action(logits)  # Tracing needs only the shape and the type.

    @staticmethod
    def symbolic(graph: Any, logits: Any) -> Any:
        return graph.op("Multinomial", logits, dtype_i=onnx.TensorProto.INT64, sample_size_i=1)


class _Gelu(nn.Module):
    """GELU without Erf, which Barracuda 2 lacks.

    It uses formula 7.1.26 of Abramowitz and Stegun, which is accurate to 1.5e-7.
    """

    def forward(self, values: Tensor) -> Tensor:
        size = values.relu() + (-values).relu()
        t = (size * (0.3275911 / math.sqrt(2)) + 1).pow(-1.0)
        series = t * 1.061405429
        for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
            series = (series + coefficient) * t
        return values.relu() - size * 0.5 * series * (size * size * -0.5).exp()


def _replace_erf(actor: InferenceModel) -> InferenceModel:
    """Return the actor, or a copy with ``_Gelu`` in place of each exact GELU."""
    if not any(isinstance(module, nn.GELU) for module in actor.modules()):
        return actor
    actor = copy.deepcopy(actor)
    for name, module in list(actor.named_modules()):
        if isinstance(module, nn.GELU) and module.approximate == "none":
            actor.set_submodule(name, _Gelu())
    return actor


def write_unity_onnx(
    actor: InferenceModel, sensors: Shapes, engine: Engine | None, sample: bool, path: Path
) -> None:
    """Write the actor in ML-Agents' model format.

    :param sensors: if empty, the model has version 2, in which Unity joins all vector sensors into one input
    :param sample: whether the main outputs are sampled; the ``deterministic_`` outputs never are
    """
    spec, agent = actor.spec, _UnityModel(actor, sensors, engine, sample)
    model = trace_to_onnx(agent, agent.inputs, list(agent.outputs), OPSET)
    graph = model.graph
    _store_constants(graph)
    _slice_instead_of_split(graph)
    _declare_unused_inputs(graph, agent.inputs)
    for output, shape in zip(list(graph.output), agent.outputs.values(), strict=True):
        for dimension, size in zip(output.type.tensor_type.shape.dim[1:], shape, strict=True):
            dimension.dim_value = size
        alias = f"deterministic_{output.name}"
        # Use an Identity: Sentis would merge a duplicate node, and then lose one of the two outputs.
        if output.name in ("continuous_actions", "discrete_actions") and alias not in agent.outputs:
            _add_output(graph, alias, output.name, output.type)
    # Constants that Unity's model loader checks against the agent's Behavior Parameters.
    _add_constant(graph, "version_number", [3 if sensors else 2])
    _add_constant(graph, "memory_size", [actor.memory_size])
    if spec.continuous:
        _add_constant(graph, "continuous_action_output_shape", [spec.continuous])
    if agent.branches:
        _add_constant(graph, "discrete_action_output_shape", [agent.branches])
    save_with_spec(model, spec, path)


def _declare_unused_inputs(graph: onnx.GraphProto, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Add the inputs that tracing dropped. Unity needs one for each sensor, even an empty one."""
    declared = {entry.name for entry in graph.input}
    for name in [name for name in shapes if name not in declared]:
        shape: list[str | int] = ["batch", *shapes[name]]
        graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))


def _slice_instead_of_split(graph: onnx.GraphProto) -> None:
    """Replace Split nodes with Slices. Barracuda fails to import most uses of a Split's second output."""
    used = {name for node in graph.node for name in node.input}
    nodes = []
    for node in graph.node:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type != "Split" or "split" not in attributes:
            nodes.append(copy.deepcopy(node))
            continue
        ends = accumulate(attributes["split"])
        for name, size, end in zip(node.output, attributes["split"], ends, strict=True):
            bounds: Tree = {"axes": [attributes["axis"]], "starts": [end - size], "ends": [end]}
            if name in used:
                nodes.append(helper.make_node("Slice", node.input, [name], f"Slice_{name}", **bounds))
    del graph.node[:]
    graph.node.extend(nodes)


def _store_constants(graph: onnx.GraphProto) -> None:
    """Replace ``Constant`` nodes with initializers."""
    for node in [node for node in graph.node if node.op_type == "Constant"]:
        weight = graph.initializer.add()
        weight.CopyFrom(node.attribute[0].t)
        weight.name = node.output[0]
        graph.node.remove(node)


def _add_constant(graph: onnx.GraphProto, name: str, values: object) -> None:
    """Add a constant output. Sentis reads it by running the model, and Barracuda from its initializer."""
    array = np.array(values, np.float32)
    graph.initializer.append(numpy_helper.from_array(array, f"{name}.1"))
    _add_output(graph, name, f"{name}.1", helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, array.shape))


def _add_output(graph: onnx.GraphProto, name: str, source: str, kind: onnx.TypeProto) -> None:
    graph.node.append(helper.make_node("Identity", [source], [name], name=f"Identity_{name}"))
    graph.output.append(helper.make_value_info(name, kind))


def write_for_unity(job: ExportJob, path: Path) -> Policy:
    """Write a model for Unity, and load it back."""
    if not (actor := job.inference_model()):
        raise UserError("format=mlagents takes a run, an SB3 zip or a course actor, and no ONNX file.")
    _check_spec(actor.spec)
    sensors = _get_sensors(job, actor.spec)
    try:
        write_unity_onnx(actor, sensors, _get_engine(job, actor.spec, sensors), _is_stochastic(job), path)
    except (RuntimeError, AttributeError) as error:  # Torch raises these for an operator that opset 9 lacks.
        reason = " ".join(str(error).split())
        raise UserError(f"This network cannot be written for Unity: {reason:.300}") from error
    return load_onnx(path)


def unity_usage(job: ExportJob, path: Path) -> Iterator[str]:
    """Yield notes on how to use the model in Unity."""
    actor = job.inference_model()
    assert actor
    spec, sensors = actor.spec, _get_sensors(job, actor.spec)
    obs_text = f"sensors of {', '.join('x'.join(map(str, shape)) for shape in sensors)} values"
    obs_text = obs_text if sensors else f"vector sensors of {spec.frame_size} values in all"
    branches = spec.branches or [1] * spec.idle_branches
    parts = [f"{spec.continuous} continuous actions"] if spec.continuous else []
    action_text = " and ".join([*parts, f"the discrete branches {branches}"] if branches else parts)
    yield f"Set it as the Model in Behavior Parameters of an agent with {obs_text}, and {action_text}."
    if _is_stochastic(job):
        yield "It samples its actions as in training, unless Deterministic Inference is ticked there."
    if engine := _get_engine(job, spec, sensors):
        yield f"It is for {engine.capitalize()} only, since the engines fill a buffer sensor differently."
    if not sensors:
        yield "The run has not stored its sensors. If one is a buffer sensor, add sensors=[8,[10,4]]."
    operators = {node.op_type for node in onnx.load(path, format="protobuf").graph.node}
    if rare := sorted(operators - PORTABLE_OPERATORS):
        yield f"Warning: it uses {', '.join(rare)}, which not every version of Barracuda and Sentis has."


def _is_stochastic(job: ExportJob) -> bool:
    return job.policy.can_sample and not job.options.deterministic


def _check_spec(spec: AgentSpec) -> None:
    """Refuse observations and actions that Unity does not support."""
    if spec.frames > 1:
        raise UserError(
            f"The policy sees the last {spec.frames} observations, which Unity does not hand it. "
            f"Set Stacked Vectors to {spec.frames} in Behavior Parameters, "
            "and train on that build with env.frame_stack=1."
        )
    if spec.images and not spec.sensor_shapes:
        raise UserError("The policy's images are not those of Unity's cameras. Train it in the Unity scene.")
    if spec.has_integer_actions and not spec.branches:
        raise UserError(f"Unity has no actions like {spec.acted}. Make them MultiDiscrete, or floats.")


def _get_sensors(job: ExportJob, spec: AgentSpec) -> Shapes:
    """Return the sensor shapes, or an empty list for a Unity run that has not stored them."""
    given, config, memory = job.options.sensors, job.policy.config, job.policy.memory_size
    if given is None:
        was_in_unity = config and config.env.backend == "Unity"
        fallback: Shapes = [] if was_in_unity and not (spec.branches or memory) else [(spec.frame_size,)]
        return list(map(tuple, spec.sensor_shapes)) or fallback
    sensors = [(shape,) if isinstance(shape, int) else tuple(shape) for shape in given]
    if (size := sum(map(math.prod, sensors))) != spec.frame_size:
        raise UserError(f"sensors={given} hold {size} values, but the policy takes {spec.frame_size}.")
    return sensors


def _get_engine(job: ExportJob, spec: AgentSpec, sensors: Shapes) -> Engine | None:
    """Return the engine that the model is for, or None if one file serves both."""
    if not any(len(shape) == 2 and min(shape) > 1 for shape in sensors):
        return None
    if not (engine := job.options.engine or spec.engine):
        raise UserError(
            "Unity's two engines fill a buffer sensor differently, and yours is not known. "
            "Add engine=barracuda for version 2 of the ML-Agents package, or engine=sentis for a later one."
        )
    return engine


PLAIN = Exporter(write_plain, plain_usage)
UNITY = Exporter(write_for_unity, unity_usage)
