"""A scene as an SB3 VecEnv."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from .guard import FiniteGuard
from .scene import Floats, Scene, Step


class SceneVecEnv(VecEnv):
    """One SB3 environment per agent of the scene.

    A step that cannot be learnt from (a non-finite value, a restarted player) truncates that agent
    at its last finite observation, and its info has ``invalid``.

    :param features: maps a batch of observations to what the policy sees
    :param reward_scale: multiplies the rewards handed to SB3; ``last_step`` keeps the raw ones
    """

    render_mode = None
    last_step: Step

    def __init__(
        self, scene: Scene, features: Callable[[Floats], Floats] | None = None, reward_scale: float = 1.0
    ) -> None:
        self.scene, self.reward_scale = scene, reward_scale
        self.guard = FiniteGuard(scene.num_agents, scene.observation_space.shape[0])
        self._features = features or (lambda obs: obs)
        shape = self._features(self.guard.last_obs).shape[1:]
        super().__init__(scene.num_agents, Box(-np.inf, np.inf, shape, np.float32), scene.action_space)

    def reset(self) -> Floats:
        obs = self.guard.reset(self.scene.reset(self._seeds[0]))
        self._reset_seeds()
        return self._features(obs)

    def step_async(self, actions: Floats) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        step, invalid = self.guard.check(self.scene.step(self._actions))
        self.last_step = step
        reward, done = (step.reward * self.reward_scale).astype(np.float32), step.done
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if invalid is not None:
            done |= invalid
            reward[invalid] = 0
        if done.any():
            final_obs = self._features(step.final_obs)
            for agent in np.flatnonzero(done):
                void = invalid is not None and bool(invalid[agent])
                infos[agent] = {
                    "terminal_observation": final_obs[agent],
                    "TimeLimit.truncated": void or not step.terminated[agent],
                    "invalid": void,
                }
        return self._features(step.obs), reward, done, infos

    def close(self) -> None:
        self.scene.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        owner = self if attr_name == "render_mode" else self.scene
        return [getattr(owner, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an attribute of the scene, which all agents share."""
        setattr(self.scene, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call a method of the scene once, and give its result for each agent."""
        result = getattr(self.scene, method_name)(*args, **kwargs)
        return [result for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
