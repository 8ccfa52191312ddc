"""``GymScene``, which runs parallel Gymnasium envs in one process.

It supports env parameters (numeric attributes of the env), sb3-contrib's ``action_masks()``, envs that use
the global RNGs, and envs that save their own state with ``get_state()`` and ``set_state(state)``.
"""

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

import numpy as np
from gymnasium.spaces import Box, Discrete

from ..errors import CannotRender, NotRepeatable, SceneError
from ..render import has_display
from ..scene import Parameters, Scene, sample_parameters
from ..spec import AgentSpec
from ..step import Array, Flags, Floats, Image, Info, State, Step, unmask_empty_branches
from . import contract
from .contract import GymEnv, contract_error, find_owner

_OFFSCREEN_ADVICE = "Without a display, set MUJOCO_GL=egl or MUJOCO_GL=osmesa, and install that library."


def check_attributes(env: GymEnv, parameters: Parameters, env_name: str) -> None:
    """Raise unless every parameter names a numeric attribute of the env."""
    for name in parameters:
        if not isinstance(getattr(find_owner(env, name), name, None), Real):
            known = [key for key, value in vars(env.unwrapped).items() if isinstance(value, Real)]
            public = [key for key in known if key[0] != "_"]
            hint = ", ".join(difflib.get_close_matches(name, known, n=1) or public) or "none"
            raise SceneError(f"{env_name} has no number {name} among its attributes. It has: {hint}.")


def set_attributes(env: GymEnv, parameters: Parameters, episode_seed: int) -> None:
    """Sample the parameters and set them on the env. An ``int`` attribute stays one if the value is whole."""
    for name, value in sample_parameters(parameters, np.random.default_rng([episode_seed, 1])).items():
        owner = find_owner(env, name)
        is_int = isinstance(getattr(owner, name), Integral) and float(value).is_integer()
        setattr(owner, name, int(value) if is_int else float(value))


class GlobalRng:
    """Isolation for envs that use the global RNGs, ``np.random`` and ``random``.

    The RNGs are seeded for each call into the env, and restored afterwards. An episode then depends only on
    its seed and actions, and an env that seeds them does not affect the learner. This costs as much as a step
    of a small env, so it continues after the first step only if the env was seen to use them.
    """

    needed = False
    """Whether the env has sampled from the global RNGs, or seeded them."""

    @contextlib.contextmanager
    def seeded(self, episode_seed: int, elapsed_steps: int) -> Iterator[None]:
        numpy_state, python_state = np.random.get_state(legacy=False), random.getstate()
        np.random.seed([episode_seed, elapsed_steps])
        random.seed(episode_seed << 32 | elapsed_steps)
        before = None if self.needed else _get_rng_fingerprint()
        try:
            yield
        finally:
            self.needed = self.needed or _get_rng_fingerprint() != before
            np.random.set_state(numpy_state)
            random.setstate(python_state)


def _get_rng_fingerprint() -> tuple[object, ...]:
    state = np.random.get_state(legacy=False)["state"]
    return *(np.asarray(value).tobytes() for value in state.values()), random.getstate()


def has_masks(env: GymEnv) -> bool:
    """Return whether the env has ``action_masks()``, and no wrapper has changed the action space since."""
    owner = find_owner(env, "action_masks")
    has_method = callable(getattr(owner, "action_masks", None))
    return has_method and not isinstance(env.action_space, Box) and owner.action_space == env.action_space


def get_masks(envs: Sequence[GymEnv], branches: Sequence[int], name: str) -> Flags:
    rows = [np.hstack(list(env.get_wrapper_attr("action_masks")())).astype(bool) for env in envs]
    if bad_sizes := [len(row) for row in rows if len(row) != sum(branches)]:
        raise contract_error(name, f"action_masks() gives {bad_sizes[0]} values for {sum(branches)} actions")
    return unmask_empty_branches(np.array(rows), branches)


def has_state_methods(env: GymEnv) -> bool:
    """Return whether the env has ``get_state()`` and ``set_state(state)``.

    Methods with these names but other signatures, such as MuJoCo's, serve another purpose.
    """
    unwrapped: Any = env.unwrapped
    try:
        inspect.signature(unwrapped.get_state).bind()
        inspect.signature(unwrapped.set_state).bind(None)
    except (AttributeError, TypeError, ValueError):
        return False
    return True


def get_env_state(env: GymEnv) -> object:
    """Return a copy of the env's own state, or None if it has none that a checkpoint can store."""
    unwrapped: Any = env.unwrapped
    state = unwrapped.get_state() if has_state_methods(env) else None
    return copy.deepcopy(state) if _is_plain(state) else None


def set_env_state(env: GymEnv, state: object, elapsed_steps: int) -> None:
    """Restore the env's own state, and advance its time limits to at least ``elapsed_steps``."""
    unwrapped: Any = env.unwrapped
    unwrapped.set_state(copy.deepcopy(state))
    for limit in contract.find_time_limits(env):
        limit._elapsed_steps = max(limit._elapsed_steps or 0, elapsed_steps)  # type: ignore[assignment]


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.items()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return value is None or type(value) in (bool, int, float, str, bytes)


