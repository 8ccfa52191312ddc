"""Time ``env.step`` to suggest workers or more updates. The time never changes what is learned."""

import logging
import time
from statistics import median

from ..config import resources
from ..config.schema import Config
from ..wrappers import SceneVecEnv

log = logging.getLogger("sb3_control")

SLOW_SECONDS = 1e-3
"""If a transition takes so long, more updates cost little."""
MEASURED_STEPS = 100
ADVICE_AFTER_SECONDS = 10


class StepCost:
    def __init__(self, env: SceneVecEnv, config: Config) -> None:
        self._env = env
        self._config = config
        self._seconds: list[float] = []
        """This has the time of a transition, for each of the first steps."""
        self._began = time.perf_counter()
        self._in_task = 0.0
        self._may_advise = True

    def record(self) -> None:
        step = self._env.last_step
        if len(self._seconds) < MEASURED_STEPS and step.transitions:
            self._seconds.append((step.task_seconds or self._env.step_seconds) / step.transitions)
        if self._may_advise:
            self._advise()

    def _advise(self) -> None:
        """Workers pay off once a step takes much longer than its way to another process."""
        self._in_task += self._env.step_seconds
        seconds, env = time.perf_counter() - self._began, self._config.env
        if seconds < ADVICE_AFTER_SECONDS:
            return
        self._may_advise = False
        workers = min(resources.core_count(), 8)
        copies = max(env.all_agents, 4 * workers)
        cost, algo = median(self._seconds or [0]), self._config.algo
        is_general = str(self._config.recipe).startswith("general/") and self._config.optim.update_factor == 1
        if cost >= SLOW_SECONDS and is_general and (algo.off_policy or algo.n_epochs):
            log.info(
                f"A step takes {1000 * cost:.1f} ms. "
                f"optim.update_factor={4 if algo.off_policy else 2} would learn more from each."
            )
        has_spare_cores = env.backend == "gymnasium" and env.workers < resources.core_count()
        if has_spare_cores and self._in_task > seconds / 2 and cost * copies > 2e-3:
            more = f" env.num_agents={copies}" if env.all_agents < workers else ""
            log.info(
                f"The task takes {self._in_task / seconds:.0%} of this run's time. "
                f"env.workers={workers}{more} would step its copies side by side."
            )
