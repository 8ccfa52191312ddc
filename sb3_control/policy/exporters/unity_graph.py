"""This module builds the graph of a model for Unity. Importing it needs the extra ``onnx``."""

import copy
import math
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import onnx
import torch
from gymnasium.spaces import Box
from onnx import helper, numpy_helper
from torch import Tensor, nn

from ...agents.onnx import Actor, Predict, inner_bounds, save, traced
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
    *("ArgMax", "ReduceMean", "BatchNormalization", "Relu", "LeakyRelu", "Elu", "Sigmoid", "Tanh"),
}
"""Every runtime of ML-Agents 2 and later has these operators."""


class _Agent(nn.Module):
    """This takes each sensor's values, and then any masks. Unity neither joins inputs nor clips actions."""

    def __init__(self, actor: Actor, sensors: Sequence[tuple[int, ...]], engine: Engine | None) -> None:
        super().__init__()
        self.actor = _without_erf(actor)
        self.sensors = sensors
        self.engine = engine

    def forward(self, *inputs: Tensor) -> Tensor:
        network, spec = self.actor.network, self.actor.spec
        rows = [self._row(values, shape) for shape, values in zip(self.sensors, inputs, strict=False)]
        obs = rows[0] if len(rows) == 1 else torch.cat(rows, dim=1)
        if not isinstance(spec.acted, Box):
            choices: Tensor = self.actor(obs, inputs[-1])
            return choices
        low, high = (bound.reshape(1, -1) for bound in inner_bounds(spec.acted))
        actions = network.means(obs) if isinstance(network, Predict) else network(obs)
        return torch.minimum(torch.maximum(actions, low), high)

    def _row(self, values: Tensor, shape: tuple[int, ...]) -> Tensor:
        if len(shape) == 2 and self.engine == "barracuda":  # It fills a buffer sensor in the other order.
            values = values.transpose(1, 2)
        return values if len(shape) == 1 else values.reshape(-1, math.prod(shape))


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
    actor: Actor, sensors: Sequence[tuple[int, ...]], engine: Engine | None, path: Path
) -> None:
    """Without ``sensors`` it has version 2, in which Unity joins all vector sensors into one input."""
    spec, branches = actor.spec, actor.spec.branches
    shapes = {f"obs_{index}": shape for index, shape in enumerate(sensors)}
    shapes = shapes or {"vector_observation": spec.observation_space.shape}
    kind = "discrete" if branches else "continuous"
    masks = {AgentSpec.MASKS: (sum(branches),)} if branches else {}
    model = traced(_Agent(actor, list(shapes.values()), engine), shapes | masks, f"{kind}_actions", OPSET)
    graph = model.graph
    _store_constants(graph)
    _slice_instead_of_split(graph)
    actions = graph.output[0]
    actions.type.tensor_type.shape.dim[1].dim_value = spec.action_size
    _add_output(graph, f"deterministic_{actions.name}", actions.name, actions.type)
    _add_constant(graph, "version_number", [3 if sensors else 2])
    _add_constant(graph, "memory_size", [0])
    _add_constant(graph, f"{kind}_action_output_shape", [branches or spec.action_size])
    save(model, spec, path)


def rare_operators(path: Path) -> list[str]:
    return sorted({node.op_type for node in onnx.load(path, format="protobuf").graph.node} - EVERYWHERE)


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
