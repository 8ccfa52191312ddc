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
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median

import psutil
import yaml

from tests.players import inference, make_player

from .common import OUTPUTS, table

GOAL, LIVES, MOST_SECONDS = 0.7, 200, 60
"""A scene is learned when the last ``LIVES`` returns of each behavior average ``GOAL``."""


def example(batch, buffer, units, layers, steps, beta=0.005, gamma=0.99, horizon=64, **more):
    return {
        "trainer_type": "ppo",
        "hyperparameters": {"batch_size": batch, "buffer_size": buffer, "beta": beta},
        "network_settings": {"hidden_units": units, "num_layers": layers, **more.pop("network", {})},
        "reward_signals": {"extrinsic": {"gamma": gamma}},
        "max_steps": steps,
        "time_horizon": horizon,
        **more,
    }


# Settings of Unity's nearest examples.
FOOD_COLLECTOR = example(1024, 10240, 256, 1, 2_000_000)
BASIC = example(32, 256, 20, 1, 500_000, gamma=0.9, horizon=3)
GRID_WORLD = example(32, 256, 128, 1, 500_000, gamma=0.9, horizon=5)
MEMORY = {"memory": {"sequence_length": 64, "memory_size": 128}}
HALLWAY = example(128, 1024, 128, 2, 10_000_000, beta=0.03, network=MEMORY)
SELF_PLAY = {"save_steps": 50_000, "team_change": 200_000, "swap_steps": 2000}
SOCCER = example(2048, 20480, 512, 2, 50_000_000, horizon=1000, self_play=SELF_PLAY)
SCENES = {
    "hybrid": ({"Archer": FOOD_COLLECTOR}, []),
    "apart": ({"Walker": BASIC}, []),
    "several": ({"Archer": FOOD_COLLECTOR, "Walker": BASIC}, []),
    "memory": ({"Hallway": HALLWAY}, ["net.memory=128"]),
    "camera": ({"Lookout": GRID_WORLD}, []),
    "mix": ({"Scout": HALLWAY}, ["net.memory=128"]),
    "self_play": ({"Mark": SOCCER}, ["selfplay.enabled=true"]),
}
"""The peer's trainer settings for each scene, and our options that enable the feature it needs."""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def command(trainer, game, seed, folder, steps=None):
    behaviors, options = SCENES[game]
    player = make_player(folder, "academy", game=game)
    if trainer == "ours":
        args = ["algo=ppo", "env=unity", f"env.executable={player}", f"max_env_steps={steps or 10**7}"]
        return [sys.executable, "-m", "sb3_control", *args, *options, f"seed={seed}", "hydra.run.dir=run"]
    (folder / "trainer.yaml").write_text(yaml.safe_dump({"behaviors": behaviors}))
    program = [arguments.peer] if trainer == "peer" else [sys.executable, "-m", "sb3_control.learn"]
    flags = [f"--env={player}", f"--seed={seed}", f"--base-port={free_port()}", "--no-graphics"]
    return [*program, "trainer.yaml", "--run-id=run", *flags]


def heed_ctrl_c():
    """Restore the SIGINT handler, since a shell's background job ignores the signal."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


class Training:
    def __init__(self, words, folder):
        self.folder, self._seconds = folder, {}
        variables = os.environ | {"OMP_NUM_THREADS": "1"}
        log = (folder / "output").open("w")
        self.process = psutil.Popen(
            words, cwd=folder, env=variables, stdout=log, stderr=subprocess.STDOUT, preexec_fn=heed_ctrl_c
        )

    def cpu_seconds(self):
        with contextlib.suppress(psutil.Error):
            for each in (self.process, *self.process.children(recursive=True)):
                if "tests.players.academy" not in each.cmdline():
                    self._seconds[each.pid] = sum(each.cpu_times()[:2])
        return sum(self._seconds.values())

    def lives(self, most_steps=math.inf):
        """Return each behavior's agent episodes since the last reset, as (return, decisions)."""
        episodes = defaultdict(list)
        for path in self.folder.glob("ledger-*"):
            for line in path.read_text().rpartition('["reset"]\n')[2].split("\n")[:-1]:
                name, *episode = json.loads(line)
                most_steps -= episode[1]
                if most_steps >= 0:
                    episodes[name.partition("?")[0]].append(episode)
        return episodes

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


def decisions(episodes):
    return sum(episode[1] for each in episodes.values() for episode in each)


def score_of(episodes, game):
    last = [[episode[0] for episode in episodes[name][-LIVES:]] for name in SCENES[game][0]]
    return min(fmean(each) if len(each) == LIVES else -1 for each in last)


