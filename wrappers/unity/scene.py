"""A Unity player as a scene."""

import contextlib
import logging
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..scene import Floats, Scene, SceneError, Step, vector_spaces
from .api4 import Api4Session
from .channel import SERVICES, Channel, PlayerLost
from .executable import find_executable
from .mlagents import MlagentsSession
from .process import QUIT_SECONDS as QUIT_SECONDS
from .process import start_player
from .session import Session, Wishes

log = logging.getLogger("sb3_control")
EDITOR_PORTS = {"api4": 5005, "mlagents": 5004, "auto": 5004}


class UnityScene(Scene):
    """The agents of one behaviour in a player, or in the Editor if ``executable`` is None.

    Actions are within [-1, 1]. A player takes its seed at launch, so a reset with another seed relaunches it.

    :param protocol: ``api4``, ``mlagents``, or ``auto`` for whichever the player speaks
    :param time_scale: a multiple of real time; None is as fast as training allows
    :param timeout: seconds to wait for the player, at launch and at every step
    :param max_restarts: how often a player that dies or stalls is replaced; that step is ``broken``
    :param port: on loopback; None picks a free one, or the Editor's own
    :param log_file: the player's log; None is a temporary file, which is kept after an error
    """

    backend = "Unity"

    def __init__(
        self,
        executable: str | Path | None,
        *,
        protocol: str = "auto",
        behavior: str | None = None,
        seed: int = 0,
        reset_parameters: Mapping[str, float] | None = None,
        headless: bool = True,
        time_scale: float | None = None,
        timeout: float = 60.0,
        max_restarts: int = 3,
        port: int | None = None,
        log_file: str | Path | None = None,
    ) -> None:
        if protocol not in ("auto", *SERVICES):
            raise ValueError(f"protocol must be auto, api4 or mlagents, not {protocol!r}.")
        self.executable = None if executable is None else find_executable(executable)
        self.protocol, self.headless, self.timeout = protocol, headless, timeout
        self.max_restarts, self.restarts = max_restarts if self.executable else 0, 0
        self._port = port if self.executable else port or EDITOR_PORTS[protocol]
        self._wishes = Wishes(behavior, dict(reset_parameters or {}), time_scale)
        self._temporary_log = log_file is None
        self.log_file = Path(
            log_file or Path(tempfile.mkdtemp(prefix="sb3_control_"), "player.log")
        ).absolute()
        self._resources = contextlib.ExitStack()
        weakref.finalize(self, self._resources.close)
        self._seed = seed
        self._launch()
        self.num_agents, sizes = len(self._obs), (self._session.observation_size, self._session.action_size)
        if min(sizes) < 1:
            self.close()
            raise SceneError(
                f"The player has {sizes[0]} vector observations and {sizes[1]} continuous actions."
            )
        self.observation_space, self.action_space = vector_spaces(*sizes)

    def _launch(self) -> None:
        self._resources.close()
        try:
            self._session = self._connect()
            self._obs, self._fresh, self._open = self._session.reset(), True, True
        except PlayerLost as error:
            raise self._fail(error) from error
        except BaseException:
            self._resources.close()
            raise

    def _connect(self) -> Session:
        channel = Channel(self._port, self.timeout)  # first: a player does not try twice to connect
        self._resources.callback(channel.close)
        self.channel, self.port = channel, channel.port
        if self.executable:
            start_player(self.executable, channel, self.headless, self.log_file, self._resources)
        else:
            log.warning("Waiting for the Unity Editor on port %d: press Play.", channel.port)
        greeting = channel.receive()
        if self.protocol not in ("auto", channel.protocol):
            raise SceneError(
                f"The player does not speak {self.protocol}. Set env.protocol={channel.protocol} or auto."
            )
        self.protocol = str(channel.protocol)
        kind = Api4Session if self.protocol == "api4" else MlagentsSession
        return kind(channel, greeting, self._seed % 2**31, self._wishes)

    def _fail(self, error: PlayerLost) -> PlayerLost:
        self._open = self._temporary_log = False
        self._resources.close()
        return PlayerLost(f"{error} Its log: {self.log_file}." if self.executable else str(error))

    def _recover(self, error: PlayerLost) -> None:
        error, shape = self._fail(error), self._obs.shape
        while self.restarts < self.max_restarts:
            self.restarts, self._seed = (
                self.restarts + 1,
                self._seed + 1_000_003,
            )  # lest it repeat its episodes
            log.warning(
                "%s Restart %d of %d; the episode is dropped.", error, self.restarts, self.max_restarts
            )
            try:
                self._launch()
            except PlayerLost as again:
                error = again
                continue
            if self._obs.shape != shape:
                raise SceneError(
                    f"The restarted player has observations of shape {self._obs.shape}, not {shape}."
                )
            return
        raise PlayerLost(f"{error} Gave up after {self.restarts} restart(s) (env.max_restarts).")

    def reset(self, seed: int | None = None) -> Floats:
        self._check_open()
        if seed is not None and self.executable and not (self._fresh and seed == self._seed):
            self._seed = seed
            self._launch()
        elif not self._fresh:
            try:
                self._obs = self._session.reset()
            except PlayerLost as error:
                self._recover(error)
        self._fresh = False
        return self._obs

    def step(self, actions: Floats) -> Step:
        self._check_open()
        try:
            step = self._session.step(self._clip(actions))
        except PlayerLost as error:
            before, everyone = self._obs, np.ones(self.num_agents, bool)
            self._recover(error)
            step = Step(self._obs, np.zeros(self.num_agents), ~everyone, everyone, before, broken=True)
        self._obs, self._fresh = step.obs, False
        return step

    def _check_open(self) -> None:
        if not self._open:
            raise SceneError("This player is closed.")

    def close(self) -> None:
        self._open = False
        self._resources.close()
        if self._temporary_log:
            shutil.rmtree(self.log_file.parent, ignore_errors=True)
