"""Runs that the benchmarks share, and their tables."""

import contextlib
import json
import os
import time
from pathlib import Path

from sb3_control import cli, enjoy
from sb3_control.config import parse, plain
from sb3_control.runs import Run, RunWriter, holds_run
from sb3_control.train import train

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
OUTPUTS = Path("outputs/benchmarks")


def configure(*overrides):
    return parse(cli.compose("config", ["threads=1", "console=quiet", "wandb.mode=disabled", *overrides]))


def trained(name, *overrides, watch=None):
    """The run of this name, trained now unless an earlier call finished it. Its meta has the CPU time."""
    directory, config = OUTPUTS / name, configure(*overrides)
    exists = holds_run(directory)
    if exists and plain(parse(Run(directory).config())) != plain(config):
        raise SystemExit(f"{directory} was run with other settings. Delete it to measure again.")
    if not exists or Run(directory).summary["status"] not in ("solved", "finished"):
        began = time.process_time()
        try:
            train(config, directory, resume=exists, watch=watch)
        finally:
            with RunWriter(directory) as run:
                run.update_meta(cpu_seconds=run.meta.get("cpu_seconds", 0) + time.process_time() - began)
    return Run(directory)


def noise_free(run, episodes, *overrides):
    """The mean score of the run's best policy, as ``enjoy`` reports it."""
    report = run.path / "evaluation.json"
    with contextlib.redirect_stdout(None):
        enjoy.main(
            cli.prepare(
                [
                    f"run_dir={run.path}",
                    f"episodes={episodes}",
                    f"report={report}",
                    "render=false",
                    *overrides,
                ]
            )
        )
    return json.loads(report.read_text())["mean"]


def table(header, rows):
    """Print Markdown, a row as soon as it is measured."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join("-" if cell is None else str(cell) for cell in row) + " |", flush=True)
