"""This exporter writes a plain ONNX model."""

from collections.abc import Iterator
from pathlib import Path

from gymnasium.spaces import flatdim

from ...agents import write_onnx
from ..loaders.onnx_file import onnx_policy
from ..policy import Policy
from .job import Job


def write(job: Job, path: Path) -> Policy:
    import onnx

    if actor := job.actor():
        write_onnx(actor, path)
    else:  # The source may keep its weights in a second file.
        onnx.save(onnx.load(job.source, format="protobuf"), path, format="protobuf")
    return onnx_policy(path)


def usage(job: Job, path: Path) -> Iterator[str]:
    if not (spec := job.spec):
        return
    if spec.observed.shape != (spec.frame_size,):
        order = ", ".join(f"{name or part} ({flatdim(part)})" for name, part in spec.parts.items())
        yield f"It takes an observation as gymnasium.spaces.flatten gives it: {order}."
    if spec.frames > 1:
        yield (
            f"Each row holds the last {spec.frames} observations, the oldest first, "
            "with zeros for those before a life began."
        )
    if size := job.policy.memory_size:
        yield f"It takes {size} values as memory: zeros when a life begins, and then its own next_memory."
    if spec.masked:
        where = "beside its observations" if path.suffix.lower() == ".onnx" else "after each observation"
        yield f"It takes {sum(spec.branches)} action_masks {where}: 1 for each choice that is allowed."
