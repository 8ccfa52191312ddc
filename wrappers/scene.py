"""``Scene`` is the one interface of simulators, Unity players and Gymnasium tasks."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from itertools import accumulate
from typing import Self

import numpy as np
from gymnasium.spaces import Box, Discrete

from .errors import CannotRender, SceneError
from .spec import AgentSpec
from .step import Actions, Flags, Floats, Image, State, Step

# MERGED: A task's parameters are the values that a user may set, such as the size of Reacher's goal.

Range = tuple[float, float]


@dataclass(frozen=True)
class Gaussian:
    mean: float
    std: float


Parameter = float | Range | list[Range] | Gaussian
"""This is a value, or what values are drawn from: a range, several ranges, or a normal distribution."""
Parameters = Mapping[str, Parameter]


def drawn(parameters: Parameters, rng: np.random.Generator) -> dict[str, float]:
    return {name: _draw(value, rng) for name, value in sorted(parameters.items())}


def _draw(value: Parameter, rng: np.random.Generator) -> float:
    if isinstance(value, Gaussian):
        return rng.normal(value.mean, value.std)
    if isinstance(value, list):
        widths = np.ptp(value, axis=1) + 1e-12
        value = value[rng.choice(len(value), p=widths / widths.sum())]
    return rng.uniform(*value) if isinstance(value, tuple) else value


def has_ranges(parameters: Parameters) -> bool:
    return not all(isinstance(value, int | float) for value in parameters.values())


# MERGED: This module gathers what a player's ``StatsRecorder`` reports.


class Statistics:
    """This sums up the values of each name as the player asks. Of a histogram it keeps the mean."""

    MEAN, LATEST, SUM, HISTOGRAM = range(4)
    MOST_NAMES = 200
    """So many names are kept between two takes, lest a player that invents names fill the memory."""

    def __init__(self) -> None:
        self._tallies: dict[str, tuple[float, int]] = {}
        self.listeners: list[Callable[[str, float, int], None]] = []
        """These are given each value too."""

    def add(self, name: str, value: float, method: int = MEAN) -> None:
        for listener in self.listeners:
            listener(name, value, method)
        if not math.isfinite(value) or (name not in self._tallies and len(self._tallies) >= self.MOST_NAMES):
            return
        total, count = (0.0, 0) if method == self.LATEST else self._tallies.get(name, (0.0, 0))
        self._tallies[name] = total + value, 1 if method == self.SUM else count + 1

    def add_unless_latest(self, name: str, value: float, method: int) -> None:
        """Take a value of a further player. As in ML-Agents, only the first gives the most recent ones."""
        if method != self.LATEST:
            self.add(name, value, method)

    def take(self) -> dict[str, float]:
        """Return the figures since the last call."""
        tallies = self._tallies
        self._tallies = {}
        return {name: total / count for name, (total, count) in tallies.items()}


# MERGED: ``Scene`` is the one interface of simulators, Unity players and Gymnasium tasks.


class Scene(ABC):
    """A scene holds agents that act together. The spaces are those of one agent."""

    num_agents: int
    observation_space: Box
    action_space: Actions
    backend: str
    steps_per_second: float = 30.0
    """This is the pace of real time."""
    is_asynchronous = False
    """This scene is no Unity player's, but its agents may be idle too."""

    @cached_property
    def agent_spec(self) -> AgentSpec:
        """This describes an agent in the task's own spaces, which may be richer than the scene's."""
        return AgentSpec(self.observation_space, self.action_space)

    def adopt(self, spec: AgentSpec) -> None:
        """Take this spec, and the flat spaces that go with it."""
        self.agent_spec = spec
        self.observation_space = spec.observation_space
        self.action_space = spec.action_space

    @abstractmethod
    def reset(self, seed: int | None = None) -> Floats:
        """Start a new life for every agent and return the observations."""

    @abstractmethod
    def step(self, actions: Floats) -> Step:
        """Apply one action per agent."""

    def begin(self, seed: int | None = None, agents: Flags | None = None) -> Step:
        """Start new episodes, and return the first step. Its ``cut`` marks the agents that were reset.

        Training and the transforms use only this and ``step``. A subclass need not override it.

        :param agents: the agents to reset; by default all
        """
        everyone = np.ones(self.num_agents, bool)
        obs, is_reset = (self.reset(seed), everyone) if agents is None else self.restart(agents)
        return self.with_requests(Step.first(obs)._replace(cut=is_reset))

    def with_requests(self, step: Step) -> Step:
        """Fill in the step's ``waiting``, ``vacant`` and ``masks`` as they are now, after a reset."""
        return step

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        """Cut these agents' lives. Return all observations, and the agents that started anew.

        A scene that cannot restart single agents restarts them all.
        """
        return self.reset(), np.ones_like(agents)

    def get_state(self) -> State | None:
        """Return arrays and plain values from which the scene can go on exactly, or None if it cannot."""
        return None

    def set_state(self, state: State) -> None:
        raise SceneError(f"The state of a {self.backend} scene cannot be restored.")

    def render(self) -> Image:
        """Return an RGB picture of the scene."""
        raise CannotRender(f"A {self.backend} scene sends no pictures.")

    def configure(self, parameters: Parameters) -> None:
        """Replace the task's parameters, from the next ``reset`` on."""
        raise SceneError(f"This {self.backend} scene has no parameters.")

    def owners(self, attribute: str) -> Sequence[object]:
        """Return for each agent the object on which this attribute is read, set or called."""
        return [self] * self.num_agents

    def gym_wrappers(self) -> list[Sequence[object]]:
        """Return the user's Gymnasium wrappers, from the innermost on, each as all its copies."""
        return []

    def close(self) -> None:  # noqa: B027
        """Release what the scene holds. It may be called twice."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _clip(self, actions: Floats) -> Floats:
        """Check the actions' shape and values, and bring them into the action space."""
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
            raise SceneError(f"An action is none of the choices of {self.agent_spec.acted}.")
        return actions.astype(np.int64)


