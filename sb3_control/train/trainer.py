"""``RunCallback`` is the one callback of a run. It calls everything else in the order written here."""

import contextlib
import logging
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback

from ..agents.checkpoint import (
    check_losses,
    count_transitions,
    policy_state,
    replay_of,
    restore,
    restore_randomness,
    scene_env,
    snapshot,
)
from ..agents.imitation import Cloning
from ..agents.intrinsic import signals_in
from ..agents.on_policy import BatchedValues
from ..callbacks.curriculum import Lessons
from ..callbacks.monitoring import Diagnostics, Evaluator, StepCost
from ..callbacks.schedules import UpdateSchedule
from ..callbacks.scores import Scorekeeper
from ..callbacks.self_play import SelfPlay
from ..callbacks.solve import log_episode
from ..config.code import bound
from ..config.fields import Code
from ..config.schema import Checkpoint, Config
from ..errors import Diverged, UserError
from ..runs.directory import Snapshot
from ..runs.writer import RunWriter
from ..scoring.episodes import Episode
from ..tracking.base import Tracker
from ..utils.signals import StopRequest
from ..utils.terminal import NOTICE
from ..wrappers import State
from .behaviors import MultiAgentContext

log = logging.getLogger("sb3_control")


# MERGED: This module decides when a checkpoint is due.

CHECKPOINT_SHARE = 0.04
"""The period grows so that writing takes at most this share of a run's time."""


class CheckpointTimer:
    def __init__(self, settings: Checkpoint) -> None:
        self.settings = settings
        self.saved_at: int | None = None
        """The latest checkpoint has so many env steps."""
        self._due = 0.0

    def is_due(self, env_steps: int, at_once: bool) -> bool:
        if self.saved_at is None:
            return True
        if env_steps == self.saved_at:
            return False
        if at_once or (self.settings.seconds is not None and time.perf_counter() >= self._due):
            return True
        period = self.settings.steps
        return period is not None and env_steps // period > self.saved_at // period

    def restart(self, env_steps: int, seconds_taken: float = 0.0) -> None:
        self.saved_at = env_steps
        self._due = time.perf_counter() + max(self.settings.seconds or 0, seconds_taken / CHECKPOINT_SHARE)

    @contextlib.contextmanager
    def saving(self, env_steps: int) -> Iterator[None]:
        began = time.perf_counter()
        yield
        seconds = time.perf_counter() - began
        self.restart(env_steps, seconds)
        log.debug("Checkpoint at %d env steps took %.2f s.", env_steps, seconds)


# MERGED: A run calls the user's own callbacks through this module.


def _instances(named: Sequence[Code], given: object) -> list[BaseCallback]:
    """Return those that the config names, and then ``given``, in any form that SB3's ``learn`` takes."""
    callbacks: list[object] = []
    for code in named:
        make = bound(code, "callbacks")
        try:
            callbacks.append(make())
        except TypeError as error:
            raise UserError(f"The callback {code.target} refuses its arguments: {error}") from error
    if given is not None:
        callbacks += given if isinstance(given, list | tuple) else [given]
    return list(map(_as_callback, callbacks))


def _as_callback(callback: object) -> BaseCallback:
    if isinstance(callback, BaseCallback):
        return callback
    if callable(callback) and not isinstance(callback, type):
        return ConvertCallback(callback)
    raise UserError(f"A callback must be an instance of SB3's BaseCallback, not {callback!r:.60}.")


