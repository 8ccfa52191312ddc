"""Side by side with SB3, RL Zoo and SBX, on Linux: ``python -m benchmarks.peers [TABLE ...]``.

Every contender is a fresh process on the same single core, one after another.
"""

import argparse
import csv
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from .common import OUTPUTS, table
from .peer import LIBRARIES, PLAIN

PEERS_ENV = OUTPUTS / "peers-env"
REQUIREMENTS = ["rl-zoo3==2.9.2", "sbx-rl==0.28.0", "jax==0.10.2"]
SEEDS = (61, 62, 63)


class Outcome(NamedTuple):
    seconds: float
    rows: list[dict[str, float]]


def install():
    if not (PEERS_ENV / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS_ENV], check=True)
        pip = [PEERS_ENV / "bin/pip", "install", "--quiet", "-c", "constraints.txt"]
        subprocess.run([*pip, "-e", ".", *REQUIREMENTS], check=True, stdout=sys.stderr)
        (PEERS_ENV / "ready").touch()


def ours(*overrides, seed=SEEDS[0]):
    command = [sys.executable, "-m", "sb3_control", "threads=1", f"seed={seed}", *overrides]
    return lambda directory: [*command, f"hydra.run.dir={directory}"]


def peer(name, episodes=10**6, seed=SEEDS[0]):
    command = [PEERS_ENV / "bin/python", "-m", "benchmarks.peer", name, str(seed), str(episodes)]
    return lambda directory: [*command, directory]


def scores(directory):
    path = Path(directory, "scores.csv")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(lines)]


def timed(contender, until=None):
    """Run a contender to its end, or until the condition holds. The time includes start-up."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        began = time.perf_counter()

        def outcome():
            return Outcome(time.perf_counter() - began, scores(directory))

        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        with subprocess.Popen(contender(directory), env=environment, stdout=subprocess.DEVNULL) as process:
            while until and process.poll() is None:  # only a race needs to look, at the contender's cost
                if until(now := outcome()):
                    process.terminate()
                    return now
                time.sleep(0.1)
        if process.returncode:
            raise SystemExit(f"{process.args} failed.")
        return outcome()


def seconds_to_30(contender, cap_minutes):
    """Return the seconds to a score of 30 with start-up (infinite on a timeout), and the best score."""

    def best(outcome):
        return max((row["score"] for row in outcome.rows), default=0)

    outcome = timed(contender, lambda now: best(now) >= 30 or now.seconds > 60 * cap_minutes)
    return outcome.seconds if best(outcome) >= 30 else math.inf, best(outcome)


def race(algos, cap_minutes):
    """Time to the first 30, where the peers have our recipe. The three take turns on each seed."""

    def measure(algo):
        def times(seed):
            peers = [peer(f"{library}_{algo}_our_recipe", seed=seed) for library in LIBRARIES]
            return [seconds_to_30(each, cap_minutes)[0] for each in (ours(f"algo={algo}", seed=seed), *peers)]

        columns = list(zip(*map(times, SEEDS), strict=True))
        cells = [", ".join(f"{seconds:.0f}" for seconds in column) for column in columns]
        return algo.upper(), *cells, *(f"{median(each) / median(columns[0]):.1f}" for each in columns[1:])

    table(["Seconds to 30", "Ours", "SB3", "SBX", "SB3 / ours", "SBX / ours"], map(measure, algos))


def shipped(cap_minutes):
    """Time to the first 30, where the peers have the settings that they ship for MuJoCo."""

    def measure(name):
        return name, *(f"{value:.1f}" for value in seconds_to_30(peer(name), cap_minutes))

    table(["Peer", "Seconds to 30", "Best score"], map(measure, ["zoo_ppo", "zoo_sac", "sbx_sac_mujoco"]))


def steps(algos):
    """Env steps per second with equal settings, after a first episode that holds compilation and pre-fill."""

    def rate(contender):
        first, *_, last = timed(contender).rows
        return (last["env_steps"] - first["env_steps"]) / (last["wall_seconds"] - first["wall_seconds"])

    def measure(algo):
        episodes = 5 if algo == "ppo" else 2
        settings = [f"algo.{key}={value}" for key, value in PLAIN[algo].items()]
        settings += ["algo.policy_kwargs.net_arch=[128,128]", "features=raw", "wandb.video=false"]

        def rates(seed):
            mine = ours(f"algo={algo}", "experiment=none", f"episodes={episodes}", *settings, seed=seed)
            return [rate(mine), *(rate(peer(f"{library}_{algo}", episodes, seed)) for library in LIBRARIES)]

        rounds = list(map(rates, SEEDS))
        ratios = [", ".join(f"{each[0] / each[other]:.2f}" for each in rounds) for other in (1, 2)]
        return algo.upper(), *(f"{median(column):,.0f}" for column in zip(*rounds, strict=True)), *ratios

    table(["Algorithm", "Ours", "SB3", "SBX", "Ours / SB3", "Ours / SBX"], map(measure, algos))


def whole():
    """100 episodes of bare SB3, with the default command before and after, since a machine's pace drifts."""

    def measure(name, contender):
        seconds, rows = timed(contender)
        return name, len(rows), f"{seconds:.0f}", f"{fmean(row['score'] for row in rows):.1f}"

    contenders = {"Ours": ours(), "SB3 DDPG": peer("sb3_ddpg", 100), "Ours again": ours()}
    table(["Contender", "Episodes", "Seconds", "Mean score"], map(measure, contenders, contenders.values()))


if __name__ == "__main__":
    tables = {
        "race": lambda: race(arguments.algos, arguments.cap),
        "shipped": lambda: shipped(arguments.cap),
        "steps": lambda: steps(arguments.algos),
        "whole": whole,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--algos", nargs="+", default=list(PLAIN), choices=list(PLAIN))
    parser.add_argument("--cap", type=float, default=5, help="minutes for each contender in a race")
    arguments = parser.parse_args()
    install()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    timed(ours("episodes=1"))  # compiles the kernels, which every contender then finds cached
    for name in arguments.tables:
        tables[name]()
