"""This module puts a Gymnasium vector wrapper around a whole scene."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorObservationWrapper, VectorWrapper
from gymnasium.vector.utils import iterate

from ..adapters.gym_vector_env import SceneVectorEnv
from ..errors import SceneError
from ..scene import Scene
from ..step import Step
from ..types import Flags, Floats, Info, State
from .base import Factory, Shaped, apply, class_of


class _Source(SceneVectorEnv):
    """This remembers the scene's step. The scene is not its to close."""

    @property
    def latest(self) -> Step:
        assert self._latest
        return self._latest

    def step(self, actions: Floats) -> tuple[Floats, Floats, Flags, Flags, Info]:
        obs, reward, terminated, truncated, infos = super().step(actions)
        # A wrapper may write into them.
        return obs, reward.copy(), terminated.copy(), truncated.copy(), infos

    def close_extras(self, **kwargs: object) -> None:
        pass


class VectorWrapped(Shaped):
    def __init__(self, scene: Scene, factory: Factory) -> None:
        self._source = _Source(scene)
        if issubclass(class_of(factory) or object, VectorObservationWrapper):
            # These refuse SAME_STEP only because they would miss the final observations, which we pass them.
            self._source.metadata["autoreset_mode"] = AutoresetMode.NEXT_STEP
        wrapper = apply(factory, self._source)
        assert isinstance(wrapper, VectorWrapper)
        self._wrapper = wrapper
        super().__init__(scene, [wrapper], wrapper.single_observation_space, wrapper.single_action_space)

    def reset(self, seed: int | None = None) -> Floats:
        self._obs = self._batch(self._wrapper.reset(seed=seed)[0])
        return self._obs

    def step(self, actions: Floats) -> Step:
        obs, reward, terminated, truncated, infos = self._wrapper.step(
            self.agent_spec.task_actions(self._clip(actions))
        )
        inner = self._source.latest
        if not np.array_equal(terminated | truncated, inner.done):
            raise SceneError(
                f"The wrapper {type(self._wrapper).__name__} changes when lives end, and so the scores. "
                "Use env.max_episode_steps for shorter lives."
            )
        obs = self._batch(obs)
        final_obs = obs.copy()
        if inner.done.any():
            final_obs[inner.done] = self._final_observations(inner, obs, infos)
        self._obs = obs
        return inner._replace(
            obs=obs,
            reward=np.array(reward, float),
            terminated=terminated,
            truncated=truncated & ~terminated,
            final_obs=final_obs,
            task_reward=inner.own_reward,
        )

    def _batch(self, obs: object) -> Floats:
        return self._observations(iterate(self._wrapper.observation_space, obs))

    def _final_observations(self, inner: Step, obs: Floats, infos: Info) -> Floats:
        if isinstance(self._wrapper, VectorObservationWrapper):
            with _without_learning(self._wrapper):
                return self._batch(self._wrapper.observations(inner.final_obs.copy()))[inner.done]
        given = (
            np.stack(infos["final_obs"][inner.done]) if "final_obs" in infos else inner.final_obs[inner.done]
        )
        overlooked = np.array_equal(given, inner.final_obs[inner.done]) and not np.array_equal(obs, inner.obs)
        return self._obs[inner.done] if overlooked else given  # Then the one before is the nearest.

    def get_state(self) -> State | None:
        inner = super().get_state()
        return inner and {"scene": inner, "obs": self._obs}

    def set_state(self, state: State) -> None:
        super().set_state(state["scene"])
        self._obs = state["obs"]

    def close(self) -> None:
        self._wrapper.close()
        super().close()


@contextlib.contextmanager
def _without_learning(wrapper: Any) -> Iterator[None]:
    """Gymnasium's normaliser has counted this step already."""
    was_learning = getattr(wrapper, "update_running_mean", False)
    if was_learning:
        wrapper.update_running_mean = False
    yield
    if was_learning:
        wrapper.update_running_mean = True
