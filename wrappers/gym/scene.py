"""This module runs copies of any Gymnasium task as a scene."""

import contextlib
import copy
import difflib
import inspect
import os
import random
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from ..errors import CannotRender, NotRepeatable, SceneError
from ..render import has_display
from ..scene import Parameters, Scene, drawn
from ..spec import AgentSpec
from ..step import Array, Flags, Floats, Image, Info, State, Step, usable
from .contract import GymEnv, breach, env_name, layer_with, make_gym_env, misfits, time_limits

# MERGED: The parameters of a Gymnasium task are its attributes that hold a number.


def check_attributes(env: GymEnv, parameters: Parameters, task: str) -> None:
    for name in parameters:
        if not isinstance(getattr(layer_with(env, name), name, None), Real):
            known = [key for key, value in vars(env.unwrapped).items() if isinstance(value, Real)]
            listed = difflib.get_close_matches(name, known, n=1) or [key for key in known if key[0] != "_"]
            raise SceneError(
                f"{task} has no number {name} among its attributes. It has: {', '.join(listed) or 'none'}."
            )


def set_attributes(env: GymEnv, parameters: Parameters, life_seed: int) -> None:
    """A whole number stays an ``int``, where the task has one."""
    for name, value in drawn(parameters, np.random.default_rng([life_seed, 1])).items():
        owner = layer_with(env, name)
        is_whole = isinstance(getattr(owner, name), Integral) and float(value).is_integer()
        setattr(owner, name, int(value) if is_whole else float(value))


# MERGED: This module serves a task that draws from the process's own generators, ``np.random`` and ``ran


class GlobalRng:
    """This seeds those for each call into the task, and then puts them back.

    A life then follows from its seed and actions, and a task that seeds them leaves the learner's alone.
    It costs as much as a small task's step, so it goes on only for a task that is seen to draw.
    """

    def __init__(self) -> None:
        self.needed = False
        """The task has drawn from them, or seeded them."""

    @contextlib.contextmanager
    def seeded(self, life_seed: int, age: int) -> Iterator[None]:
        numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()
        np.random.seed([life_seed, age])
        random.seed(life_seed << 32 | age)
        before = None if self.needed else _marks()
        try:
            yield
        finally:
            self.needed = self.needed or _marks() != before
            np.random.set_state(numpy_state)
            random.setstate(python_state)


def _marks() -> tuple[object, ...]:
    state = np.random.get_state(legacy=False)["state"]
    return *(np.asarray(value).tobytes() for value in state.values()), random.getstate()


# MERGED: A Gymnasium task gives its masks as sb3-contrib asks for them, by a method ``action_masks``.


def has_masks(env: GymEnv) -> bool:
    """Masks do not hold behind a wrapper that has other actions."""
    owner = layer_with(env, "action_masks")
    is_offered = callable(getattr(owner, "action_masks", None))
    return is_offered and not isinstance(env.action_space, Box) and owner.action_space == env.action_space


def masks_of(envs: Sequence[GymEnv], branches: Sequence[int], name: str) -> Flags:
    rows = [np.hstack(list(env.get_wrapper_attr("action_masks")())).astype(bool) for env in envs]
    if misfits := [len(row) for row in rows if len(row) != sum(branches)]:
        raise breach(name, f"action_masks() gives {misfits[0]} values for {sum(branches)} choices")
    return usable(np.array(rows), branches)


# MERGED: A Gymnasium task may give its own state, by ``get_state()`` and ``set_state(state)``.


def is_offered(env: GymEnv) -> bool:
    """Methods of these names that take other arguments, as MuJoCo's does, serve another purpose."""
    task: Any = env.unwrapped
    try:
        inspect.signature(task.get_state).bind()
        inspect.signature(task.set_state).bind(None)
    except (AttributeError, TypeError, ValueError):
        return False
    return True


def of(env: GymEnv) -> object:
    """Return None if the task offers none that a checkpoint can hold."""
    task: Any = env.unwrapped
    state = task.get_state() if is_offered(env) else None
    return copy.deepcopy(state) if _is_plain(state) else None


