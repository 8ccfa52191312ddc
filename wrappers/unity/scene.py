"""A Unity player as a scene."""

import contextlib
import logging
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..masks import permitted
from ..scene import (
    Details,
    EditorStopped,
    Flags,
    Floats,
    Parameters,
    PlayerLost,
    PlayerQuit,
    SceneError,
    Step,
    Turns,
)
from .api4 import Api4Session
from .census import Census
from .channel import SERVICES, Channel
from .conversation import Conversation
from .executable import find_executable
from .mlagents import MlagentsSession
from .process import QUIT_SECONDS as QUIT_SECONDS
from .process import start_player
from .remote import Remote
from .roster import out_of_step
from .session import Wishes
from .statistics import Statistics

log = logging.getLogger("sb3_control")
EDITOR_PORTS = {"api4": 5005, "mlagents": 5004, "auto": 5004}


class UnityScene(Remote):
    """The agents of one behaviour in a player, or in the Editor if ``executable`` is None.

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
    :param apart: the caller heeds ``turns`` and ``details.idle``, so agents may decide apart, or come and go
    :param room: the rows for such agents; None counts them first, in a few steps without actions
    """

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
        self.protocol, self.headless, self.timeout = protocol, headless, timeout
        self.max_restarts, self.restarts = max_restarts if self.executable else 0, 0
        self._port = port if self.executable else port or EDITOR_PORTS[protocol]
        self.statistics, self.apart = statistics or Statistics(), apart
        self._wishes = Wishes(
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
        self.num_agents, self.layout = len(self._obs), self._session.layout
        self.observation_space, self.action_space = self.layout.observation_space, self.layout.action_space

    def _launch_and_count(self) -> None:
        wishes, self._wishes = self._wishes, replace(self._wishes, time_scale=None)
        self._launch()
        census = Census(self._session)
        try:
            try:
                census.take()
            finally:
                self._wishes = replace(wishes, room=census.room)
            self.statistics.take()
            self._session.wish(self._wishes)
            self._obs = self._session.reset()
        except PlayerLost as error:
            self._recover(error)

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

    def _connect(self) -> Conversation:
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
        is_stopped = isinstance(error, PlayerQuit) and not self.executable
        error = self._fail(error)
        if is_stopped:
            raise EditorStopped("The Editor has left Play mode.")
        shape = self._wishes.room or len(self._obs), self._obs.shape[1]
        while self.restarts < self.max_restarts:
            self.restarts, self._seed = (
                self.restarts + 1,
                self._seed + 1_000_003,
            )  # lest it repeat its episodes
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
        self._session.check(replace(self._wishes, reset_parameters=parameters))

    def configure(self, parameters: Parameters) -> None:
        self._wishes, self._fresh = replace(self._wishes, reset_parameters=parameters), False
        self._session.wish(self._wishes)

    def send(self, actions: Floats) -> None:
        self._check_open()
        actions, allowed, turns = self._clip(actions), self.allowed(), self.turns()
        if allowed is not None:
            changed = (permitted(actions, allowed, self.layout.branches) != actions).any(axis=1)
            if changed[slice(None) if turns is None else turns.asking].any():
                self._session.warn_once("The policy makes masked choices. The first allowed ones go instead.")
        self._session.send(actions)

    def collect(self) -> Step | None:
        try:
            step = self._session.collect()
        except PlayerLost as error:
            before = self._obs
            self._recover(error)
            self.details, self._fresh = Details(), False
            return Step.broken_off(self._obs, before)
        if step:
            self._check_agents()
            self.details = Details(idle=self._session.roster.idle)
            self._obs, self._fresh = step.obs, False
        return step

    def _check_agents(self) -> None:
        roster = self._session.roster
        if not (self.apart or roster.in_step):
            raise out_of_step(roster, discrete=bool(self.layout.branches))
        if roster.outside:
            self._session.warn_once(
                f"More agents live than the scene's {roster.size} rows hold. Those without one get zeros, "
                f"and are neither learnt from nor scored. Make room, as in env.num_agents={2 * roster.size}."
            )

    @property
    def living(self) -> int:
        """The agents that are known to live at present."""
        return self._session.roster.living

    def turns(self) -> Turns | None:
        return self._session.roster.turns

    def allowed(self) -> Flags | None:
        return self._session.roster.allowed

    def _check_open(self) -> None:
        if not self._open:
            raise SceneError("This player is closed.")

    def close(self) -> None:
        self._open = False
        self._resources.close()
        if self._temporary_log:
            shutil.rmtree(self.log_file.parent, ignore_errors=True)
