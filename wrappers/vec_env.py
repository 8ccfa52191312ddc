"""A scene as an SB3 VecEnv."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from .guard import FiniteGuard
from .scene import Flags, Floats, Info, Scene, State, Step

_OUR_KEYS = frozenset({"terminal_observation", "TimeLimit.truncated", "invalid", "episode"})


class SceneVecEnv(VecEnv):
    """One SB3 environment per agent of the scene. It does the work of SB3's ``Monitor`` too.

    A step that cannot be learnt from (a non-finite value, a restarted player) truncates that agent
    at its last finite observation, and its info has ``invalid``. Such a life gets no ``info["episode"]``,
    and neither does one that was cut for another agent's limit.

    Where agents decide apart, an info has ``idle`` if the step ends no transition of that agent,
    and ``unsent`` if the agent had not asked for this step's action.

    :param features: maps a batch of observations to what the policy sees
    :param reward_scale: multiplies the rewards handed to SB3; ``last_step`` and ``info["episode"]`` keep
        the task's own
    """

    render_mode = None
    last_step: Step
    is_stepping = False
    """It stays set after an error that came from the scene."""

    def __init__(
        self, scene: Scene, features: Callable[[Floats], Floats] | None = None, reward_scale: float = 1.0
    ) -> None:
        self.scene, self.reward_scale = scene, reward_scale
        self.guard = FiniteGuard(scene.num_agents, scene.observation_space.shape[0])
        self.features = features or np.asarray
        self._returns = np.zeros(scene.num_agents)
        self._lengths = np.zeros(scene.num_agents, np.int64)
        self._opened = time.time()
        shape = self.features(self.guard.last_obs).shape[1:]
        super().__init__(scene.num_agents, Box(-np.inf, np.inf, shape, np.float32), scene.action_space)

    def reset(self) -> Floats:
        obs = self.guard.reset(self.scene.reset(self._seeds[0]))
        self._reset_seeds()
        self._returns[:] = self._lengths[:] = 0
        return self.features(obs)

    def step_async(self, actions: Floats) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        turns = self.scene.turns()
        self.is_stepping = True
        step = self.scene.step(self._actions)
        self.is_stepping = False
        idle = self.scene.details.idle
        step, invalid = self.guard.check(step, self.scene.lost(step))
        self.last_step = self.scene.scored(step, invalid)
        self._returns += self.last_step.reward
        self._lengths += 1 if idle is None else ~idle
        reward, done = (step.reward * self.reward_scale).astype(np.float32), step.done
        infos: list[Info] = list(map(_passed_on, self.scene.details.infos)) or [
            {} for _ in range(self.num_envs)
        ]
        if idle is not None:
            _mark(infos, "idle", idle)
        if turns is not None:
            _mark(infos, "unsent", ~turns.asking)
        if invalid is not None:
            done |= invalid
            reward[invalid] = 0
        if np.count_nonzero(done):
            self._describe_ends(infos, step, done, invalid)
        return self.features(step.obs), reward, done, infos

    def _describe_ends(self, infos: list[Info], step: Step, done: Flags, invalid: Flags | None) -> None:
        final_obs, life_over = self.features(step.final_obs), step.done
        for agent in np.flatnonzero(done):
            void = invalid is not None and bool(invalid[agent])
            infos[agent] |= {
                "terminal_observation": final_obs[agent],
                "TimeLimit.truncated": void or not step.terminated[agent],
                "invalid": void,
            }
            if life_over[agent] and np.isfinite(self._returns[agent]):
                infos[agent]["episode"] = {
                    "r": float(self._returns[agent]),
                    "l": int(self._lengths[agent]),
                    "t": round(time.time() - self._opened, 6),
                }
        self._returns[life_over] = self._lengths[life_over] = 0

    def get_state(self) -> State:
        """Of the lives under way. The scene and the guard have their own."""
        return {"returns": self._returns.copy(), "lengths": self._lengths.copy()}

    def set_state(self, state: State) -> None:
        self._returns[:], self._lengths[:] = state["returns"], state["lengths"]

    def close(self) -> None:
        self.scene.close()

    def _owners(self, attribute: str, indices: VecEnvIndices) -> list[object]:
        owners = self.scene.owners(attribute)
        return [owners[agent] for agent in self._get_indices(indices)]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "render_mode":
            return [self.render_mode for _ in self._get_indices(indices)]
        return [getattr(owner, attr_name) for owner in self._owners(attr_name, indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        """The agents of a simulator or a player share their attributes, whatever ``indices`` says."""
        for owner in self._owners(attr_name, indices):
            setattr(owner, attr_name, value)

    def env_method(
        self, method_name: str, *args: object, indices: VecEnvIndices = None, **kwargs: object
    ) -> list[Any]:
        """A method that agents share is called once, and its result given for each."""
        owners = self._owners(method_name, indices)
        distinct = {id(owner): owner for owner in owners}
        results = {key: getattr(owner, method_name)(*args, **kwargs) for key, owner in distinct.items()}
        return [results[id(owner)] for owner in owners]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]


def _mark(infos: list[Info], key: str, agents: Flags) -> None:
    for agent in np.flatnonzero(agents):
        infos[agent][key] = True


def _passed_on(info: Info) -> Info:
    """A task's ``info``, but for the keys that SB3 and our buffer would take for ours."""
    return {key: value for key, value in info.items() if key not in _OUR_KEYS}
