"""Peak memory of the default run over 1000 episodes, on Linux: ``python -m benchmarks.memory``."""

import resource
import tempfile
from importlib import import_module

import psutil

from sb3_control.train.launch import train
from sb3_control.train.plan import Plan
from sb3_control.train.session import Hooks

from .common import configure, table

LIBRARIES = ("torch", "stable_baselines3", "numba", "wandb", "hydra")
MARKS = (10, 100, 300, 1000)


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    for library in LIBRARIES:
        import_module(library)
    imported = peak()
    rows = [("The libraries are imported", f"{imported:.0f}", None, None)]

    def note(moment):
        service = sum(child.memory_info().rss for child in psutil.Process().children(recursive=True))
        rows.append((moment, f"{peak():.0f}", f"{peak() - imported:.0f}", f"{service / 2**20:.0f}"))

    def watch(row):
        if row.episode in MARKS:
            note(f"Episode {row.episode}")
        return False

    with tempfile.TemporaryDirectory() as directory:
        config = configure("wandb.mode=offline", f"episodes={MARKS[-1]}", "stop_on_solve=false", "seed=21")
        train(Plan(config), directory, Hooks(watch=watch))
    note("The curve and the video are made")
    table(["When", "Peak MB", "Above the libraries", "W&B's own process, MB"], rows)
