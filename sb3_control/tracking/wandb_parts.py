"""The client keeps a local log, called a part, for each time that a run was started."""

import json
import os
import struct
from pathlib import Path
from typing import NamedTuple

from ..runs.directory import Run
from .wandb_client import root_of

# A log is a header, and then records in LevelDB's framing: fragments that never cross a block.
_HEADER, _BLOCK, _FRAME = 7, 32768, struct.Struct("<IHB")
_WHOLE, _LAST = 1, 4


class Progress(NamedTuple):
    step: int
    episode: int


def _logs(run: Run) -> list[Path]:
    logs = root_of(run).glob("wandb/*run-2*/*.wandb")
    return sorted(path for path in logs if path.stem == f"run-{run.meta['wandb_id']}")


def is_offline(part: Path) -> bool:
    return part.name.startswith("offline")


def unsent(run: Run) -> list[Path]:
    """Return the parts that were logged offline or into an outage, and are not synced."""
    waiting = (path.parent for path in _logs(run) if not path.with_suffix(".wandb.synced").exists())
    return [part for part in waiting if is_offline(part) or part.name in run.meta.get("wandb_unsent", [])]


def mend(run: Run) -> list[Progress]:
    """Return how far each part got.

    A kill leaves half a record, at which a sync would give up: that is cut off.
    """
    found = []
    for path in _logs(run):
        records, end = read_log(path)
        if not records:
            path.unlink()
        elif end < path.stat().st_size:
            os.truncate(path, end)
        found.append(_progress(records))
    return found


def read_log(path: Path) -> tuple[list[bytes], int]:
    """Return the whole records, and the byte at which they end."""
    data = path.read_bytes()
    records: list[bytes] = []
    fragments, at, end = b"", _HEADER, _HEADER
    while True:
        if (room := _BLOCK - at % _BLOCK) < _FRAME.size:
            at += room
        if at + _FRAME.size > len(data):
            return records, end
        _, size, kind = _FRAME.unpack_from(data, at)
        at += _FRAME.size + size
        fragments += data[at - size : at]
        if kind in (_WHOLE, _LAST) and at <= len(data):
            records.append(fragments)
            fragments, end = b"", at


def _progress(records: list[bytes]) -> Progress:
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    step = -1
    for record in reversed(records):
        items = Record.FromString(record).history.item
        row = {item.key or "/".join(item.nested_key): item.value_json for item in items}
        step = max(step, json.loads(row.get("_step", "-1")))
        if "score/mean" in row:
            return Progress(step, json.loads(row["episode"]))
    return Progress(step, 0)
