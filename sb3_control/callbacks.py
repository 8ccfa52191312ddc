"""Adapters from SB3's training loop to scoring, tracking and the run directory."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from . import agents
from .errors import Diverged, Interrupted
from .options import Tree
from .runs import RunWriter, Snapshot
from .schema import Config
from .scoring import Episode, Scoreboard
from .signals import StopRequest
from .tracking import Console

log = logging.getLogger("sb3_control")
Watcher = Callable[[Episode], bool]
"""Sees each episode, and returns True to end the run."""

MAX_OVERRUN = 2048
"""Steps of the scene for which a finished run still waits for its rollout to end."""
CHECKPOINT_SHARE = 0.04


class Finished(Exception):
    """Leaves ``learn`` between two rollouts, where SB3 offers no exit."""


class Scorekeeper(BaseCallback):
    """Scores raw rewards, reports each episode and keeps the best policy."""

    def __init__(
        self, config: Config, run: RunWriter, console: Console, started: float, watch: Watcher | None
    ) -> None:
        super().__init__()
        self.config, self.run, self.console, self.started, self.watch = config, run, console, started, watch
        self.reported = 0
        self.best: Tree | None = None
        self._best_saved, self._called_off = True, False

    def _init_callback(self) -> None:
        env = self.config.env
        self.env: Any = self.training_env.unwrapped
        self.board = Scoreboard(self.env.num_envs, env.solve_score, env.solve_window, env.recent_lives)

    @property
    def seconds(self) -> float:
        return round(time.perf_counter() - self.started, 3)

    @property
    def limit(self) -> int:
        solved = self.board.solved_episode if self.config.stop_on_solve else None
        return max(min(self.config.episodes, solved or self.config.episodes), self.reported)

    @property
    def finished(self) -> bool:
        out_of_steps = self.model.num_timesteps >= (self.config.max_env_steps or math.inf)
        return self.reported >= self.limit or out_of_steps or self._called_off

    def _on_step(self) -> bool:
        step = self.env.last_step
        if step.broken:
            self.board.drop_lives()
        elif self.board.record(step.reward, step.done, self.num_timesteps, self.seconds):
            self._consider_best()
            self._report()
            self.console.lives_ended(self.board, self.num_timesteps)
        return True

    def _consider_best(self) -> None:
        score, settled = self.board.recent_mean, len(self.board.recent) == self.board.recent.maxlen
        if self.best is None or not self.best["settled"] or score > self.best["score"]:
            self.best = {**agents.policy_state(self.model), "score": score, "settled": settled}
            self._best_saved = False

    def save_best(self) -> None:
        if self.best and not self._best_saved:
            self.run.save_policy("best", self.best)
        self._best_saved = True

    def _report(self) -> None:
        for row in self.board.episodes[self.reported : self.limit]:
            self.reported += 1
            self.run.append_score(row)
            self.save_best()
            self.run.update_summary(**self.figures())
            for name, value in self._metrics(row).items():
                self.logger.record(name, value)
            self.logger.dump(row.env_steps)
            self.console.episode(row, self.board)
            self._called_off |= bool(self.watch and self.watch(row))

    def _metrics(self, row: Episode) -> Tree:
        before = self.board.episodes[row.episode - 2] if row.episode > 1 else Episode(0, 0, 0, 0, 0, 0, 0)
        summary = self.run.summary
        metrics = {
            "env_steps": row.env_steps,
            "episode": row.episode,
            "score/mean": row.score,
            "score/min": row.min,
            "score/max": row.max,
            "score/window_mean": row.window_mean,
            "score/recent_lives": self.board.recent_mean,
            "solve/threshold": self.board.threshold,
            "solve/first_episode_at_threshold": summary["first_episode_at_threshold"],
            "solve/solved_episode": summary["solved_episode"],
            "time/wall_seconds": row.wall_seconds,
            "time/env_steps_per_second": (row.env_steps - before.env_steps)
            / max(row.wall_seconds - before.wall_seconds, 1e-3),
            "env/non_finite_values": self.env.guard.count,
        }
        return {name: value for name, value in metrics.items() if value is not None}

    def figures(self) -> Tree:
        """The summary's numbers. Steps that only complete a rollout after the last episode do not count."""
        complete = self.reported >= self.limit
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
        }

    def get_state(self) -> Tree:
        return {
            "board": self.board.get_state(),
            "reported": self.reported,
            "best": self.best,
            "seconds": self.seconds,
        }

    def set_state(self, state: Tree, lives_go_on: bool) -> None:
        self.board.set_state(state["board"])
        if not lives_go_on:
            self.board.drop_lives()
        self.reported, self.best, self._best_saved = state["reported"], state["best"], False
        self.started -= state["seconds"]
        self.run.write_scores(self.board.episodes[: self.reported])
        self.save_best()
        self._report()


