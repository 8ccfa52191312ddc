"""This module names the optional dependencies, and asks for one that is missing."""

import logging
import os
import re
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from ..errors import UserError

# MERGED: This module makes lines that cannot steer a terminal, and commands that can be pasted into one.

NOTICE = logging.INFO + 5
"""The log level of news that a quiet console shows too."""
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def harmless(text: object) -> str:
    """Return the text without escape codes, which a name may hold."""
    return _CONTROL.sub("?", str(text))


def say(text: object) -> None:
    print(harmless(text), flush=True)


def shell_argument(text: object) -> str:
    """Return ``text`` as one word of a command that the user may paste."""
    word = str(text)
    if sys.platform == "win32":  # Double quotes serve both cmd and PowerShell.
        return word if re.fullmatch(r"[\w.:=/\\-]+", word) else '"' + word.replace('"', '\\"') + '"'
    if not (_CONTROL.search(word) or "\n" in word):
        return shlex.quote(word)
    return "$'" + re.sub(r"[^\w ./=-]", _escaped, word) + "'"  # Bash and zsh can spell any byte this way.


def _escaped(match: re.Match[str]) -> str:
    return "".join(f"\\x{byte:02x}" for byte in os.fsencode(match[0]))


def path_argument(path: str | Path) -> str:
    """Return ``path`` such that no command takes it for a flag, a home directory, a quotation or null."""
    text = str(path)
    return f".{os.sep}{text}" if re.match(r"""[-~'"\[]|(null|None)$""", text) else text


def command(*arguments: object) -> str:
    """Return a command of this Python, whether or not its environment is active."""
    return " ".join(map(shell_argument, [_python(), "-m", *arguments]))


def _python() -> str:
    ours = Path(sys.executable)
    found = shutil.which("python")
    if found and Path(found).parent == ours.parent:
        return "python"
    if (plain := ours.with_name("python")).exists() and plain.samefile(ours):
        ours = plain
    return str(ours.relative_to(Path.cwd()) if Path.cwd() in ours.parents[1:] else ours)


# MERGED: This module names the optional dependencies, and asks for one that is missing.

_MODULES = {
    "box2d": ("Box2D",),
    "contrib": ("sb3_contrib",),
    "dashboard": ("wandb_workspaces",),
    "learn": ("onnx", "onnxruntime", "tensorboard"),
    "mp4": ("imageio_ffmpeg",),
    "onnx": ("onnx", "onnxruntime"),
    "tensorboard": ("tensorboard",),
}


def require_extra(extra: str, purpose: str) -> None:
    """Refuse ``purpose`` unless this extra is installed. Nothing is imported."""
    if not all(map(find_spec, _MODULES[extra])):
        raise UserError(f'{purpose} needs `{command("pip", "install")} ".[{extra}]"`, run in the checkout.')
