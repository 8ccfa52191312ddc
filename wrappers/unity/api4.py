"""This module speaks API-4, the 2018 protocol of the course's players."""

import logging
from collections.abc import Mapping

import numpy as np
from google.protobuf.message import DecodeError

from ..errors import PlayerLost, PlayerQuit, SceneError
from ..parameters import drawn
from ..spec import AgentSpec, unity_spec
from ..types import Array, Floats
from .api4_messages import CONTINUOUS, EXTERNAL, OK, RESET, Message, Proto
from .channel import Channel
from .roster import Decisions, Ending
from .session import Ids, Report, Session, floats, malformed
from .settings import PlayerSettings, check_parameters

log = logging.getLogger("sb3_control")


class Api4Session(Session):
    knows_all_names = draws_at_reset = True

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
        parse(
            channel.exchange(
                Message(header={"status": OK}, input={"setup": {"seed": seed}}).SerializeToString()
            )
        )
        # The player ignores the parameters of its first reset.
        parse(channel.exchange(self._reset_command()))

    @property
    def names(self) -> list[str]:
        return list(self._brains)

    def spec(self, name: str) -> AgentSpec:
        if name not in self._specs:
            self._specs[name] = _spec_of(self._brains[name])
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

    def _reset_command(self) -> bytes:
        self._after_reset = True
        values = drawn(self.settings.reset_parameters, self._rng)
        entries = [{"name": name, "value": value} for name, value in values.items()]
        command = {"kind": RESET, "is_training": self._fast, "parameters": {"entries": entries}}
        return bytes(Message(header={"status": OK}, input={"command": command}).SerializeToString())

    def send_reset(self) -> None:
        self.channel.send(self._reset_command())

    def send_actions(self, actions: Mapping[str, Array]) -> None:
        for name, messages in self._actions.items():
            size = _action_size(self._brains[name])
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
            raise malformed("a report without agents")
        if (counts := {name: len(rows) for name, rows in agents.items()}) != self._counts:
            self._counts = counts
            self._prepare_command()
        self._agents = agents
        self._all_done = report.global_done
        self._is_first = self._after_reset
        self._after_reset = False
        # An agent that is done asks again at once, with its next life's first observation.
        self.latest = {name: Ids([], [row.id for row in rows]) for name, rows in agents.items() if rows}

    def report(self, name: str) -> Report:
        agents, ids = self._agents[name], self.latest[name].asking
        obs = floats([agent.floats for agent in agents], self.spec(name).frame_size)
        if self._is_first:  # The rewards and flags are left over from before.
            return Report((), Decisions(ids, obs, np.zeros(len(ids))))
        endings = []
        reward: Floats = np.array([agent.reward for agent in agents])
        for index, agent in enumerate(agents):
            if agent.done or self._all_done:  # The reward is that of the life that ended.
                endings.append(Ending(agent.id, None, agent.reward, agent.max_step_reached))
                reward[index] = 0
        return Report(endings, Decisions(ids, obs, reward))

    def _prepare_command(self) -> None:
        """Prepare a STEP with room for every agent's action, in the report's order."""
        self._command = Message(header={"status": OK})
        self._actions: dict[str, list[Proto]] = {}
        for name, count in self._counts.items():
            entry = self._command.input.command.brains.add(name=name)
            self._actions[name] = [entry.actions.agents.add() for _ in range(count)]


def _action_size(brain: Proto) -> int:
    return int(brain.action_size) if brain.action_space == CONTINUOUS else 1


def _spec_of(brain: Proto) -> AgentSpec:
    if brain.cameras or brain.observation_space != CONTINUOUS:
        what = "cameras" if brain.cameras else "discrete observations"
        raise SceneError(f"{brain.name} uses {what}. Of an API-4 player, only vector observations work.")
    sensors = [(brain.observation_size * max(brain.stacked, 1),)]
    if brain.action_space == CONTINUOUS:
        return unity_spec(sensors, brain.action_size, [], masked=False, engine=None)
    return unity_spec(sensors, 0, [brain.action_size], masked=False, engine=None)


def parse(report: bytes) -> Proto:
    try:
        message = Message.FromString(report)
    except DecodeError as error:
        raise PlayerLost("The player sent a malformed message.") from error
    if message.header.status != OK:
        raise PlayerQuit(f"The player quit, with status {message.header.status}.")
    return message
