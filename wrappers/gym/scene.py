"""This module runs copies of any Gymnasium task as a scene."""

import contextlib
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from ..errors import NotRepeatable, SceneError
from ..parameters import Parameters
from ..scene import Scene
from ..spec import AgentSpec
from ..step import Step
from ..types import Array, Flags, Floats, Image, Info, State
from . import own_state
from .attributes import check_attributes, set_attributes
from .contract import GymEnv as GymEnv
from .contract import breach, misfits
from .global_rng import GlobalRng
from .layers import layer_with
from .masks import has_masks, masks_of
from .picture import picture_of
from .task import make_task, task_name


class GymScene(Scene):
    """This scene holds ``num_agents`` copies of a task. Its ``agent_spec`` has the task's own spaces.

    Its state is each life's seed and actions, which restores any deterministic task without pickle.
    Any other task can give its own, by ``get_state`` and ``set_state``.

    :param lengthen_to: the steps to which a shorter time limit of Gymnasium's is raised
    :param heed_masks: ask a task that has sb3-contrib's ``action_masks()`` before each step
    """

    backend = "gymnasium"

    def __init__(
        self,
        env_id: str,
        num_agents: int = 1,
        *,
        lengthen_to: int = 0,
        heed_masks: bool = True,
        **kwargs: object,
    ) -> None:
        self._lengthen_to = lengthen_to
        self._unproven = {name: value for name, value in kwargs.items() if name != "render_mode"}
        self._name = task_name(env_id)
        with self._on_trial():
            self._envs = [self._make(env_id, kwargs)]
            first = self._envs[0]
            spaces = first.observation_space, first.action_space
            masked = heed_masks and has_masks(first)
            self.adopt(AgentSpec(*spaces, owner=self._name, masked=masked))
            self._envs += [self._make(env_id, kwargs) for _ in range(num_agents - 1)]
        if len({id(env.unwrapped) for env in self._envs}) < num_agents:
            raise SceneError(f"{self._name} gives the same env at every call, but each agent needs its own.")
        self.num_agents = num_agents
        self.steps_per_second = first.metadata.get("render_fps") or self.steps_per_second
        self._rng = np.random.default_rng()
        self._global_rng = GlobalRng()
        self._stepped = False
        self._parameters: Parameters = {}
        self._obs = np.zeros((num_agents, self.agent_spec.frame_size), np.float32)
        self._seeds = [0] * num_agents
        self._returns = [0.0] * num_agents
        self._actions: list[list[Array]] = [[] for _ in range(num_agents)]

    def _make(self, env_id: str, kwargs: Info) -> GymEnv:
        return make_task(env_id, kwargs, self._lengthen_to)

    @contextlib.contextmanager
    def _on_trial(self) -> Iterator[None]:
        """Until a step has worked, an error is most likely due to the task's arguments."""
        try:
            yield
        except SceneError:
            raise
        except Exception as error:
            if not self._unproven:
                raise
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise SceneError(
                f"{self._name} fails with the arguments {self._unproven!r:.200}: "
                f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})."
            ) from error

    def reset(self, seed: int | None = None) -> Floats:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        with self._on_trial():
            return self.restart(np.ones(self.num_agents, bool))[0]

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        return self.begin(life_seeds(self._rng, agents)), agents

    def begin(self, seeds: Mapping[int, int]) -> Floats:
        """Start a life of each of these agents. Return all observations."""
        for agent, seed in seeds.items():
            self._begin(agent, seed)
        return self._obs.copy()

    def with_requests(self, step: Step) -> Step:
        spec = self.agent_spec
        return step._replace(masks=masks_of(self._envs, spec.branches, self._name)) if spec.masked else step

    def configure(self, parameters: Parameters) -> None:
        """A parameter is an attribute of the task, which is set before each life."""
        check_attributes(self._envs[0], parameters, self._name)
        self._parameters = parameters

    def step(self, actions: Floats) -> Step:
        step = self.advance(actions)
        return self.with_requests(step._replace(obs=self.restart(step.done)[0]))

    def advance(self, actions: Floats) -> Step:
        """Take a step, but start no new life yet."""
        actions, began = self._clip(actions), time.perf_counter()
        theirs = self.agent_spec.task_actions(actions)
        with self._on_trial():
            outcomes = [self._act(agent, actions[agent], theirs[agent, ...]) for agent in range(len(actions))]
        self._unproven.clear()
        self._stepped = True
        rewards, fell, timed_out, infos = zip(*outcomes, strict=True)
        terminated, truncated = np.array(fell, bool), np.array(timed_out, bool)
        final_obs = self._obs.copy()
        step = Step(final_obs, np.array(rewards, float), terminated, truncated & ~terminated, final_obs)
        return step._replace(infos=infos, task_seconds=time.perf_counter() - began)

    def _begin(self, agent: int, seed: int) -> None:
        self._seeds[agent] = seed
        self._actions[agent] = []
        self._returns[agent] = 0.0
        if self._parameters:
            set_attributes(self._envs[agent], self._parameters, seed)
        _renew_world(self._envs[agent].unwrapped)
        with self._own_global_rng(agent):
            self._see(agent, self._envs[agent].reset(seed=seed)[0])

    def _act(self, agent: int, ours: Array, theirs: Array) -> tuple[float, bool, bool, Info]:
        self._actions[agent].append(ours)
        action = theirs[()] if isinstance(self.action_space, gymnasium.spaces.Discrete) else theirs
        with self._own_global_rng(agent):
            obs, reward, terminated, truncated, info = self._envs[agent].step(action)
        self._see(agent, obs)
        self._returns[agent] += float(reward)
        return float(reward), terminated, truncated, info

    def _own_global_rng(self, agent: int) -> contextlib.AbstractContextManager[None]:
        if self._stepped and not self._global_rng.needed:
            return contextlib.nullcontext()
        return self._global_rng.seeded(self._seeds[agent], len(self._actions[agent]))

    def _see(self, agent: int, obs: object) -> None:
        try:
            self._obs[agent] = self.agent_spec.vector(obs).reshape(self.agent_spec.frame_size)
        except (LookupError, TypeError, ValueError) as error:
            misfit = next(misfits(self.agent_spec.observed, obs), error)
            raise breach(self._name, misfit) from error

    def get_state(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "seeds": list(self._seeds),
            "actions": [np.array(life, self.action_space.dtype) for life in self._actions],
            "obs": self._obs.copy(),
            "dice": [self._global_rng.needed, self._stepped],
            "outcomes": self._outcomes(),
            "own": [own_state.of(env) for env in self._envs],
        }

    def _outcomes(self) -> list[Array]:
        """Return where each life stands, in the task's own terms: its observation, and its return so far."""
        return [np.append(obs, earned) for obs, earned in zip(self._obs, self._returns, strict=True)]

    def set_state(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._global_rng.needed, self._stepped = state["dice"]
        for agent, (seed, life) in enumerate(zip(state["seeds"], state["actions"], strict=True)):
            self._replay(agent, seed, life)
        own = state["own"]
        if own[0] is not None and own_state.is_offered(self._envs[0]):
            for env, saved, life in zip(self._envs, own, state["actions"], strict=True):
                own_state.restore(env, saved, age=len(life))
            self._obs[:] = state["obs"]
        elif not self._repeats(state):
            raise NotRepeatable(f"{self._name} does not repeat a life from its seed.")

    def _replay(self, agent: int, seed: int, life: Array) -> None:
        self._begin(agent, seed)
        theirs = self.agent_spec.task_actions(life)
        for age, action in enumerate(life):
            _, terminated, truncated, _ = self._act(agent, action, theirs[age, ...])
            if terminated or truncated:  # It has gone otherwise, and takes no further step.
                self._actions[agent] = list(life)
                return

    def _repeats(self, state: State) -> bool:
        pairs = zip(self._outcomes(), state["outcomes"], strict=True)
        return all(np.array_equal(now[: len(then)], then, equal_nan=True) for now, then in pairs)

    def render(self) -> Image:
        return picture_of(self._envs[0], self._name)

    def owners(self, attribute: str) -> Sequence[object]:
        if hasattr(self, attribute) or not self._envs[0].has_wrapper_attr(attribute):
            return super().owners(attribute)
        return [layer_with(env, attribute) for env in self._envs]

    def close(self) -> None:
        for env in self._envs:
            env.close()


def life_seeds(rng: np.random.Generator, agents: Flags) -> dict[int, int]:
    return {agent: int(rng.integers(2**31)) for agent in np.flatnonzero(agents).tolist()}


def _renew_world(env: Any) -> None:
    """BipedalWalker's Box2D world remembers earlier lives. LunarLander makes a new one itself."""
    if type(env).__module__.endswith(".box2d.bipedal_walker"):
        gravity = tuple(env.world.gravity)
        env._destroy()
        env.world, env.terrain = type(env.world)(gravity), []
