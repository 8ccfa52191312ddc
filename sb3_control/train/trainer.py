"""The training loop of a run: save if due, collect a rollout, update."""

import contextlib
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stable_baselines3.common.callbacks import BaseCallback

from .. import wrappers
from ..agents import checkpoint
from ..callbacks.monitoring import Diagnostics, Evaluator, StepCost
from ..callbacks.schedules import UpdateSchedule
from ..callbacks.scores import Scorekeeper
from ..callbacks.solve import log_episode
from ..callbacks.user import UserCallbacks
from ..config.fields import Tree
from ..config.resolve import rescale
from ..config.schema import Config, to_dict
from ..config.secrets import mask_secrets
from ..config.validation import rollout_problems
from ..errors import Diverged, Interrupted, UserError, plural, refuse
from ..runs.directory import Snapshot
from ..runs.writer import RunWriter
from ..scoring.episodes import Episode
from ..tracking import messages
from ..tracking.base import Tracker
from ..utils.signals import StopRequest
from ..utils.terminal import NOTICE, log

if TYPE_CHECKING:
    from ..agents.imitation import Cloning
    from ..callbacks.curriculum import Curriculum, LessonFollower
    from ..callbacks.self_play import SelfPlay


MAX_OVERRUN = 2048
"""Maximum number of steps that a finished run waits for its rollout to end."""
VALID_POLICY_GROWTH = 1.02
"""Growth factor of the env steps at which the policy is copied again, as a backup in case of a failure."""
CHECKPOINT_SHARE = 0.04
"""Maximum fraction of a run's time spent on checkpoints. Beyond it, they are written less often."""


class _Finished(Exception):
    """Exception that ends a ``learn`` with a loop of its own."""


