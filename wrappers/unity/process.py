"""This module runs a player's process, which never outlives ours."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import SceneError
from .channel import HOST, Channel

QUIT_SECONDS = 3.0
HEADLESS = ("-nographics", "-batchmode")
HIDDEN = ("-batchmode",)
"""A player with these options has no window, but its cameras still draw."""
_HANDSHAKE = 2
"""A player that is dismissed before it has had so many commands logs an error, and keeps running."""

# The pipe closes when we end, even by SIGKILL, when no code of ours can run.
_WATCHDOG = """
import os, signal, sys
sys.stdin.read()
pid = int(sys.argv[1])
os.killpg(pid, signal.SIGKILL) if hasattr(os, "killpg") else os.kill(pid, signal.SIGTERM)
"""


class PlayerProcess:
    """It has a process group of its own, so that Ctrl-C leaves it alive until our checkpoint is written."""

    def __init__(
        self, executable: Path, port: int, options: Sequence[str], log_file: Path, folder: Path
    ) -> None:
        _keep_earlier(log_file)
        # Each protocol's player reads its own flag and ignores the other.
        flags = ["--port", str(port), "--mlagents-port", str(port), "-logFile", str(log_file)]
        flags += options
        try:
            with log_file.open("ab") as log:
                self._player = _spawn([str(executable), *flags], subprocess.DEVNULL, log.fileno(), folder)
        except OSError as error:
            raise SceneError(
                f"Cannot start {executable}: {error.strerror}. Is it a build for this system?"
            ) from error
        watchdog = [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(self._player.pid)]
        self._watchdog = _spawn(watchdog, subprocess.PIPE, subprocess.DEVNULL, None)

    def exit_code(self) -> int | None:
        return self._player.poll()

    def close(self, grace: float) -> None:
        """Give the player ``grace`` seconds to quit, then kill it and whatever it started."""
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._player.wait(grace)
        finally:
            if sys.platform != "win32":
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._player.pid, signal.SIGKILL)
            for process in (self._player, self._watchdog):
                process.kill()
                process.communicate()


def start_player(
    executable: Path,
    channel: Channel,
    options: Sequence[str],
    log_file: Path,
    folder: Path,
    resources: contextlib.ExitStack,
) -> None:
    """Start a player in ``folder``. It calls ``channel``, and ends when ``resources`` close."""
    process = PlayerProcess(executable, channel.port, options, log_file, folder)
    channel.exit_code = process.exit_code
    resources.callback(lambda: process.close(QUIT_SECONDS if channel.commands_sent >= _HANDSHAKE else 0))
    resources.callback(channel.close)  # This asks the player to quit, so it must come before the wait.


def _spawn(command: list[str], stdin: int, output: int, folder: Path | None) -> subprocess.Popen[bytes]:
    group = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    return subprocess.Popen(
        command,
        stdin=stdin,
        stdout=output,
        stderr=output,
        cwd=folder,
        env=_without_proxy(),
        start_new_session=True,
        creationflags=group,
    )


def _without_proxy() -> dict[str, str]:
    """Return our variables, with localhost exempt from ``http_proxy``. gRPC heeds the second if it is set."""
    variables = dict(os.environ)
    for name in ("no_proxy", "no_grpc_proxy"):
        exempt = variables.get(name) or variables.get("no_proxy") or variables.get("NO_PROXY")
        variables[name] = ",".join(filter(None, [exempt, "localhost", HOST]))
    return variables


def _keep_earlier(log_file: Path) -> None:
    """A player starts its log afresh, and that of a crashed one says why it crashed."""
    log_file.parent.mkdir(parents=True, exist_ok=True)
    if log_file.exists():
        number = 1
        while (earlier := log_file.with_stem(f"{log_file.stem}.{number}")).exists():
            number += 1
        with contextlib.suppress(PermissionError):  # On Windows, a viewer may hold it: then it is copied.
            shutil.move(log_file, earlier)
