"""Saving, restoring and stopping."""

import logging
import math
import time

from stable_baselines3.common.callbacks import BaseCallback

from .. import agents
from ..agents.state import replay_of, restore_randomness
from ..errors import Diverged, UserError
from ..runs.directory import Snapshot
from ..signals import StopRequest
from .guests import Guests
from .pacer import Pacer
from .scores import Scorekeeper

log = logging.getLogger("sb3_control")

MAX_OVERRUN = 2048
"""Steps of the scene for which a finished run still waits for its rollout to end."""
CHECKPOINT_SHARE = 0.04


class Checkpointer(BaseCallback):
    """Saves between two rollouts, the one point at which SB3's state is whole.

    SB3 lets a callback stop at a step only, so a step that counts for nothing follows the last one.
    """

    def __init__(
        self,
        scores: Scorekeeper,
        pacer: Pacer,
        stop: StopRequest,
        resume: Snapshot | None,
        guests: Guests | None = None,
    ) -> None:
        super().__init__()
        self.scores, self.pacer, self.stop, self._resume = scores, pacer, stop, resume
        self.guests = guests or Guests([], scores, stop)
        self.run, self.settings = scores.run, scores.config.checkpoint
        self._saved_at: int | None = None
        self._due, self._overrun, self._closed_at = 0.0, 0, 0

    @property
    def _ending(self) -> bool:
        return self.scores.finished or self.stop.signum is not None

    def _on_training_start(self) -> None:
        if self._resume:
            self._restore(self._resume)

    def _on_rollout_start(self) -> None:
        if self._resume:
            restore_randomness(self.model, self._resume.state["model"])
            self._resume = None
        self.stop.deferred = True
        self._check_losses()
        ending = self._ending
        if (ending or self._period_over()) and self.model.num_timesteps != self._saved_at:
            self._save()
        if ending:
            self._close()

    def _on_step(self) -> bool:
        self._overrun += self._ending
        if self._overrun > MAX_OVERRUN:  # resuming will repeat this rollout from the last checkpoint
            self.run.save_policy("last", agents.policy_state(self.model))
            self._close()
        return not self.scores.closed

    def _on_training_end(self) -> None:
        if self.scores.closed:
            self.model.num_timesteps = self._closed_at
        self.scores.save_best()

    def rescue(self) -> None:
        """Save within a rollout, if the scene has failed. A resumed run then starts new lives."""
        if self._saved_at is None or self._saved_at == self.model.num_timesteps:
            return
        if not self.scores.env.is_stepping:  # an update or a callback may have left the state half changed
            return
        try:
            self._save(with_scene=False)
        except Exception as error:  # it must not hide the scene's
            log.warning("No checkpoint could be written at the error: %s", error)

    def _close(self) -> None:
        self.scores.closed, self._closed_at = True, self.model.num_timesteps

    def _check_losses(self) -> None:
        for name, value in self.logger.name_to_value.items():
            if name.startswith("train/") and name.endswith("loss") and not math.isfinite(value):
                raise Diverged(f"{name} is {value}.")

    def _period_over(self) -> bool:
        if self._saved_at is None:
            return True
        if self.settings.seconds is not None and time.perf_counter() >= self._due:
            return True
        period = self.settings.steps
        return period is not None and self.model.num_timesteps // period > self._saved_at // period

    def _save(self, with_scene: bool = True) -> None:
        began, policy = time.perf_counter(), agents.policy_state(self.model)
        state = {
            "model": agents.snapshot(self.model, with_scene),
            "scores": self.scores.get_state(),
            "pacer": self.pacer.get_state(),
            "callbacks": self.guests.get_state(),
            "wandb_id": self.run.meta.get("wandb_id"),
        }
        buffer = replay_of(self.model)
        self._saved_at = self.model.num_timesteps
        self.run.save_checkpoint(
            self._saved_at, Snapshot(state, buffer.get_state() if buffer else None), self.settings.keep
        )
        self.run.save_policy("last", policy)
        self.scores.save_best()
        now = time.perf_counter()
        self._due = now + max(self.settings.seconds or 0, (now - began) / CHECKPOINT_SHARE)
        log.debug("Checkpoint at %d env steps took %.2f s.", self._saved_at, now - began)

    def _restore(self, saved: Snapshot) -> None:
        try:
            lives_go_on = agents.restore(self.model, saved.state["model"], saved.replay)
        except (LookupError, ValueError, TypeError, RuntimeError) as error:
            raise UserError(
                f"The checkpoint in {self.run.path} does not fit its config.yaml, or is another run's."
            ) from error
        self._saved_at = self.model.num_timesteps
        self._due = time.perf_counter() + (self.settings.seconds or 0)
        episode = saved.state["scores"]["reported"] + 1
        log.info("Resuming in episode %d, at %s env steps.", episode, f"{self._saved_at:,}")
        if saved.state["model"]["scene"] is None:
            log.info(
                "The checkpoint has no state of the scene, so resuming cannot be exact: lives start anew."
            )
        best = saved.state["scores"]["best"]
        self.run.keep_policies_unlike({"last": self._saved_at, "best": best and best["env_steps"]})
        self.run.save_policy("last", agents.policy_state(self.model))
        self.scores.set_state(saved.state["scores"], lives_go_on)
        self.pacer.set_state(saved.state["pacer"])
        self.guests.set_state(saved.state.get("callbacks", {}))
        if saved.replay is None and self.scores.config.algo.off_policy:
            self.pacer.refill()
