"""Side by side with SB3, RL Zoo and SBX, on Linux: ``python -m benchmarks.peers [race] [steps] [whole]``.

Every contender is a fresh process on the same single core, one after another.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from .common import OUTPUTS, table
from .peer import PLAIN

PEERS_ENV = OUTPUTS / "peers-env"
REQUIREMENTS = ["rl-zoo3==2.9.2", "sbx-rl==0.28.0", "jax==0.10.2"]
SEED = 21


class Outcome(NamedTuple):
    seconds: float
    rows: list[dict[str, float]]


def install():
    if not (PEERS_ENV / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS_ENV], check=True)
        pip = [PEERS_ENV / "bin/pip", "install", "--quiet", "-c", "constraints.txt"]
        subprocess.run([*pip, "-e", ".", *REQUIREMENTS], check=True, stdout=sys.stderr)
        (PEERS_ENV / "ready").touch()


def ours(*overrides, seed=SEED):
    command = [sys.executable, "-m", "sb3_control", "threads=1", f"seed={seed}", *overrides]
    return lambda directory: [*command, f"hydra.run.dir={directory}"]


def peer(name, episodes=10**6, seed=SEED):
    command = [PEERS_ENV / "bin/python", "-m", "benchmarks.peer", name, str(seed), str(episodes)]
    return lambda directory: [*command, directory]


def scores(directory):
    path = Path(directory, "scores.csv")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(lines)]


def timed(contender, until=None):
    """Run to its end, or until the condition holds. The clock includes start-up."""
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


def race(cap_minutes):
    """Time to the first episode that scores 30."""
    seeds = range(SEED, SEED + 3)
    contenders = {f"Ours, PPO, seed {seed}": ours("algo=ppo", seed=seed) for seed in seeds}
    contenders |= {
        f"SB3 PPO, our recipe, seed {seed}": peer("sb3_ppo_our_recipe", seed=seed) for seed in seeds
    }
    contenders |= {
        "Ours, DDPG": ours("algo=ddpg"),
        "Ours, SAC": ours("algo=sac"),
        "SBX SAC, our recipe": peer("sbx_sac_our_recipe"),
        "Ours, PPO, raw": ours("algo=ppo", "features=raw"),
        "Ours, SAC, raw": ours("algo=sac", "features=raw"),
        "RL Zoo PPO, raw": peer("zoo_ppo"),
        "RL Zoo SAC, raw": peer("zoo_sac"),
        "SBX SAC, raw": peer("sbx_sac_mujoco"),
    }

    def best(outcome):
        return max((row["score"] for row in outcome.rows), default=0)

    def measure(name):
        outcome = timed(contenders[name], lambda now: best(now) >= 30 or now.seconds > 60 * cap_minutes)
        seconds = f"{outcome.seconds:.0f}" if best(outcome) >= 30 else f"over {60 * cap_minutes:.0f}"
        return name, seconds, outcome.rows and f"{outcome.rows[-1]['env_steps']:,.0f}", f"{best(outcome):.1f}"

    table(["Contender", "Seconds to 30", "Env steps", "Best score"], map(measure, contenders))


def steps():
    """Env steps per second with equal settings, after a first episode that holds compilation and pre-fill."""

    def rate(contender):
        first, *_, last = timed(contender).rows
        return (last["env_steps"] - first["env_steps"]) / (last["wall_seconds"] - first["wall_seconds"])

    def measure(algo):
        episodes = 8 if algo == "ppo" else 3
        settings = [f"algo.{key}={value}" for key, value in PLAIN[algo].items()]
        settings += ["algo.policy_kwargs.net_arch=[128,128]", "features=raw", "wandb.video=false"]
        mine = rate(ours(f"algo={algo}", "experiment=none", f"episodes={episodes}", *settings))
        sb3, sbx = (rate(peer(f"{library}_{algo}", episodes)) for library in ("sb3", "sbx"))
        return (
            algo.upper(),
            f"{mine:,.0f}",
            f"{sb3:,.0f}",
            f"{sbx:,.0f}",
            f"{mine / sb3:.2f}",
            f"{mine / sbx:.2f}",
        )

    table(["Algorithm", "Ours", "SB3", "SBX", "Ours / SB3", "Ours / SBX"], map(measure, PLAIN))


def whole():
    """The default command against 100 episodes of bare SB3."""

    def measure(name, contender):
        seconds, rows = timed(contender)
        return name, len(rows), f"{seconds:.0f}", f"{fmean(row['score'] for row in rows):.1f}"

    contenders = {"Ours": ours(), "SB3 DDPG": peer("sb3_ddpg", 100)}
    table(["Contender", "Episodes", "Seconds", "Mean score"], map(measure, contenders, contenders.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["race", "steps", "whole"])
    parser.add_argument("--cap", type=float, default=15, help="minutes for each contender in the race")
    arguments = parser.parse_args()
    install()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    timed(ours("episodes=1"))  # compiles the kernels, which every contender then finds cached
    for name in arguments.tables:
        {"race": lambda: race(arguments.cap), "steps": steps, "whole": whole}[name]()
