"""This module speaks API-4, the 2018 protocol of the course's players."""

import logging

import numpy as np
from google.protobuf.message import DecodeError

from ..errors import PlayerLost, PlayerQuit, SceneError
from ..parameters import drawn, has_ranges
from ..step import Step
from ..types import Array, Floats
from .api4_messages import CONTINUOUS, EXTERNAL, OK, RESET, Message, Proto
from .channel import Channel
from .roster import Decisions, Ending
from .session import Report, Session, floats, malformed
from .settings import PlayerSettings, check_parameters, choose_behavior, unsupported

log = logging.getLogger("sb3_control")


class Api4Session(Session):
    def __init__(self, channel: Channel, first_report: bytes, seed: int, settings: PlayerSettings) -> None:
        super().__init__(channel, settings)
        greeting = parse(first_report).output.greeting
        if greeting.version != "API-4":
            raise PlayerLost(f"The player speaks version {greeting.version!r}, not API-4 or ML-Agents 1.x.")
        self._brains = {brain.name: brain for brain in greeting.brains if brain.kind == EXTERNAL}
        self._name = choose_behavior(self._brains, settings.behavior)
        self._inspect(self._brains[self._name])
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

    def _inspect(self, brain: Proto) -> None:
        if brain.cameras:
            raise unsupported(self._name, "cameras")
        if brain.observation_space != CONTINUOUS:
            raise unsupported(self._name, "discrete observations")
        sensors = [(brain.observation_size * max(brain.stacked, 1),)]
        continuous = brain.action_size if brain.action_space == CONTINUOUS else 0
        self._describe(sensors, continuous, [] if continuous else [brain.action_size], masked=False)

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

    def _step_command(self, actions: Array | None) -> bytes:
        if actions is not None:
            packed, size = actions.astype("<f4").tobytes(), 4 * self.action_size
            for index, action in enumerate(self._actions):
                action.floats = packed[index * size : (index + 1) * size]
        return bytes(self._command.SerializeToString())

    def collect(self) -> Step | None:
        """Parameters go only with a reset, so ranges are drawn anew when all lives end together."""
        step = super().collect()
        if step and has_ranges(self.settings.reset_parameters) and step.done.all():
            step = self.with_requests(step._replace(obs=self.reset()))
            self.roster.step = step
        return step

    def _read(self, message: bytes) -> Report:
        report = parse(message).output.report
        agents = self._agents(report)
        after_reset = self._after_reset
        self._after_reset = False
        if not agents:
            return Report()
        ids, obs = (
            [agent.id for agent in agents],
            floats([agent.floats for agent in agents], self.observation_size),
        )
        if after_reset:  # The rewards and flags are left over from before.
            return Report((), Decisions(ids, obs, np.zeros(len(ids))))
        # With done comes the next life's first observation, and the reward of the life that ended.
        everyone, endings = report.global_done, []
        reward: Floats = np.array([agent.reward for agent in agents])
        for index, agent in enumerate(agents):
            if agent.done or everyone:
                endings.append(Ending(agent.id, None, agent.reward, agent.max_step_reached))
                reward[index] = 0
        return Report(endings, Decisions(ids, obs, reward))

    def _agents(self, report: Proto) -> list[Proto]:
        """Return our agents in the report's order, which the next command must follow."""
        by_brain = {brain.name: brain.infos.agents for brain in report.brains if brain.name in self._brains}
        if not by_brain:
            raise malformed("a report without agents")
        counts = {name: len(agents) for name, agents in by_brain.items()}
        if counts != self._counts:
            self._counts = counts
            self._prepare_command()
        return list(by_brain.get(self._name, ()))

    def _prepare_command(self) -> None:
        """Prepare a STEP with room for every agent's action. Those of other brains stay zero."""
        self._command = Message(header={"status": OK})
        for name, count in self._counts.items():
            brain, entry = self._brains[name], self._command.input.command.brains.add(name=name)
            zeros = bytes(4 * (brain.action_size if brain.action_space == CONTINUOUS else 1))
            actions = [entry.actions.agents.add(floats=zeros) for _ in range(count)]
            if name == self._name:
                self._actions = actions


def parse(report: bytes) -> Proto:
    try:
        message = Message.FromString(report)
    except DecodeError as error:
        raise PlayerLost("The player sent a malformed message.") from error
    if message.header.status != OK:
        raise PlayerQuit(f"The player quit, with status {message.header.status}.")
    return message
