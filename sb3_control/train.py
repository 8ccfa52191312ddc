"""One training run, from its config to its summary."""

import contextlib
import importlib.util
import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING

from . import scenes, sizing
from .config import changed, plain
from .errors import Diverged, Interrupted, UserError
from .options import Tree
from .provenance import provenance
from .runs import Run, RunWriter
from .schema import Config
from .signals import StopRequest, stop_requests
from .tracking import Console, WandbRun, plot_curve

if TYPE_CHECKING:
    from .callbacks import Watcher

log = logging.getLogger("sb3_control")

_ADVICE = (
    "The last good checkpoint is kept. Start from it with init_from= and a lower algo.learning_rate, "
    "or try a smaller reward_scale, normalize.obs=true or gradient clipping."
)


def train(
    config: Config, directory: str | Path, resume: bool = False, watch: "Watcher | None" = None
) -> Tree:
    """Train into a new run directory, or go on with the run in it. Return the summary."""
    started = time.perf_counter()
    config = changed(config, {"threads": sizing.thread_count(config), "resume": None})
    _check_ahead(config)
    meta = {**provenance(), "backend": config.env.backend}
    with (
        stop_requests() as stop,
        RunWriter(directory) if resume else RunWriter(directory, plain(config), meta) as run,
        Console(config, run) as console,
    ):
        tracker = WandbRun(config.wandb, run)
        try:
            _learn(config, run, console, tracker, stop, started, watch)
        except BaseException as error:
            stop.deferred = True
            if tracker.started or not resume:  # else the run is as it was
                _conclude(config, run, console, tracker, error)
            if isinstance(error, Diverged):
                raise Diverged(f"Training diverged: {error} {_ADVICE}") from error
            raise
        _conclude(config, run, console, tracker, None)
        if stop.signum:  # it came too late for this run, but a sweep must not go on
            raise Interrupted(stop.signum)
        return run.summary


def _learn(
    config: Config,
    run: RunWriter,
    console: Console,
    tracker: WandbRun,
    stop: StopRequest,
    started: float,
    watch: "Watcher | None",
) -> None:
    # These load torch, which a mistake in the config need not wait for.
    from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

    from . import agents, callbacks, wrappers

    agents.check_algorithm(config)
    checkpoint = run.load_checkpoint()
    first = (
        Run(config.init_from).policy(config.init_checkpoint) if config.init_from and not checkpoint else None
    )
    with (
        agents.torch_settings(sizing.thread_count(config)),
        scenes.open_scene(config.env, config.seed, run.player_log_path) as scene,
        contextlib.closing(Logger(None, [])) as logger,
    ):
        model = agents.build_model(config, scene)
        if first:
            agents.start_from(model, first)
        console.introduce(scene.num_agents, scenes.life_steps(config.env), str(model.device))
        run.write_config(plain(config))
        run.update_summary(status="running", error=None, algo=config.algo.name, env=config.env.name)
        run.update_meta(network=str(model.policy), num_agents=scene.num_agents)
        logger.output_formats.append(tracker.start_writer())
        if config.tensorboard:
            logger.output_formats.append(TensorBoardOutputFormat(str(run.tensorboard_path)))
        model.set_logger(logger)
        scores = callbacks.Scorekeeper(config, run, console, started, watch)
        pacer = callbacks.Pacer(config, scores)
        checkpointer = callbacks.Checkpointer(scores, pacer, stop, checkpoint)
        del checkpoint
        try:
            model.learn(2**62, [scores, pacer, checkpointer], log_interval=None)  # type: ignore[arg-type]
        except callbacks.Finished:
            scores.save_best()
        except FloatingPointError as error:
            raise Diverged("The policy's actions are no longer finite.") from error
        except wrappers.SceneError as error:
            raise UserError(f"{error} Continue with resume={run.path}") from error
        finally:
            if stop.deferred:
                run.summary |= scores.figures()


def _check_ahead(config: Config) -> None:
    """Refuse what is sure to fail, before any file is written."""
    scenes.check_scene(config.env)
    if sizes := sizing.TASK_SIZES.get(config.env.id or ""):
        sizing.check_memory(config, config.env.num_agents or 1, *sizes)
    if config.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise UserError('tensorboard=true needs `pip install ".[tensorboard]"`, run in the checkout.')
    WandbRun.resolve_mode(config.wandb)


def _conclude(
    config: Config, run: RunWriter, console: Console, tracker: WandbRun, error: BaseException | None
) -> None:
    if error is None:
        status = "solved" if run.summary["solved_episode"] else "finished"
    elif isinstance(error, KeyboardInterrupt):
        status = "interrupted"
    else:
        status = "diverged" if isinstance(error, Diverged) else "failed"
        log.debug("The run failed.", exc_info=error)
    if isinstance(error, UserError) and not (
        tracker.started or config.wandb.group or run.player_log_path.exists()
    ):
        console.close()
        run.discard()
        return
    # After an error, a second one here (the disk is still full) must not hide the first.
    with contextlib.suppress(*([UserError] if error else [])):
        run.update_summary(status=status, error=str(error) if isinstance(error, Exception) else None)
        plot_curve(run, config.env.solve_score)
    if error is None and config.wandb.video and tracker.active:
        _film(config, run)
    tracker.finish()
    console.conclude()


def _film(config: Config, run: RunWriter) -> None:
    from .evaluation import record_clip

    try:
        record_clip(config, run.policy("best"), run.video_path)
    except Exception as error:  # a renderer's fault must not spoil a finished run
        log.warning("No video of the best policy: %s", error)