def render_frame(env: GymEnv, name: str) -> Image:
    """Return a copy of the env's RGB frame, or raise ``CannotRender`` with the reason."""
    modules = " ".join(cls.__module__ for cls in type(env.unwrapped).__mro__)
    is_mujoco = "mujoco" in modules or "dm_control" in modules
    if is_mujoco and not (has_display() or os.environ.get("MUJOCO_GL")):  # It would fail verbosely.
        raise CannotRender(f"MuJoCo cannot draw {name} here. {_OFFSCREEN_ADVICE}")
    try:
        frame: object = env.render() if env.render_mode == "rgb_array" else None
    except NotImplementedError:
        frame = None
    except Exception as error:
        if not is_mujoco:
            raise
        reason = " ".join(str(error).split())
        raise CannotRender(f"MuJoCo cannot draw {name} ({reason:.100}). {_OFFSCREEN_ADVICE}") from error
    if not isinstance(frame, np.ndarray):
        raise CannotRender("This env renders no images (render_mode='rgb_array').")
    return frame.copy()


class GymScene(Scene):
    """Parallel Gymnasium envs as a ``Scene``. Its ``agent_spec`` has the env's original spaces.

    Its state is the seed and the actions of each running episode, which restores any deterministic env
    without pickle. Other envs can provide their own state with ``get_state`` and ``set_state``.

    :param env_id: a registered id, or ``module:id``
    :param num_agents: the number of parallel envs
    :param lengthen_to: shorter Gymnasium time limits are raised to this number of steps
    :param use_masks: whether to query sb3-contrib's ``action_masks()`` before each step, if the env has it
    :param kwargs: passed to ``gymnasium.make``

    Example:
        >>> from sb3_control.wrappers import GymScene
        >>> with GymScene("Pendulum-v1", num_agents=2, g=9.81) as scene:
        ...     scene.reset(seed=0).shape
        (2, 3)
    """

    backend = "gymnasium"

    def __init__(
        self,
        env_id: str,
        num_agents: int = 1,
        *,
        lengthen_to: int = 0,
        use_masks: bool = True,
        **kwargs: object,
    ) -> None:
        self._lengthen_to = lengthen_to
        self._untested_kwargs = {name: value for name, value in kwargs.items() if name != "render_mode"}
        self._name = contract.get_env_name(env_id)
        with self._blame_kwargs():
            self._envs = [self._make_env(env_id, kwargs)]
            first = self._envs[0]
            spaces = first.observation_space, first.action_space
            masked = use_masks and has_masks(first)
            self.adopt(AgentSpec(*spaces, owner=self._name, masked=masked))
            self._envs += [self._make_env(env_id, kwargs) for _ in range(num_agents - 1)]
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

    def _make_env(self, env_id: str, kwargs: Info) -> GymEnv:
        return contract.make_gym_env(env_id, kwargs, self._lengthen_to)

    @contextlib.contextmanager
    def _blame_kwargs(self) -> Iterator[None]:
        """Attribute errors to the env's arguments, which are the likely cause until a step has succeeded."""
        try:
            yield
        except SceneError:
            raise
        except Exception as error:
            if not self._untested_kwargs:
                raise
            location = traceback.extract_tb(error.__traceback__)[-1]
            raise SceneError(
                f"{self._name} fails with the arguments {self._untested_kwargs!r:.200}: "
                f"{type(error).__name__}: {error} ({Path(location.filename).name}, line {location.lineno})."
            ) from error

    def reset(self, seed: int | None = None) -> Floats:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        with self._blame_kwargs():
            return self.restart(np.ones(self.num_agents, bool))[0]

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        return self.reset_agents(sample_episode_seeds(self._rng, agents)), agents

    def reset_agents(self, seeds: Mapping[int, int]) -> Floats:
        """Reset each agent in ``seeds`` with its seed, and return the observations of all agents."""
        for agent, seed in seeds.items():
            self._reset_env(agent, seed)
        return self._obs.copy()

    def with_requests(self, step: Step) -> Step:
        spec = self.agent_spec
        return step._replace(masks=get_masks(self._envs, spec.branches, self._name)) if spec.masked else step

    def configure(self, parameters: Parameters) -> None:
        """Set the parameters, which are attributes of the env that are assigned before each episode."""
        check_attributes(self._envs[0], parameters, self._name)
        self._parameters = parameters

    def step(self, actions: Floats) -> Step:
        step = self.advance(actions)
        return self.with_requests(step._replace(obs=self.restart(step.done)[0]))

    def advance(self, actions: Floats) -> Step:
        """Step every env, without resetting those whose episodes end."""
        actions, start_time = self._clip(actions), time.perf_counter()
        env_actions = self.agent_spec.to_env_actions(actions)
        with self._blame_kwargs():
            results = [self._step_env(i, action, env_actions[i, ...]) for i, action in enumerate(actions)]
        self._untested_kwargs.clear()
        self._stepped = True
        rewards, terminations, truncations, infos = zip(*results, strict=True)
        terminated, truncated = np.array(terminations, bool), np.array(truncations, bool)
        final_obs = self._obs.copy()
        step = Step(final_obs, np.array(rewards, float), terminated, truncated & ~terminated, final_obs)
        return step._replace(infos=infos, env_seconds=time.perf_counter() - start_time)

    def _reset_env(self, agent: int, seed: int) -> None:
        self._seeds[agent] = seed
        self._actions[agent] = []
        self._returns[agent] = 0.0
        if self._parameters:
            set_attributes(self._envs[agent], self._parameters, seed)
        _recreate_box2d_world(self._envs[agent].unwrapped)
        with self._isolate_global_rng(agent):
            self._store_obs(agent, self._envs[agent].reset(seed=seed)[0])

    def _step_env(self, agent: int, action: Array, env_action: Array) -> tuple[float, bool, bool, Info]:
        self._actions[agent].append(action)
        env_action = env_action[()] if isinstance(self.action_space, Discrete) else env_action
        with self._isolate_global_rng(agent):
            obs, reward, terminated, truncated, info = self._envs[agent].step(env_action)
        self._store_obs(agent, obs)
        self._returns[agent] += float(reward)
        return float(reward), terminated, truncated, info

    def _isolate_global_rng(self, agent: int) -> contextlib.AbstractContextManager[None]:
        if self._stepped and not self._global_rng.needed:
            return contextlib.nullcontext()
        return self._global_rng.seeded(self._seeds[agent], len(self._actions[agent]))

    def _store_obs(self, agent: int, obs: object) -> None:
        try:
            self._obs[agent] = self.agent_spec.vector(obs).reshape(self.agent_spec.frame_size)
        except (LookupError, TypeError, ValueError) as error:
            mismatch = next(contract.find_mismatches(self.agent_spec.observed, obs), error)
            raise contract_error(self._name, mismatch) from error

    def get_state(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "seeds": list(self._seeds),
            "actions": [np.array(actions, self.action_space.dtype) for actions in self._actions],
            "obs": self._obs.copy(),
            "global_rng": [self._global_rng.needed, self._stepped],
            "outcomes": self._get_progress(),
            "own": [get_env_state(env) for env in self._envs],
        }

    def _get_progress(self) -> list[Array]:
        """Return each episode's raw observation and return so far, against which a replay is checked."""
        return [np.append(obs, total) for obs, total in zip(self._obs, self._returns, strict=True)]

    def set_state(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._global_rng.needed, self._stepped = state["global_rng"]
        for agent, (seed, actions) in enumerate(zip(state["seeds"], state["actions"], strict=True)):
            self._replay(agent, seed, actions)
        env_states = state["own"]
        if env_states[0] is not None and has_state_methods(self._envs[0]):
            for env, saved, actions in zip(self._envs, env_states, state["actions"], strict=True):
                set_env_state(env, saved, elapsed_steps=len(actions))
            self._obs[:] = state["obs"]
        elif not self._matches(state):
            raise NotRepeatable(f"{self._name} does not repeat an episode from its seed.")

    def _replay(self, agent: int, seed: int, actions: Array) -> None:
        """Repeat an agent's episode from its seed and actions."""
        self._reset_env(agent, seed)
        env_actions = self.agent_spec.to_env_actions(actions)
        for index, action in enumerate(actions):
            _, terminated, truncated, _ = self._step_env(agent, action, env_actions[index, ...])
            if terminated or truncated:  # The replay has diverged, and a finished env must not step.
                self._actions[agent] = list(actions)
                return

    def _matches(self, state: State) -> bool:
        pairs = zip(self._get_progress(), state["outcomes"], strict=True)
        return all(np.array_equal(now[: len(saved)], saved, equal_nan=True) for now, saved in pairs)

    def render(self) -> Image:
        return render_frame(self._envs[0], self._name)

    def owners(self, attribute: str) -> Sequence[object]:
        if hasattr(self, attribute) or not self._envs[0].has_wrapper_attr(attribute):
            return super().owners(attribute)
        return [find_owner(env, attribute) for env in self._envs]

    def close(self) -> None:
        for env in self._envs:
            env.close()


def sample_episode_seeds(rng: np.random.Generator, agents: Flags) -> dict[int, int]:
    """Return a new episode seed for each selected agent."""
    return {agent: int(rng.integers(2**31)) for agent in np.flatnonzero(agents).tolist()}


def _recreate_box2d_world(env: Any) -> None:
    """Replace BipedalWalker's Box2D world, which keeps state across episodes. LunarLander does so itself."""
    if type(env).__module__.endswith(".box2d.bipedal_walker"):
        gravity = tuple(env.world.gravity)
        env._destroy()
        env.world, env.terrain = type(env.world)(gravity), []
