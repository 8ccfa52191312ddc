"""``RunCallback`` is the one callback of a run. It calls everything else in the order written here."""

import logging
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from .. import agents
from ..agents.cloning import Cloning
from ..agents.signals.scene import signals_in
from ..agents.state import check_losses, count_transitions, replay_of, restore_randomness, scene_env
from ..config.schema import Config
from ..errors import UserError
from ..runs.directory import Snapshot
from ..runs.writer import RunWriter
from ..scoring import Episode
from ..signals import StopRequest
from ..tracking import Tracker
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


class RunCallback(BaseCallback):
    """A run is saved between two rollouts, the one point at which SB3's state is whole.

    SB3 lets a callback stop at a step only, so a step that counts for nothing follows the last checkpoint.
    """

    watch: Callable[[Episode], bool] | None = None
    resume_from: Snapshot | None = None
    lessons: Lessons | None = None

    def __init__(
        self,
        model: BaseAlgorithm,
        config: Config,
        run: RunWriter,
        trackers: Tracker,
        stop: StopRequest,
        users: UserCallbacks,
        started: float,
        self_play: SelfPlay | None = None,
    ) -> None:
        super().__init__()
        self.run = run
        self.trackers = trackers
        self.stop = stop
        self.users = users
        self.env = scene_env(model)
        self.self_play = self_play
        self.scores = Scorekeeper(model, config, run, started, self_play)
        self.evaluator = Evaluator(config, run, self.scores)
        self.diagnostics = Diagnostics(model, config, run, self.scores.board)
        self.cost = StepCost(self.env, config, run)
        self.updates = UpdateSchedule(model, config, self.scores.board, self.cost)
        self.cloning = Cloning(model, config) if config.imitation.demos and config.imitation.cloning else None
        self.signals = signals_in(self.env.scene)
        self.timer = CheckpointTimer(config.checkpoint)
        self._overrun = 0
        self._final_steps: int | None = None
        """The run's last checkpoint has so many env steps. Once this is set, nothing counts any more."""

    def join(self, company: Company, behavior: str) -> None:
        self.behavior = behavior
        self.evaluator.company = company.policies
        self.lessons = self.scores.lessons = company.lessons
        if self.lessons:
            self.lessons.set_state(self.resume_from.state["lessons"] if self.resume_from else {})
            self.lessons.send(self.env.scene)

    @property
    def _is_ending(self) -> bool:
        return self.scores.finished or self.stop.signum is not None

    def _init_callback(self) -> None:
        self.users.init_callback(self.model)

    def update_child_locals(self, locals_: dict[str, Any]) -> None:
        self.users.update_locals(locals_)

    def _on_training_start(self) -> None:
        if self.resume_from:
            self._restore(self.resume_from)
        self.users.on_training_start(self.locals, self.globals)

    def _on_rollout_start(self) -> None:
        self.updates.before_rollout()
        if self.resume_from:
            restore_randomness(self.model, self.resume_from.state["model"])
            self.resume_from = None
        self.stop.deferred = True
        check_losses(self.model)
        if self.cloning:  # This completes the algorithm's update, so no policy is saved between the two.
            self.cloning.update()
        is_ending = self._is_ending
        if self.timer.is_due(self.model.num_timesteps, at_once=is_ending):
            self._save()
        if is_ending:
            self._close()
            return
        self.users.on_rollout_start()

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
        if self._overrun > MAX_OVERRUN:  # A resume will repeat this rollout from the last checkpoint.
            self.run.save_policy("last", agents.policy_state(self.model))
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

    def rescue(self) -> None:
        """Save within a rollout, if the scene has failed. A resumed run then starts new lives."""
        if self.timer.saved_at in (None, self.scores.model.num_timesteps):
            return
        if not self.env.is_stepping:  # An update or a callback may have left the state half changed.
            return
        try:
            self._save(with_scene=False)
        except Exception as error:  # This error must not hide the scene's.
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
            self.scores.save_best()

    def _restore(self, saved: Snapshot) -> None:
        try:
            if self.signals and saved.state["signals"]:
                self.signals.set_learnt(saved.state["signals"])
            lives_go_on = agents.restore(self.model, saved.state["model"], saved.replay)
        except (LookupError, ValueError, TypeError, RuntimeError) as error:
            raise UserError(
                f"The checkpoint in {self.run.path} does not fit its config.yaml, or is another run's."
            ) from error
        env_steps, scores = self.model.num_timesteps, saved.state["scores"]
        self.timer.restart(env_steps)
        log.info("Resuming in episode %d, at %s env steps.", scores["reported"] + 1, f"{env_steps:,}")
        if saved.state["model"]["scene"] is None:
            log.info(
                "The checkpoint has no state of the scene, so resuming cannot be exact: lives start anew."
            )
        self.run.keep_policies_unlike(
            {"last": env_steps, "best": scores["best"] and scores["best"]["env_steps"]}
        )
        self.run.save_policy("last", agents.policy_state(self.model))
        if self.self_play and saved.state["self_play"]:
            self.self_play.set_state(saved.state["self_play"])
        if self.cloning and saved.state["cloning"]:
            self.cloning.set_state(saved.state["cloning"])
        self.scores.set_state(scores, lives_go_on)
        if scores["evaluator"]:
            self.evaluator.rows.set_state(scores["evaluator"])
        if scores["vitals"]:
            self.diagnostics.set_state(scores["vitals"], scores["reported"])
        self._report_episodes()
        self.updates.set_state(saved.state["pacer"])
        self.users.set_state(saved.state["callbacks"])
        if saved.replay is None and replay_of(self.model):
            self.updates.refill()
