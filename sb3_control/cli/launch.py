"""Run the training command through Hydra, as one job or as a sweep, under any launcher."""

import argparse
import contextlib
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import chain
from pathlib import Path

import hydra
from hydra._internal.utils import get_args_parser
from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig

from ..config import resources
from ..config.compose import CONF, VERSION_BASE, hydra_extensions, to_tree
from ..config.fields import Role, Tree, fields, flatten, validate
from ..config.overrides import GROUPS, explain_errors, get_key, quote
from ..config.resolve import resume_config, set_options
from ..config.schema import Config, Wandb, has_role, to_dict
from ..config.secrets import mask_secrets
from ..errors import Interrupted, UserError, suggest
from ..runs.directory import CONFIG, Run, holds_run, iter_configs
from ..runs.migrate import apply_original_defaults
from ..runs.writer import RunWriter
from ..tracking import wandb_client
from ..tracking.wandb_run import WandbRun
from ..train.launch import train
from ..train.plan import Plan, get_saved_groups, new_config, resolve
from ..utils.signals import available_signals, handle_signals
from ..utils.terminal import sanitize
from .entry import parse_flags, split_args

import_module(CONF)  # A worker needs its resolver before Hydra names the job.

_stopped_by: list[int] = []
"""Signal that stopped a job in this joblib worker, which then starts no further jobs."""


class JobFailed(UserError):
    """A job of a sweep failed, and has already printed the reason."""


class Refused(BaseException):
    """Carrier of a ``UserError`` (its cause) past Hydra, which would add text of its own."""


class JobStopped(Exception):
    """A worker's job was interrupted. A ``KeyboardInterrupt`` would make joblib kill the other workers."""


def find_earlier_job(config: Config, sweep: Path, swept: set[str]) -> Path | None:
    """Find a run that an earlier command left in the sweep's directory, even if its job's name differs now.

    It must have this config, except for budget, logging and compute options that are not swept. The run with
    the fewest differences is returned.
    """
    wanted = flatten(to_dict(config))
    ignored = {key for key in wanted if has_role(key, Role.BUDGET | Role.LOGGING | Role.COMPUTE)} - swept
    multirun = sweep / "multirun.yaml"  # Written before the first job: older runs are of earlier commands.
    matches = []
    for path in sorted(sweep.glob(f"*/{CONFIG}")):
        try:
            if path.stat().st_mtime_ns >= multirun.stat().st_mtime_ns:
                continue
            saved = Run(path.parent).checked_config()
            before, after = flatten(to_dict(saved)), flatten(to_dict(resume_config(saved, wanted)))
        except (UserError, OSError):
            continue
        changes = [key for key in after if after[key] != before.get(key)]
        if ignored.issuperset(changes):
            matches.append((len(changes), path.parent))
    return min(matches)[1] if matches else None


def run_job(composed: DictConfig) -> None:
    """Run one Hydra job."""
    launch = HydraConfig.get()
    directory = Path(launch.runtime.output_dir)
    with contextlib.suppress(ValueError):
        directory = directory.relative_to(Path.cwd())
    try:
        if launch.mode == RunMode.MULTIRUN:
            _run_sweep_job(composed, directory, launch)
        else:
            _run_single_job(composed, directory, launch)
    finally:
        # Hydra creates the directory even if the job does not use it. Remove it if it is empty.
        for folder in (directory, directory.parent) if directory.parent == Path("outputs") else (directory,):
            with contextlib.suppress(OSError):
                if folder.resolve() != Path.cwd():
                    folder.rmdir()


def _run_single_job(composed: DictConfig, directory: Path, launch: HydraConf) -> None:
    try:
        with explain_errors():
            plan = resolve(to_tree(composed), launch.overrides.task)
        if "hydra.run.dir" in map(get_key, launch.overrides.hydra):
            plan.check_run_dir(directory)
        train(plan.with_wandb_settings(launch.overrides.task), directory)
    except UserError as error:
        raise Refused from error


def _run_sweep_job(composed: DictConfig, directory: Path, launch: HydraConf) -> None:
    """Run one job of a sweep. A failure is printed and recorded, and the other jobs still run."""
    launcher, group = launch.launcher._target_, Path(launch.sweep.dir).resolve().name
    try:
        if _stopped_by:
            raise Interrupted(_stopped_by[0])
        with explain_errors():
            values = to_tree(composed)
        train(Plan.of(_make_sweep_config(values, directory, group, launch)), directory)
    except Interrupted as interrupt:
        if "submitit" in launcher and interrupt.signum != signal.SIGINT:
            # The checkpoint is written. Pass the signal on to submitit to requeue, or wait for Slurm to.
            signal.raise_signal(interrupt.signum)
            time.sleep(600)
        if "joblib" not in launcher:
            raise
        _stopped_by.append(interrupt.signum)
        raise JobStopped(interrupt.signum) from None
    except Exception as error:
        message = f"Error: {error}" if isinstance(error, UserError) else traceback.format_exc()
        print(sanitize(f"[{directory.name}] {message}"), file=sys.stderr, flush=True)
        with contextlib.suppress(UserError):
            _mark_failed(composed, directory, group, error)
        raise JobFailed(f"Not every job succeeded; the first that failed is {directory}.") from None


