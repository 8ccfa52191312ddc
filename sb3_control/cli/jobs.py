"""This module runs one Hydra job, alone or in a sweep, under any launcher."""

import contextlib
import os
import signal
import sys
import time
import traceback
from importlib import import_module
from itertools import chain
from pathlib import Path

from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from ..config import resources
from ..config.composition import CONF, compose, to_tree
from ..config.hydra_errors import explained
from ..config.overrides import key_of
from ..config.resolve import changed
from ..config.schema import Config, Wandb
from ..config.secrets import without_secrets
from ..config.tree import Tree, validate
from ..errors import Interrupted, UserError
from ..runs.directory import configs_in, holds_run
from ..runs.migrate import as_begun
from ..runs.writer import RunWriter
from ..terminal import harmless
from ..tracking import WandbRun, wandb_settings
from ..train.plan import Plan, new_config, resolve
from ..train.start import train
from .earlier_jobs import earlier_job

import_module(CONF)  # A worker needs its resolver before Hydra names the job.


class JobFailed(UserError):
    """A job of a sweep failed, and has said why."""


class Refused(BaseException):
    """This carries a ``UserError``, its cause, past Hydra, which would add words of its own."""


class JobStopped(Exception):
    """A worker's job was interrupted. A ``KeyboardInterrupt`` would make joblib kill the other workers."""


_stopped_by: list[int] = []


def run_job(composed: DictConfig) -> None:
    launch = HydraConfig.get()
    directory = Path(launch.runtime.output_dir)
    with contextlib.suppress(ValueError):
        directory = directory.relative_to(Path.cwd())
    try:
        if launch.mode == RunMode.MULTIRUN:
            _sweep_job(composed, directory, launch)
        else:
            _single_job(composed, directory, launch)
    finally:
        # Hydra makes the directory before the job can say whether it needs one.
        for folder in (directory, directory.parent) if directory.parent == Path("outputs") else (directory,):
            with contextlib.suppress(OSError):
                if folder.resolve() != Path.cwd():
                    folder.rmdir()


def _single_job(composed: DictConfig, directory: Path, launch: HydraConf) -> None:
    try:
        with explained():
            plan = resolve(to_tree(composed), launch.overrides.task)
        if "hydra.run.dir" in map(key_of, launch.overrides.hydra):
            plan.check_place(directory)
        train(plan.with_wandb_settings(launch.overrides.task), directory)
    except UserError as error:
        raise Refused from error


def _sweep_job(composed: DictConfig, directory: Path, launch: HydraConf) -> None:
    launcher, group = launch.launcher._target_, Path(launch.sweep.dir).resolve().name
    try:
        if _stopped_by:
            raise Interrupted(_stopped_by[0])
        with explained():
            values = to_tree(_with_recipe(launch))
        train(Plan.of(_sweep_config(values, directory, group, launch)), directory)
    except Interrupted as interrupt:
        if "submitit" in launcher:
            _await_requeue(interrupt.signum)
        if "joblib" not in launcher:
            raise
        _stopped_by.append(interrupt.signum)
        raise JobStopped(interrupt.signum) from None
    except Exception as error:
        message = f"Error: {error}" if isinstance(error, UserError) else traceback.format_exc()
        print(harmless(f"[{directory.name}] {message}"), file=sys.stderr, flush=True)
        with contextlib.suppress(UserError):
            _mark_failed(composed, directory, group, error)
        raise JobFailed(f"Not every job succeeded; the first that failed is {directory}.") from None


def _with_recipe(launch: HydraConf) -> DictConfig:
    """Compose a sweep's job again. Whether it has a general recipe depends on its own algorithm and task."""
    folders = [source.path for source in launch.runtime.config_sources if source.provider == "command-line"]
    paths = [override for override in launch.overrides.hydra if key_of(override) == "hydra.searchpath"]
    return compose("config", [*paths, *launch.overrides.task], folders[0] if folders else None)


def _sweep_config(values: Tree, directory: Path, group: str, launch: HydraConf) -> Config:
    if values.get("resume"):
        return resolve(values, launch.overrides.task).config
    overrides = launch.overrides.task  # One without effect here may have one in another job.
    sweep = Path(launch.runtime.cwd, launch.sweep.dir)
    config = new_config(
        as_begun(values, overrides, chain(configs_in(directory), configs_in(sweep))), overrides
    )
    config = Plan(config).with_wandb_settings(overrides).config
    swept = set(map(key_of, launch.job.override_dirname.split(",")))
    changes: Tree = {"wandb.group": config.wandb.group or group}
    if holds_run(directory):
        changes["resume"] = str(directory)
    elif earlier := earlier_job(config, sweep, swept):
        changes["resume"] = str(earlier)
    if "joblib" in launch.launcher._target_:
        jobs = launch.launcher.n_jobs if launch.launcher.n_jobs > 0 else os.cpu_count() or 1
        changes["threads"] = resources.thread_count(config, jobs)
        changes["console"] = "plain" if config.console == "auto" else config.console
    return changed(config, changes)


def _mark_failed(composed: DictConfig, directory: Path, group: str, error: Exception) -> None:
    """Leave a record of a job whose settings were refused before it had a run."""
    if directory.exists() and any(directory.iterdir()):
        return
    with explained():
        values = to_tree(composed)
    with RunWriter(directory, values) as run:
        run.update_summary(status="failed", error=without_secrets(str(error), values))
        settings = wandb_settings.completed(validate(Wandb, values["wandb"]), ())
        WandbRun(settings.model_copy(update={"group": settings.group or group}), run).finish()


def _await_requeue(signum: int) -> None:
    """The checkpoint is written. Hand the signal to submitit, which requeues, or wait for Slurm to."""
    if signum != signal.SIGINT:
        signal.raise_signal(signum)
        time.sleep(600)
