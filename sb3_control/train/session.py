"""A session is one stretch of training, from its plan to its summary."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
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
from ..signals import StopRequest
from ..tracking import Console, WandbRun, hints
from ..tracking.base import Tracker, Trackers
from ..tracking.curve import Curve
from ..tracking.tensorboard import TensorBoard
from ..tracking.wandb_run import UsersWandbRun, users_run
from . import ending, preparation
from .plan import Plan

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

    from ..callbacks.company import Company
    from ..callbacks.run import RunCallback


@dataclass(frozen=True)
class Hooks:
    """These let a caller follow a run."""

    callback: object = None
    """This is the user's, in any form that SB3's ``learn`` takes."""
    watch: Callable[[Episode], bool] | None = None
    """This sees each episode of the task itself, and returns True to end the run."""
    on_begin: Callable[[], None] = lambda: None
    """Called once, when the run may write its files."""
    check_behaviors: Callable[[list[str]], None] = lambda _: None
    """This may refuse the behaviours that the player turns out to have."""


@contextlib.contextmanager
def open_session(
    plan: Plan,
    directory: str | Path,
    stop: StopRequest,
    hooks: Hooks,
    arguments: Sequence[str] | None,
    behavior: str | None = None,
) -> Iterator["Session"]:
    """Claim the run's directory, and write into it how the block has ended.

    :param behavior: its name, if it learns together with others
    """
    settled = {"threads": resources.thread_count(plan.config), "resume": None, "trust": False}
    config = changed(plan.config, settled)
    with _open_run(plan, config, directory, arguments) as run, Console(config, run, behavior) as console:
        if not plan.resumed:
            console.start_log()
        session = Session(plan, config, run, console, stop, hooks, arguments)
        try:
            yield session
        except BaseException as error:
            stop.deferred = True
            if session.has_begun or not plan.resumed:
                session.conclude(error)
            else:  # The run stays as it was.
                run.restore_player_logs(error)
            if isinstance(error, Diverged) and not behavior:
                raise Diverged(f"Training diverged: {error} {ending.DIVERGENCE_ADVICE}") from error
            raise
        session.conclude(None)


def _open_run(
    plan: Plan, config: Config, directory: str | Path, arguments: Sequence[str] | None
) -> RunWriter:
    if plan.resumed:
        plan.resumed.check_resumable()
        return RunWriter(plan.resumed.path)
    meta = {**provenance(arguments), "backend": config.env.backend, "variables": fingerprints(plain(config))}
    return RunWriter(directory, plain(config), meta)


@dataclass
class Session:
    plan: Plan
    config: Config
    run: RunWriter
    console: Console
    stop: StopRequest
    hooks: Hooks
    arguments: Sequence[str] | None
    checkpoint: Snapshot | None = None
    has_begun: bool = False

    def __post_init__(self) -> None:
        self.started = time.perf_counter()
        # A search's trials and a scene's behaviors would mix their scores in one run.
        is_alone = not (self.hooks.watch or self.run.parent())
        is_users = is_alone and self.config.wandb.mode != "disabled" and users_run()
        self.wandb = (UsersWandbRun if is_users else WandbRun)(self.config.wandb, self.run)
        optional: list[Tracker] = [TensorBoard(self.run)] if self.config.tensorboard else []
        self.curve = Curve(self.run, self.config.env.solve_score)
        self.trackers = Trackers([self.curve, *optional, self.wandb, self.console])

    def prepare(self) -> None:
        """Do what may fail before a scene is opened."""
        from ..callbacks.user import UserCallbacks

        self._users = UserCallbacks(self.config.callbacks, self.hooks.callback, self.stop)
        self.checkpoint = self.run.load_checkpoint()

    @property
    def stage(self) -> int:
        """The curriculum begins here."""
        return len(self.checkpoint.state["scores"]["curriculum"]) if self.checkpoint else 0

    def learn(self, scene: wrappers.Scene, company: "Company", behavior: str | None = None) -> None:
        from stable_baselines3.common.logger import Logger

        from ..callbacks.run import RunCallback
        from ..callbacks.self_play import SelfPlay
        from ..policy.loaders.sb3_model import model_policy

        run, checkpoint = self.run, self.checkpoint
        self.config, model = preparation.first_model(
            self.config, scene, run if checkpoint else None, behavior, company.config.init_from
        )
        config = self.config
        if checkpoint and self.plan.saved:
            preparation.tell_changes(self.plan.saved, config, run, str(model.device))
        self_play = None
        if behavior:
            company.join(behavior, model_policy(model))
            self_play = SelfPlay(model, config, company.league, behavior) if config.selfplay.enabled else None
        ours = RunCallback(model, config, run, self.trackers, self.stop, self._users, self_play)
        ours.watch = self.hooks.watch
        ours.resume_from = checkpoint
        if behavior:
            ours.join(company, behavior)
        del checkpoint

        def begin() -> None:
            if self.plan.resumed and company.pause:  # The others must have loaded theirs too.
                company.pause()
            self._announce(model, scene, behavior)
            self._mend(self.checkpoint)
            self.checkpoint = None  # Its replay buffer is large.
            if behavior and config.is_from_trainer_file:
                from ..trainer_file.trackers import trackers_for

                lessons = company.lessons.numbers if company.lessons else {}
                own = trackers_for(model, config, run, behavior, lessons)
                self.trackers.members = [*own, *self.trackers.members]
            logger.output_formats += self.trackers.start_writers()

        with contextlib.closing(Logger(None, [])) as logger:
            model.set_logger(logger)
            if self.checkpoint:
                ours.on_loaded = begin
            else:
                begin()
            self._drive(model, ours)

    def begin(self) -> None:
        config = self.config
        self.has_begun = True
        self.console.start_log()
        self.run.tidy()
        if not self.run.parent():
            self.hooks.on_begin()
        self.run.write_config(plain(config))
        labels = {"algo": config.algo.name, "env": config.env.name, "features": config.features}
        self.run.update_summary(status="running", error=None, backend=config.env.backend, **labels)

    def _announce(self, model: "BaseAlgorithm", scene: wrappers.Scene, behavior: str | None) -> None:
        self.console.config = self.config
        self.curve.threshold = self.config.env.solve_score
        self.console.introduce(scene.num_agents, scenes.life_steps(self.config.env), str(model.device))
        self.begin()
        self.run.update_meta(network=str(model.policy), num_agents=scene.num_agents, device=str(model.device))
        if behavior:
            self.run.update_meta(behavior=behavior)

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
            callback.rescue(has_diverged=True)
            raise Diverged("The policy's actions are no longer finite.") from error
        except wrappers.EditorStopped:
            callback.rescue()
            raise Interrupted from None
        except wrappers.SceneError as error:
            callback.rescue()
            lost = isinstance(error, wrappers.PlayerLost | wrappers.WorkerLost)
            hint = f" Continue: {hints.to_resume(self.config, self.run.path)}" if lost else ""
            raise UserError(f"{without_secrets(str(error), plain(self.config))}{hint}") from error
        except Exception as error:
            callback.rescue(has_diverged=isinstance(error, Diverged))
            raise
        except KeyboardInterrupt:
            if (
                callback.env.is_stepping and self.config.env.backend == "Unity"
            ):  # It was a second, for a player that hangs.
                callback.rescue()
            raise
        finally:
            if self.stop.deferred and callback.timer.saved_at is not None:
                self.run.summary |= callback.scores.figures()
        if self.stop.signum and (callback.is_paused or not callback.scores.finished):
            raise Interrupted(self.stop.signum)
        callback.scores.board.lives.check_sound()

    def conclude(self, error: BaseException | None) -> None:
        began = self.has_begun or self.config.wandb.group or self.run.player_log_path.exists()
        if isinstance(error, UserError) and not began:
            self.console.close()
            self.run.discard()
            return
        ending.record(self.config, self.run, error)
        if error is None and self.wandb.active:
            ending.film(self.config, self.run)
        self.trackers.finish()
