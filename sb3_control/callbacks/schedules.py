"""This module decides how many updates follow a rollout, and when they are made."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from stable_baselines3.common.utils import ConstantSchedule

from ..agents.checkpoint import gsde_kept, remote_of, replay_of
from ..agents.normalize import Normalizer
from ..agents.off_policy import OptionalUpdates
from ..agents.on_policy import lengthen_returns
from ..config.schema import Config
from ..scoring.scoreboard import Scoreboard

log = logging.getLogger("sb3_control")


class UpdateSchedule:
    """There are no updates while the replay buffer refills, and fewer on the plateau."""

    def __init__(self, model: BaseAlgorithm, config: Config, board: Scoreboard) -> None:
        self._model = model
        self._algo = config.algo
        self._optim = config.optim
        self._plateau = config.optim.plateau
        self._board = board
        self._overlap = Overlap(model, config)
        self._hold_until = self._began_at = 0
        self._credit = 0.0
        """This fraction of an update is carried over to the next round."""

    def before_rollout(self, is_continued: bool) -> None:
        """``is_continued`` marks a rollout whose first part a checkpoint held."""
        if not is_continued:
            self._began_at = self._model.num_timesteps
        self._overlap.before_rollout()
        self._look_further(self._model)
        normalizer = self._model.get_vec_normalize_env()
        if isinstance(normalizer, Normalizer) and self._algo.off_policy:
            normalizer.is_paused = self._is_on_plateau  # So few updates could not follow its drift.

    def after_rollout(self, variables: Mapping[str, Any]) -> None:
        """``variables`` are the local ones of SB3's rollout."""
        if isinstance(self._model, OptionalUpdates):
            self._model.update_due = bool(self._thinned(1))
            self._follow_schedules(self._model)
            if self._optim.critic_lambda:
                lengthen_returns(self._model.rollout_buffer, self._optim.critic_lambda, variables)
        elif isinstance(self._model, OffPolicyAlgorithm):
            self._model.gradient_steps = self._updates(variables["num_collected_steps"] * self._model.n_envs)

    def _look_further(self, model: Any) -> None:
        """These two schedules scale the distance of gamma and lambda from 1."""
        algo, optim = self._algo, self._optim
        if algo.off_policy:
            return
        buffer, normalizer = model.rollout_buffer, model.get_vec_normalize_env()
        if optim.gamma_schedule.kind != "constant" and algo.gamma is not None:
            model.gamma = buffer.gamma = 1 - (1 - algo.gamma) * optim.gamma_schedule.factor(self._began_at)
            if normalizer:
                normalizer.gamma = model.gamma
        if optim.lambda_schedule.kind != "constant" and algo.gae_lambda is not None:
            factor = optim.lambda_schedule.factor(self._began_at)
            model.gae_lambda = buffer.gae_lambda = 1 - (1 - algo.gae_lambda) * factor

    def _follow_schedules(self, model: Any) -> None:
        """What a user's own code has set stays, unless an option asks for a change."""
        algo, optim = self._algo, self._optim
        if optim.entropy_schedule.kind != "constant" and isinstance(algo.ent_coef, float):
            model.ent_coef = algo.ent_coef * optim.entropy_schedule.factor(model.num_timesteps)
        if optim.clip_schedule.kind != "constant" and algo.clip_range:
            model.clip_range = ConstantSchedule(
                algo.clip_range * optim.clip_schedule.factor(model.num_timesteps)
            )
        if algo.n_epochs and optim.update_factor > 1:
            model.n_epochs = algo.n_epochs * optim.update_factor

    def hand_over(self) -> None:
        self._overlap.take_over()

    def close(self) -> None:
        self._overlap.close()

    def _updates(self, rows: int) -> int:
        buffer, env_steps = replay_of(self._model), self._model.num_timesteps
        if env_steps < self._hold_until or not (buffer and buffer.tree.total):
            return 0
        share = (env_steps - self._began_at) / rows
        if env_steps > self._model.learning_starts:  # type: ignore[attr-defined]
            share *= self._optim.update_factor
        if self._optim.steps_per_update:
            return self._thinned(rows, share / self._optim.steps_per_update)
        updates = 1 if self._algo.gradient_steps is None else self._algo.gradient_steps
        return self._thinned(rows if updates < 0 else updates, share)

    @property
    def _is_on_plateau(self) -> bool:
        score = self._board.recent_mean
        return self._plateau.score is not None and score is not None and score >= self._plateau.score

    def _thinned(self, updates: int, share: float = 1.0) -> int:
        if self._is_on_plateau:
            share *= self._plateau.share
        if share == 1:
            return updates
        self._credit += updates * share
        updates = int(self._credit + 1e-9)
        self._credit -= updates
        return updates

    def refill(self) -> None:
        steps = max(self._algo.learning_starts or 0, self._algo.batch_size or 0, 1000)
        self._hold_until = self._model.num_timesteps + steps
        self._overlap.owed = 0
        log.warning(
            "The replay buffer's file is gone. Collecting %d env steps before the next update.", steps
        )

    def get_state(self) -> list[float]:
        return [self._hold_until, self._credit, self._overlap.owed, self._began_at]

    def set_state(self, state: list[float]) -> None:
        self._hold_until = int(state[0])
        self._credit = state[1]
        self._overlap.owed = int(state[2])
        self._began_at = int(state[3])


class Overlap:
    """This makes a round's off-policy updates during the next rollout, while a Unity player computes.

    How many fall on which step never depends on the clock, so a seed still gives one result.
    """

    def __init__(self, model: Any, config: Config) -> None:
        self.owed = 0
        self._model = model
        self._remote = remote_of(model) if config.env.overlap and config.algo.off_policy else None
        if self._remote and model.train_freq.unit != TrainFrequencyUnit.STEP:
            self._remote = None
        if self._remote:
            self._remote.meanwhile = self._learn
        # An algorithm with a train() of its own counts its target period anew in each call.
        self._unit = config.algo.target_update_interval or 1

    def before_rollout(self) -> None:
        self._steps_left = self._model.train_freq.frequency if self._remote else 0

    def take_over(self) -> None:
        if self._remote and self._model.num_timesteps > self._model.learning_starts:
            self.owed = self._model.gradient_steps
            self._model.gradient_steps = 0

    def _learn(self) -> None:
        if not self.owed:
            return
        updates = min(self._unit * math.ceil(self.owed / self._unit / self._steps_left), self.owed)
        self.owed -= updates
        self._steps_left -= 1
        with gsde_kept(self._model):
            self._model.train(gradient_steps=updates, batch_size=self._model.batch_size)
        self._model.policy.set_training_mode(False)

    def close(self) -> None:
        if self._remote:
            self._remote.meanwhile = None
