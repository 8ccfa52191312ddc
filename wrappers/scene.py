"""``Scene``, the vector env interface shared by simulators, Unity players and Gymnasium envs.

Also defines env parameters (such as the size of Reacher's goal), the base classes of envs that run in other
processes, and the table of built-in envs, which can be read without loading a simulator.
"""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Self

import numpy as np
from gymnasium.spaces import Box, Discrete

from .errors import CannotRender, SceneError
from .spec import AgentSpec
from .step import Actions, Flags, Floats, Image, State, Step, resize_rows

EPISODE_STEPS = 1001
"""Episode length of the built-in envs."""

Features = Callable[[Floats], Floats]
"""Function from a batch of observations to network inputs."""
Range = tuple[float, float]


@dataclass(frozen=True)
class Gaussian:
    mean: float
    std: float


Parameter = float | Range | list[Range] | Gaussian
"""A fixed value, or a distribution to sample from: a range, several ranges, or a Gaussian."""
Parameters = Mapping[str, Parameter]


def sample_parameters(parameters: Parameters, rng: np.random.Generator) -> dict[str, float]:
    """Sample a value for each parameter, in the order of their names."""
    return {name: _sample(value, rng) for name, value in sorted(parameters.items())}


def _sample(value: Parameter, rng: np.random.Generator) -> float:
    if isinstance(value, Gaussian):
        return rng.normal(value.mean, value.std)
    if isinstance(value, list):
        # Weighting by width makes the sample uniform over all the ranges.
        widths = np.ptp(value, axis=1) + 1e-12
        value = value[rng.choice(len(value), p=widths / widths.sum())]
    return rng.uniform(*value) if isinstance(value, tuple) else value


def has_ranges(parameters: Parameters) -> bool:
    """Return whether any parameter is sampled rather than fixed."""
    return not all(isinstance(value, int | float) for value in parameters.values())


class Statistics:
    """Aggregator for the values that a player's ``StatsRecorder`` reports.

    Each name is aggregated by the method that the player asks for. A histogram is reduced to its mean.
    """

    MEAN, LATEST, SUM, HISTOGRAM = range(4)
    MAX_NAMES = 200
    """Limit on the names kept between calls to ``take``, so that a player cannot exhaust memory."""

    def __init__(self) -> None:
        self._totals: dict[str, tuple[float, int]] = {}
        self.listeners: list[Callable[[str, float, int], None]] = []
        """Callbacks that receive the name, value and method of every report."""

    def add(self, name: str, value: float, method: int = MEAN) -> None:
        for listener in self.listeners:
            listener(name, value, method)
        if not math.isfinite(value) or (name not in self._totals and len(self._totals) >= self.MAX_NAMES):
            return
        total, count = (0.0, 0) if method == self.LATEST else self._totals.get(name, (0.0, 0))
        self._totals[name] = total + value, 1 if method == self.SUM else count + 1

    def add_unless_latest(self, name: str, value: float, method: int) -> None:
        """Add a value from an additional player. As in ML-Agents, only the first sets ``LATEST`` values."""
        if method != self.LATEST:
            self.add(name, value, method)

    def take(self) -> dict[str, float]:
        """Return the metrics aggregated since the last call, and clear them."""
        totals, self._totals = self._totals, {}
        return {name: total / count for name, (total, count) in totals.items()}


