"""The course's ``UnityEnvironment``, which validates its input and passes it to a player or a simulator."""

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
from .academies import AGENTS_VARIABLE, PlayerAcademy, SimulatorAcademy, find_builtin_env, get_num_agents
from .brain import Academy, AllBrainInfo, BrainInput, UnityActionException, UnityEnvironmentException


def open_academy(path: str | None, port: int, seed: int, headless: bool, num_agents: int | None) -> Academy:
    """Start the player at ``path``, or the simulator that the path names if there is no player."""
    if path is None:
        return PlayerAcademy(None, port, seed, headless)
    errors: list[NoPlayer] = []
    # Course code names the build for its author's OS, so also look next to it for a build for this OS.
    for candidate in (path, re.sub(r"\.(app|exe|x86_64|x86)/?$", "", path)):
        try:
            return PlayerAcademy(find_executable(candidate), port, seed, headless or not has_display())
        except NoPlayer as error:
            errors.append(error)
    env = find_builtin_env(path)
    if env is None:
        raise SceneError(f"{errors[0]} A simulator is used only for a file named Reacher or Crawler.")
    count = get_num_agents(env, path, num_agents)
    is_guess = not (num_agents or os.environ.get(AGENTS_VARIABLE))
    simulator = SimulatorAcademy(env, count, seed, headless, is_guess)
    other = (20 if count == 1 else 1) if env is REACHER else "N"
    print(
        f"{errors[0]}\nUsing sb3_control's built-in {env.name} simulator with num_agents={count}: "
        f"these scores are not from Unity.\nTo change that number, pass num_agents={other} "
        f"or set {AGENTS_VARIABLE}={other}.",
        flush=True,
    )
    return simulator


