"""One training run, from its config to its summary."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from .. import scenes, wrappers
from ..config import resources
from ..config.resolve import changed
from ..config.schema import Config, plain
from ..config.secrets import fingerprints, without_secrets
from ..config.tree import Tree
from ..errors import Diverged, Interrupted, UserError
from ..runs.directory import Snapshot
from ..runs.provenance import provenance
from ..runs.writer import RunWriter
from ..scoring import Episode
from ..signals import StopRequest, stop_requests
from ..tracking import Console, WandbRun, hints
from ..tracking.base import Tracker, Trackers
from ..tracking.curve import Curve
from ..tracking.tensorboard import TensorBoard
from . import ending, preparation

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.callbacks import BaseCallback

Watcher = Callable[[Episode], bool]
_turn = threading.RLock()
"""Runs in several threads take turns, since SB3 draws from the process's global generators."""


def train(
    config: Config,
    directory: str | Path,
    resume: bool = False,
    watch: Watcher | None = None,
    callback: object = None,
    arguments: Sequence[str] | None = None,
) -> Tree:
    """Train into a new run directory, or go on with the run in it. Return the summary."""
    config = changed(config, {"threads": resources.thread_count(config), "resume": None, "trust": False})
    preparation.check_ahead(config)
    meta = {**provenance(arguments), "backend": config.env.backend, "variables": fingerprints(plain(config))}
    with (
        _turn,
        stop_requests() as stop,
        RunWriter(directory) if resume else RunWriter(directory, plain(config), meta) as run,
        Console(config, run) as console,
    ):
        session = _Session(config, run, console, WandbRun(config.wandb, run), stop, watch, callback)
        try:
            session.learn()
        except BaseException as error:
            stop.deferred = True
            if session.wandb.started or not resume:  # else the run is as it was
                session.conclude(error)
            if isinstance(error, Diverged):
                raise Diverged(f"Training diverged: {error} {ending.DIVERGENCE_ADVICE}") from error
            raise
        session.conclude(None)
        if stop.signum:  # it came too late for this run, but a sweep must not go on
            raise Interrupted(stop.signum)
        return run.summary


@dataclass
class _Session:
    config: Config
    run: RunWriter
    console: Console
    wandb: WandbRun
    stop: StopRequest
    watch: Watcher | None
    callback: object
    started: float = field(default_factory=time.perf_counter)

    @property
    def trackers(self) -> Trackers:
        optional: list[Tracker] = [TensorBoard(self.run)] if self.config.tensorboard else []
        return Trackers([Curve(self.run, self.config.env.solve_score), *optional, self.wandb, self.console])

    def learn(self) -> None:
        # These load torch, which a mistake in the config need not wait for.
        from stable_baselines3.common.logger import Logger

        from .. import agents
        from ..callbacks.guests import user_callbacks

        agents.check_algorithm(self.config)
        guests = user_callbacks(self.config.callbacks, self.callback)
        checkpoint = self.run.load_checkpoint()
        with (
            agents.torch_settings(resources.thread_count(self.config), self.config.seed),
            self._open_scene(checkpoint) as scene,
        ):
            self.config, model = preparation.first_model(self.config, scene, self.run if checkpoint else None)
            if checkpoint:
                preparation.tell_changes(self.config, self.run, str(model.device))
            self._announce(model, scene)
            self._mend(checkpoint)
            with contextlib.closing(Logger(None, self.trackers.start_writers())) as logger:
                model.set_logger(logger)
                callbacks = self._callbacks(guests, checkpoint)
                del checkpoint  # its replay buffer is large
                self._drive(model, callbacks)

    def _open_scene(self, checkpoint: Snapshot | None) -> wrappers.Scene:
        config = self.config
        stage = len(checkpoint.state["scores"].get("curriculum", ())) if checkpoint else 0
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
        """What a resumed run's files may have lost."""
        if checkpoint is None:
            self.run.write_scores([])
        elif checkpoint.state.get("wandb_id") and "wandb_id" not in self.run.meta:
            self.run.update_meta(wandb_id=checkpoint.state["wandb_id"])

    def _callbacks(self, users: list["BaseCallback"], checkpoint: Snapshot | None) -> list["BaseCallback"]:
        from ..callbacks.checkpoints import Checkpointer
        from ..callbacks.evaluator import Evaluator
        from ..callbacks.guests import Guests
        from ..callbacks.pacer import Pacer
        from ..callbacks.scores import Scorekeeper
        from ..callbacks.turnout import Turnout
        from ..callbacks.vitals import Vitals

        self.scores = Scorekeeper(self.config, self.run, self.trackers, self.started, self.watch)
        self.scores.examiners = {
            "evaluator": Evaluator(self.scores, self.run.evaluation_table),
            "vitals": Vitals(self.scores, self.run.metric_table),
        }
        pacer, guests = Pacer(self.config, self.scores), Guests(users, self.scores, self.stop)
        self.checkpointer = Checkpointer(self.scores, pacer, self.stop, checkpoint, guests)
        if self.config.env.backend != "Unity":
            return [self.scores, pacer, self.checkpointer, guests]
        return [Turnout(), self.scores, pacer, self.checkpointer, guests, pacer.overlap]

    def _drive(self, model: "BaseAlgorithm", callbacks: list["BaseCallback"]) -> None:
        try:
            # SB3's budget is unbounded, so that nothing in the first episodes depends on ours.
            model.learn(sys.maxsize, callbacks, log_interval=None)  # type: ignore[arg-type]
        except FloatingPointError as error:
            raise Diverged("The policy's actions are no longer finite.") from error
        except wrappers.EditorStopped:
            self.checkpointer.rescue()
            raise Interrupted from None
        except wrappers.SceneError as error:
            self.checkpointer.rescue()
            lost = isinstance(error, wrappers.PlayerLost)
            hint = f" Continue: {hints.to_resume(self.config, self.run.path)}" if lost else ""
            raise UserError(f"{without_secrets(str(error), plain(self.config))}{hint}") from error
        except Exception:
            self.checkpointer.rescue()
            raise
        finally:
            if self.stop.deferred:
                self.run.summary |= self.scores.figures()
        if self.stop.signum and not self.scores.finished:
            raise Interrupted(self.stop.signum)
        self.scores.board.lives.check_sound()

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