class Scene(ABC):
    """Base class of vector envs whose agents step together.

    The spaces are those of one agent, with flat observations. A subclass sets ``num_agents``, both spaces and
    ``backend`` (its name in messages), and implements ``reset`` and ``step``.

    Example:
        >>> import numpy as np
        >>> from gymnasium.spaces import Box
        >>> from sb3_control.wrappers import Scene, Step
        >>> class Echo(Scene):
        ...     num_agents, backend = 2, "echo"
        ...     observation_space = action_space = Box(-1, 1, (1,))
        ...
        ...     def reset(self, seed=None):
        ...         return np.zeros((2, 1), np.float32)
        ...
        ...     def step(self, actions):
        ...         done = np.zeros(2, bool)
        ...         return Step(actions, actions[:, 0], done, done, final_obs=actions)
        >>> with Echo() as scene:
        ...     scene.step(scene.reset() + 1).reward.tolist()
        [1.0, 1.0]
    """

    num_agents: int
    observation_space: Box
    action_space: Actions
    backend: str
    steps_per_second: float = 30.0
    """Step rate that corresponds to real time."""
    is_asynchronous = False
    """Whether agents may act asynchronously although the backend is not a Unity player."""

    @cached_property
    def agent_spec(self) -> AgentSpec:
        """Spec of one agent in the env's original spaces, which may be richer than the flat ones."""
        return AgentSpec(self.observation_space, self.action_space)

    def adopt(self, spec: AgentSpec) -> None:
        """Set ``agent_spec``, and the flat spaces that go with it."""
        self.agent_spec = spec
        self.observation_space = spec.observation_space
        self.action_space = spec.action_space

    @abstractmethod
    def reset(self, seed: int | None = None) -> Floats:
        """Start a new episode for every agent.

        :param seed: one seed for all agents; None continues the current random generator
        :return: the observations, one row per agent
        """

    @abstractmethod
    def step(self, actions: Floats) -> Step:
        """Apply the actions. Agents whose episodes end are reset in the same step.

        :param actions: one action per agent
        :return: the observations, rewards and episode ends of all agents
        """

    def begin(self, seed: int | None = None, agents: Flags | None = None) -> Step:
        """Start new episodes, like ``reset`` or ``restart``, but return a whole ``Step``.

        Training and the transforms use only this and ``step``. A subclass need not override it.

        :param seed: the seed of a full reset
        :param agents: mask of the agents to reset; by default all
        :return: the first step, whose ``cut`` marks the agents that were reset
        """
        all_agents = np.ones(self.num_agents, bool)
        obs, is_reset = (self.reset(seed), all_agents) if agents is None else self.restart(agents)
        return self.with_requests(Step.first(obs)._replace(cut=is_reset))

    def with_requests(self, step: Step) -> Step:
        """Add to a reset's step which agents need an action, and their masks. By default all do, unmasked."""
        return step

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        """Interrupt the episodes of some agents. An env that cannot reset single agents resets them all.

        :param agents: mask of the agents to reset
        :return: the observations of all agents, and a mask of those that were reset
        """
        return self.reset(), np.ones_like(agents)

    @property
    def needed_agents(self) -> int:
        """Number of slots that the env needs. Agents beyond ``num_agents`` wait for ``resize``."""
        return self.num_agents

    def resize(self, num_agents: int) -> None:
        """Append empty slots, up to ``needed_agents``."""
        raise SceneError(f"The number of agents in a {self.backend} scene is fixed.")

    def get_state(self) -> State | None:
        """Return arrays and plain values from which the env can resume exactly, or None if it cannot."""
        return None

    def set_state(self, state: State) -> None:
        """Restore a state that ``get_state`` returned."""
        raise SceneError(f"The state of a {self.backend} scene cannot be restored.")

    def render(self) -> Image:
        """Return an RGB image of the env."""
        raise CannotRender(f"A {self.backend} scene sends no images.")

    def configure(self, parameters: Parameters) -> None:
        """Replace the env's parameters, with effect from the next ``reset``."""
        raise SceneError(f"This {self.backend} scene has no parameters.")

    def owners(self, attribute: str) -> Sequence[object]:
        """Return for each agent the object on which ``attribute`` is read, set or called."""
        return [self] * self.num_agents

    def gym_wrappers(self) -> list[Sequence[object]]:
        """Return the user's Gymnasium wrappers, innermost first, each as a list of its instances."""
        return []

    def close(self) -> None:  # noqa: B027
        """Release the env's resources. Calling it twice is safe."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _clip(self, actions: Floats) -> Floats:
        """Validate the actions. Clip continuous ones to their bounds, and convert discrete ones to ints."""
        actions = np.asarray(actions, dtype=np.float32)
        expected = (self.num_agents, *(self.action_space.shape or ()))
        if actions.shape != expected:
            raise ValueError(f"Expected actions of shape {expected}, got {actions.shape}.")
        if np.count_nonzero(np.isnan(actions)):
            raise FloatingPointError("An action is NaN.")
        space = self.action_space
        if isinstance(space, Box):
            return np.minimum(np.maximum(actions, space.low), space.high, order="C")
        count = space.n if isinstance(space, Discrete) else space.nvec
        if ((actions < 0) | (actions >= count) | (actions % 1 != 0)).any():
            raise SceneError(f"An action is outside the discrete space {self.agent_spec.acted}.")
        return actions.astype(np.int64)


class Remote(Scene):
    """Scene that runs in other processes, so that ours is free between ``step_async`` and ``step_wait``."""

    statistics: Statistics
    while_waiting: Callable[[], None] | None = None
    """Callback that runs in every step, after the actions are sent and before waiting for the result."""

    @abstractmethod
    def step_async(self, actions: Floats) -> None:
        """Send the actions without waiting for the result."""

    @abstractmethod
    def collect(self) -> Step | None:
        """Wait for one reply. Return the step, or None if it needs another reply."""

    def step_wait(self) -> Step:
        while (step := self.collect()) is None:
            pass
        return step

    def step(self, actions: Floats) -> Step:
        self.step_async(actions)
        if self.while_waiting:
            self.while_waiting()
        return self.step_wait()


class ConcatScene(Remote):
    """Concatenation of the agents of several remote scenes, which step in parallel.

    Scene ``k`` is seeded with ``seed + k``. When one restarts, the others continue.
    """

    def __init__(self, scenes: Sequence[Remote]) -> None:
        first = scenes[0]
        if any(scene.agent_spec != first.agent_spec for scene in scenes):
            raise SceneError("The players differ in their sensors or actions. Set env.behavior.")
        self.scenes = scenes
        self.backend = first.backend
        self.statistics = first.statistics
        self.adopt(first.agent_spec)
        self._owners: list[int] = []
        """Index of the scene that each slot belongs to. Slots that are added later go to the end."""
        self._obs: Floats = np.zeros((0, *self.observation_space.shape), np.float32)
        self._add_slots()

    def _add_slots(self) -> None:
        for index, scene in enumerate(self.scenes):
            self._owners += [index] * (scene.num_agents - self._owners.count(index))
        self.num_agents = len(self._owners)
        self._obs = resize_rows(self._obs, self.num_agents)
        self._slots = [np.flatnonzero(np.equal(self._owners, index)) for index in range(len(self.scenes))]
        self._order = np.argsort(np.concatenate(self._slots))
        self._is_in_order = self._owners == sorted(self._owners)

    @property
    def needed_agents(self) -> int:
        return sum(scene.needed_agents for scene in self.scenes)

    def resize(self, num_agents: int) -> None:
        for scene in self.scenes:
            scene.resize(scene.needed_agents)
        self._add_slots()

    def _join(self, steps: Sequence[Step]) -> Step:
        """Return one step with the agents of all, in the order of the slots."""
        step = Step.concatenate(steps)
        step = step if self._is_in_order else step.take(self._order)
        if step.groups is None:
            return step
        # Every player counts its groups from 1.
        return step._replace(groups=(step.groups * len(self.scenes) + self._owners) * (step.groups != 0))

    def reset(self, seed: int | None = None) -> Floats:
        parts = [scene.reset(None if seed is None else seed + k) for k, scene in enumerate(self.scenes)]
        self._obs = np.concatenate(parts)[self._order]
        return self._obs

    def with_requests(self, step: Step) -> Step:
        parts = zip(self.scenes, self._slots, strict=True)
        current = self._join([scene.with_requests(Step.first(step.obs[slots])) for scene, slots in parts])
        return step.with_requests_of(current)

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        self._obs, is_reset = self._obs.copy(), np.zeros_like(agents)
        for scene, slots in zip(self.scenes, self._slots, strict=True):
            if agents[slots].any():
                self._obs[slots], is_reset[slots] = scene.restart(agents[slots])
        return self._obs, is_reset

    def configure(self, parameters: Parameters) -> None:
        for scene in self.scenes:
            scene.configure(parameters)

    def step_async(self, actions: Floats) -> None:
        self._steps: list[Step | None] = [None] * len(self.scenes)
        actions = self._clip(actions)
        for scene, slots in zip(self.scenes, self._slots, strict=True):
            scene.step_async(actions[slots])

    def collect(self) -> Step | None:
        self._steps = [step or scene.collect() for step, scene in zip(self._steps, self.scenes, strict=True)]
        complete = [step for step in self._steps if step]
        if len(complete) < len(self.scenes):
            return None
        step = self._join(complete)
        self._obs = step.obs
        return step

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for scene in self.scenes:
                closing.callback(scene.close)


@dataclass(frozen=True)
class BuiltinEnv:
    """Description of one of the course's envs, whose simulator is the module ``sim.<name>``."""

    name: str
    observation_size: int
    action_size: int
    solve_score: float
    agent_bytes: int
    """Approximate memory use of one simulated agent."""
    parameters: tuple[str, ...] = ()
    """Names of the parameters that both the player and the simulator accept."""
    has_features: bool = False
    time_limit: int = EPISODE_STEPS
    compile_seconds: int = 6
    """Approximate time to compile the simulator on one core."""

    @property
    def id(self) -> str:
        return f"sb3_control/{self.name}-v0"

    @property
    def sizes(self) -> tuple[int, int]:
        return self.observation_size, self.action_size

    @property
    def package(self) -> str:
        return f"{__package__}.sim.{self.name.lower()}"

    def simulator(self, num_agents: int, **parameters: float) -> Scene:
        """Import and create the simulator."""
        scene_class = getattr(import_module(self.package), f"{self.name}Scene")
        scene: Scene = scene_class(num_agents, **parameters)
        return scene

    def features(self) -> Features:
        """Return the function that derives network inputs from observations. Requires ``has_features``."""
        features: Features = getattr(import_module(self.package), f"{self.name}Features")()
        return features


REACHER = BuiltinEnv(
    "Reacher", 33, 4, 30, agent_bytes=4_000, parameters=("goal_size", "goal_speed"), has_features=True
)
CRAWLER = BuiltinEnv("Crawler", 129, 20, 2000, agent_bytes=10_000, compile_seconds=15)
BUILTIN_ENVS = {env.id: env for env in (REACHER, CRAWLER)}
