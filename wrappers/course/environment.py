"""``UnityEnvironment`` checks what course code passes, and hands it to a player or a simulator."""

import contextlib
import os
import re
import weakref
from collections.abc import Iterator, Mapping
from numbers import Real

import numpy as np

from ..errors import SceneError
from ..render import has_display
from ..scene import REACHER
from ..step import Array
from ..unity.executable import NoPlayer, find_executable
from .academies import AGENTS_VARIABLE, Player, Simulator, agent_count, task_named
from .brain import Academy, AllBrainInfo, Orders, UnityActionException, UnityEnvironmentException

# MERGED: This module chooses what a path stands for: the player that is there, or else a simulator.


def open_academy(path: str | None, port: int, seed: int, headless: bool, num_agents: int | None) -> Academy:
    if path is None:
        return Player(None, port, seed, headless)
    absent: list[NoPlayer] = []
    # Course code names the build of its author's system, and finds the one for this system beside it.
    for candidate in (path, re.sub(r"\.(app|exe|x86_64|x86)/?$", "", path)):
        try:
            return Player(find_executable(candidate), port, seed, headless or not has_display())
        except NoPlayer as error:
            absent.append(error)
    task = task_named(path)
    if task is None:
        raise SceneError(f"{absent[0]} A simulator stands in only for a file named Reacher or Crawler.")
    count = agent_count(task, path, num_agents)
    simulator = Simulator(task, count, seed, headless, not (num_agents or os.environ.get(AGENTS_VARIABLE)))
    noun, other = ("arm", 20 if count == 1 else 1) if task is REACHER else ("agent", "N")
    print(
        f"{absent[0]}\nUsing sb3_control's built-in {task.name} simulator with {count} {noun}(s): "
        f"these scores are not from Unity.\nFor {other} {noun}(s), pass num_agents={other} "
        f"or set {AGENTS_VARIABLE}={other}.",
        flush=True,
    )
    return simulator


# MERGED: ``UnityEnvironment`` checks what course code passes, and hands it to a player or a simulator.


class UnityEnvironment:
    """This is the build at ``file_name``; if there is none, the simulator of the task that it names.

    :param file_name: None waits for the Unity Editor
    :param curriculum: not supported: give each lesson's parameters to ``reset``
    :param docker_training: the same as ``no_graphics``
    :param num_agents: of the simulator. A build has its own number
    """

    def __init__(
        self,
        file_name: str | os.PathLike[str] | None = None,
        worker_id: int = 0,
        base_port: int = 5005,
        curriculum: str | None = None,
        seed: int = 0,
        docker_training: bool = False,
        no_graphics: bool = False,
        *,
        num_agents: int | None = None,
    ) -> None:
        if curriculum is not None:
            raise UnityEnvironmentException(
                "curriculum= is not supported. Use reset(config=...) for each lesson."
            )
        path = None if file_name is None else os.fspath(file_name).strip()
        self.port = base_port + worker_id
        with _as_the_course_expects():
            academy = open_academy(path, self.port, int(seed), no_graphics or docker_training, num_agents)
        self._academy = academy
        self._close = weakref.finalize(self, academy.close)
        self._counts: dict[str, int] = {}
        self.academy_name = academy.name
        self.logfile_path = academy.log_path
        self.brains = academy.brains
        self.brain_names = list(academy.brains)
        self.external_brain_names = list(academy.external)
        self.number_brains = len(academy.brains)
        self.number_external_brains = len(academy.external)
        self.global_done: bool | None = None
        """This is None before the first reset."""

    def reset(
        self, train_mode: bool = True, config: Mapping[str, float] | None = None, lesson: int | None = None
    ) -> AllBrainInfo:
        """Start a new life for every agent. ``train_mode=False`` shows them in real time."""
        self._check_open()
        known = self._academy.parameters
        for name, value in (config or {}).items():
            if name not in known:
                listed = ", ".join(known) or "none"
                raise UnityEnvironmentException(
                    f"There is no reset parameter {name}. The scene has: {listed}."
                )
            if not isinstance(value, Real):
                raise UnityEnvironmentException(
                    f"The reset parameter {name} must be a number, not {value!r}."
                )
        known.update(config or {})
        with _as_the_course_expects():
            return self._noted(self._academy.reset(bool(train_mode), config or {}))

    def step(
        self, vector_action: object = None, memory: object = None, text_action: object = None
    ) -> AllBrainInfo:
        """Each argument is flat or has a row per agent, and may be in a dict by brain name."""
        self._check_open()
        if self.global_done is not False:
            reason = "The scene's episode has ended" if self.global_done else "The scene has not begun"
            raise UnityActionException(f"{reason}: call reset() before step().")
        actions, memories, texts = map(self._by_brain, (vector_action, memory, text_action))
        orders = {
            name: self._orders(name, actions.get(name), memories.get(name), texts.get(name))
            for name in self._academy.external
        }
        with _as_the_course_expects():
            return self._noted(self._academy.step(orders))

    def close(self) -> None:
        self._check_open()
        self._close()

    def __str__(self) -> str:
        parameters = [f"{name} = {value}" for name, value in self._academy.parameters.items()]
        return "\n".join([self.academy_name, *map(str, self.brains.values()), *parameters])

    def _check_open(self) -> None:
        if not self._close.alive:
            raise UnityEnvironmentException("This UnityEnvironment is closed. Make a new one.")

    def _noted(self, infos: AllBrainInfo) -> AllBrainInfo:
        self.global_done = self._academy.all_done
        self._counts = {name: len(info.agents) for name, info in infos.items()}
        return infos

    def _by_brain(self, given: object) -> Mapping[str, object]:
        external = self._academy.external
        if given is None:
            return {}
        if not isinstance(given, Mapping):
            if len(external) != 1:
                raise UnityActionException(
                    f"The scene has the brains {external}: give a dict by their names."
                )
            return {external[0]: given}
        if unknown := set(given) - set(external):
            raise UnityActionException(f"There is no brain {unknown.pop()}. The scene has {external}.")
        return given

    def _orders(self, name: str, action: object, memory: object, text: object) -> Orders:
        brain, count = self._academy.brains[name], self._counts.get(name, 0)
        size = brain.vector_action_space_size if brain.vector_action_space_type == "continuous" else 1
        actions = np.zeros(count * size) if action is None else _flat(action)
        if len(actions) == size and count > 1 and self._academy.drop_to_one_agent():
            count = 1
        if len(actions) != count * size:
            raise UnityActionException(
                f"{name} takes {size} values for each of {count} agent(s), but got {len(actions)} in all."
            )
        texts = list(text) if isinstance(text, list | np.ndarray) and len(text) else [str(text or "")] * count
        if len(texts) != count:
            raise UnityActionException(f"{name} takes {count} texts, but got {len(texts)}.")
        memories = _flat([] if memory is None else memory)
        each = len(memories) // max(count, 1)
        return Orders(actions.reshape(count, size), memories[: count * each].reshape(count, each), texts)


def _flat(values: object) -> Array:
    try:
        return np.asarray(values, np.float64).ravel()
    except (TypeError, ValueError, RuntimeError) as error:
        raise UnityActionException(f"Actions must be numbers, in an array or in lists. {error}") from None


@contextlib.contextmanager
def _as_the_course_expects() -> Iterator[None]:
    try:
        yield
    except FloatingPointError as error:
        raise UnityActionException(str(error)) from None
    except SceneError as error:
        raise UnityEnvironmentException(str(error)) from None