class UserCallbacks(CallbackList):
    """One that returns False ends the run, and sees no more steps; we complete the rollout for a checkpoint.

    A callback with ``get_state`` and ``set_state`` is saved and restored with the run.
    """

    def __init__(self, named: Sequence[Code], given: object, stop: StopRequest) -> None:
        super().__init__(_instances(named, given))
        self.stop = stop
        self._left = False

    def _init_callback(self) -> None:
        super()._init_callback()
        if isinstance(self.model, BatchedValues):
            self.model.shows_values = bool(self.callbacks)

    def _on_rollout_start(self) -> None:
        self._forward(super()._on_rollout_start)

    def _on_step(self) -> bool:
        if not self._forward(super()._on_step):
            self._left = True
            return False
        return True

    def _on_rollout_end(self) -> None:
        self._forward(super()._on_rollout_end)

    def _forward(self, event: Callable[[], object]) -> object:
        try:
            return event() if self.callbacks and not self._left else True
        except KeyboardInterrupt:  # If the callback raises it, it counts as a first Ctrl-C.
            if self.stop.signum is not None:
                raise
            self._left = True
            self.stop.handle(signal.SIGINT, None)
            return True

    def _by_name(self) -> dict[str, BaseCallback]:
        return {
            f"{index}:{type(callback).__name__}": callback for index, callback in enumerate(self.callbacks)
        }

    def get_state(self) -> State:
        return {
            name: {"calls": each.n_calls, "own": each.get_state() if hasattr(each, "get_state") else None}
            for name, each in self._by_name().items()
        }

    def set_state(self, state: State) -> None:
        for name, callback in self._by_name().items():
            if name in state:
                callback.n_calls = state[name]["calls"]
                if state[name]["own"] is not None and hasattr(callback, "set_state"):
                    callback.set_state(state[name]["own"])


# MERGED: ``RunCallback`` is the one callback of a run. It calls everything else in the order written her

MAX_OVERRUN = 2048
"""A finished run waits for its rollout to end for at most so many steps of the scene."""
VALID_POLICY_GROWTH = 1.02
"""A copy of the policy is kept for the case of a failure, whenever the steps have grown by this factor."""