class UnityEnvironment:
    """Drop-in replacement for ``unityagents.UnityEnvironment`` 0.4.0.

    It runs the Unity build at ``file_name``. If there is none and the file is named after Reacher or Crawler,
    it prints a notice and runs the built-in simulator.

    :param file_name: path of the build, or None to wait for the Unity Editor
    :param worker_id: offset added to ``base_port``
    :param base_port: port on which to listen for the player
    :param curriculum: not supported; pass each lesson's parameters to ``reset``
    :param seed: random seed of the player or the simulator
    :param docker_training: same as ``no_graphics``
    :param no_graphics: whether to run without a window
    :param num_agents: number of agents in the simulator. A build has its own number

    Example:
        >>> from sb3_control.unityagents import UnityEnvironment
        >>> env = UnityEnvironment("Reacher.app", num_agents=1)
        There is ...
        >>> env.reset()["ReacherBrain"].vector_observations.shape
        (1, 33)
        >>> env.step([0.0, 0.0, 0.0, 0.0])["ReacherBrain"].local_done
        [False]
        >>> env.close()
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
        with _convert_errors():
            academy = open_academy(path, self.port, int(seed), no_graphics or docker_training, num_agents)
        self._academy = academy
        self._close = weakref.finalize(self, academy.close)
        self._agent_counts: dict[str, int] = {}
        self.academy_name = academy.name
        self.logfile_path = academy.log_path
        self.brains = academy.brains
        self.brain_names = list(academy.brains)
        self.external_brain_names = list(academy.external)
        self.number_brains = len(academy.brains)
        self.number_external_brains = len(academy.external)
        self.global_done: bool | None = None
        """Whether the whole env's episode has ended, or None before the first reset."""

    def reset(
        self, train_mode: bool = True, config: Mapping[str, float] | None = None, lesson: int | None = None
    ) -> AllBrainInfo:
        """Start a new episode for every agent.

        :param train_mode: False shows the agents in real time
        :param config: reset parameters by name, such as ``goal_size``
        :param lesson: ignored
        :return: a ``BrainInfo`` for each brain name
        """
        self._check_open()
        parameters = self._academy.parameters
        for name, value in (config or {}).items():
            if name not in parameters:
                listed = ", ".join(parameters) or "none"
                raise UnityEnvironmentException(f"There is no reset parameter {name}. The env has: {listed}.")
            if not isinstance(value, Real):
                raise UnityEnvironmentException(
                    f"The reset parameter {name} must be a number, not {value!r}."
                )
        parameters.update(config or {})
        with _convert_errors():
            return self._record_step(self._academy.reset(bool(train_mode), config or {}))

    def step(
        self, vector_action: object = None, memory: object = None, text_action: object = None
    ) -> AllBrainInfo:
        """Apply one action per agent.

        Each argument is flat or has a row per agent, and may be wrapped in a dict keyed by brain name.

        :param vector_action: the actions; zeros by default
        :param memory: the agents' memory vectors
        :param text_action: one text for all agents, or a list with one per agent
        :return: a ``BrainInfo`` for each brain name
        """
        self._check_open()
        if self.global_done is not False:
            reason = "The env's episode has ended" if self.global_done else "The env has not been reset"
            raise UnityActionException(f"{reason}: call reset() before step().")
        actions, memories, texts = map(self._key_by_brain, (vector_action, memory, text_action))
        inputs = {
            name: self._build_input(name, actions.get(name), memories.get(name), texts.get(name))
            for name in self._academy.external
        }
        with _convert_errors():
            return self._record_step(self._academy.step(inputs))

    def close(self) -> None:
        """Stop the player or the simulator. Closing twice is an error."""
        self._check_open()
        self._close()

    def __str__(self) -> str:
        parameters = [f"{name} = {value}" for name, value in self._academy.parameters.items()]
        return "\n".join([self.academy_name, *map(str, self.brains.values()), *parameters])

    def _check_open(self) -> None:
        if not self._close.alive:
            raise UnityEnvironmentException("This UnityEnvironment is closed. Make a new one.")

    def _record_step(self, infos: AllBrainInfo) -> AllBrainInfo:
        """Store ``global_done`` and each brain's number of agents, and return ``infos``."""
        self.global_done = self._academy.global_done
        self._agent_counts = {name: len(info.agents) for name, info in infos.items()}
        return infos

    def _key_by_brain(self, given: object) -> Mapping[str, object]:
        """Return an argument of ``step`` as a mapping keyed by brain name."""
        external = self._academy.external
        if given is None:
            return {}
        if not isinstance(given, Mapping):
            if len(external) != 1:
                raise UnityActionException(f"The env has the brains {external}: give a dict by their names.")
            return {external[0]: given}
        if unknown := set(given) - set(external):
            raise UnityActionException(f"There is no brain {unknown.pop()}. The env has {external}.")
        return given

    def _build_input(self, name: str, action: object, memory: object, text: object) -> BrainInput:
        """Validate one brain's arguments, and reshape them to one row per agent."""
        brain, count = self._academy.brains[name], self._agent_counts.get(name, 0)
        size = brain.vector_action_space_size if brain.vector_action_space_type == "continuous" else 1
        actions = np.zeros(count * size) if action is None else _flatten(action)
        if len(actions) == size and count > 1 and self._academy.drop_to_one_agent():
            count = 1
        if len(actions) != count * size:
            raise UnityActionException(
                f"{name} takes {count * size} values, {size} for each agent, but got {len(actions)}."
            )
        texts = list(text) if isinstance(text, list | np.ndarray) and len(text) else [str(text or "")] * count
        if len(texts) != count:
            raise UnityActionException(f"{name} takes {count} texts, but got {len(texts)}.")
        memories = _flatten([] if memory is None else memory)
        memory_size = len(memories) // max(count, 1)
        memories = memories[: count * memory_size].reshape(count, memory_size)
        return BrainInput(actions.reshape(count, size), memories, texts)


def _flatten(values: object) -> Array:
    try:
        return np.asarray(values, np.float64).ravel()
    except (TypeError, ValueError, RuntimeError) as error:
        raise UnityActionException(f"Actions must be numbers, in an array or in lists. {error}") from None


@contextlib.contextmanager
def _convert_errors() -> Iterator[None]:
    """Re-raise errors as the exception types that course code catches."""
    try:
        yield
    except FloatingPointError as error:
        raise UnityActionException(str(error)) from None
    except SceneError as error:
        raise UnityEnvironmentException(str(error)) from None
