"""Lookup of a player's executable from a path given by the user."""

import os
import shlex
import sys
from pathlib import Path

from ..errors import SceneError

_SUFFIXES = {"Linux": (".x86_64", ".x86"), "macOS": (".app",), "Windows": (".exe",)}
_THIS_SYSTEM = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, "Linux")


class NoPlayer(SceneError):
    """Error for a path that holds no build for this system."""


def find_executable(given: str | Path, system: str = _THIS_SYSTEM) -> Path:
    """Return the path of a player's executable.

    :param given: the file with or without its suffix, a macOS bundle, or a folder that holds one build
    :param system: ``Linux``, ``macOS`` or ``Windows``
    """
    path = Path(given).expanduser().absolute()
    if path.suffix.lower() == ".zip":
        raise NoPlayer(f"{path} is a zip archive. Unpack it, and give the folder that comes out.")
    found = _find_builds(path, system)
    if not found:
        for other in _SUFFIXES:
            if _find_builds(path, other):
                raise NoPlayer(f"{path} is a build for {other}. Get the one for {system}.")
        if not path.is_file():
            raise NoPlayer(f"There is no Unity player {'in' if path.is_dir() else 'at'} {path}.")
    if len({build.with_suffix("") for build in found}) > 1:
        names = ", ".join(build.name for build in found)
        raise SceneError(f"{path} holds several players: {names}. Name one.")
    file = found[0] if found else path
    if file.is_dir():
        inside = list((file / "Contents/MacOS").glob("[!.]*"))
        if not inside:
            raise SceneError(f"{file} has no program in Contents/MacOS.")
        file = min(inside, key=lambda entry: (entry.name != file.stem, entry))
    if system != "Windows" and not os.access(file, os.X_OK):
        raise SceneError(f"The player is not executable. Run: chmod +x {shlex.quote(str(file))}")
    return file


def _find_builds(path: Path, system: str) -> list[Path]:
    """Return the builds for ``system`` that best match ``path``, in order of preference."""
    suffixes = _SUFFIXES[system]
    named = [Path(f"{path}{suffix}") for suffix in suffixes]
    inside = [sorted(path.glob(f"{depth}*{suffix}")) for depth in ("", "*/") for suffix in suffixes]
    for candidates in ([path], named, *inside):
        builds = [
            build
            for build in candidates
            if build.suffix.lower() in suffixes
            and (build.is_dir() if system == "macOS" else build.is_file())
            and not build.name.startswith((".", "UnityCrashHandler"))
            and build.parent.name != "__MACOSX"
        ]
        if builds:
            return builds
    return []
