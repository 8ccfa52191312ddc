"""Monitoring of a run: periodic evaluation, diagnostics, and advice based on the cost of a step."""

import time
from collections.abc import Mapping
from numbers import Real
from statistics import fmean, median, pstdev
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from ..agents.checkpoint import policy_state
from ..config import resources
from ..config.commands import Enjoy
from ..config.schema import Config
from ..diagnosis.metrics import History, Metrics, RunMetrics, get_solve_threshold
from ..diagnosis.probe import GradientNorms, Trace, compute_random_baseline, probe, run_random_policy
from ..diagnosis.rules import FIRST_STEPS, FaultDetector
from ..errors import UserError
from ..evaluation.episodes import EpisodeResults, play_episodes
from ..policy.load import build_saved_policy
from ..policy.policy import Policy
from ..runs.storage import Finding
from ..runs.tables import TableWriter
from ..runs.writer import RunWriter
from ..scoring.episodes import Episode
from ..scoring.scoreboard import Scoreboard
from ..utils.terminal import NOTICE, log
from ..wrappers import SceneVecEnv, State, Stateful, Step
from .scores import Scorekeeper

MEASURE_INTERVAL = 1000
"""Vector env steps between two diagnostics. Early in a run, it is a quarter of the steps so far."""
SLOW_SECONDS = 1e-3
"""Time per transition above which more updates cost comparatively little."""
MEASURED_STEPS = 100
ADVICE_AFTER_SECONDS = 10


class PendingRows:
    """Rows of a run's table that wait until their episode is reported.

    An episode that ends in a run's last rollout may be reported only after a resume.
    """

    def __init__(self, table: TableWriter) -> None:
        self._table = table
        self._pending: dict[int, Metrics] = {}

    def add(self, row: Episode, metrics: Metrics) -> None:
        self._pending[row.episode] = {"episode": row.episode, "env_steps": row.env_steps, **metrics}

    def write(self, episode: int) -> Metrics:
        """Write the episode's row, if it has one, and return it."""
        if metrics := self._pending.pop(episode, {}):
            self._table.append(metrics)
        return metrics

    def get_state(self) -> State:
        return {"pending": self._pending, "table": self._table.text}

    def set_state(self, state: State) -> None:
        self._pending = state["pending"]
        self._table.replace(state["table"])


class Evaluator:
    """Deterministic evaluation every ``eval.every`` episodes.

    Each evaluation uses a copy of the policy and a new env with the same seed, so there is no state to save.
    """

    def __init__(self, config: Config, run: RunWriter, scores: Scorekeeper) -> None:
        self.config = config
        self.scores = scores
        self.other_policies: Mapping[str, Policy] = {}
        """Policies of the other behaviors that learn in the same scene."""
        self.behavior: str | None = None
        self.rows = PendingRows(run.evaluation_table)

    def measure(self, row: Episode) -> None:
        """Evaluate the policy if it is due. With ``eval.choose_best``, a higher mean makes it the best."""
        settings = self.config.eval
        if not settings.every or row.episode % settings.every:
            return
        policy = policy_state(self.scores.model)
        try:
            result = self._evaluate(policy)
        except UserError as error:
            log.warning("The evaluation after episode %d failed: %s Training goes on.", row.episode, error)
            return
        best, mean = self.scores.best, fmean(each.score for each in result.episodes)
        if settings.choose_best and not (best and best.get("evaluated") and best["score"] >= mean):
            self.scores.best = {**policy, "score": mean, "settled": True, "evaluated": True}
        self.rows.add(row, {"mean": mean, "std": pstdev(result.returns), "returns": len(result.returns)})

    def _evaluate(self, policy: State) -> EpisodeResults:
        changes = {"players": 1, "port": None, "headless": True, "behavior": self.behavior}
        env = self.config.env.model_copy(update=changes)
        options = Enjoy(episodes=self.config.eval.episodes, seed=self.config.eval.seed, render=False)
        others = {key: each for key, each in self.other_policies.items() if key != self.behavior}
        return play_episodes(env, build_saved_policy(self.config, policy), options, other_policies=others)

    def report(self, episode: int) -> Metrics:
        """Write and log the episode's evaluation, if it has one, and return its metrics."""
        if not (metrics := self.rows.write(episode)):
            return {}
        count = metrics.get("returns", 0)
        std = f" (std {metrics['std']:.2f} among {count} agents' returns)" if count > 1 else ""
        log.info("After episode %d, deterministic evaluation: %.2f%s.", episode, metrics["mean"], std)
        return {f"eval/{name}": metrics[name] for name in ("mean", "std")}