@kept
def to_goal(folder, trainer, game, seed):
    """Return the CPU seconds and decisions to the goal, or until the time was up, and the score then."""
    training = Training(command(trainer, game, seed, folder), folder)

    def has_ended():
        return score_of(training.lives(), game) >= GOAL or training.cpu_seconds() > MOST_SECONDS

    seconds, episodes = training.run_until(has_ended), training.lives()
    result = {"seconds": seconds, "steps": decisions(episodes), "score": score_of(episodes, game)}
    if training.process.poll() is not None:
        raise SystemExit((folder / "output").read_text())
    training.stop()
    return result


@kept
def for_its_steps(folder, game, seed):
    """Return our CPU seconds and score after the peer's steps, with the same trainer file."""
    steps = to_goal("peer", game, seed)["steps"]
    training = Training(command("learn", game, seed, folder), folder)
    training.run_until((folder / "results/run/configuration.yaml").exists)  # The agents are counted first.
    seconds = training.run_until(lambda: decisions(training.lives()) >= steps, pause=0.1)
    training.stop()
    return {"seconds": seconds, "score": score_of(training.lives(steps), game)}


@kept
def to_first_action(folder, trainer, seed):
    """Return the CPU seconds to the first action, not counting the zero actions that probe the scene."""
    training = Training(command(trainer, "hybrid", seed, folder), folder)
    seconds = training.run_until(lambda: (folder / "acted").exists(), pause=0.02)
    training.stop()
    return seconds


@kept
def against_random(folder, trainer, seed, most_seconds):
    """Return the CPU seconds, and the shares of games lost as the first and the second player."""
    training = Training(command(trainer, "self_play", seed, folder, steps=150_000), folder)
    seconds = training.run_until(lambda: training.cpu_seconds() > most_seconds)
    training.stop()
    model = folder / "results/run/Mark.onnx"
    if trainer == "ours":
        from sb3_control import export_policy

        model = export_policy(folder / "run", folder / "Mark.onnx", format="mlagents").path
    teams = [f"Mark?team={team}" for team in (0, 1)]
    games = [inference.play({team: model}, 4000, game="self_play")[team] for team in teams]
    return {"seconds": seconds, "lost": [float((results < 0).mean()) for results in games]}


def recipe():
    def row(game):
        runs = [[to_goal(each, game, seed) for seed in arguments.seeds] for each in ("ours", "peer")]
        cells = [
            ", ".join(f"{'>' * (run['score'] < GOAL - 0.02)}{run[key] / unit:.0f}" for run in each)
            for key, unit in (("seconds", 1), ("steps", 1000))
            for each in runs
        ]
        ours, theirs = (median(run["seconds"] for run in each) for each in runs)
        return game, *cells, f"{ours / theirs:.2f}"

    header = [
        "Scene",
        "Our seconds",
        "Its seconds",
        "Our 1,000 steps",
        "Its 1,000 steps",
        "Share of its time",
    ]
    table(header, map(row, [game for game in SCENES if game != "self_play"]))


def trainer_file():
    def row(game):
        runs = [
            [for_its_steps(game, seed) for seed in arguments.seeds],
            [to_goal("peer", game, seed) for seed in arguments.seeds],
        ]
        scores = [", ".join(f"{run['score']:.2f}" for run in each) for each in runs]
        ours, theirs = (median(run["seconds"] for run in each) for each in runs)
        return game, *scores, f"{ours / theirs:.2f}"

    header = ["Scene", "Our score", "Its score", "Share of its time"]
    table(header, map(row, [game for game in SCENES if game != "self_play"]))


def start():
    rows = [
        (each, *(f"{to_first_action(each, seed):.1f}" for seed in arguments.seeds))
        for each in ("ours", "peer")
    ]
    table(["CPU seconds to the first action", *map(str, arguments.seeds)], rows)


def self_play():
    def row(seed):
        ours = against_random("ours", seed, math.inf)
        runs = [ours, against_random("peer", seed, round(3 * ours["seconds"]))]
        return seed, *(
            f"{run['lost'][0]:.1%}, {run['lost'][1]:.1%} in {run['seconds']:.0f} s" for run in runs
        )

    table(["Seed", "We lose", "It loses"], map(row, arguments.seeds))


if __name__ == "__main__":
    tables = {
        "recipe": recipe,
        "trainer_file": trainer_file,
        "start": start,
        "self_play": self_play,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", help="the path of mlagents-learn")
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--seeds", nargs="+", type=int, default=[71, 72, 73])
    arguments = parser.parse_args()
    for name in arguments.tables:
        tables[name]()
