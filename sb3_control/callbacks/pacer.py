"""How many updates follow a rollout."""

import logging

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from ..agents.normalize import Normalizer
from ..agents.rollouts import OptionalUpdates
from ..agents.state import replay_of
from ..config.schema import Config
from .overlap import Overlap
from .scores import Scorekeeper

log = logging.getLogger("sb3_control")


class Pacer(BaseCallback):
    """Sets the number of updates: none while the replay buffer refills, and fewer on the plateau."""

    def __init__(self, config: Config, scores: Scorekeeper) -> None:
        super().__init__()
        self.algo, self.plateau, self.scores = config.algo, config.optim.plateau, scores
        self.hold_until, self.credit = 0, 0.0
        self.overlap = Overlap(scores)
        """A callback that goes after this one. What it owes is part of this one's state."""

    def _on_rollout_start(self) -> None:
        self._began_at = self.model.num_timesteps
        normalizer = self.model.get_vec_normalize_env()
        if isinstance(normalizer, Normalizer) and self.algo.off_policy:
            normalizer.obs_rms.is_paused = self._is_on_plateau  # so few updates cannot follow its drift

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if isinstance(self.model, OptionalUpdates):
            self.model.update_due = bool(self._thinned(1))
        elif isinstance(self.model, OffPolicyAlgorithm):
            self.model.gradient_steps = self._updates()

    def _updates(self) -> int:
        buffer = replay_of(self.model)
        if self.num_timesteps < self.hold_until or not (buffer and buffer.tree.total):
            return 0
        updates = 1 if self.algo.gradient_steps is None else self.algo.gradient_steps
        rows = self.locals["num_collected_steps"] * self.model.n_envs
        turnout = (self.model.num_timesteps - self._began_at) / rows  # under 1 where agents decide apart
        return self._thinned(rows if updates < 0 else updates, turnout)

    @property
    def _is_on_plateau(self) -> bool:
        score = self.scores.board.recent_mean
        return self.plateau.score is not None and score is not None and score >= self.plateau.score

    def _thinned(self, updates: int, share: float = 1.0) -> int:
        if self._is_on_plateau:
            share *= self.plateau.share
        if share == 1:
            return updates
        self.credit += updates * share
        updates = int(self.credit + 1e-9)
        self.credit -= updates
        return updates

    def refill(self) -> None:
        steps = max(self.algo.learning_starts or 0, self.algo.batch_size or 0, 1000)
        self.hold_until, self.overlap.owed = self.model.num_timesteps + steps, 0
        log.warning(
            "The replay buffer's file is gone. Collecting %d env steps before the next update.", steps
        )

    def get_state(self) -> list[float]:
        return [self.hold_until, self.credit, self.overlap.owed]

    def set_state(self, state: list[float]) -> None:
        self.hold_until, self.credit = int(state[0]), state[1]
        self.overlap.owed = int(state[2]) if len(state) > 2 else 0
