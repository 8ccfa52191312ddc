"""The 2018 protocol of the course's players."""

import logging

import numpy as np
from google.protobuf.message import DecodeError

from ..scene import Floats, SceneError, Step
from .api4_messages import CONTINUOUS, EXTERNAL, OK, RESET, Message, Proto
from .channel import Channel, PlayerLost
from .session import Session, Slots, Wishes, check_parameters, choose_behavior, unsupported

log = logging.getLogger("sb3_control")


class Api4Session(Session):
    def __init__(self, channel: Channel, first_report: bytes, seed: int, wishes: Wishes) -> None:
        self._channel, self._wishes = channel, wishes
        greeting = parse(first_report).output.greeting
        if greeting.version != "API-4":
            raise PlayerLost(f"The player speaks version {greeting.version!r}, not API-4 or ML-Agents 1.x.")
        self._brains = {brain.name: brain for brain in greeting.brains if brain.kind == EXTERNAL}
        self._name = choose_behavior(self._brains, wishes.behavior)
        brain = self._brains[self._name]
        if brain.cameras:
            raise unsupported(self._name, "cameras")
        if brain.action_space != CONTINUOUS:
            raise unsupported(self._name, "discrete actions")
        if brain.observation_space != CONTINUOUS:
            raise unsupported(self._name, "discrete observations")
        check_parameters(wishes.reset_parameters, [entry.name for entry in greeting.parameters.entries])
        self.observation_size, self.action_size = (
            brain.observation_size * max(brain.stacked, 1),
            brain.action_size,
        )
        self._fast = wishes.time_scale is None or wishes.time_scale > 1
        if wishes.time_scale not in (None, 1):
            log.warning(
                "API-4 has two speeds only; it runs %s.",
                "fast" if self._fast else "in real time",
            )
        self._counts: dict[str, int] = {}
        self._exchange(Message(header={"status": OK}, input={"setup": {"seed": seed}}))
        self._send_reset()  # the player ignores the parameters of its first reset

    def _exchange(self, message: Proto) -> Proto:
        return parse(self._channel.exchange(message.SerializeToString())).output.report

    def _send_reset(self) -> Proto:
        entries = [{"name": name, "value": value} for name, value in self._wishes.reset_parameters.items()]
        command = {"kind": RESET, "is_training": self._fast, "parameters": {"entries": entries}}
        return self._exchange(Message(header={"status": OK}, input={"command": command}))

    def reset(self) -> Floats:
        agents = self._agents(self._send_reset())  # their rewards and flags are left over from before
        if not agents:
            raise SceneError(f"No agent of {self._name} asked for a decision after the reset.")
        self._slots = Slots([agent.id for agent in agents])
        self._obs = self._observations(agents)
        return self._obs

    def step(self, actions: Floats) -> Step:
        floats, size = actions[self._slots.rows].astype("<f4").tobytes(), 4 * self.action_size
        for index, action in enumerate(self._actions):
            action.floats = floats[index * size : (index + 1) * size]
        report = self._exchange(self._command)
        agents = self._agents(report)
        self._slots.update([agent.id for agent in agents])
        outcomes = np.array([(agent.reward, agent.done, agent.max_step_reached) for agent in agents], float)
        reward, done, timed_out = self._slots.arrange(outcomes).T
        done, before, self._obs = (done > 0) | report.global_done, self._obs, self._observations(agents)
        truncated = done & (timed_out > 0)
        # With done comes the next life's first observation. The last is never sent: take the one before.
        final_obs = np.where(done[:, None], before, self._obs) if done.any() else self._obs
        return Step(self._obs, reward, done ^ truncated, truncated, final_obs)

    def _agents(self, report: Proto) -> list[Proto]:
        """Ours, in the report's order, which the next command must follow."""
        by_brain = {brain.name: brain.infos.agents for brain in report.brains if brain.name in self._brains}
        if not by_brain:
            raise PlayerLost("The player sent a malformed message: a report without agents.")
        counts = {name: len(agents) for name, agents in by_brain.items()}
        if counts != self._counts:
            self._counts = counts
            self._prepare_command()
        return list(by_brain.get(self._name, ()))

    def _prepare_command(self) -> None:
        """A STEP with room for every agent's action. Those of other brains stay zero."""
        self._command = Message(header={"status": OK})
        for name, count in self._counts.items():
            brain, entry = self._brains[name], self._command.input.command.brains.add(name=name)
            zeros = bytes(4 * (brain.action_size if brain.action_space == CONTINUOUS else 1))
            actions = [entry.actions.agents.add(floats=zeros) for _ in range(count)]
            if name == self._name:
                self._actions = actions

    def _observations(self, agents: list[Proto]) -> Floats:
        chunks = [agent.floats for agent in agents]
        if set(map(len, chunks)) != {4 * self.observation_size}:
            raise PlayerLost(
                f"The player sent a malformed message: not {self.observation_size} values per agent."
            )
        return self._slots.arrange(np.frombuffer(b"".join(chunks), "<f4").reshape(len(chunks), -1))


def parse(report: bytes) -> Proto:
    try:
        message = Message.FromString(report)
    except DecodeError as error:
        raise PlayerLost("The player sent a malformed message.") from error
    if message.header.status != OK:
        raise PlayerLost(f"The player quit, with status {message.header.status}.")
    return message
