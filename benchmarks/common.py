"""Runs that the benchmarks share, and their tables."""

import math
import os
import time
from pathlib import Path

import sb3_control
from sb3_control.config.fields import flatten
from sb3_control.config.resolve import resume_config
from sb3_control.config.schema import to_dict
from sb3_control.runs.directory import Run, holds_run
from sb3_control.runs.writer import RunWriter
from sb3_control.train.launch import train
from sb3_control.train.plan import Plan
from sb3_control.train.session import Hooks

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
OUTPUTS = Path("outputs/benchmarks")


def configure(*overrides):
    return sb3_control.configure("threads=1", "console=quiet", "wandb.mode=disabled", *overrides)


def trained(name, *overrides, until=lambda row: False, cpu_seconds=math.inf, callback=None):
    """Return the named run, and train it unless an earlier call finished it. Its meta has the CPU time.

    Training ends early after an episode for which ``until`` holds, or after ``cpu_seconds`` in total.
    """
    directory, config = OUTPUTS / name, configure(*overrides)
    earlier = Run(directory) if holds_run(directory) else None
    saved = earlier and earlier.checked_config()
    if saved and resume_config(saved, flatten(to_dict(config))) != saved:
        raise SystemExit(f"{directory} was run with other settings. Delete it to measure again.")
    if earlier and earlier.summary["status"] in ("solved", "finished"):
        return earlier
    began = time.process_time() - (earlier.meta.get("cpu_seconds", 0) if earlier else 0)

    def enough(row):
        return until(row) or time.process_time() - began > cpu_seconds

    try:
        plan = Plan(saved, earlier, saved) if earlier else Plan(config)
        train(plan, directory, Hooks(callback, enough))
    finally:
        with RunWriter(directory) as run:
            run.update_meta(cpu_seconds=time.process_time() - began)
    return Run(directory)


def deterministic_score(run, episodes, *overrides):
    """Return the deterministic score of the run's best policy, as ``enjoy`` reports it."""
    policy = sb3_control.load_policy(run.path)
    return sb3_control.evaluate(policy, *overrides, episodes=episodes).mean


def table(header, rows):
    """Print a Markdown table, each row as soon as it is measured."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join("-" if cell is None else str(cell) for cell in row) + " |", flush=True)
