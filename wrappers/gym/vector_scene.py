"""This scene is a vector env that the user has made, of Gymnasium's kind or SB3's."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.wrappers.vector import DictInfoToList

from ..errors import SceneError
from ..scene import Scene
from ..spec import AgentSpec
from ..step import Floats, Step


def is_vector_env(env: object) -> bool:
    return isinstance(env, VectorEnv) or (hasattr(env, "step_wait") and not isinstance(env, type))


def vector_scene(env: Any, is_ours: bool) -> Scene:
    """The scene closes ``env`` only if it ``is_ours``."""
    return _GymnasiumVector(env, is_ours) if isinstance(env, VectorEnv) else _Sb3Vector(env, is_ours)


class _Vector(Scene):
    backend = "gymnasium"

    def __init__(
        self, env: Any, is_ours: bool, observed: gymnasium.Space[Any], acted: gymnasium.Space[Any]
    ) -> None:
        self._env = env
        self._is_ours = is_ours
        self.num_agents = env.num_envs
        self.adopt(AgentSpec(observed, acted))

    def _rows(self, batch: object) -> Floats:
        return self.agent_spec.vectors(batch).reshape(self.num_agents, -1)

    def close(self) -> None:
        if self._is_ours:
            self._is_ours = False
            self._env.close()


class _Sb3Vector(_Vector):
    def __init__(self, env: Any, is_ours: bool) -> None:
        if hasattr(env, "normalize_obs"):
            raise SceneError(
                "A saved policy would lack this VecNormalize, and scores would be in its rewards. "
                "Give the env without it, and set normalize.obs=true normalize.reward=true."
            )
        super().__init__(env, is_ours, env.observation_space, env.action_space)

    def reset(self, seed: int | None = None) -> Floats:
        if seed is not None:
            self._env.seed(seed)
        return self._rows(self._env.reset())

    def step(self, actions: Floats) -> Step:
        obs, rewards, done, infos = self._env.step(self.agent_spec.to_env_actions(self._clip(actions)))
        obs, final_obs = self._rows(obs), self._rows(obs)
        truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos]) & done
        own = [dict(info) for info in infos]
        for agent in np.flatnonzero(done):
            final_obs[agent] = self.agent_spec.vector(own[agent].pop("terminal_observation"))
        return Step(obs, np.array(rewards, float), done & ~truncated, truncated, final_obs, infos=own)


class _GymnasiumVector(_Vector):
    """By default Gymnasium spends a step on each reset. In that step the copy is idle."""

    def __init__(self, env: VectorEnv[Any, Any, Any], is_ours: bool) -> None:
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if mode == AutoresetMode.DISABLED:
            raise SceneError("The vector env must reset its copies itself. Give it another autoreset_mode.")
        super().__init__(DictInfoToList(env), is_ours, env.single_observation_space, env.single_action_space)
        self.is_asynchronous = mode == AutoresetMode.NEXT_STEP

    def reset(self, seed: int | None = None) -> Floats:
        self._resetting = np.zeros(self.num_agents, bool)
        return self._rows(self._env.reset(seed=seed)[0])

    def step(self, actions: Floats) -> Step:
        obs, rewards, terminated, truncated, infos = self._env.step(
            self.agent_spec.to_env_actions(self._clip(actions))
        )
        obs, final_obs = self._rows(obs), self._rows(obs)
        step = Step(
            obs, np.array(rewards, float), terminated.copy(), truncated & ~terminated, final_obs, infos=infos
        )
        if self.is_asynchronous:
            idle, self._resetting = self._resetting, step.done
            return step._replace(idle=idle, waiting=step.done)
        for agent in np.flatnonzero(step.done):
            final_obs[agent] = self.agent_spec.vector(infos[agent]["final_obs"])
            infos[agent] = infos[agent].get("final_info", {})
        return step
