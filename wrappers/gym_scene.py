"""Copies of any Gymnasium task as a scene."""

import contextlib
import logging
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from .scene import Flags, Floats, Image, Info, Scene, SceneError, State, Step

GymEnv = gymnasium.Env[Any, Any]
log = logging.getLogger("sb3_control")


class GymScene(Scene):
    """``num_agents`` copies of a task with vector observations and bounded continuous actions.

    Its state is each life's seed and actions, which restores any deterministic task without pickle.
    """

    backend = "gymnasium"

    def __init__(self, env_id: str, num_agents: int = 1, **kwargs: object) -> None:
        self._unproven = {name: value for name, value in kwargs.items() if name != "render_mode"}
        self._name = env_id
        with self._on_trial():
            self._envs = [self._make(env_id, kwargs) for _ in range(num_agents)]
        seen, acted = self._envs[0].observation_space, self._envs[0].action_space
        if not (isinstance(acted, Box) and len(acted.shape) == 1 and acted.is_bounded()):
            raise SceneError(f"{env_id} has the actions {acted}; only bounded continuous actions work.")
        if not (isinstance(seen, Box) and len(seen.shape) == 1):
            raise SceneError(f"{env_id} has the observations {seen}; only vector observations work.")
        self.num_agents = num_agents
        self.observation_space = Box(-np.inf, np.inf, seen.shape, np.float32)
        self.action_space = Box(acted.low.astype(np.float32), acted.high.astype(np.float32))
        self.steps_per_second = self._envs[0].metadata.get("render_fps", self.steps_per_second)
        self._rng = np.random.default_rng()
        self._obs = np.zeros((num_agents, *seen.shape), np.float32)
        self._seeds = [0] * num_agents
        self._actions: list[list[Floats]] = [[] for _ in range(num_agents)]

    def _make(self, env_id: str, kwargs: Info) -> GymEnv:
        try:
            return gymnasium.make(env_id, **kwargs)
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            raise SceneError(f"{env_id} needs a package that is missing. {error}") from error
        except (gymnasium.error.Error, TypeError) as error:
            raise SceneError(f"Gymnasium cannot make {env_id}: {error}") from error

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
        for agent in np.flatnonzero(agents).tolist():
            self._begin(agent, int(self._rng.integers(2**31)))
        return self._obs.copy(), agents

    def step(self, actions: Floats) -> Step:
        reward = np.zeros(self.num_agents)
        terminated, truncated = np.zeros((2, self.num_agents), bool)
        actions = self._clip(actions)
        with self._on_trial():
            for agent, action in enumerate(actions):
                reward[agent], terminated[agent], truncated[agent] = self._act(agent, action)
        self._unproven.clear()
        final_obs = self._obs.copy()
        obs, _ = self.restart(terminated | truncated)
        return Step(obs, reward, terminated, truncated & ~terminated, final_obs)

    def _begin(self, agent: int, seed: int) -> None:
        self._seeds[agent], self._actions[agent] = seed, []
        _renew_world(self._envs[agent].unwrapped)
        self._obs[agent] = self._envs[agent].reset(seed=seed)[0]

    def _act(self, agent: int, action: Floats) -> tuple[float, bool, bool]:
        self._actions[agent].append(action)
        self._obs[agent], reward, terminated, truncated, _ = self._envs[agent].step(action)
        return float(reward), terminated, truncated

    def get_state(self) -> State:
        return {
            "rng": self._rng.bit_generator.state,
            "seeds": list(self._seeds),
            "actions": [np.array(life, np.float32) for life in self._actions],
            "obs": self._obs.copy(),
        }

    def set_state(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        for agent, (seed, life) in enumerate(zip(state["seeds"], state["actions"], strict=True)):
            self._begin(agent, seed)
            for action in life:
                self._act(agent, action)
        # A wrapper may have learnt since, and then shows the same steps differently.
        if not (
            self.gym_wrappers() or np.array_equal(self._obs, state.get("obs", self._obs), equal_nan=True)
        ):
            log.warning("%s does not repeat a life from its seed, so resuming cannot be exact.", self._name)

    def render(self) -> Image:
        frame: object = self._envs[0].render() if self._envs[0].render_mode == "rgb_array" else None
        if not isinstance(frame, np.ndarray):
            raise SceneError("This task draws no pictures (render_mode='rgb_array').")
        return frame

    def owners(self, attribute: str) -> Sequence[object]:
        if hasattr(self, attribute) or not self._envs[0].has_wrapper_attr(attribute):
            return super().owners(attribute)
        return [_layer_with(env, attribute) for env in self._envs]

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _renew_world(env: Any) -> None:
    """BipedalWalker's Box2D world remembers earlier lives. LunarLander makes a new one itself."""
    if type(env).__module__.endswith(".box2d.bipedal_walker"):
        gravity = tuple(env.world.gravity)
        env._destroy()
        env.world, env.terrain = type(env.world)(gravity), []


def _layer_with(env: GymEnv, attribute: str) -> GymEnv:
    while not hasattr(env, attribute) and isinstance(env, gymnasium.Wrapper):
        env = env.env
    return env
