"""Takes private text out of an SB3 zip."""

import base64
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path

from ..config.tree import mapped

_SHORTEST = 4
"""Shorter text might match a pickle's own bytes."""


def blank_out(path: Path, private: Iterable[str]) -> None:
    """A pickle states the length of each string, so as many underscores take the place of the text."""
    texts = sorted((text.encode() for text in private if len(text) >= _SHORTEST), key=len, reverse=True)

    def blanked(content: bytes) -> bytes:
        for text in texts:
            content = content.replace(text, b"_" * len(text))
        return content

    def entry(key: str, value: object) -> object:
        if not isinstance(value, str):
            return value
        if key.endswith(":serialized:"):
            return base64.b64encode(blanked(base64.b64decode(value))).decode()
        return blanked(value.encode()).decode()

    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["data"] = json.dumps(mapped(json.loads(members["data"]), entry), indent=4).encode()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
