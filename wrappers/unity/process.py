"""A player's process, which never outlives ours, and the gRPC server that it connects to."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import cast

import grpc

from ..errors import PlayerLost, SceneError

HOST = "127.0.0.1"
SERVICES = {
    "api4": "communicator_objects.UnityToExternal",
    "mlagents": "communicator_objects.UnityToExternalProto",
}
MAX_MESSAGE_BYTES = 32 * 2**20
QUIT_MESSAGE = bytes([0x0A, 0x03, 0x08, 0x90, 0x03])  # A header with status 400, in both protocols.
_POLL_SECONDS = 0.05

QUIT_SECONDS = 3.0
HEADLESS = ("-nographics", "-batchmode")
HIDDEN = ("-batchmode",)
"""Options for a player that has no window, but still renders its cameras."""
_HANDSHAKE = 2
"""Number of commands in the handshake. A player told to quit earlier logs an error and keeps running."""

# Kills the player once its stdin closes. That happens however we exit, even by SIGKILL.
_WATCHDOG = """
import os, signal, sys
sys.stdin.read()
pid = int(sys.argv[1])
os.killpg(pid, signal.SIGKILL) if hasattr(os, "killpg") else os.kill(pid, signal.SIGTERM)
"""


class _Worker:
    """Executor with one daemon thread. The standard one would block exit while a player awaits a reply."""

    def __init__(self) -> None:
        self._work: SimpleQueue[tuple[Future[object], Callable[[], object]] | None] = SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def submit(self, function: Callable[..., object], *arguments: object) -> Future[object]:
        future: Future[object] = Future()
        self._work.put((future, partial(function, *arguments)))
        return future

    def _serve(self) -> None:
        while work := self._work.get():
            work[0].set_result(work[1]())

    def shutdown(self) -> None:
        self._work.put(None)


class Channel:
    """gRPC server for both protocols on a loopback port. It serves only the first client.

    The player is the client: each of its calls carries a report, and the reply is our next command.
    """

    def __init__(self, port: int | None, timeout: float) -> None:
        self.timeout = timeout
        self.protocol: str | None = None
        """Protocol of the player, known from its first call."""
        self.exit_code: Callable[[], int | None] = lambda: None
        self.commands_sent = 0
        self._reports: SimpleQueue[bytes] = SimpleQueue()
        self._commands: SimpleQueue[bytes] = SimpleQueue()
        self._peer: str | None = None
        self._closed = False
        if port:
            _check_port_free(port)
        handlers = [
            grpc.method_handlers_generic_handler(
                service, {"Exchange": grpc.unary_unary_rpc_method_handler(partial(self._exchange, protocol))}
            )
            for protocol, service in SERVICES.items()
        ]
        # gRPC's own limit is higher than ours, because we never hear of a call that it refuses.
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", 4 * MAX_MESSAGE_BYTES)]
        self._worker = _Worker()
        self._server = grpc.server(cast(ThreadPoolExecutor, self._worker), handlers, options=options)
        self.port = self._server.add_insecure_port(f"{HOST}:{port or 0}")
        self._server.start()

    def _exchange(self, protocol: str, report: bytes, context: grpc.ServicerContext) -> bytes:
        """Handle one call: queue its report, and block until there is a command to reply with."""
        peer = context.peer()
        if self._closed or self._peer not in (None, peer):
            return QUIT_MESSAGE
        self._peer = peer
        self.protocol = protocol
        self._reports.put(report)
        return self._commands.get()

    def receive(self) -> bytes:
        """Wait for the next report. Raise ``PlayerLost`` if the player exits or times out."""
        deadline = time.monotonic() + self.timeout
        while True:
            with contextlib.suppress(Empty):
                report = self._reports.get(timeout=_POLL_SECONDS)
                if len(report) > MAX_MESSAGE_BYTES:
                    raise PlayerLost(
                        f"The player sent {len(report) >> 20} MiB at once. Use fewer or smaller cameras."
                    )
                return report
            if (code := self.exit_code()) is not None:
                when = "" if self.protocol else " before it connected"
                raise PlayerLost(f"The player exited with code {code}{when}.")
            if time.monotonic() > deadline:
                problem = "stopped answering for" if self.protocol else "did not connect within"
                raise PlayerLost(f"The player {problem} {self.timeout:g} s (env.timeout).")

    def send(self, command: bytes) -> None:
        self.commands_sent += 1
        self._commands.put(command)

    def exchange(self, command: bytes) -> bytes:
        self.send(command)
        return self.receive()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._commands.put(QUIT_MESSAGE)
            self._server.stop(grace=0.5).wait(2)
            self._worker.shutdown()


def _check_port_free(port: int) -> None:
    with socket.socket() as probe:
        if sys.platform != "win32":
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            raise SceneError(
                f"Cannot listen on port {port}: {error.strerror}. Set another env.port."
            ) from error


class PlayerProcess:
    """Player in its own process group, so that it survives Ctrl-C until the checkpoint is written."""

    def __init__(
        self, executable: Path, port: int, options: Sequence[str], log_file: Path, folder: Path
    ) -> None:
        _rotate_log(log_file)
        # Each protocol's player reads its own flag and ignores the other.
        flags = ["--port", str(port), "--mlagents-port", str(port), "-logFile", str(log_file), *options]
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
    """Start a player in ``folder`` that connects to ``channel``, and stops when ``resources`` is closed."""
    process = PlayerProcess(executable, channel.port, options, log_file, folder)
    channel.exit_code = process.exit_code
    resources.callback(lambda: process.close(QUIT_SECONDS if channel.commands_sent >= _HANDSHAKE else 0))
    resources.callback(channel.close)  # Runs first: it asks the player to quit before we wait for that.


def _spawn(command: list[str], stdin: int, output: int, folder: Path | None) -> subprocess.Popen[bytes]:
    group = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
    return subprocess.Popen(
        command,
        stdin=stdin,
        stdout=output,
        stderr=output,
        cwd=folder,
        env=_get_environ(),
        start_new_session=True,
        creationflags=group,
    )


def _get_environ() -> dict[str, str]:
    """Return our environment variables, with localhost exempt from ``http_proxy``."""
    variables = dict(os.environ)
    # gRPC prefers no_grpc_proxy if it is set.
    for name in ("no_proxy", "no_grpc_proxy"):
        exempt = variables.get(name) or variables.get("no_proxy") or variables.get("NO_PROXY")
        variables[name] = ",".join(filter(None, [exempt, "localhost", HOST]))
    return variables


def _rotate_log(log_file: Path) -> None:
    """Move an existing log aside. A new player would overwrite it, and it may explain a crash."""
    log_file.parent.mkdir(parents=True, exist_ok=True)
    if log_file.exists():
        number = 1
        while (earlier := log_file.with_stem(f"{log_file.stem}.{number}")).exists():
            number += 1
        with contextlib.suppress(PermissionError):  # If it is open on Windows, it is only copied.
            shutil.move(log_file, earlier)
