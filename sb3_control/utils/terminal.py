"""Safe terminal output, shell commands for the user to paste, and checks for optional dependencies."""

import logging
import os
import re
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from ..errors import UserError

log = logging.getLogger("sb3_control")
"""The package's logger. While a run is open, its console prints the records and writes them to a file."""
NOTICE = logging.INFO + 5
"""Log level for messages that even a quiet console shows."""
_CONTROL_CHARS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_EXTRA_MODULES = {
    "box2d": ("Box2D",),
    "contrib": ("sb3_contrib",),
    "dashboard": ("wandb_workspaces",),
    "learn": ("onnx", "onnxruntime", "tensorboard"),
    "mp4": ("imageio_ffmpeg",),
    "onnx": ("onnx", "onnxruntime"),
    "tensorboard": ("tensorboard",),
}
"""Modules that each pip extra provides."""


def sanitize(text: object) -> str:
    """Replace control characters with ``?``, so that escape codes in a name cannot affect the terminal."""
    return _CONTROL_CHARS.sub("?", str(text))


def say(text: object) -> None:
    print(sanitize(text), flush=True)


def shell_argument(text: object) -> str:
    """Quote ``text`` as one argument of a shell command."""
    word = str(text)
    if sys.platform == "win32":  # Double quotes work in both cmd and PowerShell.
        return word if re.fullmatch(r"[\w.:=/\\-]+", word) else '"' + word.replace('"', '\\"') + '"'
    if not (_CONTROL_CHARS.search(word) or "\n" in word):
        return shlex.quote(word)
    # In bash and zsh, $'...' can hold any byte as a hex escape.
    return "$'" + re.sub(r"[^\w ./=-]", _escape_bytes, word) + "'"


def _escape_bytes(match: re.Match[str]) -> str:
    return "".join(f"\\x{byte:02x}" for byte in os.fsencode(match[0]))


def path_argument(path: str | Path) -> str:
    """Return ``path`` in a form that no command parses as a flag, home directory, quote, list or null."""
    text = str(path)
    return f".{os.sep}{text}" if re.match(r"""[-~'"\[]|(null|None)$""", text) else text


def command(module: str, *arguments: object) -> str:
    """Return a command in the form in which the user started this one.

    ``python -m`` gets this interpreter, whether or not its environment is active.
    """
    words = [_get_python(), "-m", module]
    if (
        module.startswith("sb3_control")
        and Path(sys.argv[0]).stem == "sb3-control"
        and shutil.which("sb3-control")
    ):
        words = ["sb3-control", module.partition(".")[2] or "train"]
    return " ".join(map(shell_argument, [*words, *arguments]))


def _get_python() -> str:
    """Return a short way to invoke this interpreter from the working directory."""
    executable = Path(sys.executable)
    on_path = shutil.which("python")
    if on_path and Path(on_path).parent == executable.parent:
        return "python"
    if (unversioned := executable.with_name("python")).exists() and unversioned.samefile(executable):
        executable = unversioned
    return str(executable.relative_to(Path.cwd()) if Path.cwd() in executable.parents[1:] else executable)


def require_extra(extra: str, purpose: str) -> None:
    """Raise a ``UserError`` unless a pip extra is installed, without importing it.

    :param purpose: feature that needs the extra, as the subject of the message
    """
    if not all(map(find_spec, _EXTRA_MODULES[extra])):
        raise UserError(f'{purpose} needs `{command("pip", "install")} ".[{extra}]"`, run in the checkout.')