class Diagnostics(Stateful):
    """Periodic measurement of training metrics, which reports the faults that they show."""

    state_fields = ("rows", "detector", "history", "trace", "_losses", "_random", "_due", "_in_step")

    def __init__(self, model: BaseAlgorithm, config: Config, run: RunWriter, board: Scoreboard) -> None:
        self.model = model
        self.config = config
        self.run = run
        self.board = board
        self.rows = PendingRows(run.metric_table)
        self.detector = FaultDetector()
        self.history = History()
        self.trace = Trace(model, model.n_envs)
        self.gradients = GradientNorms(model)
        self.gradients.watch({})
        self._losses: Metrics = {}
        self._random: Metrics | None = None
        self._due = 0
        """Step of the next measurement."""
        self._logged: list[Finding] = []
        self._in_step = True
        """Whether every agent has acted in every step so far."""

    def record(self, locals_: Mapping[str, Any], step: Step) -> None:
        """Record a step. ``locals_`` are the local variables of SB3's ``collect_rollouts``."""
        obs: Any = self.model._last_obs
        actions = locals_["buffer_actions" if "buffer_actions" in locals_ else "actions"]
        self.trace.add(obs, actions, locals_["rewards"], locals_["dones"], step.terminated)
        self._in_step &= step.transitions == self.model.n_envs

    def close(self) -> None:
        self.gradients.close()

    def _update_losses(self) -> Metrics:
        """Return the latest value of each loss. The logger clears them after each episode."""
        logged = self.model.logger.name_to_value.items()
        self._losses |= {k: float(v) for k, v in logged if k.startswith("train/") and isinstance(v, Real)}
        return self._losses

    def measure(self, row: Episode) -> None:
        """Compute the metrics after an episode, if they are due, and check them for faults."""
        model, board, steps = self.model, self.board, self.trace.steps
        losses = self._update_losses()
        self.history.record_first_returns(list(board.recent), has_learned=model._n_updates > 0)
        if steps < self._due:
            return
        self._due = steps + min(MEASURE_INTERVAL, steps // 4)
        recent_mean = board.recent_mean or 0
        metrics = self.history.read(board.episodes, len(board.recent), recent_mean, board.curriculum_episodes)
        metrics |= {"updates": model._n_updates, **losses, **self.gradients.norms}
        if (goal := get_solve_threshold(self.config.env)) is not None:
            metrics["score/goal"] = goal
        if board.elo is not None:
            metrics["selfplay/elo"] = board.elo
        self.gradients.watch({})
        try:
            with np.errstate(all="ignore"):
                metrics |= self._probe() | self._get_random_baseline(row)
                self.detector.review(RunMetrics(self.config, model.n_envs, {**row._asdict(), **metrics}))
        except Exception:  # A custom network or env may break the probe, and must still train.
            log.debug("The metrics after episode %d are incomplete.", row.episode, exc_info=True)
        self.rows.add(row, metrics)

    def _probe(self) -> Metrics:
        sample = self.trace.sample(self.model.gamma)  # type: ignore[attr-defined]
        if not self._in_step:  # The returns of agents that act asynchronously are not known.
            sample.returns[:] = np.nan
        try:
            return probe(self.model, self.config, sample)
        except Exception:  # The probe knows the layout of SB3's actors and critics, and no other.
            log.debug("The probe failed.", exc_info=True)
            return {"value/largest_reward": sample.largest_reward, "value/rewarded": sample.rewarded}

    def _get_random_baseline(self, row: Episode) -> Metrics:
        """Return the score of a random policy, or nothing during an easier curriculum stage."""
        if row.episode <= self.board.curriculum_episodes or self.trace.steps < FIRST_STEPS:
            return {}
        if not self.config.env.builtin:
            # Only built-in envs are safe to open twice. For others, use the returns before any update.
            saw_start = self.trace.steps * self.model.n_envs >= self.model.num_timesteps
            is_untrained = saw_start and not (self.config.init_from or self.config.env.curriculum)
            return compute_random_baseline(self.history.first_returns) if is_untrained else {}
        if self._random is None:
            self._random = {}  # A failed attempt is not repeated.
            self._random = compute_random_baseline(run_random_policy(self.config.env))
        return self._random

    def report(self, episode: int) -> Metrics:
        """Log new and withdrawn findings, write the episode's row, and return its finite metrics."""
        found = [finding for finding in self.detector.findings if finding.episode <= episode]
        for finding in found:
            if finding not in self._logged:
                log.warning("%s", finding)
        for finding in self._logged:
            if finding not in found:
                log.log(NOTICE, "The run has outgrown the finding %s, which is withdrawn.", finding.code)
        self._logged = found
        self.run.summary["findings"] = [finding._asdict() for finding in found]
        metrics = self.rows.write(episode)
        return {name: value for name, value in metrics.items() if "/" in name and np.isfinite(value)}

    def get_state(self) -> State:
        self._update_losses()
        return super().get_state() | {"gradients": self.gradients.norms, "reported": len(self._logged)}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.gradients.watch(state["gradients"])
        self._logged = self.detector.findings[: state["reported"]]


class StepCost:
    """Timer of ``env.step`` that suggests workers or more updates. It never affects what is learned."""

    def __init__(self, env: SceneVecEnv, config: Config) -> None:
        self._env = env
        self._config = config
        self._seconds: list[float] = []
        """Time per transition in each of the first steps."""
        self._start = time.perf_counter()
        self._env_seconds = 0.0
        self._may_advise = True

    def record(self) -> None:
        step = self._env.last_step
        if len(self._seconds) < MEASURED_STEPS and step.transitions:
            self._seconds.append((step.env_seconds or self._env.step_seconds) / step.transitions)
        if self._may_advise:
            self._advise()

    def _advise(self) -> None:
        """Log advice once, after the run has gone on long enough to judge."""
        self._env_seconds += self._env.step_seconds
        seconds, env = time.perf_counter() - self._start, self._config.env
        if seconds < ADVICE_AFTER_SECONDS:
            return
        self._may_advise = False
        workers = min(resources.core_count(), 8)
        num_envs = max(env.all_agents, 4 * workers)
        cost, algo = median(self._seconds or [0]), self._config.algo
        is_general = str(self._config.recipe).startswith("general/") and self._config.optim.update_factor == 1
        if cost >= SLOW_SECONDS and is_general and (algo.off_policy or algo.n_epochs):
            log.info(
                f"A step takes {1000 * cost:.1f} ms. "
                f"optim.update_factor={4 if algo.off_policy else 2} would learn more from each."
            )
        # Workers help once a step takes much longer than the round trip to another process.
        has_spare_cores = env.backend == "gymnasium" and env.workers < resources.core_count()
        if has_spare_cores and self._env_seconds > seconds / 2 and cost * num_envs > 2e-3:
            more = f" env.num_agents={num_envs}" if env.all_agents < workers else ""
            log.info(
                f"The env takes {self._env_seconds / seconds:.0%} of this run's time. "
                f"env.workers={workers}{more} would step its envs in parallel."
            )
