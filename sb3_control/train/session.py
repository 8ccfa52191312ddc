"""A session is one stretch of training, from its plan to its summary."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .. import scenes, wrappers
from ..config import resources
from ..config.resolve import changed
from ..config.schema import Config, plain
from ..config.secrets import fingerprints, without_secrets
from ..errors import Diverged, Interrupted, UserError
from ..runs.directory import Snapshot
from ..runs.provenance import provenance
from ..runs.writer import RunWriter
from ..scoring import Episode
from ..signals import StopRequest, stop_requests
from ..terminal import say
from ..tracking import Console, WandbRun, hints
from ..tracking.base import Tracker, Trackers
from ..tracking.curve import Curve
from ..tracking.tensorboard import TensorBoard
from . import ending, preparation
from .plan import Plan

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

    from ..callbacks.run import RunCallback

_one_at_a_time = threading.RLock()
"""Runs in several threads take turns, since SB3 draws from the process's global generators."""


def train(
    plan: Plan,
    directory: str | Path,
    *,
    watch: Callable[[Episode], bool] | None = None,
    callback: object = None,
    arguments: Sequence[str] | None = None,
) -> Path:
    """Train into ``directory``, or go on with a resumed run in its own. Return the run's directory.

    :param watch: sees each episode of the task itself, and returns True to end the run
    :param callback: the user's, in any form that SB3's ``learn`` takes
    :param arguments: those that started the run, by default the command line's
    """
    if plan.resumed and (reason := plan.reason_to_skip()):
        say(reason)
        return plan.resumed.path
    settled = {"threads": resources.thread_count(plan.config), "resume": None, "trust": False}
    config = changed(plan.config, settled)
    preparation.check_ahead(config)
    with (
        _one_at_a_time,
        stop_requests() as stop,
        _open_run(plan, config, directory, arguments) as run,
        Console(config, run) as console,
    ):
        session = Session(plan, config, run, console, stop)
        try:
            session.learn(watch, callback)
        except BaseException as error:
            stop.deferred = True
            if session.wandb.started or not plan.resumed:  # Otherwise the run is as it was.
                session.conclude(error)
            if isinstance(error, Diverged):
                raise Diverged(f"Training diverged: {error} {ending.DIVERGENCE_ADVICE}") from error
            raise
        session.conclude(None)
        if stop.signum:  # The signal came too late for this run, but a sweep must not go on.
            raise Interrupted(stop.signum)
    return run.path


def _open_run(
    plan: Plan, config: Config, directory: str | Path, arguments: Sequence[str] | None
) -> RunWriter:
    if plan.resumed:
        plan.resumed.check_resumable()
        return RunWriter(plan.resumed.path)
    meta = {**provenance(arguments), "backend": config.env.backend, "variables": fingerprints(plain(config))}
    return RunWriter(directory, plain(config), meta)


class Session:
    def __init__(
        self, plan: Plan, config: Config, run: RunWriter, console: Console, stop: StopRequest
    ) -> None:
        self.plan = plan
        self.config = config
        self.run = run
        self.console = console
        self.stop = stop
        self.started = time.perf_counter()
        self.wandb = WandbRun(config.wandb, run)
        optional: list[Tracker] = [TensorBoard(run)] if config.tensorboard else []
        self.trackers = Trackers([Curve(run, config.env.solve_score), *optional, self.wandb, console])

    def learn(self, watch: Callable[[Episode], bool] | None, callback: object) -> None:
        # These load torch, which a mistake in the config need not wait for.
        from stable_baselines3.common.logger import Logger

        from .. import agents
        from ..callbacks.run import RunCallback
        from ..callbacks.user import UserCallbacks

        agents.check_algorithm(self.config)
        users = UserCallbacks(self.config.callbacks, callback, self.stop)
        checkpoint = self.run.load_checkpoint()
        with (
            agents.torch_settings(resources.thread_count(self.config), self.config.seed),
            self._open_scene(checkpoint) as scene,
        ):
            self.config, model = preparation.first_model(self.config, scene, self.run if checkpoint else None)
            if checkpoint and self.plan.saved:
                preparation.tell_changes(self.plan.saved, self.config, self.run, str(model.device))
            self._announce(model, scene)
            self._mend(checkpoint)
            with contextlib.closing(Logger(None, self.trackers.start_writers())) as logger:
                model.set_logger(logger)
                ours = RunCallback(
                    model, self.config, self.run, self.trackers, self.stop, users, self.started
                )
                ours.watch = watch
                ours.resume_from = checkpoint
                del checkpoint  # Its replay buffer is large.
                self._drive(model, ours)

    def _open_scene(self, checkpoint: Snapshot | None) -> wrappers.Scene:
        config = self.config
        stage = len(checkpoint.state["scores"]["curriculum"]) if checkpoint else 0
        return scenes.open_scene(
            config.env, config.seed, self.run.player_log_path, apart=config.algo.off_policy, stage=stage
        )

    def _announce(self, model: "BaseAlgorithm", scene: wrappers.Scene) -> None:
        config, run = self.config, self.run
        self.console.config = config
        self.console.introduce(scene.num_agents, scenes.life_steps(config.env), str(model.device))
        run.write_config(plain(config))
        labels = {"algo": config.algo.name, "env": config.env.name, "features": config.features}
        run.update_summary(status="running", error=None, backend=config.env.backend, **labels)
        run.update_meta(network=str(model.policy), num_agents=scene.num_agents, device=str(model.device))

    def _mend(self, checkpoint: Snapshot | None) -> None:
        """Put back what a resumed run's files may have lost."""
        if checkpoint is None:
            self.run.write_scores([])
        elif checkpoint.state["wandb_id"] and "wandb_id" not in self.run.meta:
            self.run.update_meta(wandb_id=checkpoint.state["wandb_id"])

    def _drive(self, model: "BaseAlgorithm", callback: "RunCallback") -> None:
        try:
            # SB3's budget is unbounded, so that nothing in the first episodes depends on ours.
            model.learn(sys.maxsize, callback, log_interval=None)  # type: ignore[arg-type]
        except FloatingPointError as error:
            raise Diverged("The policy's actions are no longer finite.") from error
        except wrappers.EditorStopped:
            callback.rescue()
            raise Interrupted from None
        except wrappers.SceneError as error:
            callback.rescue()
            lost = isinstance(error, wrappers.PlayerLost)
            hint = f" Continue: {hints.to_resume(self.config, self.run.path)}" if lost else ""
            raise UserError(f"{without_secrets(str(error), plain(self.config))}{hint}") from error
        except Exception:
            callback.rescue()
            raise
        finally:
            if self.stop.deferred:
                self.run.summary |= callback.scores.figures()
        if self.stop.signum and not callback.scores.finished:
            raise Interrupted(self.stop.signum)
        callback.scores.board.lives.check_sound()

    def conclude(self, error: BaseException | None) -> None:
        began = self.wandb.started or self.config.wandb.group or self.run.player_log_path.exists()
        if isinstance(error, UserError) and not began:
            self.console.close()
            self.run.discard()
            return
        ending.record(self.config, self.run, error)
        if error is None and self.wandb.active:
            ending.film(self.config, self.run)
        self.trackers.finish()
