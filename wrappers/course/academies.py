"""A built-in simulator takes the place of a player that is not there."""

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
    BrainParameters,
    Orders,
    UnityEnvironmentException,
    UnityTimeOutException,
)

# MERGED: This drives a player of the course. Unlike ``UnityScene``, it hides none of its quirks.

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


# MERGED: A built-in simulator takes the place of a player that is not there.

AGENTS_VARIABLE = "SB3_CONTROL_AGENTS"
MOST_AGENTS = 10_000
_IN_THE_BUILD = {REACHER: 20, CRAWLER: 12}
_ONE_ARM = re.compile(
    r"(?<![a-z])(one|single)|(reacher|agents?|arms?)[ _-]?1(?!\d)|(?<!\d)1[ _-]?(agent|arm)"
)


def task_named(path: str) -> BuiltinEnv | None:
    """Go by the path's last part alone, since a project's folder may be named for another task."""
    name = _last_parts(path, 1)
    named = [task for task in BUILTIN_ENVS.values() if task.name.lower() in name]
    return named[0] if len(named) == 1 else None


def agent_count(task: BuiltinEnv, path: str, given: int | None) -> int:
    chosen = os.environ.get(AGENTS_VARIABLE) or None if given is None else given
    if chosen is None:
        return 1 if task is REACHER and _ONE_ARM.search(_last_parts(path, 2)) else _IN_THE_BUILD[task]
    if not (re.fullmatch(r"\d{1,5}", str(chosen).strip()) and 1 <= int(chosen) <= MOST_AGENTS):
        raise SceneError(f"The number of agents must be from 1 to {MOST_AGENTS:,}, not {chosen!r:.40}.")
    return int(chosen)


def _last_parts(path: str, count: int) -> str:
    return "/".join(re.findall(r"[^/\\]+", path)[-count:]).lower()


class Simulator(Academy):
    def __init__(self, task: BuiltinEnv, num_agents: int, seed: int, headless: bool, is_guess: bool) -> None:
        self._task = task
        self._first_seed = seed % 2**31
        self._is_guess = is_guess
        self._scene = task.simulator(num_agents)
        self._headless = headless
        self._seed: int | None = seed % 2**31
        self._window: Window | None = None
        self._brain = f"{task.name}Brain"
        self.brains = {self._brain: BrainParameters(self._brain, *task.sizes, [""] * task.action_size)}
        self.external = [self._brain]
        self.parameters = {name: getattr(self._scene, name) for name in task.parameters}

    def reset(self, train_mode: bool, parameters: Mapping[str, float]) -> AllBrainInfo:
        scene = self._scene
        for name, value in parameters.items():
            setattr(scene, name, float(value))
        obs = scene.reset(self._seed)
        self._seed = None
        if train_mode:
            self.close()
        elif not (self._headless or self._window) and Window.available():
            self._window = Window.onto(scene)
        no_actions = np.zeros((scene.num_agents, scene.agent_spec.action_size))
        return self._report(Step.first(obs), no_actions)

    def drop_to_one_agent(self) -> bool:
        """A build's path seldom says that it has one arm, but code for it shows that by its actions."""
        if not (self._is_guess and self._task is REACHER):
            return False
        print("This code acts for one arm, so the simulator goes on with one.", flush=True)
        self.close()
        self._scene = self._task.simulator(1)
        self._seed = self._first_seed
        self.reset(True, self.parameters)
        return True

    def step(self, orders: Mapping[str, Orders]) -> AllBrainInfo:
        actions = orders[self._brain].actions
        return self._report(self._scene.step(actions), actions)

    def _report(self, step: Step, actions: Array) -> AllBrainInfo:
        if self._window and not self._window.follow(self._scene.render):
            self.close()  # The user has quit watching; the script goes on.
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
