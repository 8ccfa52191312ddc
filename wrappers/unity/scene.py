"""This module presents a Unity player as a scene."""

import contextlib
import logging
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import EditorStopped, PlayerLost, PlayerQuit, SceneError
from ..masks import permitted
from ..parameters import Parameters
from ..remote import Remote
from ..statistics import Statistics
from ..step import Step
from ..types import Floats
from .agent_count import AgentCounter
from .api4 import Api4Session
from .channel import SERVICES, Channel
from .executable import find_executable
from .mlagents import MlagentsSession
from .process import QUIT_SECONDS as QUIT_SECONDS
from .process import start_player
from .roster import out_of_step
from .session import Session
from .settings import PlayerSettings

log = logging.getLogger("sb3_control")
EDITOR_PORTS = {"api4": 5005, "mlagents": 5004, "auto": 5004}


class UnityScene(Remote):
    """This is the agents of one behaviour in a player, or in the Editor if ``executable`` is None.

    Continuous actions are within [-1, 1]. A player takes its seed at launch, so a reset with another seed
    relaunches it.

    :param protocol: ``api4``, ``mlagents``, or ``auto`` for whichever the player speaks
    :param time_scale: a multiple of real time; None is as fast as training allows
    :param timeout: seconds to wait for the player, at launch and at every step
    :param max_restarts: how often a player that dies or stalls is replaced; that step is ``broken``
    :param port: on loopback; None picks a free one, or the Editor's own
    :param log_file: the player's log; None is a temporary file, which is kept after an error
    :param num_areas: the copies that the scene's ``TrainingAreaReplicator`` makes
    :param group_reward: add the reward of an agent's group to its own
    :param side_channels: each makes one of the project's own, at every launch
    :param statistics: takes those that the player sends
    :param apart: the caller heeds ``Step.waiting`` and ``Step.idle``, so agents may decide apart
    :param room: the rows for such agents; None counts them first, in a few steps without actions
    """

    backend = "Unity"

    def __init__(
        self,
        executable: str | Path | None,
        *,
        protocol: str = "auto",
        behavior: str | None = None,
        seed: int = 0,
        reset_parameters: Parameters | None = None,
        headless: bool = True,
        time_scale: float | None = None,
        timeout: float = 60.0,
        max_restarts: int = 3,
        port: int | None = None,
        log_file: str | Path | None = None,
        num_areas: int = 1,
        group_reward: bool = True,
        side_channels: Sequence[Callable[[], object]] = (),
        statistics: Statistics | None = None,
        apart: bool = False,
        room: int | None = None,
    ) -> None:
        if protocol not in ("auto", *SERVICES):
            raise ValueError(f"protocol must be auto, api4 or mlagents, not {protocol!r}.")
        self.executable = None if executable is None else find_executable(executable)
        self.protocol = protocol
        self.headless = headless
        self.timeout = timeout
        self.max_restarts = max_restarts if self.executable else 0
        self.restarts = 0
        self._port = port if self.executable else port or EDITOR_PORTS[protocol]
        self.statistics = statistics or Statistics()
        self.apart = apart
        self._settings = PlayerSettings(
            behavior,
            dict(reset_parameters or {}),
            time_scale,
            num_areas,
            group_reward,
            side_channels,
            self.statistics,
            room if apart else None,
        )
        self._temporary_log = log_file is None
        self.log_file = Path(
            log_file or Path(tempfile.mkdtemp(prefix="sb3_control_"), "player.log")
        ).absolute()
        self._resources = contextlib.ExitStack()
        weakref.finalize(self, self._resources.close)
        self._seed = seed
        if apart and room is None:
            self._launch_and_count()
        else:
            self._launch()
        self.num_agents = len(self._obs)
        self.adopt(self._session.agent_spec)

    def _launch_and_count(self) -> None:
        settings = self._settings
        self._settings = replace(self._settings, time_scale=None)
        self._launch()
        counter = AgentCounter(self._session)
        try:
            try:
                counter.watch()
            finally:
                self._settings = replace(settings, room=counter.room)
            self.statistics.take()
            self._session.configure(self._settings)
            self._obs = self._session.reset()
        except PlayerLost as error:
            self._recover(error)

    def _launch(self) -> None:
        self._resources.close()
        try:
            self._session = self._connect()
            self._obs = self._session.reset()
            self._fresh = True
            self._open = True
        except PlayerLost as error:
            raise self._fail(error) from error
        except BaseException:
            self._resources.close()
            raise

    def _connect(self) -> Session:
        # This comes first, since a player does not try twice to connect.
        channel = Channel(self._port, self.timeout)
        self._resources.callback(channel.close)
        self.channel = channel
        self.port = channel.port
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
        return kind(channel, greeting, self._seed % 2**31, self._settings)

    def _fail(self, error: PlayerLost) -> PlayerLost:
        self._open = self._temporary_log = False
        self._resources.close()
        return PlayerLost(f"{error} Its log: {self.log_file}." if self.executable else str(error))

    def _recover(self, error: PlayerLost) -> None:
        is_stopped = isinstance(error, PlayerQuit) and not self.executable
        error = self._fail(error)
        if is_stopped:
            raise EditorStopped("The Editor has left Play mode.")
        shape = self._settings.room or len(self._obs), self._obs.shape[1]
        while self.restarts < self.max_restarts:
            self.restarts += 1
            self._seed += 1_000_003  # With the same seed it would repeat its episodes.
            log.warning(
                "%s Restart %d of %d; its lives are dropped.", error, self.restarts, self.max_restarts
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

    def check(self, parameters: Parameters) -> None:
        """Refuse now what ``configure`` would refuse later."""
        self._session.check(replace(self._settings, reset_parameters=parameters))

    def configure(self, parameters: Parameters) -> None:
        self._settings = replace(self._settings, reset_parameters=parameters)
        self._fresh = False
        self._session.configure(self._settings)

    def with_requests(self, step: Step) -> Step:
        return self._session.with_requests(step)

    def step_async(self, actions: Floats) -> None:
        self._check_open()
        actions, latest = self._clip(actions), self._session.roster.step
        if latest.masks is not None:
            changed = permitted(actions, latest.masks, self.agent_spec.branches) != actions
            if changed[latest.asking].any():
                self._session.warn_once("The policy makes masked choices. The first allowed ones go instead.")
        self._session.send(actions)

    def collect(self) -> Step | None:
        try:
            step = self._session.collect()
        except PlayerLost as error:
            before = self._obs
            self._recover(error)
            self._fresh = False
            return self.with_requests(Step.broken_off(self._obs, before))
        if step:
            self._check_agents()
            self._obs = step.obs
            self._fresh = False
        return step

    def _check_agents(self) -> None:
        roster = self._session.roster
        if not (self.apart or roster.in_step):
            raise out_of_step(roster, discrete=bool(self.agent_spec.branches))
        if roster.outside:
            self._session.warn_once(
                f"More agents live than the scene's {roster.size} rows hold. Those without one get zeros, "
                f"and are neither learnt from nor scored. Make room, as in env.num_agents={2 * roster.size}."
            )

    @property
    def living(self) -> int:
        """This counts the agents that are known to live at present."""
        return self._session.roster.living

    def _check_open(self) -> None:
        if not self._open:
            raise SceneError("This player is closed.")

    def close(self) -> None:
        self._open = False
        self._resources.close()
        if self._temporary_log:
            shutil.rmtree(self.log_file.parent, ignore_errors=True)
