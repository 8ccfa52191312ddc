"""One Hydra job: a new run, a resumed one, or a member of a sweep."""

import contextlib
import os
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from . import cli, sizing
from .config import POLICY_SHAPE, changed, check_effective, parse, plain, resumed
from .errors import Interrupted, UserError
from .options import Tree, flatten, merged, validate, within
from .runs import Run, RunWriter, holds_run
from .schema import Config, Wandb
from .tracking import WandbRun
from .train import train

import_module(cli.CONF)  # a worker needs its resolver before Hydra names the job


class JobFailed(UserError):
    """A job of a sweep failed, and has said why."""


class Refused(BaseException):
    """Carries a ``UserError``, its cause, past Hydra, which would add words of its own."""


class JobStopped(Exception):
    """A worker's job was interrupted. A ``KeyboardInterrupt`` would make joblib kill the other workers."""


_stopped_by: list[int] = []


def run_job(composed: DictConfig) -> None:
    launch: Any = HydraConfig.get()
    directory = Path(launch.runtime.output_dir)
    with contextlib.suppress(ValueError):
        directory = directory.relative_to(Path.cwd())
    try:
        if launch.mode == RunMode.MULTIRUN:
            _sweep_job(composed, directory, launch)
        else:
            try:
                with cli.explained():
                    _single_job(cli.to_tree(composed), directory, launch.overrides.task)
            except UserError as error:
                raise Refused from error
    finally:
        # Hydra makes the directory before the job can say whether it needs one.
        for folder in (directory, directory.parent) if directory.parent == Path("outputs") else (directory,):
            with contextlib.suppress(OSError):
                if folder.resolve() != Path.cwd():
                    folder.rmdir()


def _single_job(values: Tree, directory: Path, overrides: Sequence[str]) -> None:
    if values.get("resume"):
        saved = Run(str(values["resume"]))
        _resume(saved, _wishes(values, overrides))
    else:
        config = _new_config(values, overrides)
        check_effective(config, map(cli.key_of, overrides))  # not in a sweep, where another job may use it
        train(config, directory)


def _wishes(values: Tree, overrides: Sequence[str]) -> Tree:
    """What the command line sets. Of a group it gives the identity only, as the saved run has the rest."""
    keys = [{"algo": "algo._target_", "env": "env.id"}.get(key, key) for key in map(cli.key_of, overrides)]
    wishes = cli.given(keys, values)
    if values["env"].get("name") == "gym" and "env.id" not in map(cli.key_of, overrides):
        wishes.pop("env.id", None)
    return wishes


def _resume(run: Run, wishes: Tree) -> None:
    config, summary = resumed(parse(run.config()), wishes), run.summary
    spent = summary.get("episodes", 0) >= config.episodes or (
        summary.get("solved_episode") and config.stop_on_solve
    )
    spent = spent or summary.get("env_steps", 0) >= (config.max_env_steps or float("inf"))
    if spent and summary.get("status") in ("solved", "finished"):
        more = (
            "stop_on_solve=false episodes=N"
            if summary["status"] == "solved"
            else "a larger budget (episodes=N)"
        )
        print(f"{run.path} is {summary['status']} already: skipped. To go on, give {more}.", flush=True)
    else:
        train(config, run.path, resume=True)


def _new_config(values: Tree, overrides: Sequence[str]) -> Config:
    if values.get("init_from"):
        values = merged(values, _inherited(Run(str(values["init_from"])), values, overrides))
    config = parse(values)
    return changed(config, {"env.name": config.env.id}) if config.env.name == "gym" else config


def _inherited(source: Run, values: Tree, overrides: Sequence[str]) -> Tree:
    """The settings that the source's weights depend on, but for those that the command line sets."""
    source.policy_path("last" if values.get("init_checkpoint") == "last" else "best")
    saved, ours = flatten(source.config()), flatten(values)
    same_algo = saved.get("algo._target_") == ours.get("algo._target_")
    wanted = [key for key in POLICY_SHAPE if same_algo or not within(key, ("algo",))]
    wanted.append("algo.policy_kwargs.net_arch")
    if ours.get("env.name") == "gym" and ":" not in str(saved.get("env.id")):  # such an id imports a module
        wanted.append("env.id")
    typed = tuple(set(map(cli.key_of, overrides)) - {"algo", "env"})
    return {
        key: value for key, value in saved.items() if within(key, tuple(wanted)) and not within(key, typed)
    }


def _sweep_job(composed: DictConfig, directory: Path, launch: Any) -> None:
    launcher, group = launch.launcher._target_, Path(launch.sweep.dir).resolve().name
    try:
        if _stopped_by:
            raise Interrupted(_stopped_by[0])
        with cli.explained():
            values = cli.to_tree(composed)
        if values.get("resume"):
            return _single_job(values, directory, launch.overrides.task)
        config = _for_sweep(_new_config(values, launch.overrides.task), group, launch)
        if holds_run(directory):
            _resume(Run(directory), flatten(plain(config)))
        else:
            train(config, directory)
    except Interrupted as interrupt:
        if "submitit" in launcher:
            _await_requeue(interrupt.signum)
        if "joblib" not in launcher:
            raise
        _stopped_by.append(interrupt.signum)
        raise JobStopped(interrupt.signum) from None
    except Exception as error:
        message = f"Error: {error}" if isinstance(error, UserError) else traceback.format_exc()
        print(f"[{directory.name}] {message}", file=sys.stderr, flush=True)
        with contextlib.suppress(UserError):
            _mark_failed(composed, directory, group, error)
        raise JobFailed(f"Not every job succeeded; the first that failed is {directory}.") from None


def _for_sweep(config: Config, group: str, launch: Any) -> Config:
    changes: Tree = {"wandb.group": config.wandb.group or group}
    if "joblib" in launch.launcher._target_:
        jobs = launch.launcher.n_jobs if launch.launcher.n_jobs > 0 else os.cpu_count() or 1
        changes["threads"] = sizing.thread_count(config, jobs)
        changes["console"] = "plain" if config.console == "auto" else config.console
    return changed(config, changes)


def _mark_failed(composed: DictConfig, directory: Path, group: str, error: Exception) -> None:
    """Leave a record of a job whose settings were refused before it had a run."""
    if directory.exists() and any(directory.iterdir()):
        return
    with cli.explained():
        values = cli.to_tree(composed)
    with RunWriter(directory, values) as run:
        run.update_summary(status="failed", error=str(error))
        settings = validate(Wandb, values["wandb"])
        WandbRun(settings.model_copy(update={"group": settings.group or group}), run).finish()


def _await_requeue(signum: int) -> None:
    """The checkpoint is written. Hand the signal to submitit, which requeues, or wait for Slurm to."""
    if signum != signal.SIGINT:
        signal.raise_signal(signum)
        time.sleep(600)
