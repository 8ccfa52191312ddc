"""The cost of an episode early and late in a long run, and of refusing a file that is past the limits."""

import os
import resource
import tempfile
import time
from pathlib import Path

from sb3_control.report.reading import read
from sb3_control.train.launch import train
from sb3_control.train.plan import Plan
from sb3_control.train.session import Hooks
from tests.report.test_compare import write_run
from tests.runs.test_reading import BOMB

from .common import configure, table

MARKS, SPAN = (2_000, 20_000, 200_000), 1_500
SHORT_LIVES = (
    "algo=a2c",
    "env=pendulum",
    "env.solve_score=null",
    "env.max_episode_steps=1",
    "algo.n_steps=50",
)
TOO_MUCH = {
    "Aliases nine deep": ("config.yaml", BOMB),
    "1 MB of YAML values": ("config.yaml", "a: [" + "1," * 500_000 + "]"),
    "Deep JSON": ("summary.json", "[" * 500_000),
    "4 GB of scores": ("scores.csv", 4 * 2**30),
}


def episodes(folder):
    """Measure milliseconds per episode before each mark, including a checkpoint, and for the whole run."""
    seconds = {}
    config = configure(*SHORT_LIVES, f"episodes={MARKS[-1]}", f"checkpoint.steps={SPAN}")
    began = time.perf_counter()
    train(Plan(config), folder, Hooks(watch=lambda row: seconds.update({row.episode: row.wall_seconds})))
    whole = time.perf_counter() - began
    for mark in MARKS:
        yield f"Before episode {mark:,}", f"{1000 * (seconds[mark] - seconds[mark - SPAN]) / SPAN:.2f}"
    yield "The whole run, with its start and its plot", f"{1000 * whole / MARKS[-1]:.2f}"


def refusal(folder, label, name, content):
    write_run(folder, [1])
    if isinstance(content, int):
        os.truncate(folder / name, content)
    else:
        (folder / name).write_text(content)
    began = time.perf_counter()
    return label, read(folder, label).status, f"{time.perf_counter() - began:.3f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        limits = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, limits[1]))
        rows = (refusal(Path(scratch, label), label, *case) for label, case in TOO_MUCH.items())
        table(["File, under a cap of 1 GB", "Status", "Seconds"], rows)
        resource.setrlimit(resource.RLIMIT_DATA, limits)
        table(["Episodes of one step", "ms each"], episodes(Path(scratch, "long")))
