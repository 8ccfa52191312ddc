"""Protocol of current ML-Agents players, using the messages of Unity's ``mlagents-envs``.

The library's ``UnityEnvironment`` is not used: it listens on every interface, blocks on each reply, and
decodes the cameras of behaviors that we do not control.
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
from .session import Ids, PlayerSettings, Report, Session, malformed_error

OK, RESET = 200, 1
TRAINING_TIME_SCALE = 20.0  # ML-Agents' default time scale for training


class SideChannels:
    """Side channels that send engine settings and reset parameters, and receive statistics."""

    def __init__(self, settings: PlayerSettings, seed: int) -> None:
        base = environment_module().SideChannel
        self._engine = _instantiate("engine_configuration_channel", "EngineConfigurationChannel")
        self._parameters = _instantiate("environment_parameters_channel", "EnvironmentParametersChannel")
        self._stats = _instantiate("stats_side_channel", "StatsSideChannel")
        custom = [make() for make in settings.side_channels]
        if others := [channel for channel in custom if not isinstance(channel, base)]:
            raise SceneError(f"env.side_channels needs a SideChannel of mlagents_envs: {others[0]!r:.60}.")
        channels = [self._engine, self._parameters, self._stats, *custom]
        self._manager = _instantiate("side_channel_manager", "SideChannelManager", channels)
        logging.getLogger(type(self._manager).__module__).addFilter(_log_once)
        self._statistics = settings.statistics
        self._rng = np.random.default_rng(seed)

    def queue(self, settings: PlayerSettings) -> None:
        """Queue the engine settings and reset parameters for the next command."""
        speed = settings.time_scale or TRAINING_TIME_SCALE
        # A capture rate decouples game time from the wall clock, as in ML-Agents' trainer.
        target, capture = (-1, 60) if speed > 1 else (60, 0)
        rates = {"target_frame_rate": target, "capture_frame_rate": capture}
        self._engine.set_configuration_parameters(time_scale=speed, **rates | dict(settings.engine))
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

    def take_outgoing(self) -> bytes:
        return bytes(self._manager.generate_side_channel_messages())

    def receive(self, data: bytes) -> None:
        self._manager.process_side_channel_message(data)
        for name, values in self._stats.get_and_reset_stats().items():
            for value, method in values:
                self._statistics.add(name, value, method.value)


def _instantiate(module: str, name: str, *arguments: object) -> Any:
    """Instantiate a class from ``mlagents_envs.side_channel``."""
    return getattr(import_module(f"mlagents_envs.side_channel.{module}"), name)(*arguments)


_logged: set[str] = set()


def _log_once(record: logging.LogRecord) -> bool:
    """Replace the library's warning at every message of an unknown channel by a single one of ours."""
    if (message := record.getMessage()) not in _logged:
        _logged.add(message)
        logging.getLogger("sb3_control").warning("%s env.side_channels registers one.", message)
    return False


class MlagentsSession(Session):
    """Session with an ML-Agents 1.x player."""

    def __init__(self, channel: Channel, first_report: bytes, seed: int, settings: PlayerSettings) -> None:
        super().__init__(channel, settings)
        library = environment_module().UnityEnvironment
        messages = import_module("mlagents_envs.communicator_objects.unity_message_pb2")
        self._message = messages.UnityMessageProto
        greeting = self._parse(first_report).rl_initialization_output
        version = greeting.communication_version
        self._package = tuple(map(int, re.findall(r"\d{1,9}", greeting.package_version)[:3]))
        if not re.fullmatch(r"1(\.\d+){1,2}", version):
            raise PlayerLost(f"The player speaks version {version!r}, not API-4 or ML-Agents 1.x.")
        self._behaviors: dict[str, Behavior] = {}
        self._infos: dict[str, Sequence[Proto]] = {}
        self._side_channels = SideChannels(settings, seed)
        self.configure(settings)
        setup = {
            "seed": seed,
            "communication_version": library.API_VERSION,
            "package_version": import_module("mlagents_envs").__version__,
            "capabilities": library._get_capabilities_proto(),
            "num_areas": settings.num_areas,
        }
        reply = self._message(header={"status": OK}, unity_input={"rl_initialization_input": setup})
        self._parse(channel.exchange(reply.SerializeToString()))

    def configure(self, settings: PlayerSettings) -> None:
        if (settings.time_scale or 1) < 1:
            self.warn_once("ML-Agents has no time scale under 1, so the player runs in real time.")
        self._side_channels.queue(settings)
        super().configure(settings)

    def _parse(self, report: bytes) -> Proto:
        with _translate_errors():
            message = self._message.FromString(report)
        if message.header.status != OK:
            raise PlayerQuit(f"The player quit, with status {message.header.status}.")
        return message.unity_output

    def _make_command(self, **fields: int) -> Proto:
        body = {"side_channel": self._side_channels.take_outgoing(), **fields}
        return self._message(header={"status": OK}, unity_input={"rl_input": body})

    @property
    def names(self) -> list[str]:
        return list(self._behaviors)

    def spec(self, name: str) -> AgentSpec:
        return self._behaviors[name].spec

    def needs_graphics(self, name: str) -> bool:
        return any(image.needs_graphics for image in self._behaviors[name].images.values())

    def send_reset(self) -> None:
        for behavior in self._behaviors.values():
            behavior.forget_episodes()
        self.channel.send(self._make_command(command=RESET).SerializeToString())

    def send_actions(self, actions: Mapping[str, Array]) -> None:
        message = self._make_command()
        by_behavior = message.unity_input.rl_input.agent_actions
        for name, ids in self.latest.items():
            if name in actions:
                self._behaviors[name].write_actions(actions[name], by_behavior[name].value)
            elif ids.requesting:
                with _translate_errors():
                    self._behaviors[name].write_zeros(_requests(self._infos[name]), by_behavior[name].value)
        self.channel.send(message.SerializeToString())

    def receive(self) -> None:
        output = self._parse(self.channel.receive())
        by_behavior = output.rl_output.agentInfos
        self._infos = {name: infos.value for name, infos in by_behavior.items() if infos.value}
        with _translate_errors():
            if data := output.rl_output.side_channel:
                self._side_channels.receive(data)
            # A behavior is announced with its first agent, which may come long after other behaviors.
            for brain in output.rl_initialization_output.brain_parameters:
                if infos := self._infos.get(brain.brain_name):
                    self._behaviors[brain.brain_name] = Behavior(brain, infos[0], self._package)
        self.latest = {
            name: Ids([info.id for info in infos if info.done], [info.id for info in infos if not info.done])
            for name, infos in sorted(self._infos.items())
            if name in self._behaviors
        }

    def report(self, name: str) -> Report:
        behavior, infos, shared = self._behaviors[name], self._infos[name], self.settings.group_reward
        if not shared and any(info.group_reward for info in infos):
            self.warn_once("The player gives group rewards, which env.group_reward=false leaves out.")
        ended, requesting = [info for info in infos if info.done], _requests(infos)
        with _translate_errors():
            return Report(
                behavior.read_endings(ended, shared) if ended else (),
                behavior.read_decisions(requesting, shared) if requesting else None,
            )


def _requests(infos: Sequence[Proto]) -> list[Proto]:
    return [info for info in infos if not info.done]


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    """Raise ``PlayerLost`` for any error in decoding a message."""
    unity_error = import_module("mlagents_envs.exception").UnityException
    try:
        yield
    except (DecodeError, ValueError, IndexError, OSError, struct.error, unity_error) as error:
        raise malformed_error(str(error).rstrip(".")) from error