class RunCallback(BaseCallback):
    """A run is saved where SB3's state is whole: between two rollouts, and between the steps of our own.

    SB3 lets a callback stop at a step only, so a step that counts for nothing follows the last checkpoint.
    """

    watch: Callable[[Episode], bool] | None = None
    resume_from: Snapshot | None = None
    on_loaded: Callable[[], None] | None = None
    """Called once the checkpoint is known to fit. Until then, a resume writes no file."""
    lessons: Lessons | None = None
    is_paused = False
    """Whether training has ended within a rollout."""

    def __init__(
        self,
        model: BaseAlgorithm,
        config: Config,
        run: RunWriter,
        trackers: Tracker,
        stop: StopRequest,
        users: UserCallbacks,
        self_play: SelfPlay | None = None,
    ) -> None:
        super().__init__()
        self.run = run
        self.trackers = trackers
        self.stop = stop
        self.users = users
        self.env = scene_env(model)
        self.self_play = self_play
        self.scores = Scorekeeper(model, config, run, self_play)
        self.evaluator = Evaluator(config, run, self.scores)
        self.diagnostics = Diagnostics(model, config, run, self.scores.board)
        self.cost = StepCost(self.env, config)
        self.updates = UpdateSchedule(model, config, self.scores.board)
        self.cloning = Cloning(model, config) if config.imitation.demos and config.imitation.cloning else None
        self.signals = signals_in(self.env.scene)
        self.timer = CheckpointTimer(config.checkpoint)
        self._overrun = 0
        self._most_overrun = 0 if config.is_from_trainer_file else MAX_OVERRUN  # max_steps is exact there.
        self._valid_policy: State | None = None
        self._final_steps: int | None = None
        """The run's last checkpoint has so many env steps. Once this is set, nothing counts any more."""

    def join(self, company: MultiAgentContext, behavior: str) -> None:
        self.behavior = behavior
        self.evaluator.company = company.policies
        self.lessons = self.scores.lessons = company.lessons
        if self.lessons:
            self.lessons.send(self.env.scene)

    @property
    def _is_ending(self) -> bool:
        return self.scores.finished or self.stop.signum is not None

    def _init_callback(self) -> None:
        self.users.init_callback(self.model)
        if isinstance(self.model, BatchedValues):
            self.model.between_steps = self._between_steps

    def update_child_locals(self, locals_: dict[str, Any]) -> None:
        self.users.update_locals(locals_)

    def _on_training_start(self) -> None:
        episodes_continue = bool(self.resume_from and self._load(self.resume_from))
        if self.on_loaded:
            self.on_loaded()
        if self.resume_from:
            self._restore(self.resume_from, episodes_continue)
        self.users.on_training_start(self.locals, self.globals)
        self.scores.start_clock()

    @property
    def _is_collecting(self) -> bool:
        return isinstance(self.model, BatchedValues) and self.model.is_collecting

    def _on_rollout_start(self) -> None:
        is_continued = self._is_collecting
        self.updates.before_rollout(is_continued)
        if self.resume_from:
            restore_randomness(self.model, self.resume_from.state["model"])
            self.resume_from = None
        self.stop.deferred = True
        check_losses(self.model)
        # This completes the algorithm's update, so no policy is saved between the two.
        if self.cloning and not is_continued:
            self.cloning.update()
        is_ending = self._is_ending and not is_continued
        if self.timer.is_due(self.model.num_timesteps, at_once=is_ending):
            self._save()
        if is_ending:
            self._close()
            return
        self.users.on_rollout_start()

    def _between_steps(self) -> bool:
        if self._final_steps is not None:
            return False
        self.is_paused = self.stop.signum is not None or self._overrun > self._most_overrun
        if self.timer.is_due(self.model.num_timesteps, at_once=self.is_paused):
            self._save()
        if self.is_paused:
            self._close()
        return not self.is_paused

    def _on_step(self) -> bool:
        if self._final_steps is not None:
            return False
        step = self.env.last_step
        count_transitions(self.model, step)
        if colored := getattr(self.model, "colored", None):
            colored.count(step.own_reward)
        self.cost.record()
        self.diagnostics.record(self.locals, step)
        if self.self_play:
            self.self_play.record(step)
        if self.scores.record(step):
            self._on_episode_end()
        if self.lessons:
            self.lessons.record(self.behavior, self.env.scene, step, self.model.num_timesteps)
            self.scores.follow_lessons()
        self.trackers.step(step)
        if self._is_ending:
            self._overrun += 1
        if self._overrun > MAX_OVERRUN and not self._is_collecting:  # SB3's own rollouts cannot go on.
            self._save(with_scene=False)
            self._close()
            return False
        if not self.users.on_step():
            self.scores.stop_requested = True
        return True

    def _on_episode_end(self) -> None:
        row = self.scores.board.episodes[-1]
        self.scores.consider_best()
        self.evaluator.measure(row)
        self.diagnostics.measure(row)
        self._report_episodes()
        self.trackers.on_agents_done(self.scores.board, self.model.num_timesteps)
        self.scores.review_curriculum()
        if self.self_play:
            self.self_play.end_episode()

    def _report_episodes(self) -> None:
        """The steps that complete a run's last rollout may end more episodes. A resumed run reports those."""
        board = self.scores.board
        for row in board.episodes[self.scores.reported : self.scores.limit]:
            numbers = self.scores.report(row)
            self.trackers.episode(row, board)
            numbers |= self.evaluator.report(row.episode)
            numbers |= self.diagnostics.report(row.episode)
            self.scores.save_best()
            self.run.update_summary(**self.scores.figures())
            log_episode(self.logger, board, row, numbers | self.scores.faults())
            if self.watch and row.episode > board.curriculum_episodes and self.watch(row):
                self.scores.stop_requested = True

    def _on_rollout_end(self) -> None:
        last_kept = self._valid_policy["env_steps"] if self._valid_policy else 0
        if self.model.num_timesteps >= VALID_POLICY_GROWTH * last_kept:
            self._valid_policy = policy_state(self.model)
        self.updates.after_rollout(self.locals)
        self.users.on_rollout_end()
        self.updates.hand_over()

    def _on_training_end(self) -> None:
        if self.self_play:
            self.self_play.close()
        self.diagnostics.close()
        self.updates.close()
        if self._final_steps is not None:
            self.model.num_timesteps = self._final_steps
        self.scores.save_best()
        self.users.on_training_end()

    def _close(self) -> None:
        self._final_steps = self.model.num_timesteps
        self.updates.close()

    def rescue(self, has_diverged: bool = False) -> None:
        """Save what can be saved after an error: a checkpoint if the env failed, and else the policy."""
        saved_at = self.timer.saved_at
        if saved_at is None or saved_at == self.model.num_timesteps:
            return
        try:
            if self.env.is_stepping and not has_diverged:
                return self._save(with_scene=False)
            # An update or a callback may have left the rest of the state half changed.
            policy = self._valid_policy
            with contextlib.suppress(Diverged):
                policy = policy if has_diverged else policy_state(self.model)
            if policy and policy["env_steps"] > saved_at:
                self.run.save_policy("last", policy)
                log.warning("The last valid policy, of step %d, is kept as last.pt.", policy["env_steps"])
        except Exception as error:  # This error must not hide the first.
            log.warning("No checkpoint could be written at the error: %s", error)

    def _save(self, with_scene: bool = True) -> None:
        with self.timer.saving(self.model.num_timesteps):
            policy = policy_state(self.model)
            measured = {"evaluator": self.evaluator.rows.get_state(), "vitals": self.diagnostics.get_state()}
            state = {
                "model": snapshot(self.model, with_scene),
                "scores": self.scores.get_state() | measured,
                "pacer": self.updates.get_state(),
                "callbacks": self.users.get_state(),
                "self_play": self.self_play and self.self_play.get_state(),
                "lessons": self.lessons.numbers if self.lessons else {},
                "cloning": self.cloning and self.cloning.get_state(),
                "signals": self.signals and self.signals.get_learned(),
                "wandb_id": self.run.meta.get("wandb_id"),
            }
            buffer = replay_of(self.model)
            saved = Snapshot(state, buffer.get_state() if buffer else None)
            self.run.save_checkpoint(self.model.num_timesteps, saved, self.timer.settings.keep)
            self.run.save_policy("last", policy)
            self.scores.save_best(policy)

    def _load(self, saved: Snapshot) -> bool:
        """Put the checkpoint into the model. Return whether the lives under way go on."""
        try:
            if self.signals and saved.state["signals"]:
                self.signals.set_learned(saved.state["signals"])
            return restore(self.model, saved.state["model"], saved.replay)
        except (LookupError, ValueError, TypeError, RuntimeError) as error:
            raise UserError(
                f"The checkpoint in {self.run.path} does not fit its config.yaml, or is another run's."
            ) from error

    def _restore(self, saved: Snapshot, episodes_continue: bool) -> None:
        env_steps, scores = self.model.num_timesteps, saved.state["scores"]
        self.timer.restart(env_steps)
        log.log(NOTICE, "Resuming in episode %d, at %s env steps.", scores["reported"] + 1, f"{env_steps:,}")
        if saved.state["model"]["scene"] is None:
            log.info(
                "The checkpoint has no state of the scene, so resuming cannot be exact: lives start anew."
            )
        self.run.keep_policies_unlike(
            {"last": [env_steps], "best": [env_steps, scores["best"] and scores["best"]["env_steps"]]}
        )
        policy = policy_state(self.model)
        self.run.save_policy("last", policy)
        if self.self_play and saved.state["self_play"]:
            self.self_play.set_state(saved.state["self_play"])
        if self.cloning and saved.state["cloning"]:
            self.cloning.set_state(saved.state["cloning"])
        self.scores.set_state(scores, episodes_continue)
        self.scores.save_best(policy)
        if scores["evaluator"]:
            self.evaluator.rows.set_state(scores["evaluator"])
        if scores["vitals"]:
            self.diagnostics.set_state(scores["vitals"], scores["reported"])
        self._report_episodes()
        self.updates.set_state(saved.state["pacer"])
        self.users.set_state(saved.state["callbacks"])
        if saved.replay is None and replay_of(self.model):
            self.updates.refill()
