"""A session is one stretch of training, from its plan to its summary."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from .. import envs, wrappers
from ..config import resources
from ..config.fields import Tree, flatten
from ..config.resolve import all_configs, changed
from ..config.schema import Config, plain
from ..config.secrets import fingerprints, without_secrets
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

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

    from .trainer import Trainer

# MERGED: This module says what a run leaves behind when it ends.

DIVERGENCE_ADVICE = (
    "The last good checkpoint is kept. Start from it with init_from= and a lower algo.learning_rate, "
    "or try a smaller reward_scale, normalize.obs=true or gradient clipping."
)


def _record_status(config: Config, run: RunWriter, error: BaseException | None) -> None:
    """Write into the summary how the run ended."""
    if error is None:
        status = "solved" if run.summary["solved_episode"] else "finished"
    elif isinstance(error, KeyboardInterrupt):
        status = "interrupted"
    else:
        status = "diverged" if isinstance(error, Diverged) else "failed"
        log.debug("The run failed.", exc_info=error)
    if status == "diverged":
        finding = Finding("diverged", run.summary["episodes"] + 1, f"{error} {DIVERGENCE_ADVICE}")
        run.summary["findings"] = [*run.summary.get("findings", ()), finding._asdict()]
    # After an error, a second one here (the disk is still full) must not hide the first.
    with contextlib.suppress(*([UserError] if error else [])):
        message = without_secrets(str(error), plain(config)) if isinstance(error, Exception) else None
        run.update_summary(status=status, error=message)


def _record_video(config: Config, run: RunWriter) -> None:
    """The clip is played on a copy of the task."""
    if not (envs.minds_no_copy(config.env) if config.wandb.video == "auto" else config.wandb.video):
        return
    try:
        files.back_up_if_edited(run.video_path, files.ANY_CONTENT)
        record_clip(config, run.policy("best"), run.video_path)
    except Exception as error:  # A renderer's fault must not spoil a finished run.
        is_usual = isinstance(error.__cause__, CannotRender) or isinstance(error, CannotRender)
        log.log(logging.INFO if is_usual else logging.WARNING, "No video of the best policy: %s", error)


# MERGED: This module does all that comes before a run's first step.


def check_ahead(config: Config) -> None:
    """Refuse what is sure to fail, before any file is written."""
    envs.check_scene(config.env)
    all_configs(config)
    if task := config.env.builtin:
        resources.check_memory(config, config.env.all_agents, *task.sizes)
    if config.tensorboard:
        terminal.require_extra("tensorboard", "tensorboard=true")
    resolve_mode(config.wandb)


def first_model(
    config: Config, scene: Scene, resumed: Run | None, behavior: str | None, shared_source: str | None
) -> tuple[Config, "BaseAlgorithm"]:
    """Return the model, and the config with what only the scene and the algorithm could settle.

    :param shared_source: the ``init_from`` of all behaviors, of which each takes the policy of its name
    """
    from ..agents.build import build_model, with_scale, with_widths
    from ..agents.checkpoint import spec_of, start_from

    source = Run(config.init_from) if config.init_from and not resumed else None
    if source and (config.init_from == shared_source or source.behaviors()):
        source = _source(source, config, behavior)
    first = source.policy(config.init_checkpoint) if source else None
    known = first
    if resumed:
        with contextlib.suppress(UserError):  # A run can resume without last.pt.
            known = resumed.policy("last")
    if config.algo.policy_kwargs.net_arch is None:
        config = with_widths(config, resumed.policy("last") if resumed and not known else known)
    if known:
        scene = _in_order_of(scene, spec_of(known))
    config = _with_usable_features(with_scale(config, scene), scene)
    model = build_model(config, scene)
    if unsaved := wrappers.unsaved_attributes(scene):
        log.warning(
            "A checkpoint cannot hold %s. If that changes, give the wrapper get_state and set_state.",
            ", ".join(unsaved[:3]),
        )
    if source and first:
        start_from(model, first)
        if flatten(source.config()).get("env.wrappers") == plain(config)["env"]["wrappers"]:
            wrappers.set_wrapper_state(scene, first["wrappers"])
    return config, model


def _source(run: Run, config: Config, behavior: str | None) -> Run | None:
    """Each behaviour starts from the policy of its name. One that learns alone takes any."""
    name, paths = (behavior or "").partition("?")[0], run.behaviors()
    known = list(paths) or [str(run.meta.get("behavior", name)).partition("?")[0]]
    if name in known or not (paths or config.env.behavior):
        return Run(paths[name]) if paths else run
    if not paths and run.checked_config().env.behavior == config.env.behavior:
        return run
    log.warning("%s has learnt %s only, so %s starts from new weights.", run.path, " and ".join(known), name)
    return None


def _in_order_of(scene: Scene, known: wrappers.AgentSpec) -> Scene:
    try:
        return wrappers.in_order_of(scene, known)
    except wrappers.SceneError as error:
        raise UserError(str(error)) from error


def _with_usable_features(config: Config, scene: Scene) -> Config:
    task = config.env.builtin
    if task and config.features == "derived" and scene.agent_spec.frame_size != task.observation_size:
        log.warning("env.wrappers change the size of the observation, so this run has features=raw.")
        return changed(config, {"features": "raw"})
    return config


def tell_changes(saved: Config, config: Config, run: Run, device: str) -> None:
    """Say what keeps a resumed run from going on exactly as it would have."""
    before, now = flatten(plain(saved)), flatten(plain(config))
    differing = [key for key in ("threads", "env.overlap") if before.get(key, now[key]) != now[key]]
    if run.meta.get("device", device) != device:
        differing.append("device")
    if differing:
        log.info("With another value of %s, resuming may not be exact.", " and ".join(differing))
    for key, fingerprint in fingerprints(plain(config)).items():
        if run.meta.get("variables", {}).get(key, fingerprint) != fingerprint:
            log.warning("The variable behind %s has changed, so resuming cannot be exact.", key)


# MERGED: A session is one stretch of training, from its plan to its summary.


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
    if plan.resumed:
        plan.resumed.check_resumable()
        run = RunWriter(plan.resumed.path)
    else:
        meta = {"backend": config.env.backend, "variables": fingerprints(plain(config))}
        run = RunWriter(directory, plain(config), get_provenance(arguments) | meta)
    with run, Console(config, run, behavior) as console:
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
                raise Diverged(f"Training diverged: {error} {DIVERGENCE_ADVICE}") from error
            raise
        session.conclude(None)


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
        is_users = is_alone and self.config.wandb.mode != "disabled" and get_user_run()
        self.wandb = (UserWandbRun if is_users else WandbRun)(self.config.wandb, self.run)
        optional: list[Tracker] = [TensorBoard(self.run)] if self.config.tensorboard else []
        self.curve = Curve(self.run, self.config.env.solve_score)
        self.trackers = [self.curve, *optional, self.wandb, self.console]

    def prepare(self) -> None:
        """Do what may fail before a scene is opened."""
        from ..callbacks.user import UserCallbacks

        self._users = UserCallbacks(self.config.callbacks, self.hooks.callback, self.stop)
        self.checkpoint = self.run.load_checkpoint()

    @property
    def stage(self) -> int:
        """The curriculum begins here."""
        return len(self.checkpoint.state.get("curriculum", ())) if self.checkpoint else 0

    def make_trainer(
        self, scene: Scene, behavior: str | None = None, shared_source: str | None = None
    ) -> "Trainer":
        """Build the model and its trainer. ``first_model`` describes the last two parameters."""
        from .trainer import Trainer

        resumed = self.run if self.checkpoint else None
        source = shared_source if behavior else self.config.init_from
        self.config, model = first_model(self.config, scene, resumed, behavior, source)
        if self.checkpoint and self.plan.saved:
            tell_changes(self.plan.saved, self.config, self.run, str(model.device))
        trainer = Trainer(model, self.config, self.run, self.trackers, self.stop, self._users)
        trainer.watch = self.hooks.watch
        trainer.resume_from = self.checkpoint
        return trainer

    def learn(self, trainer: "Trainer", before_begin: Callable[[], Tree] = dict) -> None:
        """Train. A resumed run begins to write its files only once its checkpoint has loaded.

        :param before_begin: called at that moment; it returns further entries for ``meta.json``
        """
        from stable_baselines3.common.logger import Logger

        model, run, env = trainer.model, self.run, self.config.env
        device = str(model.device)

        def begin() -> None:
            meta = before_begin()
            self.console.config = self.config
            self.curve.threshold = env.solve_score
            self.console.log_settings(model.n_envs, envs.time_limit(env), device)
            self.begin()
            run.update_meta(network=str(model.policy), num_agents=model.n_envs, device=device, **meta)
            # Put back what a resumed run's files may have lost.
            if self.checkpoint is None:
                run.write_scores([])
            elif self.checkpoint.state.get("wandb_id") and "wandb_id" not in run.meta:
                run.update_meta(wandb_id=self.checkpoint.state["wandb_id"])
            self.checkpoint = None  # Its replay buffer is large.
            logger.output_formats += filter(None, [tracker.start_writer() for tracker in self.trackers])

        with contextlib.closing(Logger(None, [])) as logger:
            model.set_logger(logger)
            trainer.on_loaded = begin
            if not self.checkpoint:
                begin()
            trainer.learn()

    def begin(self) -> None:
        config = self.config
        self.has_begun = True
        self.console.start_log()
        self.run.tidy()
        if not self.run.parent():
            self.hooks.on_begin()
        self.run.write_config(plain(config))
        self.run.summary["format_version"] = self.run.meta["format_version"] = FORMAT_VERSION
        labels = {"algo": config.algo.name, "env": config.env.name, "features": config.features}
        self.run.update_summary(status="running", error=None, backend=config.env.backend, **labels)

    def conclude(self, error: BaseException | None) -> None:
        began = self.has_begun or self.config.wandb.group or self.run.player_log_path.exists()
        if isinstance(error, UserError) and not began:
            self.console.close()
            self.run.discard()
            return
        _record_status(self.config, self.run, error)
        if error is None and self.wandb.active:
            _record_video(self.config, self.run)
        with contextlib.ExitStack() as stack:  # Each tracker finishes, even if an earlier one raises.
            for tracker in reversed(self.trackers):
                stack.callback(tracker.finish)
