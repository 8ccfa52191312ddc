"""Time ``env.step`` to suggest workers or more updates. The time never changes what is learned."""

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
from ..evaluation.episodes import Played, watch
from ..policy.load import saved_policy
from ..policy.policy import Policy
from ..runs.storage import Finding
from ..runs.tables import TableWriter
from ..runs.writer import RunWriter
from ..scoring.episodes import Episode
from ..scoring.scoreboard import Scoreboard
from ..utils.terminal import NOTICE, log
from ..wrappers import SceneVecEnv, State, Stateful, Step
from .scores import Scorekeeper

# MERGED: Rows of a run's tables wait here until their episode is reported.


class PendingRows:
    """An episode that ends in a run's last rollout may be reported only after a resume."""

    def __init__(self, table: TableWriter) -> None:
        self._table = table
        self._pending: dict[int, Metrics] = {}

    def add(self, row: Episode, figures: Metrics) -> None:
        self._pending[row.episode] = {"episode": row.episode, "env_steps": row.env_steps, **figures}

    def write(self, episode: int) -> Metrics:
        """Write the episode's row, if it has one, and return it."""
        if figures := self._pending.pop(episode, {}):
            self._table.append(figures)
        return figures

    def get_state(self) -> State:
        return {"pending": self._pending, "table": self._table.text}

    def set_state(self, state: State) -> None:
        self._pending = state["pending"]
        self._table.replace(state["table"])


# MERGED: ``Evaluator`` plays the noise-free episodes of ``eval.every``.


class Evaluator:
    """Each evaluation has a copy of the policy and a new scene, on one seed. So it has no state to lose."""

    def __init__(self, config: Config, run: RunWriter, scores: Scorekeeper) -> None:
        self.config = config
        self.scores = scores
        self.other_policies: Mapping[str, Policy] = {}
        """These play the behaviours that learn beside this one."""
        self.rows = PendingRows(run.evaluation_table)

    def measure(self, row: Episode) -> None:
        settings = self.config.eval
        if not settings.every or row.episode % settings.every:
            return
        policy = policy_state(self.scores.model)
        try:
            played = self._play(policy)
        except UserError as error:
            log.warning("The evaluation after episode %d failed: %s Training goes on.", row.episode, error)
            return
        best, mean = self.scores.best, fmean(each.score for each in played.episodes)
        if settings.choose_best and not (best and best.get("evaluated") and best["score"] >= mean):
            self.scores.best = {**policy, "score": mean, "settled": True, "evaluated": True}
        self.rows.add(row, {"mean": mean, "std": pstdev(played.returns), "returns": len(played.returns)})

    def _play(self, policy: State) -> Played:
        env = self.config.env.model_copy(update={"players": 1, "port": None, "headless": True})
        options = Enjoy(episodes=self.config.eval.episodes, seed=self.config.eval.seed, render=False)
        others = {key: each for key, each in self.other_policies.items() if env.behavior not in (None, key)}
        return watch(env, saved_policy(self.config, policy), options, other_policies=others)

    def report(self, episode: int) -> Metrics:
        if not (figures := self.rows.write(episode)):
            return {}
        count = figures.get("returns", 0)
        std = f" (std {figures['std']:.2f} among {count} agents' returns)" if count > 1 else ""
        log.info("After episode %d, without noise: %.2f%s.", episode, figures["mean"], std)
        return {f"eval/{name}": figures[name] for name in ("mean", "std")}


# MERGED: ``Diagnostics`` takes a run's readings, and says what they show to be wrong.

GAP = 1000
"""Readings are so many steps of the scene apart. Early in a run, the gap is a quarter of its steps."""


class Diagnostics(Stateful):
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
        self._told: list[Finding] = []
        self._in_step = True
        """Each step so far has been one of every agent."""

    def record(self, variables: Mapping[str, Any], step: Step) -> None:
        """``variables`` are the local ones of SB3's rollout."""
        obs: Any = self.model._last_obs
        actions = variables["buffer_actions"] if "buffer_actions" in variables else variables["actions"]
        self.trace.add(obs, actions, variables["rewards"], variables["dones"], step.terminated)
        self._in_step &= step.transitions == len(obs)

    def close(self) -> None:
        self.gradients.close()

    def _take_losses(self) -> Metrics:
        """Return the latest value of each loss. The logger forgets them with each episode."""
        logged = self.model.logger.name_to_value.items()
        self._losses |= {k: float(v) for k, v in logged if k.startswith("train/") and isinstance(v, Real)}
        return self._losses

    def measure(self, row: Episode) -> None:
        model, board, steps = self.model, self.board, self.trace.steps
        losses = self._take_losses()
        self.history.record_first_returns(list(board.recent), has_learned=model._n_updates > 0)
        if steps < self._due:
            return
        self._due = steps + min(GAP, steps // 4)
        recent_mean = board.recent_mean or 0
        reading = self.history.read(board.episodes, len(board.recent), recent_mean, board.curriculum_episodes)
        reading |= {"updates": model._n_updates, **losses, **self.gradients.norms}
        if (goal := get_solve_threshold(self.config.env)) is not None:
            reading["score/goal"] = goal
        if board.elo is not None:
            reading["selfplay/elo"] = board.elo
        self.gradients.watch({})
        try:
            with np.errstate(all="ignore"):
                reading |= self._probe() | self._random_score(row)
                self.detector.review(RunMetrics(self.config, model.n_envs, {**row._asdict(), **reading}))
        except Exception:  # A user's network or task may defy us, and must train all the same.
            log.debug("The reading after episode %d is incomplete.", row.episode, exc_info=True)
        self.rows.add(row, reading)

    def _probe(self) -> Metrics:
        sample = self.trace.sample(self.model.gamma)  # type: ignore[attr-defined]
        if not self._in_step:
            sample.returns[:] = np.nan
        return probe(self.model, self.config, sample)

    def _random_score(self, row: Episode) -> Metrics:
        """Return what a random policy scores on the task itself, and nothing in an easier stage."""
        if row.episode <= self.board.curriculum_episodes or self.trace.steps < FIRST_STEPS:
            return {}
        if not self.config.env.builtin:  # Only our own simulators are sure not to mind a second copy.
            saw_start = self.trace.steps * self.model.n_envs >= self.model.num_timesteps
            is_untrained = saw_start and not (self.config.init_from or self.config.env.curriculum)
            return compute_random_baseline(self.history.first_returns) if is_untrained else {}
        if self._random is None:
            self._random = {}  # If the attempt fails, there is no second.
            self._random = compute_random_baseline(run_random_policy(self.config.env))
        return self._random

    def report(self, episode: int) -> Metrics:
        found = [finding for finding in self.detector.findings if finding.episode <= episode]
        for finding in found:
            if finding not in self._told:
                log.warning("%s", finding)
        for finding in self._told:
            if finding not in found:
                log.log(NOTICE, "The run has outgrown the finding %s, which is withdrawn.", finding.code)
        self._told = found
        self.run.summary["findings"] = [finding._asdict() for finding in found]
        figures = self.rows.write(episode)
        return {name: value for name, value in figures.items() if "/" in name and np.isfinite(value)}

    def get_state(self) -> State:
        self._take_losses()
        return super().get_state() | {"gradients": self.gradients.norms, "reported": len(self._told)}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.gradients.watch(state["gradients"])
        self._told = self.detector.findings[: state["reported"]]


# MERGED: Time ``env.step`` to suggest workers or more updates. The time never changes what is learned.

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
            self._seconds.append((step.env_seconds or self._env.step_seconds) / step.transitions)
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
