"""This module draws two conclusions from the time that the task's steps take."""

import logging
import time
from statistics import median

from ..config import resources
from ..config.resolve import changed
from ..config.schema import Config, plain
from ..runs.writer import RunWriter
from ..wrappers import SceneVecEnv

log = logging.getLogger("sb3_control")

FACTORS = ((1e-2, 8), (1e-3, 4))
"""A task whose transitions take at least so many seconds gets so many times the updates."""
MOST_EPOCH_FACTOR = 2
MEASURED_STEPS = 100
ADVICE_AFTER_SECONDS = 10


class StepCost:
    def __init__(self, env: SceneVecEnv, config: Config, run: RunWriter) -> None:
        self._env = env
        self._config = config
        self._run = run
        self._seconds: list[float] = []
        """This has the time of a transition, for each of the first steps."""
        self._began = time.perf_counter()
        self._in_task = 0.0
        self._may_advise = config.env.backend == "gymnasium" and config.env.workers < resources.core_count()

    def record(self) -> None:
        step = self._env.last_step
        if len(self._seconds) < MEASURED_STEPS and step.transitions:
            self._seconds.append((step.task_seconds or self._env.step_seconds) / step.transitions)
        if self._may_advise:
            self._advise()

    def update_factor(self) -> int:
        """The first call decides, and writes the factor into the run's config, so that a resume is exact."""
        factor = self._config.optim.update_factor
        if factor == "auto":
            cost = median(self._seconds or [0])
            factor = next((factor for least, factor in FACTORS if cost >= least), 1)
            factor = factor if self._config.algo.off_policy else min(factor, MOST_EPOCH_FACTOR)
            self._config = changed(self._config, {"optim.update_factor": factor})
            self._run.write_config(plain(self._config))
            if factor > 1:
                log.info("A step takes %.1f ms, so this run has optim.update_factor=%d.", 1000 * cost, factor)
        return factor

    def _advise(self) -> None:
        """Workers pay off once a step takes much longer than its way to another process."""
        self._in_task += self._env.step_seconds
        seconds, env = time.perf_counter() - self._began, self._config.env
        if seconds < ADVICE_AFTER_SECONDS:
            return
        self._may_advise = False
        workers = min(resources.core_count(), 8)
        copies = max(env.all_agents, 4 * workers)
        if self._in_task > seconds / 2 and median(self._seconds or [0]) * copies > 2e-3:
            more = f" env.num_agents={copies}" if env.all_agents < workers else ""
            log.info(
                f"The task takes {self._in_task / seconds:.0%} of this run's time. "
                f"env.workers={workers}{more} would step its copies side by side."
            )
