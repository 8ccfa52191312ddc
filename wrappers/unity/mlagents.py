"""Current ML-Agents players, through Unity's ``mlagents-envs`` on our own channel."""

import atexit
import contextlib
import math
import re
import time
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np
from google.protobuf.message import DecodeError

from ..scene import Floats, Step
from .api4_messages import Proto
from .channel import Channel, PlayerLost
from .mlagents_shim import environment_module
from .session import Session, Slots, Wishes, choose_behavior, unsupported

if TYPE_CHECKING:
    from mlagents_envs.base_env import BehaviorMapping, DecisionSteps, TerminalSteps
    from mlagents_envs.side_channel.side_channel import SideChannel

OK = 200
FAST = 20.0  # ML-Agents' own time scale for training


class _Communicator:
    """Takes the place of the library's server, which would listen on every interface."""

    def __init__(self, channel: Channel, first_report: bytes) -> None:
        self._channel = channel
        self._message = import_module(
            "mlagents_envs.communicator_objects.unity_message_pb2"
        ).UnityMessageProto
        self.greeting = self._parse(first_report)

    def _parse(self, report: bytes) -> Proto:
        message = self._message.FromString(report)
        if message.header.status != OK:
            raise PlayerLost(f"The player quit, with status {message.header.status}.")
        return message.unity_output

    def initialize(self, inputs: Proto, _poll: object = None) -> Proto:
        self.exchange(inputs)
        return self.greeting

    def exchange(self, inputs: Proto, _poll: object = None) -> Proto:
        command = self._message(header={"status": OK}, unity_input=inputs)
        return self._parse(self._channel.exchange(command.SerializeToString()))

    def close(self) -> None:
        """The channel's owner closes it."""


class MlagentsSession(Session):
    def __init__(self, channel: Channel, first_report: bytes, seed: int, wishes: Wishes) -> None:
        library, self._wishes, self._timeout = environment_module(), wishes, channel.timeout
        self._action_tuple, self._name = library.ActionTuple, ""
        with _malformed():
            communicator = _Communicator(channel, first_report)
        version = communicator.greeting.rl_initialization_output.communication_version
        if not re.fullmatch(r"1(\.\d+){1,2}", version):
            raise PlayerLost(f"The player speaks version {version!r}, not API-4 or ML-Agents 1.x.")
        session = self

        class Environment(library.UnityEnvironment):  # type: ignore[misc, name-defined]
            def _get_communicator(self, *_: object) -> _Communicator:
                atexit.unregister(self._close)
                return communicator

            def _update_state(self, output: Proto) -> None:
                session._inspect(self.behavior_specs)  # before the library tries to decode a camera's picture
                super()._update_state(output)

        with _malformed():
            self._env = Environment(seed=seed, side_channels=_side_channels(wishes))

    def _inspect(self, specs: "BehaviorMapping") -> None:
        """A behaviour shows up only when its first agent asks for a decision."""
        if self._name or not specs:
            return
        name = choose_behavior(list(specs), self._wishes.behavior)
        shapes = [observation.shape for observation in specs[name].observation_specs]
        if any(len(shape) > 2 for shape in shapes):
            raise unsupported(name, "cameras")
        if specs[name].action_spec.discrete_size:
            raise unsupported(name, "discrete actions")
        self._name, self.observation_size = name, sum(map(math.prod, shapes))
        self.action_size = specs[name].action_spec.continuous_size

    def reset(self) -> Floats:
        with _malformed():
            self._env.reset()
            decisions, _ = self._await_decisions()
            self._slots = Slots(decisions.agent_id.tolist())
            return _observations(decisions)

    def step(self, actions: Floats) -> Step:
        with _malformed():
            self._env.set_actions(self._name, self._action_tuple(continuous=actions[self._slots.rows]))
            self._env.step()
            decisions, endings = self._await_decisions()
            row_of = self._slots.row_of
            self._slots.update(decisions.agent_id.tolist())
            obs, reward = self._slots.arrange(_observations(decisions)), self._slots.arrange(decisions.reward)
            step = Step(
                obs, reward.astype(float), np.zeros(len(obs), bool), np.zeros(len(obs), bool), obs.copy()
            )
            for ending in reversed(
                endings
            ):  # of two ends between decisions, the first is that of the life we saw
                for index, final_obs in enumerate(_observations(ending)):
                    if (row := row_of.get(int(ending.agent_id[index]))) is not None:
                        step.final_obs[row], step.reward[row] = final_obs, ending.reward[index]
                        step.truncated[row], step.terminated[row] = (
                            ending.interrupted[index],
                            not ending.interrupted[index],
                        )
            return step

    def _await_decisions(self) -> "tuple[DecisionSteps, list[TerminalSteps]]":
        """An agent reports its end at once, also between the ticks on which agents decide."""
        endings, deadline = [], time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            if self._name:
                decisions, ending = self._env.get_steps(self._name)
                endings += [ending] if len(ending) else []
                if len(decisions):
                    return decisions, endings
            self._env.step()
        raise PlayerLost(f"No agent asked for a decision for {self._timeout:g} s (env.timeout).")


def _observations(steps: "DecisionSteps | TerminalSteps") -> Floats:
    return np.concatenate([sensor.reshape(len(steps), -1) for sensor in steps.obs], axis=1, dtype=np.float32)


def _side_channels(wishes: Wishes) -> "list[SideChannel]":
    engine = import_module(
        "mlagents_envs.side_channel.engine_configuration_channel"
    ).EngineConfigurationChannel()
    parameters = import_module(
        "mlagents_envs.side_channel.environment_parameters_channel"
    ).EnvironmentParametersChannel()
    fast = (wishes.time_scale or FAST) > 1
    # A capture rate unties game time from the clock, as ML-Agents' trainer does.
    engine.set_configuration_parameters(
        time_scale=wishes.time_scale or FAST,
        target_frame_rate=-1 if fast else 60,
        capture_frame_rate=60 * fast,
    )
    for name, value in wishes.reset_parameters.items():
        parameters.set_float_parameter(name, value)
    return [engine, parameters]


@contextlib.contextmanager
def _malformed() -> Iterator[None]:
    try:
        yield
    except (
        DecodeError,
        ValueError,
        IndexError,
        import_module("mlagents_envs.exception").UnityException,
    ) as error:
        raise PlayerLost(f"The player sent a malformed message: {str(error).rstrip('.')}.") from error
