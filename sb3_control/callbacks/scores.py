"""Bookkeeping of a run's scores, budget and best policy."""

import math
import sys
from typing import TYPE_CHECKING

from stable_baselines3.common.base_class import BaseAlgorithm

from .. import envs, wrappers
from ..agents.checkpoint import get_remote, get_scene_env, policy_state
from ..config.schema import Config
from ..runs.writer import RunWriter
from ..scoring.episodes import LONG_EPISODE, Episode, final_score, format_no_episode_end
from ..scoring.scoreboard import SUCCESS_RATE, InfoStatistics, Scoreboard
from ..utils.terminal import log
from ..wrappers import State, Statistics, Step

if TYPE_CHECKING:
    from .self_play import SelfPlay


EPISODE_STEPS = "score/life_steps"
CLEAR_LEAD, CLEAR_ELO_LEAD = 2, 20
"""Lead, in standard errors or Elo points, by which an earlier policy counts as clearly better."""


class Scorekeeper:
    """Record of a run's scores, which decides when the run is finished and which policy is best."""

    self_play: "SelfPlay | None" = None

    def __init__(self, model: BaseAlgorithm, config: Config, run: RunWriter) -> None:
        self.model = model
        self.config = config
        self.run = run
        self.env = get_scene_env(model)
        env = config.env
        self.board = Scoreboard(model.n_envs, env.solve_score, env.solve_window, env.recent_lives)
        self.infos = InfoStatistics(model.n_envs)
        self.reported = 0
        """Number of episodes written to the run's files."""
        self.best: State | None = None
        """Policy with the highest score so far. ``settled`` means that its score averages enough returns."""
        self.stop_requested = False
        """Whether the user's code has asked to end the run."""
        self._earlier_seconds = 0.0
        self._started: float | None = None
        self._saved_best: State | None = None
        self._may_never_end = envs.time_limit(env) is None
        self._statistics = Statistics()
        if remote := get_remote(model):  # Each behavior gets all of the player's statistics.
            remote.statistics.listeners.append(self._statistics.add)

    def start_clock(self) -> None:
        """Start the clock. It excludes imports and compilation, which only a process's first run has."""
        self._started = wrappers.clock()

    @property
    def seconds(self) -> float:
        """Training time, including earlier sessions."""
        running = 0 if self._started is None else wrappers.clock() - self._started
        return round(self._earlier_seconds + running, 3)

    @property
    def limit(self) -> int:
        """Number of the last episode that the run reports."""
        if self.stop_requested:
            return self.reported
        solved = self.board.solved_episode if self.config.stop_on_solve else None
        budget = self.config.most_episodes or sys.maxsize
        return max(min(budget, solved or budget), self.reported)

    @property
    def finished(self) -> bool:
        out_of_steps = self.model.num_timesteps >= (self.config.max_env_steps or math.inf)
        return self.reported >= self.limit or out_of_steps

    def record(self, step: Step) -> bool:
        """Score a step, and return whether it completed an episode."""
        metrics = self.infos.record(step.infos, step.done) if step.infos else {}
        for agent, length in self.env.ended_lengths.items():
            metrics.setdefault(agent, {})[EPISODE_STEPS] = length
        is_complete = self.board.follow(step, self.model.num_timesteps, self.seconds, metrics)
        if self._may_never_end:  # Without a time limit, warn once if no episode ends for long.
            since = self.board.episodes[-1].env_steps if self.board.episodes else 0
            if (self.model.num_timesteps - since) // self.env.num_envs == LONG_EPISODE:
                log.warning(format_no_episode_end(LONG_EPISODE))
                self._may_never_end = False
        return is_complete

    def update_best(self) -> None:
        """Keep the current policy as the best if it scores higher, unless evaluations choose the best."""
        score, settled = self.board.recent_mean, self.board.is_recent_full
        if self.self_play:  # The score of a fair game stays at zero.
            score = self.board.elo = self.self_play.elo
        if self.best and self.best.get("evaluated") and self.config.eval.choose_best:
            return
        if self.best is None or not self.best["settled"] or score > self.best["score"]:
            measured = {"score": score, "error": self.board.recent_error, "settled": settled}
            self.best = policy_state(self.model) | measured

    def save_best(self, latest: State | None = None) -> None:
        """Write ``best.pt``. It is the ``latest`` policy, unless an earlier one was clearly better."""
        best, saved = self.best, self._saved_best
        if best is None:
            return
        score = self.self_play.elo if self.self_play else self.board.recent_mean
        std_error = math.hypot(best.get("error", 0), self.board.recent_error)
        margin = CLEAR_ELO_LEAD if self.self_play else CLEAR_LEAD * std_error
        is_ahead = best["settled"] and best["score"] - (score or 0) > margin
        if not (is_ahead or best.get("evaluated")):
            if latest:
                best = latest | {"score": best["score"] if score is None else score}
            elif saved and saved["env_steps"] >= best["env_steps"]:
                return
        if best is not saved:
            self.run.save_policy("best", best)
            self._saved_best = best

    def on_env_change(self) -> None:
        """Restart the recent mean, and let the next episode replace the best policy."""
        self.board.on_env_change()
        if self.best:
            self.best["settled"] = False

    def report(self, row: Episode, extra: dict[str, float]) -> dict[str, float]:
        """Write an episode to the run's files, and return the env's metrics for it, with ``extra``."""
        self.reported += 1
        self.run.append_score(row)
        metrics = self.board.pop_info(row.episode) | extra
        metrics |= {f"player/{name}": value for name, value in self._statistics.take().items()}
        if info := {name: value for name, value in metrics.items() if name != EPISODE_STEPS}:
            self.run.append_info(row.episode, info)
        self.board.success_rate = metrics.get(SUCCESS_RATE)
        return metrics

    def fault_metrics(self) -> dict[str, float]:
        return {
            "env/non_finite_values": self.env.guard.count,
            "env/non_finite_lives": self.board.sampler.counts["non_finite"],
        }

    def summary(self) -> State:
        """Return the metrics for ``summary.json``. Steps that only complete the last rollout do not count."""
        env_steps = self.model.num_timesteps
        first = 0 if self.board.curriculum_episodes >= self.reported else int(self.board.curriculum_episodes)
        if self.reported >= self.limit and not self.stop_requested:
            env_steps = self.board.episodes[self.reported - 1].env_steps
        return {
            **self.board.solve_metrics(self.reported),
            "env_steps": env_steps,
            "wall_seconds": self.seconds,
            "final_score": final_score(self.board.episodes[max(self.reported - 100, first) : self.reported]),
            "recent_mean": self.board.recent_mean,
            "best_score": self._saved_best and self._saved_best["score"],
            **({"elo": self.self_play.elo} if self.self_play else {}),
            "updates": self.model._n_updates,
            "non_finite_values": self.env.guard.count,
            "non_finite_lives": self.board.sampler.counts["non_finite"],
            "cut_lives": self.board.sampler.counts["interrupted"],
        }

    def get_state(self) -> State:
        return {
            "board": self.board.get_state(),
            "infos": self.infos.get_state(),
            "curriculum_episodes": self.board.curriculum_episodes,
            "reported": self.reported,
            "best": self.best,
            "seconds": self.seconds,
        }

    def set_state(self, state: State) -> None:
        self.board.set_state(state["board"])
        if state["infos"]:
            self.infos.set_state(state["infos"])
        self.reported = state["reported"]
        self.best = state["best"]
        self._earlier_seconds = state["seconds"]
        self.run.write_scores(self.board.episodes[: self.reported])

    def drop_unfinished(self) -> None:
        """Forget the episodes in progress, since the env has been reset."""
        self.board.drop_unfinished()
        self.infos = InfoStatistics(self.model.n_envs)