def _make_sweep_config(values: Tree, directory: Path, group: str, launch: HydraConf) -> Config:
    """Return the config of a sweep's job, set to resume its earlier run if there is one."""
    if values.get("resume"):
        return resolve(values, launch.overrides.task).config
    overrides = launch.overrides.task  # Not checked for effect: they may have one in another job.
    sweep = Path(launch.runtime.cwd, launch.sweep.dir)
    values = apply_original_defaults(values, overrides, chain(iter_configs(directory), iter_configs(sweep)))
    config = Plan(new_config(values, overrides)).with_wandb_settings(overrides).config
    swept = set(map(get_key, launch.job.override_dirname.split(",")))
    changes: Tree = {"wandb.group": config.wandb.group or group}
    if holds_run(directory):
        changes["resume"] = str(directory)
    elif earlier := find_earlier_job(config, sweep, swept):
        changes["resume"] = str(earlier)
    if "joblib" in launch.launcher._target_:
        jobs = launch.launcher.n_jobs if launch.launcher.n_jobs > 0 else os.cpu_count() or 1
        changes["threads"] = resources.thread_count(config, jobs)
        changes["console"] = "plain" if config.console == "auto" else config.console
    return set_options(config, changes)


def _mark_failed(composed: DictConfig, directory: Path, group: str, error: Exception) -> None:
    """Record the failure of a job whose settings were refused before it had a run."""
    if directory.exists() and any(directory.iterdir()):
        return
    with explain_errors():
        values = to_tree(composed)
    with RunWriter(directory, values) as run:
        run.update_summary(status="failed", error=mask_secrets(str(error), values))
        settings = wandb_client.fill_from_client(validate(Wandb, values["wandb"]), ())
        WandbRun(settings.model_copy(update={"group": settings.group or group}), run).finish()


def launch(arguments: Sequence[str]) -> None:
    """Run the training command with these arguments."""
    overrides, flags = split_args(arguments)
    overrides = [*get_saved_groups(overrides), *overrides]
    if {"-m", "--multirun"} & set(flags):
        overrides.append(_name_jobs(overrides))
    main = hydra.main(config_path=f"pkg://{CONF}", config_name="config", version_base=VERSION_BASE)(run_job)
    # Hydra's parser takes the overrides only if they are contiguous.
    arguments = [*overrides, *flags]
    with _patch_process(arguments), hydra_extensions(overrides, parse_flags(flags)[0]), _forward_signals():
        if unknown := get_args_parser().parse_known_args(flags)[1]:
            hint = suggest(unknown[0].strip("-").partition("=")[0], [*dict(fields(Config)), *GROUPS])
            raise UserError(f"There is no flag {unknown[0]}. Write options as KEY=VALUE.{hint}")
        try:
            main()
        except Refused as refused:
            raise refused.__cause__ or refused from None
        except JobStopped as stopped:
            raise Interrupted(*stopped.args) from None


def _name_jobs(overrides: list[str]) -> str:
    """Return the override that names jobs by what varies, so that a sweep with a larger budget finds them."""
    fixed = [
        quote(override.key_or_group)
        for override in OverridesParser.create().parse_overrides(overrides)
        if not override.is_sweep_override() and override.key_or_group not in (*GROUPS, "seed")
    ]
    return f"hydra.job.config.override_dirname.exclude_keys=[{','.join(fixed)}]"


@contextlib.contextmanager
def _patch_process(arguments: list[str]) -> Iterator[None]:
    """Temporarily set the process-wide arguments and settings that ``hydra.main`` reads."""
    with contextlib.ExitStack() as undo:
        undo.callback(setattr, sys, "argv", sys.argv)
        sys.argv = [sys.argv[0], *arguments]
        if os.environ.get("HYDRA_FULL_ERROR") != "1":  # With this variable, Hydra hands errors to us.
            undo.callback(os.environ.pop, "HYDRA_FULL_ERROR", None)
            os.environ["HYDRA_FULL_ERROR"] = "1"
        # From Python 3.14 on, argparse rejects the lazy help text of one of Hydra's flags.
        if check := getattr(argparse._ActionsContainer, "_check_help", None):
            undo.callback(setattr, argparse._ActionsContainer, "_check_help", check)
            argparse._ActionsContainer._check_help = lambda *_: None  # type: ignore[attr-defined]
        yield


def _forward_signals() -> contextlib.AbstractContextManager[None]:
    """Unless this process is training, forward stop signals to joblib's workers and let them checkpoint."""
    seen: list[int] = []

    def forward(signum: int, _frame: object) -> None:
        workers = [child for child in multiprocessing.active_children() if "LokyProcess" in child.name]
        if sys.platform != "win32":  # On Windows this would kill them, and the console signals them anyway.
            for worker in workers:
                worker.terminate()
        if not workers or (signum == signal.SIGINT and signum in seen):
            raise Interrupted(signum)
        seen.append(signum)

    return handle_signals(available_signals("SIGINT", "SIGTERM", "SIGBREAK"), forward)