class Trainer(BaseCallback):
    """Trainer that runs a model until its run ends.

    ``_loop`` is the training loop. The trainer is also the callback of SB3's ``collect_rollouts``, through
    which it scores each step. Checkpoints are written where SB3's state is consistent: between two rollouts,
    and between the steps of our own on-policy rollouts.
    """

    model: Any
    watch: Callable[[Episode], bool] | None = None
    """Called with each episode after the easier curriculum stages. Returns True to end the run."""
    resume_from: Snapshot | None = None
    on_loaded: Callable[[], None]
    """Called once the checkpoint is known to fit. Until then, a resume writes no file."""
    on_resized: Callable[[Config], None]
    """Called with the rescaled config after the env has got more agents."""
    must_leave: Callable[[], bool] = staticmethod(lambda: False)
    """Returns True to end ``learn`` with a checkpoint, although the run is not over."""

    # The optional parts are imported only by a run that has them.
    curriculum: "Curriculum | None" = None
    cloning: "Cloning | None" = None
    self_play: "SelfPlay | None" = None
    lessons: "LessonFollower | None" = None

    def __init__(
        self,
        model: Any,
        config: Config,
        run: RunWriter,
        trackers: list[Tracker],
        stop: StopRequest,
        user_callbacks: UserCallbacks,
    ) -> None:
        super().__init__()
        self.model = model
        self.config = config
        self.run = run
        self.trackers = trackers
        self.stop = stop
        self.user_callbacks = user_callbacks
        self.env = checkpoint.get_scene_env(model)
        self.scores = Scorekeeper(model, config, run)
        self.evaluator = Evaluator(config, run, self.scores)
        self.diagnostics = Diagnostics(model, config, run, self.scores.board)
        self.step_cost = StepCost(self.env, config)
        self.schedule = UpdateSchedule(model, config, self.scores.board)
        if config.env.curriculum:
            from ..callbacks.curriculum import Curriculum

            self.curriculum = Curriculum(config.env.curriculum, self.scores)
        if config.imitation.demos and config.imitation.cloning:
            from ..agents.imitation import Cloning

            self.cloning = Cloning(model, config)
        self._saved_at: int | None = None
        """Env steps of the latest checkpoint."""
        self._save_time = 0.0
        self._overrun = 0
        """Steps taken since the run should have ended."""
        self._valid_policy: Tree | None = None
        self._gsde_state: Tree | None = None
        """Resumed state that was saved after SB3 had drawn gSDE's noise for the coming rollout."""
        self._is_in_loop = self._is_paused = self._has_grown = self._has_seen_groups = False

    def _loop(self, callback: BaseCallback, learn_locals: Tree) -> None:
        model, self._is_in_loop = self.model, True
        callback.on_training_start(learn_locals, globals())

        while self._begin_iteration():
            if self.config.algo.off_policy:
                rollout = model.collect_rollouts(
                    model.env,
                    callback=callback,
                    train_freq=model.train_freq,
                    replay_buffer=model.replay_buffer,
                    action_noise=model.action_noise,
                    learning_starts=model.learning_starts,
                    log_interval=None,
                )
                if not rollout.continue_training:
                    break
                if gradient_steps := self.schedule.gradient_steps(rollout.episode_timesteps):
                    model.train(gradient_steps=gradient_steps, batch_size=model.batch_size)
                if self._is_overfull:
                    self._grow()
            else:
                if not model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps):
                    if self._is_paused or not self._is_collecting:
                        break
                    self._grow()
                    continue
                model._update_current_progress_remaining(model.num_timesteps, model._total_timesteps)
                if self.schedule.is_update_due():
                    model.train()
            self._finish_update()

        callback.on_training_end()

    def _begin_iteration(self) -> bool:
        """Write a checkpoint if one is due. Return False if the run is over."""
        self.stop.deferred = True  # From here on, a signal waits for the next checkpoint.
        self.schedule.before_rollout(is_continued=self._is_collecting)
        is_over = (self._is_ending and not self._is_collecting) or self.must_leave()
        self._save_if_due(force=is_over)
        return not is_over

    def _between_steps(self) -> bool:
        """Write a checkpoint within an on-policy rollout if one is due. Return False to stop there."""
        max_overrun = 0 if self.config.is_from_trainer_file else MAX_OVERRUN  # max_steps is exact there.
        self._is_paused = self.stop.signum is not None or self._overrun > max_overrun or self.must_leave()
        self._save_if_due(force=self._is_paused)
        return not (self._is_paused or self._is_overfull)

    @property
    def _is_overfull(self) -> bool:
        """Whether agents of a Unity scene wait for slots."""
        return self.env.scene.needed_agents > self.env.num_envs

    def _grow(self) -> None:
        """Give the model as many slots as the scene needs."""
        from ..agents.resize import resize_model

        model, count = self.model, self.env.scene.needed_agents
        before, self.config = self.config, rescale(self.config, model.n_envs, count, model.num_timesteps)
        refuse(rollout_problems(self.config, count))
        resize_model(
            model, count, {name: new for name, new in self.config.algo if new != getattr(before.algo, name)}
        )
        self._has_grown = self._is_collecting
        self.on_resized(self.config)

    def _finish_update(self) -> None:
        checkpoint.check_losses(self.model)
        if self.cloning:
            self.cloning.update()

    @property
    def _is_ending(self) -> bool:
        return self.scores.finished or self.stop.signum is not None

    @property
    def _is_collecting(self) -> bool:
        """Whether an on-policy rollout that can be resumed is in progress."""
        return getattr(self.model, "rollout", None) is not None

    def learn(self) -> None:
        """Run the loop by way of the model's ``learn``. After an error, save what can be saved."""
        model = self.model
        model.training_loop = self._loop
        if hasattr(model, "between_steps"):
            model.between_steps = self._between_steps
        try:
            # Only callbacks and SB3's own schedules read this budget. The loop decides when the run ends.
            model.learn(self.config.max_env_steps or sys.maxsize, self, log_interval=None)
        except _Finished:
            self.on_training_end()
        except FloatingPointError as error:
            self._rescue(has_diverged=True)
            raise Diverged("The policy's actions are no longer finite.") from error
        except wrappers.EditorStopped:
            self._rescue()
            raise Interrupted from None
        except wrappers.SceneError as error:
            self._rescue()
            is_lost = isinstance(error, wrappers.PlayerLost | wrappers.WorkerLost)
            hint = f" Continue: {messages.get_resume_command(self.config, self.run.path)}" if is_lost else ""
            raise UserError(f"{mask_secrets(str(error), to_dict(self.config))}{hint}") from error
        except Exception as error:
            self._rescue(has_diverged=isinstance(error, Diverged))
            raise
        except KeyboardInterrupt:
            # A second Ctrl-C, for a player that hangs.
            if self.env.is_stepping and self.config.env.backend == "Unity":
                self._rescue()
            raise
        finally:
            model.training_loop = None
            if self.stop.deferred and self._saved_at is not None:
                self.run.summary |= self.scores.summary()
        if self.stop.signum and (self._is_paused or not self.scores.finished):
            raise Interrupted(self.stop.signum)
        self.scores.board.sampler.check_mostly_valid()

    def _init_callback(self) -> None:
        self.user_callbacks.init_callback(self.model)

    def update_child_locals(self, locals_: Tree) -> None:
        self.user_callbacks.update_locals(locals_)

    def _on_training_start(self) -> None:
        saved, self.resume_from = self.resume_from, None  # Its replay buffer is large.
        if saved:
            self._restore(saved)
        self.user_callbacks.on_training_start(self.locals, self.globals)
        if saved:
            checkpoint.restore_rng(self.model, saved.state["model"])
            self._gsde_state = saved.state["model"] if saved.state["has_gsde_noise"] else None
        self.scores.start_clock()

    def _on_rollout_start(self) -> None:
        if self._gsde_state:  # SB3 has just drawn gSDE's noise, which the checkpoint held already.
            checkpoint.restore_rng(self.model, self._gsde_state)
            self._gsde_state = None
        if not self._is_in_loop:  # The algorithm's learn() has a loop of its own, as MaskablePPO's does.
            self._finish_update()
            if not self._begin_iteration():
                raise _Finished
        if not self._has_grown:  # Else this is the same rollout as before.
            self.user_callbacks.on_rollout_start()
        self._has_grown = False

    def _on_step(self) -> bool:
        step = self.env.last_step
        checkpoint.count_transitions(self.model, step)
        if self.model.colored_noise:
            self.model.colored_noise.count(step.raw_reward)
        if step.groups is not None and not self._has_seen_groups:
            self._has_seen_groups = True
            if self.config.algo.info.name != "poca":
                log.log(NOTICE, messages.suggest_poca(self.config))
        self.step_cost.record()
        self.diagnostics.record(self.locals, step)
        if self.self_play:
            self.self_play.record(step)
        if self.scores.record(step):
            self._on_episode_end()
        if self.lessons:
            self.lessons.on_step(step)
        for tracker in self.trackers:
            tracker.step(step)

        self._overrun += self._is_ending
        if self._overrun > MAX_OVERRUN and not self._is_collecting:  # SB3's own rollouts cannot be resumed.
            self._save(with_scene=False)
            return False
        if not self.user_callbacks.on_step():
            self.scores.stop_requested = True
        return True

    def _on_episode_end(self) -> None:
        episode = self.scores.board.episodes[-1]
        self.scores.update_best()
        self.evaluator.measure(episode)
        self.diagnostics.measure(episode)
        self._report_episodes()
        for tracker in self.trackers:
            tracker.on_agents_done(self.scores.board, self.model.num_timesteps)
        if self.curriculum:
            self.curriculum.on_episode_end()
        if self.self_play:
            self.self_play.on_episode_end()

    def _report_episodes(self) -> None:
        """Log the new episodes. Those that end after the budget, in the last rollout, wait for a resume."""
        board = self.scores.board
        parts = self.curriculum, self.self_play, self.lessons, checkpoint.get_intrinsic_rewards(self.model)
        for row in board.episodes[self.scores.reported : self.scores.limit]:
            extra = {key: value for part in parts if part for key, value in part.metrics(row.episode).items()}
            metrics = self.scores.report(row, extra)
            for tracker in self.trackers:
                tracker.episode(row, board)
            metrics |= self.evaluator.report(row.episode)
            metrics |= self.diagnostics.report(row.episode)
            self.scores.save_best()
            self.run.update_summary(**self.scores.summary())
            log_episode(self.logger, board, row, metrics | self.scores.fault_metrics())
            if self.watch and row.episode > board.curriculum_episodes and self.watch(row):
                self.scores.stop_requested = True

    def _on_rollout_end(self) -> None:
        last_copied = self._valid_policy["env_steps"] if self._valid_policy else 0
        if self.model.num_timesteps >= VALID_POLICY_GROWTH * last_copied:
            self._valid_policy = checkpoint.policy_state(self.model)
        self.schedule.after_rollout(self.locals)
        self.user_callbacks.on_rollout_end()

    def _on_training_end(self) -> None:
        if not self._is_in_loop:  # The algorithm's own loop may have reached max_env_steps.
            self._save_if_due(force=True)
        if self.self_play:
            self.self_play.close()
        self.diagnostics.close()
        self.schedule.close()
        self.scores.save_best()
        self.user_callbacks.on_training_end()

    @property
    def _components(self) -> Tree:
        """Parts of a checkpoint besides the model, by key. Each has ``get_state`` and ``set_state``."""
        components = {
            "self_play": self.self_play,
            "cloning": self.cloning,
            "curriculum": self.curriculum,
            "lessons": self.lessons,
            "scores": self.scores,
            "evaluation": self.evaluator.rows,
            "diagnostics": self.diagnostics,
            "schedule": self.schedule,
            "callbacks": self.user_callbacks,
        }
        return {name: component for name, component in components.items() if component}

    def _save_if_due(self, force: bool) -> None:
        settings, env_steps, saved_at = self.config.checkpoint, self.model.num_timesteps, self._saved_at
        if env_steps == saved_at:
            return
        period = settings.steps
        by_steps = saved_at is None or (period and env_steps // period > saved_at // period)
        if force or by_steps or (settings.seconds and time.perf_counter() >= self._save_time):
            self._save()

    def _save(self, with_scene: bool = True) -> None:
        """Write a checkpoint, and the last and best policies. ``with_scene`` includes the env's state."""
        start, env_steps = time.perf_counter(), self.model.num_timesteps
        policy, buffer = checkpoint.policy_state(self.model), checkpoint.get_replay_buffer(self.model)
        state = {name: component.get_state() for name, component in self._components.items()}
        state["model"] = checkpoint.snapshot(self.model, with_scene)
        state["has_gsde_noise"] = not self._is_in_loop
        state["wandb_id"] = self.run.meta.get("wandb_id")
        saved = Snapshot(state, buffer.get_state() if buffer else None)
        self.run.save_checkpoint(env_steps, saved, self.config.checkpoint.keep)
        self.run.save_policy("last", policy)
        self.scores.save_best(policy)
        seconds = time.perf_counter() - start
        self._restart_timer(seconds)
        log.debug("Checkpoint at %d env steps took %.2f s.", env_steps, seconds)

    def _restart_timer(self, seconds_taken: float = 0.0) -> None:
        self._saved_at = self.model.num_timesteps
        period = max(self.config.checkpoint.seconds or 0, seconds_taken / CHECKPOINT_SHARE)
        self._save_time = time.perf_counter() + period

    def _restore(self, saved: Snapshot) -> None:
        """Load a checkpoint, and bring the run's files back in line with it."""
        try:
            episodes_continue = checkpoint.restore(self.model, saved.state["model"], saved.replay)
        except (LookupError, ValueError, TypeError, RuntimeError) as error:
            raise UserError(
                f"The checkpoint in {self.run.path} does not fit its config.yaml, or is another run's."
            ) from error
        self.on_loaded()
        self._restart_timer()
        env_steps, scores = self.model.num_timesteps, saved.state["scores"]
        log.log(NOTICE, "Resuming in episode %d, at %s env steps.", scores["reported"] + 1, f"{env_steps:,}")
        if len(saved.state["model"]["vec_env"]["returns"]) != self.model.n_envs:
            log.info("The run goes on with %s, whose episodes restart.", plural(self.model.n_envs, "agent"))
        elif saved.state["model"]["scene"] is None:
            log.info("The checkpoint has no state of the env, so resuming cannot be exact: episodes restart.")

        # Policies that are newer than the checkpoint are backed up before they are replaced.
        best_steps = scores["best"] and scores["best"]["env_steps"]
        self.run.back_up_other_policies({"last": [env_steps], "best": [env_steps, best_steps]})
        policy = checkpoint.policy_state(self.model)
        self.run.save_policy("last", policy)
        for name, component in self._components.items():
            if saved.state.get(name):
                component.set_state(saved.state[name])
        if not episodes_continue:
            self.scores.drop_unfinished()
        self.scores.save_best(policy)
        if saved.state.get("diagnostics"):
            self.diagnostics.report(scores["reported"])
        self._report_episodes()
        if saved.replay is None and self.config.algo.off_policy:
            self.schedule.wait_for_refill()

    def _rescue(self, has_diverged: bool = False) -> None:
        """Save what can be saved after an error: a checkpoint if the env failed, and else the policy."""
        saved_at = self._saved_at
        if saved_at is None or saved_at == self.model.num_timesteps:
            return
        try:
            if self.env.is_stepping and not has_diverged:
                return self._save(with_scene=False)
            # An update or a callback may have left the rest of the state half changed.
            policy = self._valid_policy
            with contextlib.suppress(Diverged):
                policy = policy if has_diverged else checkpoint.policy_state(self.model)
            if policy and policy["env_steps"] > saved_at:
                self.run.save_policy("last", policy)
                log.warning("The last valid policy, of step %d, is kept as last.pt.", policy["env_steps"])
        except Exception as error:  # This error must not hide the first.
            log.warning("No checkpoint could be written at the error: %s", error)
