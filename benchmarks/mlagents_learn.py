"""Side by side with ``mlagents-learn`` 1.1.0 on the mock scenes, on Linux.

python -m benchmarks.mlagents_learn PATH/TO/mlagents-learn [TABLE ...]

The peer needs its own environment: Python 3.10.12, ``mlagents==1.1.0``, ``setuptools<81`` and torch 2.8.
CPU time is that of a trainer's processes, with their start and without the player. Scores come from the
scene's own ledger. Each measurement is kept in ``outputs/benchmarks``, and made only once.
"""

import argparse
import contextlib
import json
import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import psutil
import yaml

from tests.players import inference, make_player

from .common import OUTPUTS, table

WINDOW, TOLERANCE = 400, 0.02
"""A score is the mean of the last ``WINDOW`` returns. It reaches another if it is at most this far below."""


def trainer(batch, buffer, units, layers, steps, gamma=0.99, horizon=64, network=None, kind="ppo", **hyper):
    return {
        "trainer_type": kind,
        "hyperparameters": {"batch_size": batch, "buffer_size": buffer, **hyper},
        "network_settings": {"hidden_units": units, "num_layers": layers, **(network or {})},
        "reward_signals": {"extrinsic": {"gamma": gamma}},
        "max_steps": steps,
        "time_horizon": horizon,
    }


class Scene(NamedTuple):
    """A behavior, the settings of Unity's nearest example, and our options when there is no trainer file."""

    behavior: str
    trainer: dict
    options: tuple = ("algo=ppo",)
    scored: str | None = None


MEMORY = {"memory": {"sequence_length": 64, "memory_size": 128}}
CONSTANT = {"learning_rate_schedule": "constant"}
SELF_PLAY = {"self_play": {"save_steps": 50_000, "team_change": 200_000, "swap_steps": 2000}}
SCENES = {
    "balance": Scene(
        "Balancer",
        trainer(64, 12000, 128, 2, 150_000, 0.99, 1000, {"normalize": True}, beta=0.001, lambd=0.99),
    ),
    "corridor": Scene(
        "Seeker",
        trainer(128, 1024, 128, 2, 100_000, network=MEMORY, beta=0.03),
        ("algo=ppo", "net.memory=128"),
    ),
    "push": Scene("Pusher", trainer(128, 2048, 256, 2, 120_000, beta=0.01)),
    "dungeon": Scene(
        "Knight",
        trainer(1024, 10240, 256, 2, 120_000, kind="poca", beta=0.01, **CONSTANT),
        ("algo=poca",),
        "Team",
    ),
    "tiles": Scene("Collector", trainer(128, 2048, 128, 2, 60_000, **CONSTANT)),
    "grid": Scene("Explorer", trainer(32, 256, 128, 1, 40_000, gamma=0.9, horizon=5)),
    "self_play": Scene(
        "Mark",
        trainer(2048, 20480, 512, 2, 50_000_000, horizon=1000) | SELF_PLAY,
        ("algo=ppo", "selfplay.enabled=true"),
    ),
}
LEARNED_ALONE = [game for game in SCENES if game != "self_play"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def command(program, game, seed, folder, steps=None):
    """Return the command of the ``peer``, of our ``learn`` with the same file, or of our ``recipe``."""
    scene, player = SCENES[game], make_player(folder, "academy", game=game)
    if program == "recipe":
        args = [
            "env=unity",
            f"env.executable={player}",
            f"max_env_steps={steps or scene.trainer['max_steps']}",
        ]
        return [
            sys.executable,
            "-m",
            "sb3_control",
            *args,
            *scene.options,
            f"seed={seed}",
            "hydra.run.dir=run",
        ]
    (folder / "trainer.yaml").write_text(yaml.safe_dump({"behaviors": {scene.behavior: scene.trainer}}))
    words = [arguments.peer] if program == "peer" else [sys.executable, "-m", "sb3_control.learn"]
    flags = [f"--env={player}", f"--seed={seed}", f"--base-port={free_port()}", "--no-graphics"]
    return [*words, "trainer.yaml", "--run-id=run", *flags]


def restore_ctrl_c():
    """Restore the SIGINT handler, since a shell's background job ignores the signal."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


class Training:
    def __init__(self, words, folder):
        self.folder, self._seconds = folder, {}
        variables = os.environ | {"OMP_NUM_THREADS": "1"}
        log = (folder / "output").open("w")
        self.process = psutil.Popen(
            words, cwd=folder, env=variables, stdout=log, stderr=subprocess.STDOUT, preexec_fn=restore_ctrl_c
        )

    def cpu_seconds(self):
        with contextlib.suppress(psutil.Error):
            for each in (self.process, *self.process.children(recursive=True)):
                if "tests.players.academy" not in each.cmdline():
                    self._seconds[each.pid] = sum(each.cpu_times()[:2])
        return sum(self._seconds.values())

    def ledger(self):
        """Return the complete lines of the scene's ledger."""
        return [line for path in self.folder.glob("ledger-*") for line in path.read_text().split("\n")[:-1]]

    def run_until(self, condition, pause=0.2):
        while self.process.poll() is None and not condition():
            time.sleep(pause)
        return self.cpu_seconds()

    def stop(self):
        with contextlib.suppress(psutil.Error):
            self.process.send_signal(signal.SIGINT)
        self.process.wait(120)


def kept(measure):
    def recall(*key):
        path = OUTPUTS / "mlagents" / f"{'-'.join(map(str, (measure.__name__, *key)))}.json"
        if not path.exists():
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                result = measure(Path(folder), *key)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(result))
        return json.loads(path.read_text())

    return recall


