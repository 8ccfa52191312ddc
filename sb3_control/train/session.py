"""Training sessions. A session is one uninterrupted part of a run; each resume starts another.

It opens the run directory, builds the model and the trainer, and records how the run ended.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from .. import envs, wrappers
from ..config import resources
from ..config.fields import flatten
from ..config.resolve import list_configs, rescale, set_options
from ..config.schema import Config, to_dict
from ..config.secrets import hash_references, mask_secrets
from ..diagnosis.rules import explain_divergence
from ..errors import Diverged, UserError
from ..evaluation.episodes import record_clip
from ..runs.directory import FORMAT_VERSION, Run, Snapshot
from ..runs.storage import Finding
from ..runs.writer import RunWriter, get_provenance
from ..scoring.episodes import Episode
from ..tracking.base import Curve, TensorBoard, Tracker
from ..tracking.console import Console
from ..tracking.wandb_client import resolve_mode
from ..tracking.wandb_run import UserWandbRun, WandbRun, get_user_run
from ..utils import files, terminal
from ..utils.signals import StopRequest
from ..utils.terminal import log
from ..wrappers import CannotRender, Scene
from .plan import Plan
from .source import Source, open_source

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

    from .trainer import Trainer


@dataclass(frozen=True)
class Hooks:
    """Functions through which a caller follows a run."""

    callback: object = None
    """User's callback, in any form that SB3's ``learn`` takes."""
    watch: Callable[[Episode], bool] | None = None
    """Called with each episode after the easier curriculum stages. Returns True to end the run."""
    on_begin: Callable[[], None] = lambda: None
    """Called once, when the run may write its files."""
    check_behaviors: Callable[[list[str]], None] = lambda _: None
    """Called with the names of the player's behaviors, and may raise to reject them."""


@contextlib.contextmanager
def open_session(
    plan: Plan,
    directory: str | Path,
    stop: StopRequest,
    hooks: Hooks,
    arguments: Sequence[str] | None,
    behavior: str | None = None,
) -> Iterator["Session"]:
    """Claim the run's directory, and on exit record in it how the run ended.

    :param behavior: name of the behavior, if it learns together with others
    """
    resolved = {"threads": resources.thread_count(plan.config), "resume": None, "trust": False}
    config = set_options(plan.config, resolved)
    if plan.resumed:
        plan.resumed.check_resumable()
        run = RunWriter(plan.resumed.path)
    else:
        meta = {"backend": config.env.backend, "variables": hash_references(to_dict(config))}
        run = RunWriter(directory, to_dict(config), get_provenance(arguments) | meta)
    with run, Console(config, run, behavior) as console:
        if not plan.resumed:
            console.start_log()
        session = Session(plan, config, run, console, stop, hooks, arguments)
        try:
            yield session
        except BaseException as error:
            stop.deferred = True
            if session.has_begun or not plan.resumed:
                session.finish(error)
            else:  # The resume failed before it began, so the run stays as it was.
                run.restore_player_logs(error)
            if isinstance(error, Diverged) and not behavior:
                raise Diverged(f"Training diverged: {error} {explain_divergence(config)}") from error
            raise
        session.finish(None)


