"""API-4, the 2018 protocol of the course's players."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from ..errors import PlayerLost, PlayerQuit, SceneError
from ..scene import sample_parameters
from ..spec import AgentSpec, unity_spec
from ..step import Array, Floats
from .agents import Decisions, Ending
from .process import Channel
from .session import Ids, PlayerSettings, Report, Session, check_parameters, malformed_error, unpack_floats

Proto: TypeAlias = Any
"""Protobuf message. Its class is built at run time, so its fields have no static types."""

OK, RESET, CONTINUOUS, EXTERNAL = 200, 1, 1, 2

# API-4's messages, without the image fields.
# Each field is (number, name, type); [] marks a repeated one. A map is a repeated entry of key and value.
# Packed floats are declared as bytes, which is the same on the wire, so that NumPy can read them in one call.
_MESSAGES = {
    "Message": [(1, "header", "Header"), (2, "output", "Output"), (3, "input", "Input")],
    "Header": [(1, "status", "int32")],
    "Output": [(1, "report", "Report"), (2, "greeting", "Greeting")],
    "Input": [(1, "command", "Command"), (2, "setup", "Setup")],
    "Setup": [(1, "seed", "int32")],
    "Greeting": [
        (1, "name", "string"),
        (2, "version", "string"),
        (3, "log_path", "string"),
        (5, "brains", "Brain[]"),
        (6, "parameters", "Parameters"),
    ],
    "Brain": [
        (1, "observation_size", "int32"),
        (2, "stacked", "int32"),
        (3, "action_size", "int32"),
        (4, "cameras", "bytes[]"),
        (5, "action_names", "string[]"),
        (6, "action_space", "int32"),
        (7, "observation_space", "int32"),
        (8, "name", "string"),
        (9, "kind", "int32"),
    ],
    "Parameters": [(1, "entries", "Parameter[]")],
    "Parameter": [(1, "name", "string"), (2, "value", "float")],
    "Command": [
        (1, "brains", "BrainActions[]"),
        (2, "parameters", "Parameters"),
        (3, "is_training", "bool"),
        (4, "kind", "int32"),
    ],
    "BrainActions": [(1, "name", "string"), (2, "actions", "Actions")],
    "Actions": [(1, "agents", "Action[]")],
    "Action": [(1, "floats", "bytes"), (2, "text", "string"), (3, "memories", "bytes")],
    "Report": [(1, "global_done", "bool"), (2, "brains", "BrainInfos[]")],
    "BrainInfos": [(1, "name", "string"), (2, "infos", "Infos")],
    "Infos": [(1, "agents", "Info[]")],
    "Info": [
        (1, "floats", "bytes"),
        (3, "text", "string"),
        (4, "last_action", "bytes"),
        (5, "last_text", "string"),
        (6, "memories", "bytes"),
        (7, "reward", "float"),
        (8, "done", "bool"),
        (9, "max_step_reached", "bool"),
        (10, "id", "int32"),
    ],
}


def _build_message_class() -> Proto:
    """Build the top-level message class in a private pool, since ML-Agents reuses some of the names."""
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="api4.proto", package="api4", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, name, declared in fields:
            kind = declared.removesuffix("[]")
            label = kinds.LABEL_OPTIONAL if kind == declared else kinds.LABEL_REPEATED
            field = message.field.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".api4.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("api4.Message"))


Message = _build_message_class()


class Api4Session(Session):
    """Session with an API-4 player."""

    knows_all_behaviors = samples_at_reset = True

    def __init__(self, channel: Channel, first_report: bytes, seed: int, settings: PlayerSettings) -> None:
        super().__init__(channel, settings)
        greeting = parse(first_report).output.greeting
        if greeting.version != "API-4":
            raise PlayerLost(f"The player speaks version {greeting.version!r}, not API-4 or ML-Agents 1.x.")
        self._brains = {brain.name: brain for brain in greeting.brains if brain.kind == EXTERNAL}
        self._agents: dict[str, list[Proto]] = {}
        self._specs: dict[str, AgentSpec] = {}
        self._parameters = [entry.name for entry in greeting.parameters.entries]
        self.configure(settings)
        self._rng = np.random.default_rng(seed)
        self._counts: dict[str, int] = {}
        setup = Message(header={"status": OK}, input={"setup": {"seed": seed}})
        parse(channel.exchange(setup.SerializeToString()))
        # The player ignores the parameters of its first reset.
        parse(channel.exchange(self._make_reset_command()))

    @property
    def names(self) -> list[str]:
        return list(self._brains)

    def spec(self, name: str) -> AgentSpec:
        if name not in self._specs:
            self._specs[name] = _make_spec(self._brains[name])
        return self._specs[name]

    def check(self, settings: PlayerSettings) -> None:
        check_parameters(settings.reset_parameters, self._parameters)

    def configure(self, settings: PlayerSettings) -> None:
        self.check(settings)
        if settings.num_areas > 1 or settings.side_channels:
            raise SceneError("An API-4 player knows no env.num_areas or env.side_channels.")
        self._fast = settings.time_scale is None or settings.time_scale > 1
        if settings.time_scale not in (None, 1):
            self.warn_once(f"API-4 has two speeds only; it runs {'fast' if self._fast else 'in real time'}.")
        super().configure(settings)

    def _make_reset_command(self) -> bytes:
        self._after_reset = True
        values = sample_parameters(self.settings.reset_parameters, self._rng)
        entries = [{"name": name, "value": value} for name, value in values.items()]
        command = {"kind": RESET, "is_training": self._fast, "parameters": {"entries": entries}}
        return bytes(Message(header={"status": OK}, input={"command": command}).SerializeToString())

    def send_reset(self) -> None:
        self.channel.send(self._make_reset_command())

    def send_actions(self, actions: Mapping[str, Array]) -> None:
        for name, messages in self._actions.items():
            size = _get_action_size(self._brains[name])
            rows = actions[name] if name in actions else np.zeros((len(messages), size))
            packed = rows.astype("<f4").tobytes()
            for index, message in enumerate(messages):
                message.floats = packed[4 * size * index : 4 * size * (index + 1)]
        self.channel.send(self._command.SerializeToString())

    def receive(self) -> None:
        report = parse(self.channel.receive()).output.report
        agents = {
            brain.name: list(brain.infos.agents) for brain in report.brains if brain.name in self._brains
        }
        if not agents:
            raise malformed_error("a report without agents")
        if (counts := {name: len(rows) for name, rows in agents.items()}) != self._counts:
            self._counts = counts
            self._prepare_command()
        self._agents = agents
        self._all_done = report.global_done
        self._is_first = self._after_reset
        self._after_reset = False
        # A done agent requests an action at once, with the first observation of its next episode.
        self.latest = {name: Ids([], [row.id for row in rows]) for name, rows in agents.items() if rows}

    def report(self, name: str) -> Report:
        agents, ids = self._agents[name], self.latest[name].requesting
        obs = unpack_floats([agent.floats for agent in agents], self.spec(name).frame_size)
        if self._is_first:  # The rewards and flags are left over from before the reset.
            return Report((), Decisions(ids, obs, np.zeros(len(ids))))
        endings = []
        reward: Floats = np.array([agent.reward for agent in agents])
        for index, agent in enumerate(agents):
            if agent.done or self._all_done:  # The reward belongs to the episode that ended.
                endings.append(Ending(agent.id, None, agent.reward, agent.max_step_reached))
                reward[index] = 0
        return Report(endings, Decisions(ids, obs, reward))

    def _prepare_command(self) -> None:
        """Build a reusable STEP command with one action entry per agent, in the report's order."""
        self._command = Message(header={"status": OK})
        self._actions: dict[str, list[Proto]] = {}
        for name, count in self._counts.items():
            entry = self._command.input.command.brains.add(name=name)
            self._actions[name] = [entry.actions.agents.add() for _ in range(count)]


def _get_action_size(brain: Proto) -> int:
    return int(brain.action_size) if brain.action_space == CONTINUOUS else 1


def _make_spec(brain: Proto) -> AgentSpec:
    if brain.cameras or brain.observation_space != CONTINUOUS:
        what = "cameras" if brain.cameras else "discrete observations"
        raise SceneError(f"{brain.name} uses {what}. Of an API-4 player, only vector observations work.")
    sensors = [(brain.observation_size * max(brain.stacked, 1),)]
    if brain.action_space == CONTINUOUS:
        return unity_spec(sensors, brain.action_size, [], masked=False, engine=None)
    return unity_spec(sensors, 0, [brain.action_size], masked=False, engine=None)


def parse(report: bytes) -> Proto:
    """Parse a message from the player, and raise if it is malformed or says that the player quit."""
    try:
        message = Message.FromString(report)
    except DecodeError as error:
        raise PlayerLost("The player sent a malformed message.") from error
    if message.header.status != OK:
        raise PlayerQuit(f"The player quit, with status {message.header.status}.")
    return message
