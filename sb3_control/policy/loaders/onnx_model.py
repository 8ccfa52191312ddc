"""This module opens an ONNX file for running."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ... import extras
from ...errors import UserError
from ...wrappers import AgentSpec, Array

if TYPE_CHECKING:
    from onnx import ModelProto

_TYPES = {"tensor(double)": np.float64, "tensor(float16)": np.float16}


class OnnxModel:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise UserError(f"There is no file {path}.")
        extras.require("onnx", "ONNX")
        import onnx
        import onnxruntime

        self.path = path
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        onnxruntime.set_seed(0)  # Otherwise the clock would seed a model that samples.
        try:
            model = onnx.load(path, format="protobuf", load_external_data=False)
            self._session = onnxruntime.InferenceSession(
                _mended(model, path), settings, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # Onnxruntime's errors share no base class.
            raise UserError(f"{path} is no usable ONNX model: {error}") from None
        self.inputs = {entry.name: entry for entry in self._session.get_inputs()}
        self.transposed_inputs = {node.input[0] for node in model.graph.node if node.op_type == "Transpose"}
        cuts = (
            node for node in model.graph.node if node.op_type == "Slice" and AgentSpec.MASKS in node.input
        )
        self.mask_ends = sorted({a.ints[0] for node in cuts for a in node.attribute if a.name == "ends"})
        self.outputs = {entry.name: entry for entry in self._session.get_outputs()}
        self.spec = self._spec()
        """Our own exports describe their task."""

    def run(self, output: str, inputs: Mapping[str, Array]) -> Array:
        return self.run_for([output], inputs)[0]

    def run_for(self, outputs: list[str], inputs: Mapping[str, Array]) -> list[Array]:
        typed = {
            name: values.astype(_TYPES.get(self.inputs[name].type, np.float32))
            for name, values in inputs.items()
        }
        try:
            return list(map(np.asarray, self._session.run(outputs, typed)))
        except Exception as error:
            raise UserError(f"{self.path} fails on these observations: {error}") from None

    def _spec(self) -> AgentSpec | None:
        described = self._session.get_modelmeta().custom_metadata_map.get(AgentSpec.KEY)
        try:
            return None if described is None else AgentSpec.from_state(json.loads(described))
        except ValueError as error:
            raise UserError(f"{self.path} is damaged. {error}") from None


def _mended(model: "ModelProto", path: Path) -> str | bytes:
    """Under torch 1.7 and 1.8, ML-Agents declared constants as outputs that nothing produces."""
    graph = model.graph
    produced = {name for node in graph.node for name in node.output}
    produced |= {weight.name for weight in graph.initializer} | {entry.name for entry in graph.input}
    orphans = [output for output in graph.output if output.name not in produced]
    for output in orphans:
        graph.output.remove(output)
    return bytes(model.SerializeToString()) if orphans else str(path)
