"""Updates in the time that a Unity player takes for its step."""

import math

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from ..agents.state import gsde_kept, remote_of
from .scores import Scorekeeper


class Overlap(BaseCallback):
    """Takes over the updates that ``Pacer`` has set for a round, and spreads them over the next rollout.

    How many fall on which step never depends on the clock, so a seed still gives one result.
    """

    model: OffPolicyAlgorithm

    def __init__(self, scores: Scorekeeper) -> None:
        super().__init__()
        self.scores, self.owed = scores, 0
        self._active, self._steps_left = False, 0

    def _on_training_start(self) -> None:
        config, remote = self.scores.config, remote_of(self.model)
        if remote and config.env.overlap and isinstance(self.model, OffPolicyAlgorithm):
            self._period, unit = self.model.train_freq  # type: ignore[misc]
            self._active = unit == TrainFrequencyUnit.STEP
            remote.meanwhile = self._learn if self._active else None

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        self._steps_left = self._period if self._active else 0

    def _on_rollout_end(self) -> None:
        if self._active and self.model.num_timesteps > self.model.learning_starts:
            self.owed, self.model.gradient_steps = self.model.gradient_steps, 0

    def _learn(self) -> None:
        if not self.owed or self.scores.closed:
            return
        # An algorithm with a train() of its own counts its target period anew in each call.
        unit = self.scores.config.algo.target_update_interval or 1
        updates = min(unit * math.ceil(self.owed / unit / self._steps_left), self.owed)
        self.owed -= updates
        self._steps_left -= 1
        with gsde_kept(self.model):
            self.model.train(gradient_steps=updates, batch_size=self.model.batch_size)
        self.model.policy.set_training_mode(False)

    def _on_training_end(self) -> None:
        if self._active and (remote := remote_of(self.model)):
            remote.meanwhile = None
