"""Scheduling of updates, and of the on-policy hyperparameters."""

import math
from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.utils import ConstantSchedule

from ..agents.checkpoint import get_remote, get_replay_buffer, preserve_gsde
from ..agents.normalize import Normalizer
from ..agents.rollout_buffer import lengthen_returns
from ..config.schema import Config
from ..scoring.scoreboard import Scoreboard
from ..utils.terminal import log
from ..wrappers import Stateful

MIN_REPLAY = 1000
"""Transitions to collect before a trained policy is updated from a buffer that was empty."""


class UpdateSchedule(Stateful):
    """The number and timing of updates: fewer on the plateau, and none while the replay buffer refills.

    With ``env.overlap``, off-policy updates are deferred to the next rollout, and made while a Unity player
    computes. How many fall on which step never depends on the clock, so a seed still gives one result.
    """

    state_fields = ("_hold_until", "_credit", "_deferred", "_rollout_start")

    def __init__(self, model: Any, config: Config, board: Scoreboard) -> None:
        self._model = model
        self._algo = config.algo
        self._optim = config.optim
        self._board = board
        self._hold_until = self._rollout_start = self._deferred = 0
        if config.init_from and config.algo.learning_starts == 0:  # A trained policy needs no random warm-up.
            self._hold_until = MIN_REPLAY
        self._credit = 0.0
        """Fraction of an update that is carried over to the next rollout."""
        trains_by_step = config.algo.off_policy and model.train_freq.unit == TrainFrequencyUnit.STEP
        self._remote = get_remote(model) if config.env.overlap and trains_by_step else None
        if self._remote:
            self._remote.while_waiting = self._train_deferred

    def before_rollout(self, is_continued: bool) -> None:
        """Prepare a rollout. ``is_continued`` marks one whose first part comes from a checkpoint."""
        model, algo, optim = self._model, self._algo, self._optim
        normalizer = model.get_vec_normalize_env()
        if not is_continued:
            self._rollout_start = model.num_timesteps
        # The schedules of gamma and lambda scale their distance from 1.
        buffer = model.replay_buffer if algo.off_policy else model.rollout_buffer
        keeps_gamma = optim.gamma_schedule.kind == "constant" or getattr(buffer, "is_optimistic", False)
        if algo.gamma is not None and not keeps_gamma:
            factor = optim.gamma_schedule.factor(self._rollout_start)
            model.gamma = buffer.gamma = 1 - (1 - algo.gamma) * factor
            if normalizer:
                normalizer.gamma = model.gamma
        if algo.off_policy:
            self._steps_left = model.train_freq.frequency
            if isinstance(normalizer, Normalizer):
                # The few updates on the plateau could not follow drifting statistics.
                normalizer.is_paused = self._is_on_plateau
        if optim.lambda_schedule.kind != "constant" and algo.gae_lambda is not None:
            factor = optim.lambda_schedule.factor(self._rollout_start)
            model.gae_lambda = model.rollout_buffer.gae_lambda = 1 - (1 - algo.gae_lambda) * factor

    def after_rollout(self, rollout_locals: Mapping[str, Any]) -> None:
        """Prepare an on-policy update. A value that a callback has set stays, unless it has a schedule."""
        model, algo, optim = self._model, self._algo, self._optim
        if algo.off_policy:
            return
        if optim.entropy_schedule.kind != "constant" and isinstance(algo.ent_coef, float):
            model.ent_coef = algo.ent_coef * optim.entropy_schedule.factor(model.num_timesteps)
        if optim.clip_schedule.kind != "constant" and algo.clip_range:
            factor = optim.clip_schedule.factor(model.num_timesteps)
            model.clip_range = ConstantSchedule(algo.clip_range * factor)
        if algo.n_epochs and optim.update_factor > 1:
            model.n_epochs = algo.n_epochs * optim.update_factor
        if optim.critic_lambda:
            lengthen_returns(model.rollout_buffer, optim.critic_lambda, rollout_locals)

    def is_update_due(self) -> bool:
        """Return whether an on-policy algorithm trains on the latest rollout."""
        return bool(self._subsample(1))

    def gradient_steps(self, rollout_size: int) -> int:
        """Return the number of off-policy updates to make now.

        :param rollout_size: steps of the latest rollout times agents, whether or not all of those acted
        """
        model, optim = self._model, self._optim
        buffer = get_replay_buffer(model)
        if model.num_timesteps < self._hold_until or not (buffer and buffer.can_sample):
            return 0
        is_learning = model.num_timesteps > model.learning_starts
        share = (model.num_timesteps - self._rollout_start) / rollout_size
        share *= optim.update_factor * optim.update_schedule.factor(model.num_timesteps) if is_learning else 1
        if optim.steps_per_update:
            steps = self._subsample(rollout_size, share / optim.steps_per_update)
        else:
            steps = self._subsample(rollout_size if model.gradient_steps < 0 else model.gradient_steps, share)
        if is_learning and self._remote:
            self._deferred = steps
        return steps if is_learning and not self._remote else 0

    @property
    def _is_on_plateau(self) -> bool:
        score, plateau = self._board.recent_mean, self._optim.plateau
        return plateau.score is not None and score is not None and score >= plateau.score

    def _subsample(self, updates: int, share: float = 1.0) -> int:
        """Return ``share`` of the updates, or fewer on the plateau, and carry the remainder over."""
        if self._is_on_plateau:
            share *= self._optim.plateau.share
        if share == 1:
            return updates
        self._credit += updates * share
        updates = int(self._credit + 1e-9)
        self._credit -= updates
        return updates

    def _train_deferred(self) -> None:
        """Make this step's share of the deferred updates, while the player computes."""
        if not self._deferred:
            return
        # An algorithm with a train() of its own counts its target update interval anew in each call.
        unit = 1 if self._algo.info.q_network else self._algo.target_update_interval or 1
        steps = min(unit * math.ceil(self._deferred / unit / self._steps_left), self._deferred)
        self._deferred -= steps
        self._steps_left -= 1
        with preserve_gsde(self._model):
            self._model.train(gradient_steps=steps, batch_size=self._model.batch_size)
        self._model.policy.set_training_mode(False)

    def wait_for_refill(self) -> None:
        """Suspend updates until the replay buffer has refilled, after its file was lost."""
        wait = max(self._algo.learning_starts or 0, self._algo.batch_size or 0, MIN_REPLAY)
        self._hold_until = self._model.num_timesteps + wait
        self._deferred = 0
        log.warning("The replay buffer's file is gone. Collecting %d env steps before the next update.", wait)

    def close(self) -> None:
        if self._remote:
            self._remote.while_waiting = None
