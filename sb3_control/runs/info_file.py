"""``info.jsonl``: a line of JSON for each episode in which the task's ``info`` had numbers."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from .. import files

MAX_BYTES = 2**30


def read_info(path: Path) -> Iterator[dict[str, float]]:
    """Without a line that a kill cut short."""
    for line in files.read_bytes(path, MAX_BYTES).splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError, RecursionError):
            row = json.loads(line)
            if isinstance(row, dict) and isinstance(row.get("episode"), int):
                yield row


def append_info(path: Path, episode: int, numbers: Mapping[str, float]) -> None:
    files.append_text(path, json.dumps({"episode": episode, **numbers}) + "\n")


def cut_info(path: Path, episodes: int, keep: Callable[[Path], None]) -> None:
    """Drop the episodes that a resumed run will play again. ``keep`` copies a file with others' lines."""
    if path.exists():
        if files.read_bytes(path, MAX_BYTES).count(b"\n") > sum(1 for _ in read_info(path)):
            keep(path)
        kept = (row for row in read_info(path) if row["episode"] <= episodes)
        files.write_text(path, "".join(json.dumps(row) + "\n" for row in kept))
