"""The solve rule as an SB3 callback."""

import sys
import time

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.monitor import Monitor

from ..scoring.episodes import Episode, Metrics
from ..scoring.scoreboard import Scoreboard
from ..wrappers import Array, SceneVecEnv


class SolveCallback(BaseCallback):
    """Callback that scores episodes, and stops training once ``window`` of them average ``threshold``.

    An episode's score is the mean of one return per parallel env, in the env's raw rewards, before any
    normalization or reward scaling. An agent episode with a non-finite value is not scored. Each episode is
    logged to the model's logger, and to the active W&B run if there is one.

    :param threshold: mean score that solves the env; None only records the scores
    :param window: number of consecutive episodes to average
    :param stop: whether to stop training once the env is solved

    Example:
        >>> from stable_baselines3 import PPO
        >>> from sb3_control.callbacks import SolveCallback
        >>> solve = SolveCallback(threshold=5, window=3)
        >>> model = PPO("MlpPolicy", "CartPole-v1", seed=0).learn(10_000, solve)
        >>> solve.solved_episode, len(solve.scores)
        (3, 3)
    """

    def __init__(self, threshold: float | None = 30.0, window: int = 100, stop: bool = True) -> None:
        super().__init__()
        if window < 1:
            raise ValueError(f"window must be 1 or more, not {window}.")
        self.threshold = threshold
        self.window = window
        self.stop = stop
        self.board = Scoreboard(1, threshold, window)
        self.started = time.perf_counter()
        self._scored_model: BaseAlgorithm | None = None

    @property
    def scores(self) -> list[float]:
        """Score of each episode so far."""
        return [row.score for row in self.board.episodes]

    @property
    def solved_episode(self) -> int | None:
        """Number of the episode that solved the env, counted from 1, or None."""
        return self.board.solved_episode

    @property
    def seconds(self) -> float:
        """Time since scoring began."""
        return round(time.perf_counter() - self.started, 3)

    def _init_callback(self) -> None:
        env = self.training_env
        self._inner = env.unwrapped
        self._monitored = env.env_is_wrapped(Monitor)[0]
        # Scores continue across calls of learn(), and restart for another model or number of envs.
        if self.model is not self._scored_model or env.num_envs != len(self.board.sampler.returns):
            self._scored_model = self.model
            self.board = Scoreboard(env.num_envs, self.threshold, self.window)
            self.started = time.perf_counter()
        elif self.model.num_timesteps == 0:  # learn() has reset the env.
            self.board.drop_unfinished()

    def _on_step(self) -> bool:
        if self._record():
            metrics = log_episode(self.logger, self.board, self.board.episodes[-1], {})
            if run := getattr(sys.modules.get("wandb"), "run", None):
                run.log(metrics)
        return not (self.stop and self.solved_episode)

    def _record(self) -> bool:
        """Score the latest step, and return whether it completed an episode."""
        if not isinstance(self._inner, SceneVecEnv):
            reward, done = self._get_rewards_and_dones()
            reward = np.where(self._find_non_finite(), np.nan, reward)
            return self.board.record(reward, done, self.num_timesteps, self.seconds)
        return self.board.follow(self._inner.last_step, self.num_timesteps, self.seconds)

    def _get_rewards_and_dones(self) -> tuple[Array, Array]:
        """Return the raw rewards and the dones of any ``VecEnv``.

        With a ``Monitor``, an episode's whole return is the reward of its last step.
        """
        if self._monitored:
            ends = [info.get("episode") for info in self.locals["infos"]]
            return np.array([end["r"] if end else 0.0 for end in ends]), np.array(list(map(bool, ends)))
        normalizer = self.model.get_vec_normalize_env()
        rewards = normalizer.get_original_reward() if normalizer else self.locals["rewards"]
        return rewards, np.asarray(self.locals["dones"], bool)

    def _find_non_finite(self) -> list[bool]:
        """Return for each env whether the observation in which its step ended is not finite."""
        obs, ends = self.locals["new_obs"], []
        for index, info in enumerate(self.locals["infos"]):
            own = {key: part[index] for key, part in obs.items()} if isinstance(obs, dict) else obs[index]
            ends.append(info.get("terminal_observation", own))
        return [not _is_finite(end) for end in ends]


def log_episode(logger: Logger, board: Scoreboard, row: Episode, extra: Metrics) -> Metrics:
    """Record an episode's metrics and ``extra`` in SB3's logger, dump them, and return them."""
    before = board.episodes[row.episode - 2] if row.episode > 1 else Episode(0, 0, 0, 0, 0, 0, 0)
    seconds = max(row.wall_seconds - before.wall_seconds, 1e-3)
    solve = board.solve_metrics(row.episode)
    known = {
        **extra,
        **row.metrics(),
        "score/recent_lives": board.recent_mean,
        "solve/threshold": board.threshold,
        "solve/first_episode_at_threshold": solve["first_episode_at_threshold"],
        "solve/solved_episode": solve["solved_episode"],
        "time/env_steps_per_second": (row.env_steps - before.env_steps) / seconds,
    }
    metrics = {name: value for name, value in known.items() if value is not None}
    for name, value in metrics.items():
        logger.record(name, value)
    logger.dump(row.env_steps)
    return metrics


def _is_finite(obs: Array | dict[str, Array]) -> bool:
    parts = obs.values() if isinstance(obs, dict) else [obs]
    return all(np.isfinite(part).all() for part in parts)