class Pacer(BaseCallback):
    """Sets the number of updates: none while the replay buffer refills, and fewer on the plateau."""

    model: Any

    def __init__(self, config: Config, scores: Scorekeeper) -> None:
        super().__init__()
        self.algo, self.plateau, self.scores = config.algo, config.optim.plateau, scores
        self.hold_until, self.credit = 0, 0.0

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if not self.algo.off_policy:
            self.model.update_due = bool(self._thinned(1))
        elif self.num_timesteps < self.hold_until or not self.model.replay_buffer.tree.total:
            self.model.gradient_steps = 0
        else:
            updates = 1 if self.algo.gradient_steps is None else self.algo.gradient_steps
            if updates < 0:
                updates = self.locals["num_collected_steps"] * self.model.n_envs
            self.model.gradient_steps = self._thinned(updates)

    def _thinned(self, updates: int) -> int:
        score = self.scores.board.recent_mean
        if self.plateau.score is None or score is None or score < self.plateau.score:
            return updates
        self.credit += updates * self.plateau.share
        updates = int(self.credit + 1e-9)
        self.credit -= updates
        return updates

    def refill(self) -> None:
        steps = max(self.algo.learning_starts or 0, self.algo.batch_size or 0, 1000)
        self.hold_until = self.model.num_timesteps + steps
        log.warning(
            "The replay buffer's file is gone. Collecting %d env steps before the next update.", steps
        )


class Checkpointer(BaseCallback):
    """Restores, saves and stops, all between two rollouts: the one point at which SB3's state is whole."""

    model: Any

    def __init__(self, scores: Scorekeeper, pacer: Pacer, stop: StopRequest, resume: Snapshot | None) -> None:
        super().__init__()
        self.scores, self.pacer, self.stop, self._resume = scores, pacer, stop, resume
        self.run, self.settings = scores.run, scores.config.checkpoint
        self._saved_at: int | None = None
        self._due, self._overrun = 0.0, 0

    def _on_step(self) -> bool:
        self._overrun += self.scores.finished or self.stop.signum is not None
        if self._overrun > MAX_OVERRUN:  # resuming will repeat this rollout from the last checkpoint
            self.run.save_policy("last", agents.policy_state(self.model))
            self._leave()
        return True

    def _on_rollout_start(self) -> None:
        if self._resume:
            self._restore(self._resume)
            self._resume = None
        self.stop.deferred = True
        for name, value in self.logger.name_to_value.items():
            if name.endswith("loss") and not math.isfinite(value):
                raise Diverged(f"{name} is {value}.")
        steps, period = self.model.num_timesteps, self.settings.steps
        ending = self.scores.finished or self.stop.signum is not None
        timed = self.settings.seconds is not None and time.perf_counter() >= self._due
        counted = self._saved_at is None or (
            period is not None and steps // period > self._saved_at // period
        )
        if (ending or timed or counted) and steps != self._saved_at:
            self._save()
        if ending:
            self._leave()

    def _leave(self) -> None:
        raise Finished if self.stop.signum is None or self.scores.finished else Interrupted(self.stop.signum)

    def _save(self) -> None:
        began, policy = time.perf_counter(), agents.policy_state(self.model)
        state = {
            "model": agents.snapshot(self.model),
            "scores": self.scores.get_state(),
            "pacer": [self.pacer.hold_until, self.pacer.credit],
            "wandb_id": self.run.meta.get("wandb_id"),
        }
        buffer = getattr(self.model, "replay_buffer", None)
        self._saved_at = self.model.num_timesteps
        self.run.save_checkpoint(
            self.model.num_timesteps, Snapshot(state, buffer and buffer.get_state()), self.settings.keep
        )
        self.run.save_policy("last", policy)
        self.scores.save_best()
        now = time.perf_counter()
        self._due = now + max(self.settings.seconds or 0, (now - began) / CHECKPOINT_SHARE)
        log.debug("Checkpoint at %d env steps took %.2f s.", self._saved_at, now - began)

    def _restore(self, saved: Snapshot) -> None:
        lives_go_on = agents.restore(self.model, saved.state["model"], saved.replay)
        self._saved_at = self.model.num_timesteps
        self._due = time.perf_counter() + (self.settings.seconds or 0)
        log.info(
            "Resuming in episode %d, at %s env steps.",
            saved.state["scores"]["reported"] + 1,
            f"{self._saved_at:,}",
        )
        self.run.save_policy("last", agents.policy_state(self.model))
        self.scores.set_state(saved.state["scores"], lives_go_on)
        self.pacer.hold_until, self.pacer.credit = saved.state["pacer"]
        if saved.replay is None and self.scores.config.algo.off_policy:
            self.pacer.refill()
