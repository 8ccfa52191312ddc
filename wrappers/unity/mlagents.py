"""This module speaks to current ML-Agents players, with the messages of Unity's ``mlagents-envs``.

The library's own environment would listen on every interface, wait for each reply at once, and decode
the cameras of behaviours that we do not control.
"""

import contextlib
import logging
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ..errors import PlayerLost, PlayerQuit, SceneError
from ..scene import Gaussian, Parameter
from ..spec import AgentSpec
from ..step import Array
from .api4 import Proto
from .behavior import Behavior
from .mlagents_shim import environment_module
from .process import Channel
from .session import Ids, PlayerSettings, Report, Session, malformed

# MERGED: Side channels travel beside an ML-Agents player's observations and actions.

FAST = 20.0  # ML-Agents' own time scale for training


class SideChannels:
    """The engine's speed and the reset parameters go out, and statistics come in."""

    def __init__(self, settings: PlayerSettings, seed: int) -> None:
        base = environment_module().SideChannel
        self._engine = _made("engine_configuration_channel", "EngineConfigurationChannel")
        self._parameters = _made("environment_parameters_channel", "EnvironmentParametersChannel")
        self._stats = _made("stats_side_channel", "StatsSideChannel")
        own = [make() for make in settings.side_channels]
        if others := [channel for channel in own if not isinstance(channel, base)]:
            raise SceneError(f"env.side_channels needs a SideChannel of mlagents_envs: {others[0]!r:.60}.")
        channels = [self._engine, self._parameters, self._stats, *own]
        self._manager = _made("side_channel_manager", "SideChannelManager", channels)
        logging.getLogger(type(self._manager).__module__).addFilter(_once_each)
        self._statistics = settings.statistics
        self._rng = np.random.default_rng(seed)

    def queue(self, settings: PlayerSettings) -> None:
        speed = settings.time_scale or FAST
        # A capture rate unties game time from the clock, as ML-Agents' trainer does.
        usual = {"target_frame_rate": -1 if speed > 1 else 60, "capture_frame_rate": 60 if speed > 1 else 0}
        self._engine.set_configuration_parameters(time_scale=speed, **usual | dict(settings.engine))
        for name, value in settings.reset_parameters.items():
            self._send_parameter(name, value)

    def _send_parameter(self, name: str, value: Parameter) -> None:
        channel = self._parameters
        if isinstance(value, int | float):
            channel.set_float_parameter(name, value)
            return
        seed = int(self._rng.integers(2**31))
        if isinstance(value, Gaussian):
            channel.set_gaussian_sampler_parameters(name, value.mean, value.std, seed)
        elif isinstance(value, list):
            channel.set_multirangeuniform_sampler_parameters(name, value, seed)
        else:
            channel.set_uniform_sampler_parameters(name, *value, seed)

    def outgoing(self) -> bytes:
        return bytes(self._manager.generate_side_channel_messages())

    def receive(self, data: bytes) -> None:
        self._manager.process_side_channel_message(data)
        for name, values in self._stats.get_and_reset_stats().items():
            for value, method in values:
                self._statistics.add(name, value, method.value)


def _made(module: str, name: str, *arguments: object) -> Any:
    return getattr(import_module(f"mlagents_envs.side_channel.{module}"), name)(*arguments)


_logged: set[str] = set()


def _once_each(record: logging.LogRecord) -> bool:
    """The library warns of an unknown channel at each of its messages. We say it once, in its place."""
    if (message := record.getMessage()) not in _logged:
        _logged.add(message)
        logging.getLogger("sb3_control").warning("%s env.side_channels registers one.", message)
    return False


# MERGED: This module speaks to current ML-Agents players, with the messages of Unity's ``mlagents-envs``
# MERGED:
# MERGED: The library's own environment would listen on every interface, wait for each reply at once, and
# MERGED: the cameras of behaviours that we do not control.

OK, RESET = 200, 1


