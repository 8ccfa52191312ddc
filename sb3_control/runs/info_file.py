"""``info.jsonl`` has a line of JSON for each episode in which the task's ``info`` had numbers."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from .. import files

MAX_BYTES = 2**30


def read_info(path: Path) -> Iterator[dict[str, float]]:
    """Yield the rows, but for one that a kill cut short."""
    if path.exists():
        yield from _rows(files.read_bytes(path, MAX_BYTES))


def _rows(content: bytes) -> Iterator[dict[str, float]]:
    for line in content.splitlines():
        with contextlib.suppress(ValueError, RecursionError):
            row = json.loads(line)
            if isinstance(row, dict) and isinstance(row.get("episode"), int):
                yield row


def append_info(path: Path, episode: int, numbers: Mapping[str, float]) -> None:
    files.append_text(path, json.dumps({"episode": episode, **numbers}) + "\n")


def cut_info(path: Path, episodes: int, keep: Callable[[Path], None]) -> None:
    """Drop the episodes that a resumed run will play again. ``keep`` copies a file with others' lines."""
    if path.exists():
        content = files.read_bytes(path, MAX_BYTES)
        rows = list(_rows(content))
        if content.count(b"\n") > len(rows):
            keep(path)
        kept = (row for row in rows if row["episode"] <= episodes)
        files.write_text(path, "".join(json.dumps(row) + "\n" for row in kept))
