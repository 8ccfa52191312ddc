"""This check refuses a mistaken export before the seconds that loading a policy takes."""

from pathlib import Path

from .. import extras, outputs
from ..config.commands import Export
from ..errors import UserError
from ..wrappers import AgentSpec
from .load import kind_of


def check_export(source: Path, out: Path, options: Export) -> None:
    suffix, kind, for_unity = out.suffix.lower(), kind_of(source), options.format == "mlagents"
    if suffix != ".onnx" and (suffix != ".zip" or for_unity):
        raise UserError(f"out={out} must end in .onnx{'' if for_unity else ' or .zip'}.")
    for name in ("sensors", "engine"):
        if getattr(options, name) and not for_unity:
            raise UserError(f"{name}= is for format=mlagents.")
    if suffix == ".zip" and kind != "run":
        raise UserError(f"Only a run becomes a .zip. Give {source} an out=FILE.onnx.")
    if suffix == ".onnx":
        extras.require("onnx", "ONNX")
    outputs.check(out, AgentSpec.KEY.encode())
