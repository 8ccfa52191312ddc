"""Adapter that presents a ``Scene`` as an SB3 ``VecEnv``."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from .scene import Scene
from .state import Stateful
from .step import Flags, Floats, Info, Step
from .transforms import FiniteGuard

_RESERVED_KEYS = frozenset({"terminal_observation", "TimeLimit.truncated", "invalid", "episode"})
"""Keys that are dropped from an env's ``info``, since SB3 and our buffers would mistake them for ours."""


class SceneVecEnv(Stateful, VecEnv):
    """SB3 ``VecEnv`` with one env per agent of a ``Scene``. It also does the work of ``Monitor``.

    An invalid step (a non-finite value, a restarted player) truncates the agent at its last finite
    observation, and sets ``info["invalid"]``. Such an episode gets no ``info["episode"]``, and neither does
    one that was interrupted by another agent's time limit.

    If agents act asynchronously, ``info["idle"]`` is set where the step completes no transition, and
    ``info["unsent"]`` where the agent had not requested this step's action.

    :param scene: the scene to adapt; it is closed with this env
    :param features: maps a batch of observations to the policy's inputs
    :param reward_scale: multiplies the rewards given to SB3, but not ``last_step`` or ``info["episode"]``

    Example:
        >>> from sb3_control.wrappers import GymScene, SceneVecEnv
        >>> env = SceneVecEnv(GymScene("Pendulum-v1", num_agents=4))
        >>> env.reset().shape
        (4, 3)
    """

    state_fields = ("guard", "_returns", "_lengths")
    agent_fields = dict.fromkeys(("_returns", "_lengths"), 0)
    render_mode = None
    last_actions: Floats | None = None
    is_stepping = False
    """Whether the scene is in ``step``. It stays set if that raises, which shows the error's origin."""
    step_seconds = 0.0

    def __init__(
        self, scene: Scene, features: Callable[[Floats], Floats] | None = None, reward_scale: float = 1.0
    ) -> None:
        self.scene = scene
        self.reward_scale = reward_scale
        self.guard = FiniteGuard(scene.num_agents, scene.observation_space.shape[0])
        self.features = features or np.asarray
        self._returns = np.zeros(scene.num_agents)
        self._lengths = np.zeros(scene.num_agents, np.int64)
        self.ended_lengths: dict[int, int] = {}
        """Length of each scored episode that ended in the latest step, by agent."""
        self._start_time = time.time()
        self.last_step = Step.first(self.guard.last_obs)
        shape = self.features(self.guard.last_obs).shape[1:]
        super().__init__(scene.num_agents, Box(-np.inf, np.inf, shape, np.float32), scene.action_space)

    def reset(self) -> Floats:
        self.last_step = self.guard.start(self.scene.begin(self._seeds[0]))
        self._reset_seeds()
        self._returns[:] = self._lengths[:] = 0
        return self.features(self.last_step.obs)

    def resize(self, num_agents: int) -> None:
        """Append empty slots to the scene. See ``Scene.needed_agents``."""
        self.scene.resize(num_agents)
        self.guard.resize(num_agents)
        super().resize(num_agents)
        self.num_envs = num_agents
        self.last_step = self.last_step.padded(num_agents)
        self.reset_infos = [{} for _ in range(num_agents)]
        self._reset_seeds()
        self._reset_options()

    def step_async(self, actions: Floats) -> None:
        self.last_actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        unsent, actions = self.last_step.waiting, np.asarray(self.last_actions)
        if self.action_space is not self.scene.action_space:  # DQN takes one branch as Discrete.
            actions = actions.reshape(self.num_envs, *self.scene.action_space.shape or ())
        self.is_stepping = True
        start_time = time.perf_counter()
        step = self.scene.step(actions)
        self.step_seconds = time.perf_counter() - start_time
        self.is_stepping = False
        self.last_step = step = self.guard.check(step)
        self._returns += step.score
        self._lengths[step.moved] += 1
        infos = [_drop_reserved_keys(info) for info in step.infos] or [{} for _ in range(self.num_envs)]
        for key, agents in (("idle", step.idle), ("unsent", unsent)):
            for agent in agents.nonzero()[0]:
                infos[agent][key] = True
        reward = (step.reward * self.reward_scale).astype(np.float32)
        done = step.done | step.void
        self.ended_lengths = {}
        if np.count_nonzero(done):
            reward[step.each(step.void)] = 0
            self._add_terminal_info(infos, step, done)
        return self.features(step.obs), reward, done, infos

    def _add_terminal_info(self, infos: list[Info], step: Step, done: Flags) -> None:
        final_obs = self.features(step.final_obs)
        episode_over, invalid = step.done, step.each(step.void)
        for agent in np.flatnonzero(done):
            is_invalid = bool(invalid[agent])
            infos[agent] |= {
                "terminal_observation": final_obs[agent],
                "TimeLimit.truncated": is_invalid or not step.terminated[agent],
                "invalid": is_invalid,
            }
            if episode_over[agent] and np.isfinite(self._returns[agent]):
                self.ended_lengths[int(agent)] = int(self._lengths[agent])
                infos[agent]["episode"] = {
                    "r": float(self._returns[agent]),
                    "l": int(self._lengths[agent]),
                    "t": round(time.time() - self._start_time, 6),
                }
        self._returns[episode_over] = self._lengths[episode_over] = 0

    def close(self) -> None:
        self.scene.close()

    def _get_owners(self, attribute: str, indices: VecEnvIndices) -> list[object]:
        owners = self.scene.owners(attribute)
        is_mask_query = attribute == "action_masks" and self.scene.agent_spec.branches
        if is_mask_query and not hasattr(owners[0], attribute):
            owners = [_MaskSource(self, agent) for agent in range(self.num_envs)]
        return [owners[agent] for agent in self._get_indices(indices)]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "render_mode":
            return [self.render_mode for _ in self._get_indices(indices)]
        return [getattr(owner, attr_name) for owner in self._get_owners(attr_name, indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        """Set an attribute. The agents of a simulator or player share it, regardless of ``indices``."""
        for owner in self._get_owners(attr_name, indices):
            setattr(owner, attr_name, value)

    def env_method(
        self, method_name: str, *args: object, indices: VecEnvIndices = None, **kwargs: object
    ) -> list[Any]:
        """Call a method for each agent. A shared method is called once, and its result repeated."""
        owners = self._get_owners(method_name, indices)
        distinct = {id(owner): owner for owner in owners}
        results = {key: getattr(owner, method_name)(*args, **kwargs) for key, owner in distinct.items()}
        return [results[id(owner)] for owner in owners]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]


@dataclass
class _MaskSource:
    """Provider of one agent's ``action_masks()``, which sb3-contrib's ``MaskablePPO`` calls."""

    env: SceneVecEnv
    agent: int

    def action_masks(self) -> Flags:
        return self.env.scene.agent_spec.get_masks(self.env.last_step)[self.agent]  # type: ignore[no-any-return]


def _drop_reserved_keys(info: Info) -> Info:
    return {key: value for key, value in info.items() if key not in _RESERVED_KEYS}
