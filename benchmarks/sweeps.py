"""Throughput of two parallel jobs against one, and the time that ``compare`` takes for 500 runs."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sb3_control.runs.directory import Run, find_runs
from tests.report.test_compare import write_run

from .common import table


def run(module, *arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", module, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def sweep(seeds):
    """Env steps per second: of the whole command, and between the first episode's end and the last."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["algo=ppo", "episodes=15", "wandb.mode=disabled", "hydra/launcher=joblib"]
        seconds = run("sb3_control", "-m", *options, f"seed={seeds}", f"hydra.sweep.dir={folder}")
        ends = [(rows[0], rows[-1]) for rows in (Run(path).scores() for path in find_runs(Path(folder)))]
    steady = sum(
        (last.env_steps - first.env_steps) / (last.wall_seconds - first.wall_seconds) for first, last in ends
    )
    return sum(last.env_steps for _, last in ends) / seconds, steady


def rows():
    for name, one, two in zip(("whole command", "while training"), sweep("1"), sweep("1,2"), strict=True):
        yield f"Throughput of two jobs against one, {name}", f"{two / one:.2f}"
    with tempfile.TemporaryDirectory() as folder:
        for index in range(500):
            write_run(
                Path(folder, str(index)),
                range(index % 7, 200),
                seed=index % 5,
                algo__tau=(1 + index // 5) / 100,
            )
        yield "compare, 500 runs of 200 episodes", f"{run('sb3_control.compare', f'runs={folder}'):.1f} s"


if __name__ == "__main__":
    table(["Measure", "Result"], rows())
