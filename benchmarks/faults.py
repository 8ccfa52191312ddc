"""Kills runs at random moments, resumes them, and compares them with uninterrupted ones.

Each run is killed many times over, half by SIGKILL and half by SIGTERM. Checkpoints follow each other so
closely that many kills land in one.
"""

import random
import shutil
import signal
import time

from sb3_control.runs.directory import Run
from tests.helpers import ALGOS, command, episodes_done, start, timeless, tiny, train_run, wait_for

from .common import OUTPUTS, table

KILLS = 10  # for each algorithm


def measure(algo, rng):
    folder = OUTPUTS / "faults" / algo
    shutil.rmtree(folder, ignore_errors=True)
    settings, cut, clean = [*tiny(algo), "checkpoint.steps=20", "console=quiet"], folder / "cut", 0
    for kill in range(KILLS):
        before = episodes_done(cut)
        process = (
            start(f"resume={cut}") if kill else start(*settings, "episodes=99999", f"hydra.run.dir={cut}")
        )
        wait_for(lambda: episodes_done(cut) > before or process.poll() is not None)  # noqa: B023
        time.sleep(rng.uniform(0, 0.5))
        process.send_signal(signal.SIGKILL if kill % 2 else signal.SIGTERM)
        output = process.communicate()[0]
        clean += process.returncode in (-signal.SIGKILL, 128 + signal.SIGTERM) and not output
    budget = f"episodes={episodes_done(cut) + 3}"
    command(f"resume={cut}", budget)
    whole = train_run(folder / "whole", *settings, budget)
    return algo, KILLS, clean, len(whole.scores()), timeless(Run(cut)) == timeless(whole)


if __name__ == "__main__":
    rng = random.Random(0)
    table(["Algorithm", "Kills", "Clean", "Episodes", "Scores equal"], (measure(algo, rng) for algo in ALGOS))