@dataclass
class Session:
    """A run's directory, config and trackers while it trains."""

    plan: Plan
    config: Config
    run: RunWriter
    console: Console
    stop: StopRequest
    hooks: Hooks
    arguments: Sequence[str] | None
    checkpoint: Snapshot | None = None
    has_begun: bool = False
    """Whether the session has started to write the run's files."""
    wait_for_others: Callable[[], object] = lambda: None
    """Called before the first write of a resumed run."""
    make_trackers: Callable[[], list[Tracker]] = list
    """Creates further trackers, once the run has its files."""

    def __post_init__(self) -> None:
        self.started = time.perf_counter()
        self._make_trackers()

    def _make_trackers(self) -> None:
        # A search's trials and a scene's behaviors would mix their scores in the user's active W&B run.
        is_alone = not (self.hooks.watch or self.run.parent())
        uses_active_run = is_alone and self.config.wandb.mode != "disabled" and get_user_run()
        self.wandb = (UserWandbRun if uses_active_run else WandbRun)(self.config.wandb, self.run)
        optional: list[Tracker] = [TensorBoard(self.run)] if self.config.tensorboard else []
        self.trackers = [Curve(self.run), *optional, self.wandb, self.console]

    def prepare(self) -> None:
        """Load the user's callbacks and the checkpoint, so that they fail before an env is opened."""
        from ..callbacks.user import UserCallbacks

        self._user_callbacks = UserCallbacks(self.config.callbacks, self.hooks.callback, self.stop)
        self.checkpoint = self.run.load_checkpoint()

    @property
    def stage(self) -> int:
        """Index of the curriculum stage to start in."""
        return len(self.checkpoint.state.get("curriculum", ())) if self.checkpoint else 0

    @property
    def env_steps(self) -> int:
        """Env steps at which the session starts."""
        return int(self.checkpoint.state["model"]["attributes"]["num_timesteps"]) if self.checkpoint else 0

    def make_trainer(
        self, scene: Scene, behavior: str | None = None, shared_source: str | None = None
    ) -> "Trainer":
        """Build the model and its trainer.

        :param shared_source: ``init_from`` of all behaviors, from which each takes the policy of its name
        """
        from .trainer import Trainer

        resumed = self.run if self.checkpoint else None
        source, init_from = Source(), self.config.init_from
        if init_from and not resumed:
            source = open_source(self.config, self.run, behavior, is_shared=init_from == shared_source)
        count = self.run.meta.get("num_agents")
        if self.checkpoint and isinstance(count, int) and count not in (0, scene.num_agents):
            self.config = rescale(self.config, count, scene.num_agents, self.env_steps)
        self.config, model = _make_model(self.config, scene, resumed, source)
        if self.checkpoint and self.plan.saved:
            _log_inexact_resume(self.plan.saved, self.config, self.run, str(model.device))
        trainer = Trainer(model, self.config, self.run, self.trackers, self.stop, self._user_callbacks)
        trainer.watch = self.hooks.watch
        trainer.resume_from = self.checkpoint
        return trainer

    def learn(self, trainer: "Trainer", **meta: str) -> None:
        """Run the trainer. A resumed run writes no files until its checkpoint has loaded.

        :param meta: further entries for ``meta.json``
        """
        from stable_baselines3.common.logger import Logger

        model, run, env = trainer.model, self.run, self.config.env
        device = str(model.device)

        def begin() -> None:
            self.wait_for_others()
            self.console.config = self.config
            self.console.log_settings(model.n_envs, envs.time_limit(env), device)
            self.begin()
            run.update_meta(network=str(model.policy), num_agents=model.n_envs, device=device, **meta)
            # Put back what a resumed run's files may have lost.
            if self.checkpoint is None:
                run.write_scores([])
                if model.num_timesteps:  # It continues a run of mlagents-learn.
                    run.update_meta(first_step=model.num_timesteps)
            elif self.checkpoint.state.get("wandb_id") and "wandb_id" not in run.meta:
                run.update_meta(wandb_id=self.checkpoint.state["wandb_id"])
            self.checkpoint = None  # Its replay buffer is large.
            self.trackers[:0] = self.make_trackers()
            logger.output_formats += filter(None, [tracker.start_writer() for tracker in self.trackers])

        def on_resized(config: Config) -> None:
            self.config = config
            run.write_config(to_dict(config))
            run.update_meta(num_agents=model.n_envs)
            log.debug("The scene now has %d agents at once.", model.n_envs)

        with contextlib.closing(Logger(None, [])) as logger:
            model.set_logger(logger)
            trainer.on_loaded, trainer.on_resized = begin, on_resized
            if not self.checkpoint:
                begin()
            trainer.learn()

    def begin(self) -> None:
        """Start writing the run's files, and mark it as running."""
        config = self.config
        self.has_begun = True
        self.console.start_log()
        self.run.tidy()
        if not self.run.parent():
            self.hooks.on_begin()
        self.run.write_config(to_dict(config))
        self.run.summary["format_version"] = self.run.meta["format_version"] = FORMAT_VERSION
        labels = {"algo": config.algo.name, "env": config.env.name, "features": config.features}
        self.run.update_summary(status="running", error=None, backend=config.env.backend, **labels)

    def finish(self, error: BaseException | None) -> None:
        """Record how the run ended, and close the trackers. A run refused at the start is discarded."""
        began = self.has_begun or self.config.wandb.group or self.run.player_log_path.exists()
        if isinstance(error, UserError) and not began:
            self.console.close()
            self.run.discard()
            return
        _record_status(self.config, self.run, error)
        if error is None and self.wandb.active:
            _record_video(self.config, self.run)
        self._finish_trackers()

    def _finish_trackers(self) -> None:
        with contextlib.ExitStack() as stack:  # Each tracker finishes, even if an earlier one raises.
            for tracker in reversed(self.trackers):
                stack.callback(tracker.finish)

    def become_parent(self, config: Config, own_config: Config) -> None:
        """Turn a run with a single behavior into the parent of that behavior's run.

        :param config: the config of the parent
        :param own_config: the config of the behavior
        """
        self._finish_trackers()
        self.run.move_to_behavior(to_dict(own_config))
        self.run.write_config(to_dict(config))
        self.config, self.checkpoint, self.make_trackers = config, None, list
        self.started = time.perf_counter()
        self._make_trackers()


