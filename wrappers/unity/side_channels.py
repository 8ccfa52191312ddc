"""Side channels travel beside an ML-Agents player's observations and actions."""

import logging
from importlib import import_module
from typing import Any

import numpy as np

from ..errors import SceneError
from ..parameters import Gaussian, Parameter
from .mlagents_shim import environment_module
from .settings import PlayerSettings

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
