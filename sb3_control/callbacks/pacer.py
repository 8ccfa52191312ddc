"""How many updates follow a rollout."""

import logging

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from ..agents.rollouts import OptionalUpdates
from ..agents.state import replay_of
from ..config.schema import Config
from .scores import Scorekeeper

log = logging.getLogger("sb3_control")


class Pacer(BaseCallback):
    """Sets the number of updates: none while the replay buffer refills, and fewer on the plateau."""

    def __init__(self, config: Config, scores: Scorekeeper) -> None:
        super().__init__()
        self.algo, self.plateau, self.scores = config.algo, config.optim.plateau, scores
        self.hold_until, self.credit = 0, 0.0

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
        if updates < 0:
            updates = self.locals["num_collected_steps"] * self.model.n_envs
        return self._thinned(updates)

    def _thinned(self, updates: int) -> int:
        score = self.scores.board.recent_mean
        if self.plateau.score is None or score is None or score < self.plateau.score:
            return updates
        self.credit += updates * self.plateau.share
        updates = int(self.credit + 1e-9)
        self.credit -= updates
        return updates

    def refill(self) -> None:
        steps = max(self.algo.learning_starts or 0, self.algo.batch_size or 0, 1000)
        self.hold_until = self.model.num_timesteps + steps
        log.warning(
            "The replay buffer's file is gone. Collecting %d env steps before the next update.", steps
        )

    def get_state(self) -> list[float]:
        return [self.hold_until, self.credit]

    def set_state(self, state: list[float]) -> None:
        self.hold_until, self.credit = int(state[0]), state[1]