def check_before_run(config: Config) -> None:
    """Raise for a config that is sure to fail, before any file is written."""
    envs.check_scene(config.env)
    list_configs(config)  # Validates each behavior's config.
    if builtin := config.env.builtin:
        resources.check_memory(config, config.env.all_agents, *builtin.sizes)
    if config.tensorboard:
        terminal.require_extra("tensorboard", "tensorboard=true")
    resolve_mode(config.wandb)


def _make_model(
    config: Config, scene: Scene, resumed: Run | None, source: Source
) -> tuple[Config, "BaseAlgorithm"]:
    """Build the model, and return it with the config, completed from the env and the saved policy.

    :param resumed: run whose checkpoint will be loaded into the model
    """
    from ..agents.build import build_model, resolve_for_env, resolve_net_arch
    from ..agents.checkpoint import get_saved_spec, warm_start

    if source.checkpoint:
        from ..agents.mlagents_checkpoint import MlagentsCheckpoint

        theirs = MlagentsCheckpoint(source.checkpoint, scene.agent_spec)
        config = theirs.adapt(config)
    # A saved policy determines the layer widths and the order of the observations.
    saved = source.policy
    if resumed:
        with contextlib.suppress(UserError):  # A run can resume without last.pt.
            saved = resumed.policy("last")
    if config.algo.policy_kwargs.net_arch is None:
        config = resolve_net_arch(config, resumed.policy("last") if resumed and not saved else saved)
    if saved:
        with envs.as_user_errors(config.env):
            scene = wrappers.match_layout(scene, get_saved_spec(saved))
    config = _adjust_features(resolve_for_env(config, scene), scene)
    model = build_model(config, scene)
    if unsaved := wrappers.unsaved_attributes(scene):
        log.warning(
            "A checkpoint cannot hold %s. If that changes, give the wrapper get_state and set_state.",
            ", ".join(unsaved[:3]),
        )
    if source.checkpoint:
        theirs.load_into(model, with_step=source.is_continued)
    if source.model_zip:
        from .from_zip import load_into

        load_into(model, source.model_zip)
    if source.run and source.policy:
        warm_start(model, source.policy)
        if flatten(source.run.config()).get("env.wrappers") == to_dict(config)["env"]["wrappers"]:
            wrappers.set_wrapper_state(scene, source.policy["wrappers"])
    return config, model


def _adjust_features(config: Config, scene: Scene) -> Config:
    """Fall back to raw features if wrappers have changed the observation size."""
    builtin = config.env.builtin
    if builtin and config.features == "derived" and scene.agent_spec.frame_size != builtin.observation_size:
        log.warning("env.wrappers change the size of the observation, so this run has features=raw.")
        return set_options(config, {"features": "raw"})
    return config


def _log_inexact_resume(saved: Config, config: Config, run: Run, device: str) -> None:
    """Log any changes that keep a resumed run from continuing exactly."""
    before, now = flatten(to_dict(saved)), flatten(to_dict(config))
    differing = [key for key in ("threads", "env.overlap") if before.get(key, now[key]) != now[key]]
    if run.meta.get("device", device) != device:
        differing.append("device")
    if differing:
        log.info("With another value of %s, resuming may not be exact.", " and ".join(differing))
    for key, fingerprint in hash_references(to_dict(config)).items():
        if run.meta.get("variables", {}).get(key, fingerprint) != fingerprint:
            log.warning("The variable behind %s has changed, so resuming cannot be exact.", key)


def _record_status(config: Config, run: RunWriter, error: BaseException | None) -> None:
    """Write how the run ended into its summary."""
    if error is None:
        status = "solved" if run.summary["solved_episode"] else "finished"
    elif isinstance(error, KeyboardInterrupt):
        status = "interrupted"
    else:
        status = "diverged" if isinstance(error, Diverged) else "failed"
        log.debug("The run failed.", exc_info=error)
    if status == "diverged":
        finding = Finding("diverged", run.summary["episodes"] + 1, f"{error} {explain_divergence(config)}")
        run.summary["findings"] = [*run.summary.get("findings", ()), finding._asdict()]
    # After an error, a second one here (the disk is still full) must not hide the first.
    with contextlib.suppress(*([UserError] if error else [])):
        message = mask_secrets(str(error), to_dict(config)) if isinstance(error, Exception) else None
        run.update_summary(status=status, error=message)


def _record_video(config: Config, run: RunWriter) -> None:
    """Record a video of the best policy, in a second instance of the env."""
    if not (envs.is_safe_to_duplicate(config.env) if config.wandb.video == "auto" else config.wandb.video):
        return
    try:
        files.back_up_if_edited(run.video_path, files.ANY_CONTENT)
        record_clip(config, run.policy("best"), run.video_path)
    except Exception as error:  # A rendering error must not fail a finished run.
        is_expected = isinstance(error.__cause__, CannotRender) or isinstance(error, CannotRender)
        log.log(logging.INFO if is_expected else logging.WARNING, "No video of the best policy: %s", error)