def restore(env: GymEnv, state: object, age: int) -> None:
    task: Any = env.unwrapped
    task.set_state(copy.deepcopy(state))
    for limit in time_limits(env):
        limit._elapsed_steps = max(limit._elapsed_steps or 0, age)  # type: ignore[assignment]


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.items()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return value is None or type(value) in (bool, int, float, str, bytes)


# MERGED: This module gets a Gymnasium task's own picture, or says why there is none.

_OFFSCREEN = "Without a display, set MUJOCO_GL=egl or MUJOCO_GL=osmesa, and install that library."


def picture_of(env: GymEnv, name: str) -> Image:
    modules = " ".join(kind.__module__ for kind in type(env.unwrapped).__mro__)
    is_mujoco = "mujoco" in modules or "dm_control" in modules
    if is_mujoco and not (has_display() or os.environ.get("MUJOCO_GL")):  # It would fail, and at length.
        raise CannotRender(f"MuJoCo cannot draw {name} here. {_OFFSCREEN}")
    try:
        frame: object = env.render() if env.render_mode == "rgb_array" else None
    except NotImplementedError:
        frame = None
    except Exception as error:
        if not is_mujoco:
            raise
        reason = " ".join(str(error).split())
        raise CannotRender(f"MuJoCo cannot draw {name} ({reason:.100}). {_OFFSCREEN}") from error
    if not isinstance(frame, np.ndarray):
        raise CannotRender("This task draws no pictures (render_mode='rgb_array').")
    return frame.copy()


# MERGED: This module runs copies of any Gymnasium task as a scene.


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
        self._name = env_name(env_id)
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
        return make_gym_env(env_id, kwargs, self._lengthen_to)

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
        return self.reset_agents(episode_seeds(self._rng, agents)), agents

    def reset_agents(self, seeds: Mapping[int, int]) -> Floats:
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
        theirs = self.agent_spec.to_env_actions(actions)
        with self._on_trial():
            outcomes = [self._act(agent, actions[agent], theirs[agent, ...]) for agent in range(len(actions))]
        self._unproven.clear()
        self._stepped = True
        rewards, fell, timed_out, infos = zip(*outcomes, strict=True)
        terminated, truncated = np.array(fell, bool), np.array(timed_out, bool)
        final_obs = self._obs.copy()
        step = Step(final_obs, np.array(rewards, float), terminated, truncated & ~terminated, final_obs)
        return step._replace(infos=infos, env_seconds=time.perf_counter() - began)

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
            "global_rng": [self._global_rng.needed, self._stepped],
            "outcomes": self._outcomes(),
            "own": [of(env) for env in self._envs],
        }

    def _outcomes(self) -> list[Array]:
        """Return where each life stands, in the task's own terms: its observation, and its return so far."""
        return [np.append(obs, earned) for obs, earned in zip(self._obs, self._returns, strict=True)]

    def set_state(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._global_rng.needed, self._stepped = state["global_rng"]
        for agent, (seed, life) in enumerate(zip(state["seeds"], state["actions"], strict=True)):
            self._replay(agent, seed, life)
        own = state["own"]
        if own[0] is not None and is_offered(self._envs[0]):
            for env, saved, life in zip(self._envs, own, state["actions"], strict=True):
                restore(env, saved, age=len(life))
            self._obs[:] = state["obs"]
        elif not self._repeats(state):
            raise NotRepeatable(f"{self._name} does not repeat a life from its seed.")

    def _replay(self, agent: int, seed: int, life: Array) -> None:
        self._begin(agent, seed)
        theirs = self.agent_spec.to_env_actions(life)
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


def episode_seeds(rng: np.random.Generator, agents: Flags) -> dict[int, int]:
    return {agent: int(rng.integers(2**31)) for agent in np.flatnonzero(agents).tolist()}


def _renew_world(env: Any) -> None:
    """BipedalWalker's Box2D world remembers earlier lives. LunarLander makes a new one itself."""
    if type(env).__module__.endswith(".box2d.bipedal_walker"):
        gravity = tuple(env.world.gravity)
        env._destroy()
        env.world, env.terrain = type(env.world)(gravity), []
