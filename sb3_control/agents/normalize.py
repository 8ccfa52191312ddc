"""SB3's VecNormalize with compiled arithmetic: its own takes longer than a step of the simulator."""

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from ..config.schema import Normalize
from ..wrappers import Array, Flags, SceneVecEnv, State, compiled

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
    counted: Flags | None = None
    """The rows of the next batch that count; None is all."""
    is_paused = False

    def update(self, arr: Array) -> None:
        if self.is_paused:
            return
        rows = arr if self.counted is None else arr[self.counted]
        _absorb(
            rows.reshape(len(rows), self.mean.size), self.mean.reshape(-1), self.var.reshape(-1), self.count
        )
        self.count += len(rows)


class Normalizer(VecNormalize):
    obs_rms: _Moments  # type: ignore[assignment]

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


class ApartNormalizer(Normalizer):
    """Counts an observation once, however long its agent waits, and a return only when it moves."""

    def __init__(self, venv: SceneVecEnv, settings: Normalize, gamma: float) -> None:
        super().__init__(venv, settings, gamma)
        self.venv = _Asking(venv, self.obs_rms)  # which SB3 leaves out of a saved normaliser

    def _update_reward(self, reward: Array) -> None:
        idle = self.get_attr("details", 0)[0].idle
        moved = slice(None) if idle is None else ~idle
        self.returns[moved] = self.returns[moved] * self.gamma + reward[moved]
        self.ret_rms.update(self.returns[moved])


class _Asking(VecEnvWrapper):
    """Tells ``moments`` whose observations are new."""

    venv: SceneVecEnv

    def __init__(self, venv: SceneVecEnv, moments: _Moments) -> None:
        super().__init__(venv)
        self._moments = moments

    def reset(self) -> Array:
        obs = self.venv.reset()
        self._tell()
        return obs

    def step_wait(self) -> VecEnvStepReturn:
        outcome = self.venv.step_wait()
        self._tell()
        return outcome

    def _tell(self) -> None:
        turns = self.venv.scene.turns()
        self._moments.counted = None if turns is None else turns.asking
