"""Train an agent: ``python -m sb3_control algo=ddpg env=reacher20``."""

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from unittest import mock

import hydra
import psutil
from hydra.core.override_parser.overrides_parser import OverridesParser

from . import cli
from .errors import Interrupted, UserError
from .jobs import JobStopped, Refused, run_job
from .runs import Run


def main(arguments: list[str]) -> None:
    sys.argv[1:] = _overrides_first([*_saved_choices(arguments), *arguments, *_job_names(arguments)])
    launch = hydra.main(config_path=f"pkg://{cli.CONF}", config_name="config", version_base="1.3")(run_job)
    with (
        mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"),  # hands errors to us
        # From Python 3.14 on, argparse rejects the lazy help text of one of Hydra's flags.
        mock.patch.object(argparse.ArgumentParser, "_check_help", create=True),
        _forwarding_signals(),
    ):
        try:
            launch()
        except Refused as refused:
            raise refused.__cause__ or refused from None
        except JobStopped as stopped:
            raise Interrupted(*stopped.args) from None


def _overrides_first(arguments: list[str]) -> list[str]:
    """Hydra's parser takes the overrides only as one unbroken run."""
    overrides = [argument for argument in arguments if "=" in argument and not argument.startswith("-")]
    return [*overrides, *(argument for argument in arguments if argument not in overrides)]


def _saved_choices(arguments: list[str]) -> list[str]:
    """The algorithm and task of the run to go on from, unless the command names others."""
    keys = {cli.key_of(argument): argument for argument in arguments}
    source = keys.get("resume", keys.get("init_from"))
    if not source or "experiment" in keys:
        return []
    try:
        saved = Run(str(OverridesParser.create().parse_override(source).value())).config()
    except UserError:  # the job reports it, unless this is a sweep over several
        return []
    return [f"{group}={name}" for group, name in cli.groups_of(saved).items() if group not in keys]


def _job_names(arguments: list[str]) -> list[str]:
    """Name a sweep's jobs by what varies, so that the same sweep with a larger budget finds them again."""
    if not {"-m", "--multirun"} & set(arguments):
        return []
    overrides = [argument for argument in arguments if "=" in argument and not argument.startswith("-")]
    fixed = [
        cli.quoted(override.key_or_group)
        for override in OverridesParser.create().parse_overrides(overrides)
        if not override.is_sweep_override()
        and override.key_or_group not in ("algo", "env", "experiment", "seed")
    ]
    return [f"hydra.job.config.override_dirname.exclude_keys=[{','.join(fixed)}]"]


@contextlib.contextmanager
def _forwarding_signals() -> Iterator[None]:
    """Outside a run of its own, pass a stop on to joblib's workers, and wait for their checkpoints."""
    seen: list[int] = []

    def forward(signum: int, _frame: object) -> None:
        workers = []
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                if "LokyProcess" in " ".join(child.cmdline()):
                    child.terminate()
                    workers.append(child)
        if not workers or (signum == signal.SIGINT and signum in seen):
            raise Interrupted(signum)
        seen.append(signum)

    before = {signum: signal.signal(signum, forward) for signum in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for signum, handler in before.items():
            signal.signal(signum, handler)


if __name__ == "__main__":
    cli.run(main)
