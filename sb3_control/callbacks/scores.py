"""The solve rule for a run: its budget, its score file and its best policy."""

import logging
import math
import sys
from collections.abc import Callable

from .. import agents, scenes
from ..agents.state import remote_of, scene_env
from ..config.schema import Config
from ..runs.writer import RunWriter
from ..scoring import LONG_LIFE, Episode, Scoreboard, no_end_yet
from ..tracking import Tracker
from ..wrappers import State
from .curriculum import Curriculum
from .examiner import Examiner
from .infos import SUCCESS_RATE, InfoLedger
from .solve import SolveCallback

log = logging.getLogger("sb3_control")
Watcher = Callable[[Episode], bool]
"""Sees each episode of the task itself, after any easier stages, and returns True to end the run."""


class Scorekeeper(SolveCallback):
    """It says when the run is ``finished``, but leaves stopping to the ``Checkpointer``.

    The steps that complete a rollout may end more episodes. A resumed run reports those.
    """

    def __init__(
        self, config: Config, run: RunWriter, console: Tracker, started: float, watch: Watcher | None
    ) -> None:
        super().__init__(config.env.solve_score, config.env.solve_window, config.stop_on_solve)
        self.config, self.run, self.console, self.started, self.watch = config, run, console, started, watch
        self.best: State | None = None
        self.called_off = False
        """The user's code wants the run to end."""
        self.closed = False
        """The last checkpoint is written, and nothing counts any more."""
        self.examiners: dict[str, Examiner] = {}
        """By their keys in a checkpoint."""
        self._best_saved = True

    def _begin(self, num_agents: int) -> None:
        self.env = scene_env(self.model)
        self.board = Scoreboard(num_agents, self.threshold, self.window, self.config.env.recent_lives)
        self.infos = InfoLedger(num_agents)
        self.curriculum = Curriculum(self.config.env.curriculum, self.env.scene, self.board)
        self._may_never_end = scenes.life_steps(self.config.env) is None
        for examiner in self.examiners.values():
            examiner.begin()

    @property
    def limit(self) -> int:
        """The last episode that this run reports."""
        if self.called_off:
            return self.reported
        solved = self.solved_episode if self.stop else None
        budget = self.config.most_episodes or sys.maxsize
        return max(min(budget, solved or budget), self.reported)

    @property
    def finished(self) -> bool:
        out_of_steps = self.model.num_timesteps >= (self.config.max_env_steps or math.inf)
        return self.reported >= self.limit or out_of_steps

    def _on_step(self) -> bool:
        if not self.closed and self._record():
            self._consider_best()
            for examiner in self.examiners.values():
                examiner.examine(self.board.episodes[-1])
            self._report(self.limit)
            self.console.lives_ended(self.board, self.num_timesteps)
            if self.curriculum.review() and self.best:
                self.best["settled"] = False  # the next stage's first episode replaces it
        if self._may_never_end:
            self._warn_of_long_lives()
        return True

    def _on_training_end(self) -> None:
        for examiner in self.examiners.values():
            examiner.end()

    def _record(self) -> bool:
        for examiner in self.examiners.values():
            examiner.step(self.locals)
        scene, step = self.env.scene, self.env.last_step
        figures = self.infos.record(scene.details.infos, step.done)
        return self.board.follow(scene, step, self.num_timesteps, self.seconds, figures)

    def _warn_of_long_lives(self) -> None:
        since = self.board.episodes[-1].env_steps if self.board.episodes else 0
        if (self.num_timesteps - since) // self.env.num_envs == LONG_LIFE:
            log.warning(no_end_yet(LONG_LIFE))
            self._may_never_end = False

    def _consider_best(self) -> None:
        score, settled = self.board.recent_mean, self.board.is_settled
        if self.best and self.best.get("evaluated") and self.config.eval.choose_best:
            return
        if self.best is None or not self.best["settled"] or score > self.best["score"]:
            self.choose({**agents.policy_state(self.model), "score": score, "settled": settled})

    def choose(self, best: State) -> None:
        self.best, self._best_saved = best, False

    def save_best(self) -> None:
        if self.best and not self._best_saved:
            self.run.save_policy("best", self.best)
        self._best_saved = True

    def _on_episode(self, row: Episode) -> None:
        self.run.append_score(row)
        numbers = (
            self.board.take_info(row.episode) | self.curriculum.figures(row.episode) | self._statistics()
        )
        if numbers:
            self.run.append_info(row.episode, numbers)
        self.board.success_rate = numbers.get(SUCCESS_RATE)
        self.console.episode(row, self.board)
        for examiner in self.examiners.values():
            numbers |= examiner.report(row.episode)
        for name, value in numbers.items():
            self.logger.record(name, value)
        self.save_best()
        self.run.update_summary(**self.figures())
        self.logger.record("env/non_finite_values", self.env.guard.count)
        self.logger.record("env/non_finite_lives", self.board.lives.counts["non_finite"])
        self._log(row)
        if self.watch and row.episode > self.board.easier:
            self.called_off |= bool(self.watch(row))

    def _statistics(self) -> dict[str, float]:
        remote = remote_of(self.model)
        return {f"player/{name}": value for name, value in remote.statistics.take().items()} if remote else {}

    def figures(self) -> State:
        """The summary's numbers. Steps that only complete a rollout after the last episode do not count."""
        complete = self.reported >= self.limit and not self.called_off
        return {
            **self.board.figures(self.reported),
            "env_steps": self.board.episodes[self.reported - 1].env_steps
            if complete
            else self.model.num_timesteps,
            "wall_seconds": self.seconds,
            "recent_mean": self.board.recent_mean,
            "best_score": self.best and self.best["score"],
            "updates": self.model._n_updates,
            "non_finite_values": self.env.guard.count,
            "non_finite_lives": self.board.lives.counts["non_finite"],
            "cut_lives": self.board.lives.counts["cut"],
        }

    def get_state(self) -> State:
        return {
            "board": self.board.get_state(),
            "infos": self.infos.get_state(),
            "curriculum": self.curriculum.get_state(),
            "reported": self.reported,
            "best": self.best,
            "seconds": self.seconds,
            **{name: examiner.get_state() for name, examiner in self.examiners.items()},
        }

    def set_state(self, state: State, lives_go_on: bool) -> None:
        self.curriculum.set_state(state.get("curriculum", []))
        self.board.set_state(state["board"])
        if "infos" in state:
            self.infos.set_state(state["infos"])
        if not lives_go_on:
            self.board.drop_lives()
            self.infos = InfoLedger(self.env.num_envs)
        self.reported, self.best, self._best_saved = state["reported"], state["best"], False
        self.started -= state["seconds"]
        self.run.write_scores(self.board.episodes[: self.reported])
        for name in self.examiners.keys() & state.keys():
            self.examiners[name].set_state(state[name])
        self.save_best()
        self._report(self.limit)
