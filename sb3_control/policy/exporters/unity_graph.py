"""This module builds the graph of a model for Unity. Importing it needs the extra ``onnx``."""

import copy
import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from gymnasium.spaces import Box
from onnx import helper, numpy_helper
from torch import Tensor, nn

from ...agents.onnx import Actor, by_branch, inner_bounds, likeliest, save, traced
from ...config.tree import Tree
from ...wrappers import AgentSpec, Engine

OPSET = 9
"""This is Barracuda's choice, which Sentis and the Inference Engine take too."""
EVERYWHERE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Exp", "Neg", "Min", "Max", "Clip", "Gemm", "MatMul"),
    *(
        "Concat",
        "Slice",
        "Transpose",
        "Gather",
        "Squeeze",
        "Unsqueeze",
        "Reshape",
        "Flatten",
        "Cast",
        "Identity",
    ),
    *("Conv", "ArgMax", "ReduceMean", "BatchNormalization", "Relu", "LeakyRelu", "Elu", "Sigmoid", "Tanh"),
    *("RandomNormalLike", "Multinomial"),
}
"""Every runtime of ML-Agents 2 and later has these operators."""


class _Agent(nn.Module):
    """This takes and gives what Unity does, which neither joins inputs nor clips actions."""

    def __init__(
        self, actor: Actor, sensors: Sequence[tuple[int, ...]], engine: Engine | None, sample: bool
    ) -> None:
        super().__init__()
        self.actor = _without_erf(actor)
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
        rows = [self._row(named[name], shape) for name, shape in self.sensors.items() if math.prod(shape)]
        obs, allowed = rows[0] if len(rows) == 1 else torch.cat(rows, dim=1), named.get(AgentSpec.MASKS)
        memory = named["recurrent_in"].reshape(-1, size) if size else None
        continuous, logits, memory, sampled = self.actor.decide(obs, memory, self.sample)
        outputs = [self._clipped(actions) for actions in (sampled, continuous) if actions is not None]
        if logits is not None:
            rules = [_Multinomial.apply, likeliest] if self.sample else [likeliest]
            outputs += [by_branch(rule, logits, allowed, self.branches) for rule in rules]
        elif allowed is not None:  # Each branch has one action.
            outputs.append(by_branch(likeliest, allowed, None, self.branches))
        return (*outputs, memory.reshape(-1, 1, size)) if memory is not None else tuple(outputs)

    def _clipped(self, actions: Tensor) -> Tensor:
        spec = self.actor.spec
        assert isinstance(spec.acted, Box)
        low, high = (
            torch.tensor(bound.reshape(1, -1)[:, : spec.continuous]) for bound in inner_bounds(spec.acted)
        )
        return torch.minimum(torch.maximum(actions, low), high)

    def _row(self, values: Tensor, shape: tuple[int, ...]) -> Tensor:
        if len(shape) == 2 and self.engine == "barracuda":  # It fills a buffer sensor in the other order.
            values = values.transpose(1, 2)
        return values if len(shape) == 1 else values.reshape(-1, math.prod(shape))


class _Multinomial(torch.autograd.Function):
    """Sample from logits. ``torch.multinomial`` would add a softmax and a logarithm to the graph."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor) -> Tensor:
        return likeliest(logits)  # Tracing needs only the shape and the type.

    @staticmethod
    def symbolic(graph: Any, logits: Any) -> Any:
        return graph.op("Multinomial", logits, dtype_i=onnx.TensorProto.INT64, sample_size_i=1)


class _Gelu(nn.Module):
    """Barracuda 2 has no Erf. This is formula 7.1.26 of Abramowitz and Stegun, which is right to 1.5e-7."""

    def forward(self, values: Tensor) -> Tensor:
        size = values.relu() + (-values).relu()
        t = (size * (0.3275911 / math.sqrt(2)) + 1).pow(-1.0)
        series = t * 1.061405429
        for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
            series = (series + coefficient) * t
        return values.relu() - size * 0.5 * series * (size * size * -0.5).exp()


def _without_erf(actor: Actor) -> Actor:
    if not any(isinstance(module, nn.GELU) for module in actor.modules()):
        return actor
    actor = copy.deepcopy(actor)
    for name, module in list(actor.named_modules()):
        if isinstance(module, nn.GELU) and module.approximate == "none":
            actor.set_submodule(name, _Gelu())
    return actor


def write_unity_onnx(
    actor: Actor, sensors: Sequence[tuple[int, ...]], engine: Engine | None, sample: bool, path: Path
) -> None:
    """Without ``sensors`` it has version 2, in which Unity joins all vector sensors into one input."""
    spec, agent = actor.spec, _Agent(actor, sensors, engine, sample)
    model = traced(agent, agent.inputs, list(agent.outputs), OPSET)
    graph = model.graph
    _store_constants(graph)
    _slice_instead_of_split(graph)
    _declare_unused_inputs(graph, agent.inputs)
    for output, shape in zip(list(graph.output), agent.outputs.values(), strict=True):
        for dimension, size in zip(output.type.tensor_type.shape.dim[1:], shape, strict=True):
            dimension.dim_value = size
        twin = f"deterministic_{output.name}"
        # An Identity, since Sentis would merge a second, equal node, and then lose one of the two outputs.
        if output.name in ("continuous_actions", "discrete_actions") and twin not in agent.outputs:
            _add_output(graph, twin, output.name, output.type)
    _add_constant(graph, "version_number", [3 if sensors else 2])
    _add_constant(graph, "memory_size", [actor.memory_size])
    if spec.continuous:
        _add_constant(graph, "continuous_action_output_shape", [spec.continuous])
    if agent.branches:
        _add_constant(graph, "discrete_action_output_shape", [agent.branches])
    save(model, spec, path)


def rare_operators(path: Path) -> list[str]:
    return sorted({node.op_type for node in onnx.load(path, format="protobuf").graph.node} - EVERYWHERE)


def _declare_unused_inputs(graph: onnx.GraphProto, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Unity wants an input for each sensor, also for one of no values."""
    declared = {entry.name for entry in graph.input}
    for name in [name for name in shapes if name not in declared]:
        graph.input.append(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shapes[name]])
        )


def _slice_instead_of_split(graph: onnx.GraphProto) -> None:
    """Barracuda fails to import most uses of a Split's second output."""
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
    """Store constants as weights, in the place of ``Constant`` nodes."""
    for node in [node for node in graph.node if node.op_type == "Constant"]:
        weight = graph.initializer.add()
        weight.CopyFrom(node.attribute[0].t)
        weight.name = node.output[0]
        graph.node.remove(node)


def _add_constant(graph: onnx.GraphProto, name: str, values: object) -> None:
    """Sentis reads it from a run of the model, and Barracuda from the weight behind it."""
    array = np.array(values, np.float32)
    graph.initializer.append(numpy_helper.from_array(array, f"{name}.1"))
    _add_output(graph, name, f"{name}.1", helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, array.shape))


def _add_output(graph: onnx.GraphProto, name: str, source: str, kind: onnx.TypeProto) -> None:
    graph.node.append(helper.make_node("Identity", [source], [name], name=f"Identity_{name}"))
    graph.output.append(helper.make_value_info(name, kind))
