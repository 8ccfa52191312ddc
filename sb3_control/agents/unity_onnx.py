"""The ONNX file that ML-Agents' Behavior Parameters take as their model. Importing this needs the extra."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from gymnasium.spaces import Box
from onnx import helper, numpy_helper
from torch import Tensor, nn

from ..wrappers import Layout
from .onnx import Actor, Predict, inner_bounds, save, traced

OPSET = 9
"""Barracuda's choice, which Sentis and the Inference Engine take too."""
EVERYWHERE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Exp", "Neg", "Min", "Max", "Clip", "Gemm", "MatMul"),
    *("Concat", "Slice", "Split", "Gather", "Squeeze", "Unsqueeze", "Reshape", "Flatten", "Cast", "Identity"),
    *("ArgMax", "ReduceMean", "BatchNormalization", "Relu", "LeakyRelu", "Elu", "Sigmoid", "Tanh"),
}
"""Operators that every runtime of ML-Agents 2 and later has."""


class _Agent(nn.Module):
    """Takes each sensor's values, and then any masks. Unity neither joins inputs nor clips actions."""

    def __init__(self, actor: Actor, sensors: Sequence[tuple[int, ...]]) -> None:
        super().__init__()
        self.actor, self.sensors = actor, sensors

    def forward(self, *inputs: Tensor) -> Tensor:
        network, layout = self.actor.network, self.actor.layout
        rows = [
            values if len(shape) == 1 else values.reshape(-1, math.prod(shape))
            for shape, values in zip(self.sensors, inputs, strict=False)
        ]
        obs = rows[0] if len(rows) == 1 else torch.cat(rows, dim=1)
        if not isinstance(layout.acted, Box):
            choices: Tensor = self.actor(obs, inputs[-1])
            return choices
        low, high = (bound.reshape(1, -1) for bound in inner_bounds(layout.acted))
        actions = network.means(obs) if isinstance(network, Predict) else network(obs)
        return torch.minimum(torch.maximum(actions, low), high)


def write_unity_onnx(actor: Actor, sensors: Sequence[tuple[int, ...]], path: Path) -> None:
    """Without ``sensors`` it has version 2, in which Unity joins all vector sensors into one input."""
    layout, branches = actor.layout, actor.layout.branches
    shapes = {f"obs_{index}": shape for index, shape in enumerate(sensors)}
    shapes = shapes or {"vector_observation": layout.observation_space.shape}
    kind = "discrete" if branches else "continuous"
    masks = {Layout.MASKS: (sum(branches),)} if branches else {}
    model = traced(_Agent(actor, list(shapes.values())), shapes | masks, f"{kind}_actions", OPSET)
    graph = model.graph
    _store_constants(graph)
    actions = graph.output[0]
    actions.type.tensor_type.shape.dim[1].dim_value = layout.action_size
    _add_output(graph, f"deterministic_{actions.name}", actions.name, actions.type)
    _add_constant(graph, "version_number", [3 if sensors else 2])
    _add_constant(graph, "memory_size", [0])
    _add_constant(graph, f"{kind}_action_output_shape", [branches or layout.action_size])
    save(model, layout, path)


def rare_operators(path: Path) -> list[str]:
    return sorted({node.op_type for node in onnx.load(path, format="protobuf").graph.node} - EVERYWHERE)


def _store_constants(graph: onnx.GraphProto) -> None:
    """As weights, in the place of ``Constant`` nodes."""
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
