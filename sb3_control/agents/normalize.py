"""SB3's ``VecNormalize`` with compiled arithmetic, since its own takes longer than a simulator step."""

from collections.abc import Sequence

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from ..config.schema import Normalize
from ..wrappers import AgentSpec, Array, SceneVecEnv, Sensor, State, Stateful, Step, compiled, resize_rows
from .layers import BUFFER_SCALE

EPSILON = 1e-6
"""Larger than SB3's epsilon, so that a player's rounding noise on a constant observation stays small."""


@compiled
def _update_moments(batch: Array, mean: Array, var: Array, count: float) -> None:
    """Update ``mean`` and ``var`` in place with Welford's algorithm."""
    for row in batch:
        count += 1
        for column in range(len(row)):
            delta = row[column] - mean[column]
            mean[column] += delta / count
            var[column] += (delta * (row[column] - mean[column]) - var[column]) / count


@compiled
def standardize(batch: Array, mean: Array, var: Array, clip: float) -> Array:
    scale, out = 1 / np.sqrt(var + EPSILON), np.empty(batch.shape, np.float32)
    out[:, len(mean) :] = batch[:, len(mean) :]  # Action masks from a replay buffer
    for row in range(len(batch)):
        for column in range(len(mean)):
            out[row, column] = min(max((batch[row, column] - mean[column]) * scale[column], -clip), clip)
    return out


class CompiledMeanStd(Stateful, RunningMeanStd):
    """SB3's ``RunningMeanStd`` with a compiled update."""

    state_fields = ("mean", "var", "count")

    def update(self, arr: Array) -> None:
        rows = arr.reshape(len(arr), self.mean.size)
        _update_moments(rows, self.mean.reshape(-1), self.var.reshape(-1), self.count)
        self.count += len(arr)


class ImageMeanStd(CompiledMeanStd):
    """Running statistics for observations with images.

    To keep its contrasts, an image is not standardized per pixel. It is only divided by its pixel maximum, or
    by its largest absolute value so far if that is greater.

    :param buffers: the sensors that are only divided by ``BUFFER_SCALE``
    """

    def __init__(self, spec: AgentSpec, buffers: Sequence[Sensor] = ()) -> None:
        pixel_max = spec.pixel_max()
        for sensor in buffers:
            pixel_max.reshape(spec.frames, -1)[:, sensor.columns] = BUFFER_SCALE
        super().__init__(shape=pixel_max.shape)
        self.var[pixel_max > 0] = pixel_max[pixel_max > 0] ** 2
        # Saved normalizers are pickles, so these attributes cannot be renamed.
        self._plain = np.flatnonzero(pixel_max == 0)
        self._pictures = [sensor.columns for sensor in spec.images]
        self._frames = spec.frames

    def update(self, arr: Array) -> None:
        mean, var = self.mean[self._plain], self.var[self._plain]
        _update_moments(np.ascontiguousarray(arr[:, self._plain]), mean, var, self.count)
        self.mean[self._plain] = mean
        self.var[self._plain] = var
        self.count += len(arr)
        frames = self.var.reshape(self._frames, -1)
        for columns in self._pictures:
            newest = arr[:, -frames.shape[1] :][:, columns]
            brightest = max(newest.max(initial=0), -newest.min(initial=0))
            if brightest**2 > frames[0, columns.start]:
                frames[:, columns] = brightest**2


class Normalizer(VecNormalize):
    """``VecNormalize`` for agents that may act asynchronously.

    An observation counts once, however long its agent waits. A return counts only at a transition.
    """

    obs_rms: CompiledMeanStd  # type: ignore[assignment]
    ret_rms: CompiledMeanStd
    is_paused = False
    """Whether the observation statistics are frozen."""

    def __init__(
        self, venv: VecEnv, settings: Normalize, gamma: float, buffers: Sequence[Sensor] = ()
    ) -> None:
        clip = settings.clip
        super().__init__(venv, True, bool(settings.obs), settings.reward, clip, clip, gamma, EPSILON)
        self.return_spread = settings.return_spread if settings.reward else 1.0
        self.obs_rms = CompiledMeanStd(shape=venv.observation_space.shape or ())
        if isinstance(venv, SceneVecEnv) and (venv.scene.agent_spec.images or buffers):
            self.obs_rms = ImageMeanStd(venv.scene.agent_spec, buffers)
        self.ret_rms = CompiledMeanStd(shape=())

    def resize(self, num_agents: int) -> None:
        self.returns = resize_rows(self.returns, num_agents)
        self.old_obs = resize_rows(np.asarray(self.old_obs), num_agents)

    def reset(self) -> Array:
        if not isinstance(self.venv, SceneVecEnv):  # A user has loaded it around another env.
            return np.asarray(super().reset())
        self.returns = np.zeros(self.num_envs)
        return self._observe(self.venv.reset(), self.venv.last_step)

    def step_wait(self) -> VecEnvStepReturn:
        if not isinstance(self.venv, SceneVecEnv):
            return super().step_wait()
        obs, rewards, dones, infos = self.venv.step_wait()
        step = self.venv.last_step
        obs = self._observe(np.asarray(obs), step)
        self.old_reward = rewards
        if self.training:
            agents = step.moved
            self.returns[agents] = self.returns[agents] * self.gamma + rewards[agents]
            self.ret_rms.update(self.returns[agents])
        for agent in dones.nonzero()[0]:
            infos[agent]["terminal_observation"] = self.normalize_obs(infos[agent]["terminal_observation"])
            self.returns[agent] = 0
        return obs, self.normalize_reward(rewards), dones, infos

    def _observe(self, obs: Array, step: Step) -> Array:
        self.old_obs = obs
        if self.training and self.norm_obs and not self.is_paused:
            self.obs_rms.update(obs[step.asking])
        return self.normalize_obs(obs)

    def normalize_obs(self, obs: Array) -> Array:  # type: ignore[override]
        if not self.norm_obs:
            return obs.copy()
        batch = obs.reshape(-1, obs.shape[-1])
        normalized: Array = standardize(batch, self.obs_rms.mean, self.obs_rms.var, self.clip_obs)
        return normalized.reshape(obs.shape)

    def normalize_reward(self, reward: Array) -> Array:
        return np.asarray(super().normalize_reward(reward) * self.return_spread)

    def get_state(self) -> State:
        return {"obs": self.obs_rms.get_state(), "returns": self.ret_rms.get_state()}

    def set_state(self, state: State) -> None:
        self.obs_rms.set_state(state["obs"])
        self.ret_rms.set_state(state["returns"])
