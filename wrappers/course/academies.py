"""Backends of the course's client: a Unity player, or a built-in simulator if there is no player."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..errors import PlayerLost, SceneError
from ..render import Window
from ..scene import BUILTIN_ENVS, CRAWLER, REACHER, BuiltinEnv
from ..step import Array, Step
from ..unity.api4 import CONTINUOUS, EXTERNAL, OK, RESET, Message, Proto, parse
from ..unity.process import HEADLESS, Channel, start_player
from .brain import (
    Academy,
    AllBrainInfo,
    BrainInfo,
    BrainInput,
    BrainParameters,
    UnityEnvironmentException,
    UnityTimeOutException,
)

TIMEOUT = 60.0
AGENTS_VARIABLE = "SB3_CONTROL_AGENTS"
MAX_AGENTS = 10_000
_DEFAULT_NUM_AGENTS = {REACHER: 20, CRAWLER: 12}  # as in the course's builds
_ONE_ARM = re.compile(
    r"(?<![a-z])(one|single)|(reacher|agents?|arms?)[ _-]?1(?!\d)|(?<!\d)1[ _-]?(agent|arm)"
)


class PlayerAcademy(Academy):
    """Backend that drives one of the course's players. Unlike ``UnityScene``, it hides none of its quirks.

    :param executable: path of the player, or None to wait for the Unity Editor
    """

    def __init__(self, executable: Path | None, port: int, seed: int, headless: bool) -> None:
        self._resources = contextlib.ExitStack()
        self._log: Path | None = None
        self._reply_pending = False
        try:
            self._launch(executable, port, headless)
            self._handshake(seed)
        except PlayerLost as error:
            raise self._close_lost_player(error) from None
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

    def _handshake(self, seed: int) -> None:
        """Read the player's brains and reset parameters, and send it the seed."""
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
        self.brains = {brain.name: _parse_brain(brain) for brain in greeting.brains}
        self.external = [brain.name for brain in greeting.brains if brain.kind == EXTERNAL]
        self.parameters = {entry.name: entry.value for entry in greeting.parameters.entries}
        setup = Message(header={"status": OK}, input={"setup": {"seed": seed}})
        self._channel.exchange(setup.SerializeToString())

    def reset(self, train_mode: bool, parameters: Mapping[str, float]) -> AllBrainInfo:
        entries = [{"name": name, "value": value} for name, value in parameters.items()]
        command = {"kind": RESET, "is_training": train_mode, "parameters": {"entries": entries}}
        return self._send_command(command)

    def step(self, inputs: Mapping[str, BrainInput]) -> AllBrainInfo:
        brains = [
            {"name": name, "actions": {"agents": list(map(_encode_action, *brain_input))}}
            for name, brain_input in inputs.items()
            if brain_input.texts
        ]
        return self._send_command({"brains": brains})

    def _send_command(self, command: Mapping[str, object]) -> AllBrainInfo:
        message = Message(header={"status": OK}, input={"command": command}).SerializeToString()
        try:
            if self._reply_pending:  # An interrupt left the reply to the last command unread.
                self._channel.receive()
            self._reply_pending = True
            reply = self._channel.exchange(message)
            self._reply_pending = False
            report = parse(reply).output.report
        except PlayerLost as error:
            raise self._close_lost_player(error) from None
        self.global_done = report.global_done
        return {brain.name: _parse_info(brain.infos.agents) for brain in report.brains}

    def _close_lost_player(self, error: PlayerLost) -> Exception:
        """Release the player's resources, and return the exception that course code expects."""
        never_connected = self._channel.protocol is None and self._channel.exit_code() is None
        self._resources.close()
        log, self._log = self._log, None  # Keep close() from deleting the log.
        text = str(error).replace(" (env.timeout)", "") + (f" Its log: {log}." if log else "")
        return UnityTimeOutException(text) if never_connected else UnityEnvironmentException(text)

    def close(self) -> None:
        self._resources.close()
        if self._log:
            shutil.rmtree(self._log.parent, ignore_errors=True)


def _parse_brain(brain: Proto) -> BrainParameters:
    kinds = [
        "continuous" if kind == CONTINUOUS else "discrete"
        for kind in (brain.observation_space, brain.action_space)
    ]
    sizes = brain.observation_size, brain.action_size
    return BrainParameters(brain.name, *sizes, list(brain.action_names), brain.stacked, kinds[0], kinds[1])


def _encode_action(action: Array, memory: Array, text: str) -> dict[str, bytes | str]:
    return {
        "floats": action.astype("<f4").tobytes(),
        "memories": memory.astype("<f4").tobytes(),
        "text": text,
    }


