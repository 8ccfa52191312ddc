"""``RunCallback`` is the one callback of a run. It calls everything else in the order written here."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from .. import agents
from ..agents.batched_values import BatchedValues
from ..agents.cloning import Cloning
from ..agents.signals.scene import signals_in
from ..agents.state import check_losses, count_transitions, replay_of, restore_randomness, scene_env
from ..config.schema import Config
from ..errors import Diverged, UserError
from ..runs.directory import Snapshot
from ..runs.writer import RunWriter
from ..scoring import Episode
from ..signals import StopRequest
from ..terminal import NOTICE
from ..tracking import Tracker
from ..wrappers import State
from .checkpoints import CheckpointTimer
from .company import Company
from .diagnostics import Diagnostics
from .evaluator import Evaluator
from .lessons import Lessons
from .scores import Scorekeeper
from .self_play import SelfPlay
from .solve import log_episode
from .step_cost import StepCost
from .update_schedule import UpdateSchedule
from .user import UserCallbacks

log = logging.getLogger("sb3_control")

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

    def join(self, company: Company, behavior: str) -> None:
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
        lives_go_on = bool(self.resume_from and self._load(self.resume_from))
        if self.on_loaded:
            self.on_loaded()
        if self.resume_from:
            self._restore(self.resume_from, lives_go_on)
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
        self.trackers.lives_ended(self.scores.board, self.model.num_timesteps)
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
            if self.watch and row.episode > board.easier and self.watch(row):
                self.scores.stop_requested = True

    def _on_rollout_end(self) -> None:
        last_kept = self._valid_policy["env_steps"] if self._valid_policy else 0
        if self.model.num_timesteps >= VALID_POLICY_GROWTH * last_kept:
            self._valid_policy = agents.policy_state(self.model)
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
                policy = policy if has_diverged else agents.policy_state(self.model)
            if policy and policy["env_steps"] > saved_at:
                self.run.save_policy("last", policy)
                log.warning("The last valid policy, of step %d, is kept as last.pt.", policy["env_steps"])
        except Exception as error:  # This error must not hide the first.
            log.warning("No checkpoint could be written at the error: %s", error)

    def _save(self, with_scene: bool = True) -> None:
        with self.timer.saving(self.model.num_timesteps):
            policy = agents.policy_state(self.model)
            measured = {"evaluator": self.evaluator.rows.get_state(), "vitals": self.diagnostics.get_state()}
            state = {
                "model": agents.snapshot(self.model, with_scene),
                "scores": self.scores.get_state() | measured,
                "pacer": self.updates.get_state(),
                "callbacks": self.users.get_state(),
                "self_play": self.self_play and self.self_play.get_state(),
                "lessons": self.lessons.numbers if self.lessons else {},
                "cloning": self.cloning and self.cloning.get_state(),
                "signals": self.signals and self.signals.get_learnt(),
                "wandb_id": self.run.meta.get("wandb_id"),
            }
            buffer = replay_of(self.model)
            snapshot = Snapshot(state, buffer.get_state() if buffer else None)
            self.run.save_checkpoint(self.model.num_timesteps, snapshot, self.timer.settings.keep)
            self.run.save_policy("last", policy)
            self.scores.save_best(policy)

    def _load(self, saved: Snapshot) -> bool:
        """Put the checkpoint into the model. Return whether the lives under way go on."""
        try:
            if self.signals and saved.state["signals"]:
                self.signals.set_learnt(saved.state["signals"])
            return agents.restore(self.model, saved.state["model"], saved.replay)
        except (LookupError, ValueError, TypeError, RuntimeError) as error:
            raise UserError(
                f"The checkpoint in {self.run.path} does not fit its config.yaml, or is another run's."
            ) from error

    def _restore(self, saved: Snapshot, lives_go_on: bool) -> None:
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
        policy = agents.policy_state(self.model)
        self.run.save_policy("last", policy)
        if self.self_play and saved.state["self_play"]:
            self.self_play.set_state(saved.state["self_play"])
        if self.cloning and saved.state["cloning"]:
            self.cloning.set_state(saved.state["cloning"])
        self.scores.set_state(scores, lives_go_on)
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