# MERGED: A remote scene is computed by other processes.


class Remote(Scene):
    """This scene steps in two halves, between which our own process is free."""

    statistics: Statistics
    meanwhile: Callable[[], None] | None = None
    """This is called at each step, once the actions are on their way."""

    @abstractmethod
    def step_async(self, actions: Floats) -> None:
        """Send the actions, and return at once."""

    @abstractmethod
    def collect(self) -> Step | None:
        """Wait for one reply. Return None if the step needs a further reply."""

    def step_wait(self) -> Step:
        while (step := self.collect()) is None:
            pass
        return step

    def step(self, actions: Floats) -> Step:
        self.step_async(actions)
        if self.meanwhile:
            self.meanwhile()
        return self.step_wait()


# MERGED: ``ConcatScene`` joins several remote scenes into one.


class ConcatScene(Remote):
    """This scene has the agents of the first scene, then those of the second, and so on.

    All scenes compute at once. Scene k takes the seed plus k. When one restarts, the others go on.
    """

    def __init__(self, scenes: Sequence[Remote]) -> None:
        first = scenes[0]
        if any(scene.agent_spec != first.agent_spec for scene in scenes):
            raise SceneError("The players differ in their sensors or actions. Set env.behavior.")
        self.scenes = scenes
        self.backend = first.backend
        self.statistics = first.statistics
        self.adopt(first.agent_spec)
        *self._borders, self.num_agents = accumulate(scene.num_agents for scene in scenes)

    def reset(self, seed: int | None = None) -> Floats:
        parts = [scene.reset(None if seed is None else seed + k) for k, scene in enumerate(self.scenes)]
        self._obs: Floats = np.concatenate(parts)
        return self._obs

    def with_requests(self, step: Step) -> Step:
        parts = zip(self.scenes, np.split(step.obs, self._borders), strict=True)
        now = Step.concatenate([scene.with_requests(Step.first(obs)) for scene, obs in parts])
        return step.with_requests_of(now)

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        obs, cut = self._obs.copy(), np.zeros_like(agents)
        shares = (np.split(array, self._borders) for array in (agents, obs, cut))
        for scene, wanted, own_obs, own_cut in zip(self.scenes, *shares, strict=True):
            if wanted.any():
                own_obs[:], own_cut[:] = scene.restart(wanted)
        self._obs = obs
        return obs, cut

    def configure(self, parameters: Parameters) -> None:
        for scene in self.scenes:
            scene.configure(parameters)

    def step_async(self, actions: Floats) -> None:
        self._steps: list[Step | None] = [None] * len(self.scenes)
        for scene, share in zip(self.scenes, np.split(self._clip(actions), self._borders), strict=True):
            scene.step_async(share)

    def collect(self) -> Step | None:
        self._steps = [step or scene.collect() for step, scene in zip(self._steps, self.scenes, strict=True)]
        complete = [step for step in self._steps if step]
        if len(complete) < len(self.scenes):
            return None
        step = Step.concatenate(complete)
        self._obs = step.obs
        return step

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for scene in self.scenes:
                closing.callback(scene.close)


# MERGED: This module holds the facts of each built-in task. Reading them loads no simulator.

EPISODE_STEPS = 1001
Features = Callable[[Floats], Floats]
"""This maps a batch of observations to the inputs of a network."""


@dataclass(frozen=True)
class BuiltinEnv:
    """This is a task of the course. Its simulator is the package ``sim.<name>``."""

    name: str
    observation_size: int
    action_size: int
    solve_score: float
    agent_bytes: int
    """This is the memory that one simulated agent takes, roughly."""
    parameters: tuple[str, ...] = ()
    """Both the player and the simulator let a user set these."""
    has_features: bool = False
    time_limit: int = EPISODE_STEPS
    compile_seconds: int = 6
    """Compiling takes roughly this long on one core."""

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
        kind = getattr(import_module(self.package), f"{self.name}Scene")
        scene: Scene = kind(num_agents, **parameters)
        return scene

    def features(self) -> Features:
        """Return the inputs derived from its observations, if it ``has_features``."""
        features: Features = getattr(import_module(self.package), f"{self.name}Features")()
        return features


REACHER = BuiltinEnv(
    "Reacher", 33, 4, 30, agent_bytes=4_000, parameters=("goal_size", "goal_speed"), has_features=True
)
CRAWLER = BuiltinEnv("Crawler", 129, 20, 2000, agent_bytes=10_000, compile_seconds=15)
BUILTIN_ENVS = {task.id: task for task in (REACHER, CRAWLER)}
