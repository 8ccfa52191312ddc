"""Adapters that present the user's Gymnasium or SB3 vector env as a ``Scene``."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.wrappers.vector import DictInfoToList

from ..errors import SceneError
from ..scene import Scene
from ..spec import AgentSpec
from ..step import Floats, Step, unmask_empty_branches


def is_vector_env(env: object) -> bool:
    """Return whether ``env`` is an instance of a Gymnasium or SB3 vector env."""
    return isinstance(env, VectorEnv) or (hasattr(env, "step_wait") and not isinstance(env, type))


def vector_scene(env: Any, is_ours: bool) -> Scene:
    """Adapt a Gymnasium or SB3 vector env. Closing the scene closes ``env`` only if ``is_ours``."""
    return _GymVectorScene(env, is_ours) if isinstance(env, VectorEnv) else _Sb3VectorScene(env, is_ours)


class _VectorScene(Scene):
    backend = "gymnasium"

    def __init__(self, env: Any, is_ours: bool, observed: Space[Any], acted: Space[Any]) -> None:
        self._env = env
        self._must_close = is_ours
        self.num_agents = env.num_envs
        self.adopt(AgentSpec(observed, acted))

    def _flatten(self, batch: object) -> Floats:
        return self.agent_spec.vectors(batch).reshape(self.num_agents, -1)

    def close(self) -> None:
        if self._must_close:
            self._must_close = False
            self._env.close()


class _Sb3VectorScene(_VectorScene):
    def __init__(self, env: Any, is_ours: bool) -> None:
        if hasattr(env, "normalize_obs"):
            raise SceneError(
                "A saved policy would lack this VecNormalize, and scores would be in its rewards. "
                "Give the env without it, and set normalize.obs=true normalize.reward=true."
            )
        super().__init__(env, is_ours, env.observation_space, env.action_space)
        with contextlib.suppress(Exception):  # Not every VecEnv has attributes to ask for.
            if self.agent_spec.branches and env.has_attr("action_masks"):
                self.adopt(replace(self.agent_spec, masked=True))

    def owners(self, attribute: str) -> Sequence[object]:
        return [_Member(self._env, index) for index in range(self.num_agents)]

    def with_requests(self, step: Step) -> Step:
        if not self.agent_spec.masked:
            return step
        masks = np.reshape(self._env.env_method("action_masks"), (self.num_agents, -1)).astype(bool)
        return step._replace(masks=unmask_empty_branches(masks, self.agent_spec.branches))

    def reset(self, seed: int | None = None) -> Floats:
        if seed is not None:
            with contextlib.suppress(
                NotImplementedError, AttributeError
            ):  # Many are seeded when they are made.
                self._env.seed(seed)
        return self._flatten(self._env.reset())

    def step(self, actions: Floats) -> Step:
        obs, rewards, done, infos = self._env.step(self.agent_spec.to_env_actions(self._clip(actions)))
        obs, final_obs = self._flatten(obs), self._flatten(obs)
        done, infos = np.array(done, bool), [dict(info) for info in infos]
        truncated = np.zeros_like(done)
        for agent in np.flatnonzero(done):
            # As in SB3, an episode without a final observation cannot be bootstrapped.
            if (final := infos[agent].pop("terminal_observation", None)) is not None:
                final_obs[agent] = self.agent_spec.vector(final)
                truncated[agent] = infos[agent].get("TimeLimit.truncated", False)
        rewards = np.array(rewards, float).ravel()
        return self.with_requests(Step(obs, rewards, done & ~truncated, truncated, final_obs, infos=infos))


class _Member:
    """Proxy for the attributes and methods of one env within a ``VecEnv``."""

    _env: Any
    _index: int

    def __init__(self, env: Any, index: int) -> None:
        vars(self).update(_env=env, _index=index)

    def __getattr__(self, name: str) -> object:
        (value,) = self._env.get_attr(name, [self._index])
        return partial(self._call, name) if callable(value) else value

    def __setattr__(self, name: str, value: object) -> None:
        self._env.set_attr(name, value, [self._index])

    def _call(self, name: str, *args: object, **kwargs: object) -> object:
        return self._env.env_method(name, *args, indices=[self._index], **kwargs)[0]


class _GymVectorScene(_VectorScene):
    """Adapter for a Gymnasium vector env.

    In the default ``NEXT_STEP`` mode, a reset takes a step of its own, which completes no transition.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], is_ours: bool) -> None:
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if mode == AutoresetMode.DISABLED:
            raise SceneError("The vector env must reset its envs itself. Give it another autoreset_mode.")
        super().__init__(DictInfoToList(env), is_ours, env.single_observation_space, env.single_action_space)
        self.is_asynchronous = mode == AutoresetMode.NEXT_STEP

    def reset(self, seed: int | None = None) -> Floats:
        self._resetting = np.zeros(self.num_agents, bool)
        return self._flatten(self._env.reset(seed=seed)[0])

    def step(self, actions: Floats) -> Step:
        actions = self.agent_spec.to_env_actions(self._clip(actions))
        obs, rewards, terminated, truncated, infos = self._env.step(actions)
        obs, final_obs = self._flatten(obs), self._flatten(obs)
        rewards = np.array(rewards, float)
        step = Step(obs, rewards, terminated.copy(), truncated & ~terminated, final_obs, infos=infos)
        if self.is_asynchronous:
            idle, self._resetting = self._resetting, step.done
            return step._replace(idle=idle, waiting=step.done)
        for agent in np.flatnonzero(step.done):
            final_obs[agent] = self.agent_spec.vector(infos[agent]["final_obs"])
            infos[agent] = infos[agent].get("final_info", {})
        return step
