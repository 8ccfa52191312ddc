"""``Diagnostics`` takes a run's readings, and says what they show to be wrong."""

import logging
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from ..config.schema import Config
from ..diagnosis import random_policy
from ..diagnosis.detector import FIRST_STEPS, FaultDetector
from ..diagnosis.gradients import Gradients
from ..diagnosis.history import History
from ..diagnosis.probe import probe
from ..diagnosis.reading import Reading, RunFigures, goal_of
from ..diagnosis.trace import Trace
from ..runs.findings import Finding
from ..runs.writer import RunWriter
from ..scoring import Episode, Scoreboard
from ..terminal import NOTICE
from ..wrappers import State, Step
from .pending_rows import PendingRows

log = logging.getLogger("sb3_control")

GAP = 1000
"""Readings are so many steps of the scene apart. Early in a run, the gap is a quarter of its steps."""


class Diagnostics:
    def __init__(self, model: BaseAlgorithm, config: Config, run: RunWriter, board: Scoreboard) -> None:
        self.model = model
        self.config = config
        self.run = run
        self.board = board
        self.rows = PendingRows(run.metric_table)
        self.detector = FaultDetector()
        self.history = History()
        self.trace = Trace(model, model.n_envs)
        self.gradients = Gradients(model)
        self.gradients.watch({})
        self._losses: Reading = {}
        self._random: Reading | None = None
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

    def _take_losses(self) -> Reading:
        """Return the latest value of each loss. The logger forgets them with each episode."""
        logged = self.model.logger.name_to_value.items()
        self._losses |= {k: float(v) for k, v in logged if k.startswith("train/") and isinstance(v, Real)}
        return self._losses

    def measure(self, row: Episode) -> None:
        model, board, steps = self.model, self.board, self.trace.steps
        losses = self._take_losses()
        self.history.note_first_lives(list(board.recent), has_learnt=model._n_updates > 0)
        if steps < self._due:
            return
        self._due = steps + min(GAP, steps // 4)
        reading = self.history.read(board.episodes, len(board.recent), board.recent_mean or 0, board.easier)
        reading |= {"updates": model._n_updates, **losses, **self.gradients.norms}
        if (goal := goal_of(self.config.env)) is not None:
            reading["score/goal"] = goal
        if board.elo is not None:
            reading["selfplay/elo"] = board.elo
        self.gradients.watch({})
        try:
            with np.errstate(all="ignore"):
                reading |= self._probe() | self._random_score(row)
                self.detector.review(RunFigures(self.config, model.n_envs, {**row._asdict(), **reading}))
        except Exception:  # A user's network or task may defy us, and must train all the same.
            log.debug("The reading after episode %d is incomplete.", row.episode, exc_info=True)
        self.rows.add(row, reading)

    def _probe(self) -> Reading:
        sample = self.trace.sample(self.model.gamma)  # type: ignore[attr-defined]
        if not self._in_step:
            sample.returns[:] = np.nan
        return probe(self.model, self.config, sample)

    def _random_score(self, row: Episode) -> Reading:
        """Return what a random policy scores on the task itself, and nothing in an easier stage."""
        if row.episode <= self.board.easier or self.trace.steps < FIRST_STEPS:
            return {}
        if not self.config.env.task:  # Only our own simulators are sure not to mind a second copy.
            saw_start = self.trace.steps * self.model.n_envs >= self.model.num_timesteps
            is_untrained = saw_start and not (self.config.init_from or self.config.env.curriculum)
            return random_policy.of_lives(self.history.first_lives) if is_untrained else {}
        if self._random is None:
            self._random = {}  # If the attempt fails, there is no second.
            self._random = random_policy.of_lives(random_policy.try_at_random(self.config.env))
        return self._random

    def report(self, episode: int) -> Reading:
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
        return self.rows.get_state() | {
            "doctor": self.detector.get_state(),
            "history": self.history.get_state(),
            "trace": self.trace.get_state(),
            "gradients": self.gradients.norms,
            "losses": self._take_losses(),
            "random": self._random,
            "progress": [self._due, len(self._told), self._in_step],
        }

    def set_state(self, state: State, reported: int) -> None:
        self.rows.set_state(state)
        self.detector.set_state(state["doctor"])
        self.history.set_state(state["history"])
        self.trace.set_state(state["trace"])
        self.gradients.watch(state["gradients"])
        self._losses = state["losses"]
        self._random = state["random"]
        self._due, told, self._in_step = state["progress"]
        self._told = self.detector.findings[:told]
        self.report(reported)
