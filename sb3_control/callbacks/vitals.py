"""Takes a run's readings, and says what they show to be wrong."""

import logging
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ..diagnosis import chance
from ..diagnosis.doctor import FIRST_STEPS, Doctor
from ..diagnosis.gradients import Gradients
from ..diagnosis.history import History
from ..diagnosis.probe import probe
from ..diagnosis.reading import Case, Reading
from ..diagnosis.trace import Trace
from ..scoring import Episode
from ..wrappers import State
from .examiner import Examiner

log = logging.getLogger("sb3_control")
GAP = 1000
"""Steps of the scene between readings; early in a run, a quarter of its steps so far."""


class Vitals(Examiner):
    def begin(self) -> None:
        model, self._env = self.scores.model, self.scores.env
        self.doctor, self.history, self.gradients = Doctor(), History(), Gradients(model)
        self.trace = Trace(model, model.n_envs)
        self.gradients.watch({})
        self._losses: Reading = {}
        self._random: Reading | None = None
        self._due, self._told, self._in_step = 0, 0, True

    def step(self, seen: Mapping[str, Any]) -> None:
        obs: Any = self.scores.model._last_obs
        actions = seen["buffer_actions"] if "buffer_actions" in seen else seen["actions"]
        self.trace.add(obs, actions, seen["rewards"], seen["dones"], self._env.last_step.terminated)
        self._in_step &= self._env.scene.details.idle is None

    def end(self) -> None:
        self.gradients.close()

    def _take_losses(self) -> Reading:
        """The latest of each. The logger forgets them with each episode."""
        logged = self.scores.logger.name_to_value.items()
        self._losses |= {k: float(v) for k, v in logged if k.startswith("train/") and isinstance(v, Real)}
        return self._losses

    def _measure(self, row: Episode) -> Reading | None:
        model, board, steps = self.scores.model, self.scores.board, self.trace.steps
        losses = self._take_losses()
        self.history.note_first_lives(list(board.recent), has_learnt=model._n_updates > 0)
        if steps < self._due:
            return None
        self._due = steps + min(GAP, steps // 4)
        reading = self.history.read(board.episodes, len(board.recent), board.recent_mean or 0, board.easier)
        reading |= {"updates": model._n_updates, **losses, **self.gradients.norms}
        self.gradients.watch({})
        try:
            with np.errstate(all="ignore"):
                reading |= self._probe() | self._chance(row)
                self.doctor.review(Case(self.config, model.n_envs, {**row._asdict(), **reading}))
        except Exception:  # a user's network or task may defy us, and must train all the same
            log.debug("The reading after episode %d is incomplete.", row.episode, exc_info=True)
        return reading

    def _probe(self) -> Reading:
        sample = self.trace.sample(self.scores.model.gamma)  # type: ignore[attr-defined]
        if not self._in_step:  # then a step is not one of each agent
            sample.returns[:] = np.nan
        return probe(self.scores.model, self.config, sample)

    def _chance(self, row: Episode) -> Reading:
        """Of the task itself, so a curriculum's easier stages have none."""
        if row.episode <= self.scores.board.easier or self.trace.steps < FIRST_STEPS:
            return {}
        if not self.config.env.task:  # only our own simulators are sure not to mind a second copy
            saw_start = self.trace.steps * self._env.num_envs >= self.scores.model.num_timesteps
            is_untrained = saw_start and not (self.config.init_from or self.config.env.curriculum)
            return chance.of_lives(self.history.first_lives) if is_untrained else {}
        if self._random is None:
            self._random = {}  # one attempt
            self._random = chance.of_lives(chance.try_at_random(self.config.env))
        return self._random

    def report(self, episode: int) -> Reading:
        found = [finding for finding in self.doctor.findings if finding.episode <= episode]
        for finding in found[self._told :]:
            log.warning("%s", finding)
        self._told = len(found)
        self.scores.run.summary["findings"] = [finding._asdict() for finding in found]
        figures = super().report(episode)
        return {name: value for name, value in figures.items() if "/" in name and np.isfinite(value)}

    def get_state(self) -> State:
        return super().get_state() | {
            **{name: getattr(self, name).get_state() for name in ("doctor", "history", "trace")},
            "gradients": self.gradients.norms,
            "losses": self._take_losses(),
            "random": self._random,
            "progress": [self._due, self._told, self._in_step],
        }

    def set_state(self, state: State) -> None:
        super().set_state(state)
        for name in ("doctor", "history", "trace"):
            getattr(self, name).set_state(state[name])
        self.gradients.watch(state["gradients"])
        self._losses, self._random = state["losses"], state["random"]
        self._due, self._told, self._in_step = state["progress"]
        self.report(self.scores.reported)