class MlagentsSession(Session):
    def __init__(self, channel: Channel, first_report: bytes, seed: int, settings: PlayerSettings) -> None:
        super().__init__(channel, settings)
        library = environment_module().UnityEnvironment
        self._message = import_module(
            "mlagents_envs.communicator_objects.unity_message_pb2"
        ).UnityMessageProto
        greeting = self._parse(first_report).rl_initialization_output
        version = greeting.communication_version
        self._package = tuple(map(int, re.findall(r"\d{1,9}", greeting.package_version)[:3]))
        if not re.fullmatch(r"1(\.\d+){1,2}", version):
            raise PlayerLost(f"The player speaks version {version!r}, not API-4 or ML-Agents 1.x.")
        self._behaviors: dict[str, Behavior] = {}
        self._rows: dict[str, Sequence[Proto]] = {}
        self._side_channels = SideChannels(settings, seed)
        self.configure(settings)
        setup = {
            "seed": seed,
            "communication_version": library.API_VERSION,
            "package_version": import_module("mlagents_envs").__version__,
            "capabilities": library._get_capabilities_proto(),
            "num_areas": settings.num_areas,
        }
        answer = self._message(header={"status": OK}, unity_input={"rl_initialization_input": setup})
        self._parse(channel.exchange(answer.SerializeToString()))

    def configure(self, settings: PlayerSettings) -> None:
        if (settings.time_scale or 1) < 1:
            self.warn_once("ML-Agents has no time scale under 1, so the player runs in real time.")
        self._side_channels.queue(settings)
        super().configure(settings)

    def _parse(self, report: bytes) -> Proto:
        with _malformed():
            message = self._message.FromString(report)
        if message.header.status != OK:
            raise PlayerQuit(f"The player quit, with status {message.header.status}.")
        return message.unity_output

    def _command(self, **fields: int) -> Proto:
        body = {"side_channel": self._side_channels.outgoing(), **fields}
        return self._message(header={"status": OK}, unity_input={"rl_input": body})

    @property
    def names(self) -> list[str]:
        return list(self._behaviors)

    def spec(self, name: str) -> AgentSpec:
        return self._behaviors[name].spec

    def needs_graphics(self, name: str) -> bool:
        return any(picture.needs_graphics for picture in self._behaviors[name].images.values())

    def send_reset(self) -> None:
        for behavior in self._behaviors.values():
            behavior.forget_episodes()
        self.channel.send(self._command(command=RESET).SerializeToString())

    def send_actions(self, actions: Mapping[str, Array]) -> None:
        message = self._command()
        by_behavior = message.unity_input.rl_input.agent_actions
        for name, ids in self.latest.items():
            if name in actions:
                self._behaviors[name].write(actions[name], by_behavior[name].value)
            elif ids.asking:
                with _malformed():
                    self._behaviors[name].write_zeros(_asking(self._rows[name]), by_behavior[name].value)
        self.channel.send(message.SerializeToString())

    def receive(self) -> None:
        """A behaviour is announced with its first row, which may come long after another's."""
        output = self._parse(self.channel.receive())
        self._rows = {name: infos.value for name, infos in output.rl_output.agentInfos.items() if infos.value}
        with _malformed():
            if data := output.rl_output.side_channel:
                self._side_channels.receive(data)
            for brain in output.rl_initialization_output.brain_parameters:
                if rows := self._rows.get(brain.brain_name):
                    self._behaviors[brain.brain_name] = Behavior(brain, rows[0], self._package)
        self.latest = {
            name: Ids([row.id for row in rows if row.done], [row.id for row in rows if not row.done])
            for name, rows in sorted(self._rows.items())
            if name in self._behaviors
        }

    def report(self, name: str) -> Report:
        behavior, rows, shared = self._behaviors[name], self._rows[name], self.settings.group_reward
        if not shared and any(row.group_reward for row in rows):
            self.warn_once("The player pays group rewards, which env.group_reward=false leaves out.")
        ended, asking = [row for row in rows if row.done], _asking(rows)
        with _malformed():
            return Report(
                behavior.endings(ended, shared) if ended else (),
                behavior.decisions(asking, shared) if asking else None,
            )


def _asking(rows: Sequence[Proto]) -> list[Proto]:
    return [row for row in rows if not row.done]


@contextlib.contextmanager
def _malformed() -> Iterator[None]:
    try:
        yield
    except (
        DecodeError,
        ValueError,
        IndexError,
        OSError,
        struct.error,
        import_module("mlagents_envs.exception").UnityException,
    ) as error:
        raise malformed(str(error).rstrip(".")) from error
