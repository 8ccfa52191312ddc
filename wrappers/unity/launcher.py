"""A launcher starts a player's process, and opens a session in whichever protocol that speaks."""

import contextlib
import logging
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from ..errors import PlayerLost, SceneError
from .api4 import Api4Session
from .channel import SERVICES, Channel
from .executable import find_executable
from .mlagents import MlagentsSession
from .process import HEADLESS, HIDDEN, start_player
from .session import Session
from .settings import PlayerSettings

log = logging.getLogger("sb3_control")

EDITOR_PORTS = {"api4": 5005, "mlagents": 5004, "auto": 5004}


class Launcher:
    """``UnityScene`` describes the arguments."""

    def __init__(
        self,
        executable: str | Path | None,
        protocol: str,
        headless: bool | str,
        timeout: float,
        port: int | None,
        log_file: str | Path | None,
        arguments: Sequence[str] = (),
    ) -> None:
        if protocol not in ("auto", *SERVICES):
            raise ValueError(f"protocol must be auto, api4 or mlagents, not {protocol!r}.")
        self.executable = None if executable is None else find_executable(executable)
        self.protocol = protocol
        self.options: tuple[str, ...] = HEADLESS if headless else ()
        self._may_draw = headless != "always"
        self._arguments = arguments
        self._timeout = timeout
        self._port = port if self.executable else port or EDITOR_PORTS[protocol]
        self._is_log_temporary = log_file is None
        self.log_file = Path(
            log_file or Path(tempfile.mkdtemp(prefix="sb3_control_"), "player.log")
        ).absolute()
        self._resources = contextlib.ExitStack()
        weakref.finalize(self, self._resources.close)

    def launch(self, seed: int, settings: PlayerSettings) -> Session:
        self.stop()
        channel = Channel(self._port, self._timeout)  # This comes first, since a player connects only once.
        self._resources.callback(channel.close)
        if self.executable:
            options = [*self.options, *self._arguments]
            # A player leaves files where it runs, but the user's arguments may hold relative paths.
            folder = Path.cwd() if self._arguments else self.log_file.parent
            start_player(self.executable, channel, options, self.log_file, folder, self._resources)
        else:
            log.warning("Waiting for the Unity Editor on port %d: press Play.", channel.port)
        greeting = channel.receive()
        if self.protocol not in ("auto", channel.protocol):
            raise SceneError(
                f"The player does not speak {self.protocol}. Set env.protocol={channel.protocol} or auto."
            )
        self.protocol = str(channel.protocol)
        kind = Api4Session if self.protocol == "api4" else MlagentsSession
        return kind(channel, greeting, seed % 2**31, settings)

    def switch_graphics_on(self) -> bool:
        """Return whether the player has to be launched again for that."""
        if not (self.executable and self.options == HEADLESS):
            return False
        if not self._may_draw:
            log.warning("The player has no graphics, so a sensor that is a camera sees nothing.")
            return False
        self.options = HIDDEN
        return True

    def failure(self, error: PlayerLost) -> PlayerLost:
        """Stop the player, keep its log, and return the error with the log's path."""
        self._is_log_temporary = False
        self.stop()
        pointer = f" Its log: {self.log_file}." if self.executable else ""
        return PlayerLost(str(error).replace(pointer, "") + pointer)

    def stop(self) -> None:
        self._resources.close()

    def close(self) -> None:
        self.stop()
        if self._is_log_temporary:
            shutil.rmtree(self.log_file.parent, ignore_errors=True)
