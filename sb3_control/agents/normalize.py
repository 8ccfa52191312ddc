"""SB3's VecNormalize with compiled arithmetic: its own takes longer than a step of the simulator."""

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from ..config.schema import Normalize
from ..wrappers import Array, State, compiled

EPSILON = 1e-6
"""Larger than SB3's, so that a player's rounding noise on a constant observation stays small."""


@compiled
def _absorb(batch: Array, mean: Array, var: Array, count: float) -> None:
    """Welford's update, in place."""
    for row in batch:
        count += 1
        for column in range(len(row)):
            delta = row[column] - mean[column]
            mean[column] += delta / count
            var[column] += (delta * (row[column] - mean[column]) - var[column]) / count


@compiled
def _standardise(batch: Array, mean: Array, var: Array, clip: float) -> Array:
    scale, out = 1 / np.sqrt(var + EPSILON), np.empty(batch.shape, np.float32)
    for row in range(len(batch)):
        for column in range(len(mean)):
            out[row, column] = min(max((batch[row, column] - mean[column]) * scale[column], -clip), clip)
    return out


class _Moments(RunningMeanStd):
    def update(self, arr: Array) -> None:
        _absorb(arr.reshape(len(arr), -1), self.mean.reshape(-1), self.var.reshape(-1), self.count)
        self.count += len(arr)


class Normalizer(VecNormalize):
    obs_rms: RunningMeanStd  # type: ignore[assignment]

    def __init__(self, venv: VecEnv, settings: Normalize, gamma: float) -> None:
        clip = settings.clip
        super().__init__(venv, True, settings.obs, settings.reward, clip, clip, gamma, EPSILON)
        self.return_spread = settings.return_spread if settings.reward else 1.0
        self.obs_rms, self.ret_rms = _Moments(shape=venv.observation_space.shape or ()), _Moments(shape=())

    def normalize_obs(self, obs: Array) -> Array:  # type: ignore[override]
        if not self.norm_obs:
            return obs.copy()
        batch = obs.reshape(-1, obs.shape[-1])
        standard: Array = _standardise(batch, self.obs_rms.mean, self.obs_rms.var, self.clip_obs)
        return standard.reshape(obs.shape)

    def normalize_reward(self, reward: Array) -> Array:
        return np.asarray(super().normalize_reward(reward) * self.return_spread)

    def get_state(self) -> State:
        return {
            name: {"mean": moments.mean.copy(), "var": moments.var.copy(), "count": moments.count}
            for name, moments in (("obs", self.obs_rms), ("returns", self.ret_rms))
        }

    def set_state(self, state: State) -> None:
        for name, moments in (("obs", self.obs_rms), ("returns", self.ret_rms)):
            moments.mean[...], moments.var[...] = state[name]["mean"], state[name]["var"]
            moments.count = state[name]["count"]
