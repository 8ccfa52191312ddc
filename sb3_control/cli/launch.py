"""This module hands the training command to Hydra, which runs one job or a sweep."""

import argparse
import contextlib
import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator, Sequence

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser

from ..config.composition import CONF, VERSION_BASE, general_recipe
from ..config.overrides import GROUPS, quoted
from ..config.sources import our_sources
from ..errors import Interrupted
from ..signals import handling, known
from ..train.plan import saved_choices
from .argv import known_config_dir, split
from .jobs import JobStopped, Refused, run_job


def launch(arguments: Sequence[str]) -> None:
    overrides, flags = split(arguments)
    overrides = [*saved_choices(overrides), *overrides]
    if {"-m", "--multirun"} & set(flags):
        overrides.append(_job_names(overrides))
    else:
        overrides += general_recipe(overrides, known_config_dir(flags))
    main = hydra.main(config_path=f"pkg://{CONF}", config_name="config", version_base=VERSION_BASE)(run_job)
    # Hydra's parser takes the overrides only as one unbroken run.
    with _as_hydra_needs_it([*overrides, *flags]), our_sources(), _forwarding_signals():
        try:
            main()
        except Refused as refused:
            raise refused.__cause__ or refused from None
        except JobStopped as stopped:
            raise Interrupted(*stopped.args) from None


def _job_names(overrides: list[str]) -> str:
    """Name a sweep's jobs by what varies, so that the same sweep with a larger budget finds them again."""
    fixed = [
        quoted(override.key_or_group)
        for override in OverridesParser.create().parse_overrides(overrides)
        if not override.is_sweep_override() and override.key_or_group not in (*GROUPS, "seed")
    ]
    return f"hydra.job.config.override_dirname.exclude_keys=[{','.join(fixed)}]"


@contextlib.contextmanager
def _as_hydra_needs_it(arguments: list[str]) -> Iterator[None]:
    """``hydra.main`` takes its arguments and settings from the process. They are put back afterwards."""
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


def _forwarding_signals() -> contextlib.AbstractContextManager[None]:
    """Outside a run of its own, pass a stop on to joblib's workers, and wait for their checkpoints."""
    seen: list[int] = []

    def forward(signum: int, _frame: object) -> None:
        workers = [child for child in multiprocessing.active_children() if "LokyProcess" in child.name]
        if sys.platform != "win32":  # There, this would kill them, and the console has told them already.
            for worker in workers:
                worker.terminate()
        if not workers or (signum == signal.SIGINT and signum in seen):
            raise Interrupted(signum)
        seen.append(signum)

    return handling(known("SIGINT", "SIGTERM", "SIGBREAK"), forward)
