"""Export of a policy to one file that takes raw observations."""

from pathlib import Path
from pkgutil import resolve_name

from ..config.commands import Export
from ..errors import UserError
from ..utils import files
from ..utils.terminal import require_extra
from ..wrappers import AgentSpec
from .load import get_source_kind
from .policy import Policy

EXPORTERS = {
    ("plain", ".onnx"): "export_onnx:PLAIN",
    ("plain", ".zip"): "export_sb3:ZIP",
    ("mlagents", ".onnx"): "export_onnx:UNITY",
}
"""Name of the ``Exporter`` for each format and suffix. Its module is imported only when it is used."""


def check_export(source: Path, out: Path, options: Export) -> None:
    """Check the export options early, since loading a policy takes seconds."""
    suffix, kind = out.suffix.lower(), get_source_kind(source)
    suffixes = [known for format, known in EXPORTERS if format == options.format]
    if suffix not in suffixes:
        raise UserError(f"out={out} must end in {' or '.join(suffixes)}.")
    for name in ("sensors", "engine"):
        if getattr(options, name) and options.format != "mlagents":
            raise UserError(f"{name}= is for format=mlagents.")
    if suffix == ".zip" and kind != "run":
        raise UserError(f"Only a run becomes a .zip. Give {source} an out=FILE.onnx.")
    if suffix == ".onnx":
        require_extra("onnx", "ONNX")
    files.check_output_path(out, AgentSpec.KEY.encode())


def export(policy: Policy, source: Path, out: Path, options: Export) -> tuple[float, list[str]]:
    """Write the file, and return its action error against the policy and notes on its use."""
    from .exporter import write_checked

    exporter = resolve_name(f"{__package__}.{EXPORTERS[options.format, out.suffix.lower()]}")
    return write_checked(exporter, policy, source, out, options)
