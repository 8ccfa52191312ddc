"""This drives a player of the course. Unlike ``UnityScene``, it hides none of its quirks."""

import contextlib
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..errors import PlayerLost, SceneError
from ..types import Array
from ..unity.api4 import parse
from ..unity.api4_messages import CONTINUOUS, EXTERNAL, OK, RESET, Message, Proto
from ..unity.channel import Channel
from ..unity.process import HEADLESS, start_player
from .academy import Academy, Orders
from .brain import AllBrainInfo, BrainInfo, BrainParameters
from .exception import UnityEnvironmentException, UnityTimeOutException

TIMEOUT = 60.0


class Player(Academy):
    """``executable`` None waits for the Unity Editor."""

    def __init__(self, executable: Path | None, port: int, seed: int, headless: bool) -> None:
        self._resources = contextlib.ExitStack()
        self._log: Path | None = None
        self._awaiting = False
        try:
            self._launch(executable, port, headless)
            self._greet(seed)
        except PlayerLost as error:
            raise self._lost(error) from None
        except BaseException:
            self.close()
            raise

    def _launch(self, executable: Path | None, port: int, headless: bool) -> None:
        try:
            self._channel = Channel(port, TIMEOUT)
        except SceneError:  # The port is taken, as when a notebook's cell runs twice.
            if executable is None:
                raise
            self._channel = Channel(None, TIMEOUT)
        self._resources.callback(self._channel.close)
        if executable is None:
            print(f"Waiting for the Unity Editor on port {port}: press Play.")
            return
        self._log = Path(tempfile.mkdtemp(prefix="sb3_control_"), "player.log")
        options = HEADLESS if headless else ()
        start_player(executable, self._channel, options, self._log, self._log.parent, self._resources)

    def _greet(self, seed: int) -> None:
        report = self._channel.receive()
        greeting = parse(report).output.greeting if self._channel.protocol == "api4" else None
        if greeting is None or greeting.version != "API-4":
            raise SceneError(
                "The player does not speak API-4, as the course's builds do. "
                "sb3_control.wrappers.UnityScene drives a newer one."
            )
        if any(brain.cameras for brain in greeting.brains):
            raise SceneError("The player's agents observe through cameras. This client cannot read those.")
        self.name = greeting.name
        self.log_path = greeting.log_path
        self.brains = {brain.name: _parameters(brain) for brain in greeting.brains}
        self.external = [brain.name for brain in greeting.brains if brain.kind == EXTERNAL]
        self.parameters = {entry.name: entry.value for entry in greeting.parameters.entries}
        self._channel.exchange(
            Message(header={"status": OK}, input={"setup": {"seed": seed}}).SerializeToString()
        )

    def reset(self, train_mode: bool, parameters: Mapping[str, float]) -> AllBrainInfo:
        entries = [{"name": name, "value": value} for name, value in parameters.items()]
        return self._command({"kind": RESET, "is_training": train_mode, "parameters": {"entries": entries}})

    def step(self, orders: Mapping[str, Orders]) -> AllBrainInfo:
        brains = [
            {"name": name, "actions": {"agents": list(map(_action, *given))}}
            for name, given in orders.items()
            if given.texts
        ]
        return self._command({"brains": brains})

    def _command(self, command: Mapping[str, object]) -> AllBrainInfo:
        message = Message(header={"status": OK}, input={"command": command}).SerializeToString()
        try:
            if self._awaiting:  # An interrupt left the answer to the last command unread.
                self._channel.receive()
            self._awaiting = True
            answer = self._channel.exchange(message)
            self._awaiting = False
            report = parse(answer).output.report
        except PlayerLost as error:
            raise self._lost(error) from None
        self.all_done = report.global_done
        return {brain.name: _info(brain.infos.agents) for brain in report.brains}

    def _lost(self, error: PlayerLost) -> Exception:
        never_came = self._channel.protocol is None and self._channel.exit_code() is None
        self._resources.close()
        log, self._log = self._log, None  # The log stays on disk.
        text = str(error).replace(" (env.timeout)", "") + (f" Its log: {log}." if log else "")
        return UnityTimeOutException(text) if never_came else UnityEnvironmentException(text)

    def close(self) -> None:
        self._resources.close()
        if self._log:
            shutil.rmtree(self._log.parent, ignore_errors=True)


def _parameters(brain: Proto) -> BrainParameters:
    kinds = [
        "continuous" if kind == CONTINUOUS else "discrete"
        for kind in (brain.observation_space, brain.action_space)
    ]
    sizes = brain.observation_size, brain.action_size
    return BrainParameters(brain.name, *sizes, list(brain.action_names), brain.stacked, kinds[0], kinds[1])


def _action(action: Array, memory: Array, text: str) -> dict[str, bytes | str]:
    return {
        "floats": action.astype("<f4").tobytes(),
        "memories": memory.astype("<f4").tobytes(),
        "text": text,
    }


def _info(agents: Sequence[Proto]) -> BrainInfo:
    memories = _rows([agent.memories for agent in agents])
    return BrainInfo(
        vector_observations=_rows([agent.floats for agent in agents]),
        rewards=[agent.reward for agent in agents],
        local_done=[agent.done for agent in agents],
        max_reached=[agent.max_step_reached for agent in agents],
        agents=[agent.id for agent in agents],
        previous_vector_actions=_rows([agent.last_action for agent in agents]),
        previous_text_actions=[agent.last_text for agent in agents],
        text_observations=[agent.text for agent in agents],
        memories=memories if memories.size else np.zeros((0, 0)),
    )


def _rows(packed: Sequence[bytes]) -> Array:
    """Zeros fill up the shorter ones."""
    longest = max(map(len, packed), default=0)
    return np.array([np.frombuffer(row.ljust(longest, b"\0"), "<f4") for row in packed], np.float64)