def _parse_info(agents: Sequence[Proto]) -> BrainInfo:
    memories = _unpack_rows([agent.memories for agent in agents])
    return BrainInfo(
        vector_observations=_unpack_rows([agent.floats for agent in agents]),
        rewards=[agent.reward for agent in agents],
        local_done=[agent.done for agent in agents],
        max_reached=[agent.max_step_reached for agent in agents],
        agents=[agent.id for agent in agents],
        previous_vector_actions=_unpack_rows([agent.last_action for agent in agents]),
        previous_text_actions=[agent.last_text for agent in agents],
        text_observations=[agent.text for agent in agents],
        memories=memories if memories.size else np.zeros((0, 0)),
    )


def _unpack_rows(packed: Sequence[bytes]) -> Array:
    """Decode packed float32 rows into a matrix, padding shorter rows with zeros."""
    longest = max(map(len, packed), default=0)
    return np.array([np.frombuffer(row.ljust(longest, b"\0"), "<f4") for row in packed], np.float64)


def find_builtin_env(path: str) -> BuiltinEnv | None:
    """Return the built-in env that the path names, or None unless it names exactly one.

    Only the last component counts, since a project's folder may be named after another env.
    """
    name = _get_path_tail(path, 1)
    matches = [env for env in BUILTIN_ENVS.values() if env.name.lower() in name]
    return matches[0] if len(matches) == 1 else None


def get_num_agents(env: BuiltinEnv, path: str, given: int | None) -> int:
    """Return the number of agents: ``given``, else the environment variable, else a guess from the path."""
    count = os.environ.get(AGENTS_VARIABLE) or None if given is None else given
    if count is None:
        return 1 if env is REACHER and _ONE_ARM.search(_get_path_tail(path, 2)) else _DEFAULT_NUM_AGENTS[env]
    if not (re.fullmatch(r"\d{1,5}", str(count).strip()) and 1 <= int(count) <= MAX_AGENTS):
        raise SceneError(f"The number of agents must be from 1 to {MAX_AGENTS:,}, not {count!r:.40}.")
    return int(count)


def _get_path_tail(path: str, count: int) -> str:
    """Return the last ``count`` components of a Windows or POSIX path, in lowercase."""
    return "/".join(re.findall(r"[^/\\]+", path)[-count:]).lower()


class SimulatorAcademy(Academy):
    """Backend that runs a built-in simulator in place of a missing player.

    :param is_guess: whether ``num_agents`` was guessed from the path, not chosen by the user
    """

    def __init__(self, env: BuiltinEnv, num_agents: int, seed: int, headless: bool, is_guess: bool) -> None:
        self._env = env
        self._first_seed = seed % 2**31
        self._is_guess = is_guess
        self._scene = env.simulator(num_agents)
        self._headless = headless
        self._seed: int | None = self._first_seed
        self._window: Window | None = None
        self._brain = f"{env.name}Brain"
        self.brains = {self._brain: BrainParameters(self._brain, *env.sizes, [""] * env.action_size)}
        self.external = [self._brain]
        self.parameters = {name: getattr(self._scene, name) for name in env.parameters}

    def reset(self, train_mode: bool, parameters: Mapping[str, float]) -> AllBrainInfo:
        scene = self._scene
        for name, value in parameters.items():
            setattr(scene, name, float(value))
        obs = scene.reset(self._seed)
        self._seed = None  # Only the first reset is seeded.
        if train_mode:
            self.close()
        elif not (self._headless or self._window) and Window.available():
            self._window = Window.from_scene(scene)
        no_actions = np.zeros((scene.num_agents, scene.agent_spec.action_size))
        return self._finish_step(Step.first(obs), no_actions)

    def drop_to_one_agent(self) -> bool:
        """Switch Reacher to one arm, unless the user chose the number. Return whether that happened.

        A build's path rarely says that it has one arm, but the size of a script's actions does.
        """
        if not (self._is_guess and self._env is REACHER):
            return False
        print("This code acts for one arm, so the simulator continues with one.", flush=True)
        self.close()
        self._scene = self._env.simulator(1)
        self._seed = self._first_seed
        self.reset(True, self.parameters)
        return True

    def step(self, inputs: Mapping[str, BrainInput]) -> AllBrainInfo:
        actions = inputs[self._brain].actions
        return self._finish_step(self._scene.step(actions), actions)

    def _finish_step(self, step: Step, actions: Array) -> AllBrainInfo:
        """Show the step if a window is open, and convert it to a player's types and float32 precision."""
        if self._window and not self._window.follow(self._scene.render):
            self.close()  # The user closed the window; the script continues.
        count = self._scene.num_agents
        info = BrainInfo(
            vector_observations=step.obs.astype(np.float64),
            rewards=step.reward.astype(np.float32).tolist(),
            local_done=step.done.tolist(),
            max_reached=step.truncated.tolist(),
            agents=list(range(count)),
            previous_vector_actions=actions.astype(np.float32).astype(np.float64),
            previous_text_actions=[""] * count,
            text_observations=[""] * count,
            memories=np.zeros((0, 0)),
        )
        return {self._brain: info}

    def close(self) -> None:
        if self._window:
            self._window.close()
        self._window = None
