"""This module speaks to current ML-Agents players, with the messages of Unity's ``mlagents-envs``.

The library's own environment would listen on every interface, wait for each reply at once, and decode
the cameras of behaviours that we do not control.
"""

import contextlib
import re
import struct
from collections.abc import Iterator
from importlib import import_module

from google.protobuf.message import DecodeError

from ..errors import PlayerLost, PlayerQuit, SceneError
from ..spec import Engine
from ..types import Array
from .api4_messages import Proto
from .behavior import Behavior
from .channel import Channel
from .mlagents_shim import environment_module
from .session import Report, Session, malformed
from .settings import PlayerSettings, choose_behavior, matching, unsupported
from .side_channels import FAST as FAST
from .side_channels import SideChannels

OK, RESET = 200, 1
PATIENCE = 1000
"""Other behaviours may report for so many exchanges before the wanted one counts as missing."""


class MlagentsSession(Session):
    def __init__(self, channel: Channel, first_report: bytes, seed: int, settings: PlayerSettings) -> None:
        super().__init__(channel, settings)
        library = environment_module().UnityEnvironment
        self._message = import_module(
            "mlagents_envs.communicator_objects.unity_message_pb2"
        ).UnityMessageProto
        greeting = self._parse(first_report).rl_initialization_output
        version = greeting.communication_version
        self.engine = _engine_of(greeting.package_version)
        if not re.fullmatch(r"1(\.\d+){1,2}", version):
            raise PlayerLost(f"The player speaks version {version!r}, not API-4 or ML-Agents 1.x.")
        self._behaviors: dict[str, Behavior] = {}
        self._others: dict[str, list[Proto]] = {}
        """These are the rows of other behaviours that wait for an action."""
        self._name = ""
        self._waited = 0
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

    def _reset_command(self) -> bytes:
        return bytes(self._command(command=RESET).SerializeToString())

    def _step_command(self, actions: Array | None) -> bytes:
        message = self._command()
        by_behavior = message.unity_input.rl_input.agent_actions
        if actions is not None:
            self._behaviors[self._name].write(actions, by_behavior[self._name].value)
        for name, rows in self._others.items():
            self._behaviors[name].write_zeros(rows, by_behavior[name].value)
        return bytes(message.SerializeToString())

    def _read(self, message: bytes) -> Report:
        output = self._parse(message)
        rows = {name: infos.value for name, infos in output.rl_output.agentInfos.items() if infos.value}
        with _malformed():
            if data := output.rl_output.side_channel:
                self._side_channels.receive(data)
            for brain in output.rl_initialization_output.brain_parameters:
                if brain.brain_name in rows:
                    self._behaviors[brain.brain_name] = Behavior(brain, rows[brain.brain_name][0])
            self._choose()
            ours = rows.pop(self._name, ())
            self._others = {name: _asking(rows[name]) for name in rows if name in self._behaviors}
            return self._report(ours) if ours else Report()

    def _choose(self) -> None:
        """A behaviour shows up only with its first row, which may come long after another's."""
        matches = matching(self._behaviors, self.settings.behavior)
        if self._name:
            for name in (name for name in matches if name != self._name):
                self.warn_once(f"{name} came after {self._name}, and gets zeros. env.behavior chooses.")
            return
        self._waited += bool(self._behaviors)
        if matches or self._waited > PATIENCE:
            self._name = choose_behavior(self._behaviors, self.settings.behavior)
            self._inspect(self._behaviors[self._name])

    def _inspect(self, behavior: Behavior) -> None:
        if any(len(shape) > 2 for shape in behavior.sensors):
            raise unsupported(self._name, "cameras or grid sensors")
        if behavior.continuous and behavior.branches:
            raise SceneError(
                f"{self._name} has hybrid actions: {behavior.continuous} continuous, and the discrete "
                f"branches {behavior.branches}. No algorithm of SB3 takes both. Make them all of one kind."
            )
        self._describe(
            behavior.sensors, behavior.continuous, behavior.branches, masked=bool(behavior.branches)
        )

    def _silence(self) -> SceneError:
        if self._behaviors and not self._name:
            choose_behavior(self._behaviors, self.settings.behavior)
        return super()._silence()

    def _report(self, rows: list[Proto]) -> Report:
        behavior, shared = self._behaviors[self._name], self.settings.group_reward
        if not shared and any(row.group_reward for row in rows):
            self.warn_once("The player pays group rewards, which env.group_reward=false leaves out.")
        return Report(
            behavior.endings([row for row in rows if row.done], shared),
            behavior.decisions(asking, shared) if (asking := _asking(rows)) else None,
        )


def _engine_of(package_version: str) -> Engine | None:
    """Return the engine with which this version of Unity's package runs models."""
    major = re.match(r"\d{1,3}", package_version)
    if major is None:
        return None
    return "barracuda" if int(major[0]) < 3 else "sentis"


def _asking(rows: list[Proto]) -> list[Proto]:
    return [row for row in rows if not row.done]


@contextlib.contextmanager
def _malformed() -> Iterator[None]:
    try:
        yield
    except (
        DecodeError,
        ValueError,
        IndexError,
        struct.error,
        import_module("mlagents_envs.exception").UnityException,
    ) as error:
        raise malformed(str(error).rstrip(".")) from error
