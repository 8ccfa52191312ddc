"""This module decides when a checkpoint is due."""

import contextlib
import logging
import time
from collections.abc import Iterator

from ..config.schema import Checkpoint

log = logging.getLogger("sb3_control")

CHECKPOINT_SHARE = 0.04
"""The period grows so that writing takes at most this share of a run's time."""


class CheckpointTimer:
    def __init__(self, settings: Checkpoint) -> None:
        self.settings = settings
        self.saved_at: int | None = None
        """The latest checkpoint has so many env steps."""
        self._due = 0.0

    def is_due(self, env_steps: int, at_once: bool) -> bool:
        if self.saved_at is None:
            return True
        if env_steps == self.saved_at:
            return False
        if at_once or (self.settings.seconds is not None and time.perf_counter() >= self._due):
            return True
        period = self.settings.steps
        return period is not None and env_steps // period > self.saved_at // period

    def restart(self, env_steps: int, seconds_taken: float = 0.0) -> None:
        self.saved_at = env_steps
        self._due = time.perf_counter() + max(self.settings.seconds or 0, seconds_taken / CHECKPOINT_SHARE)

    @contextlib.contextmanager
    def saving(self, env_steps: int) -> Iterator[None]:
        began = time.perf_counter()
        yield
        seconds = time.perf_counter() - began
        self.restart(env_steps, seconds)
        log.debug("Checkpoint at %d env steps took %.2f s.", env_steps, seconds)