def get_model(folder, program, behavior):
    if program != "recipe":
        return folder / f"results/run/{behavior}.onnx"
    from sb3_control import export_policy

    return export_policy(folder / "run", folder / "model.onnx", format="mlagents").path


@kept
def train(folder, program, game, seed):
    """Return a run's CPU seconds, its curve as (seconds, steps, score), and the score of its Unity model."""
    scene, samples = SCENES[game], []
    training = Training(command(program, game, seed, folder), folder)
    seconds = training.run_until(lambda: samples.append((len(training.ledger()), training.cpu_seconds())))
    if training.process.poll():
        raise SystemExit((folder / "output").read_text())
    rows, curve = list(map(json.loads, training.ledger())), []
    for count, elapsed in [*samples, (len(rows), seconds)]:
        episodes = [row for row in rows[:count] if len(row) == 3]
        returns = [row[1] for row in episodes if row[0].startswith(scene.scored or scene.behavior)]
        if len(returns) >= WINDOW:
            curve.append((elapsed, sum(row[2] for row in episodes), fmean(returns[-WINDOW:])))
    played = inference.play({scene.behavior: get_model(folder, program, scene.behavior)}, 2000, game=game)
    exported = played[scene.scored or f"{scene.behavior}?team=0"].mean()
    return {"seconds": seconds, "curve": curve, "score": curve[-1][2], "exported": exported}


@kept
def to_first_action(folder, program, seed):
    """Return the CPU seconds to the first action."""
    training = Training(command(program, "balance", seed, folder), folder)
    seconds = training.run_until(lambda: (folder / "acted").exists(), pause=0.02)
    training.stop()
    return seconds


@kept
def against_random(folder, program, seed, most_seconds):
    """Return the CPU seconds, and the shares of games lost as the first and the second player."""
    training = Training(command(program, "self_play", seed, folder, steps=150_000), folder)
    seconds = training.run_until(lambda: training.cpu_seconds() > most_seconds)
    training.stop()
    model, teams = get_model(folder, program, "Mark"), [f"Mark?team={team}" for team in (0, 1)]
    games = [inference.play({team: model}, 4000, game="self_play")[team] for team in teams]
    return {"seconds": seconds, "lost": [float((results < 0).mean()) for results in games]}


def seconds_to(run, score):
    return next((seconds for seconds, _, now in run["curve"] if now >= score - TOLERANCE), math.inf)


def compare(program):
    """Print the final scores, and the share of the peer's time in which we reach its median score."""

    def row(game):
        ours, theirs = ([train(each, game, seed) for seed in arguments.seeds] for each in (program, "peer"))
        goal, budget = (median(run[key] for run in theirs) for key in ("score", "seconds"))
        reached = median(seconds_to(run, goal) for run in ours)
        scores = [
            ", ".join(f"{run[key]:.2f}" for run in runs)
            for runs, key in ((theirs, "score"), (ours, "score"), (ours, "exported"))
        ]
        shares = (median(run["seconds"] for run in ours) / budget, reached / budget)
        first = median(seconds_to(run, goal) for run in theirs)
        return game, *scores, f"{budget:.0f}", *(f"{share:.2f}" for share in (*shares, reached / first))

    header = ["Scene", "Its score", "Ours", "Our model's", "Its seconds", "Same steps", "Its score reached"]
    table([*header, "Against its first time there"], map(row, arguments.scenes))


def start():
    rows = [
        (each, *(f"{to_first_action(each, seed):.1f}" for seed in arguments.seeds))
        for each in ("recipe", "peer")
    ]
    table(["CPU seconds to the first action", *map(str, arguments.seeds)], rows)


def self_play():
    def row(seed):
        ours = against_random("recipe", seed, math.inf)
        runs = [ours, against_random("peer", seed, round(3 * ours["seconds"]))]
        return seed, *(
            f"{run['lost'][0]:.1%}, {run['lost'][1]:.1%} in {run['seconds']:.0f} s" for run in runs
        )

    table(["Seed", "We lose", "It loses"], map(row, arguments.seeds))


if __name__ == "__main__":
    tables = {
        "trainer_file": lambda: compare("learn"),
        "recipe": lambda: compare("recipe"),
        "start": start,
        "self_play": self_play,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="the path of mlagents-learn")
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--seeds", nargs="+", type=int, default=[71, 72, 73])
    parser.add_argument("--scenes", nargs="+", default=LEARNED_ALONE)
    arguments = parser.parse_args()
    for name in arguments.tables:
        tables[name]()
