"""The cost of each protocol with 20 arms on the stand-in players; with ``learn``, PPO through each."""

import sys
import tempfile
import time

import numpy as np

from sb3_control.wrappers import UnityScene
from tests.players import make_player

from .common import OUTPUTS, noise_free, table, trained

PROTOCOLS, STEPS = ("api4", "mlagents"), 3000


def speed(protocol):
    with (
        tempfile.TemporaryDirectory() as folder,
        UnityScene(make_player(folder, protocol, task="reacher")) as scene,
    ):
        actions = np.zeros((20, 4))
        scene.reset()
        scene.step(actions)
        wall, everything, ours = time.perf_counter(), time.process_time(), time.thread_time()
        for _ in range(STEPS):
            scene.step(actions)
        shares = (time.thread_time() - ours, time.process_time() - everything)
        return (
            protocol,
            f"{STEPS / (time.perf_counter() - wall):.0f}",
            *(f"{1000 * s / STEPS:.2f}" for s in shares),
        )


def learning():
    source = trained("players/built-in", "algo=ppo", "seed=1", "episodes=10")
    yield "built-in", source.summary["first_episode_at_threshold"], f"{noise_free(source, 2):.2f}"
    for protocol in PROTOCOLS:
        player = f"env.executable={make_player(OUTPUTS / 'players', protocol, protocol, task='reacher')}"
        run = trained(
            f"players/ppo-{protocol}",
            "algo=ppo",
            "seed=1",
            "episodes=30",
            player,
            watch=lambda row: row.score >= 30,
        )
        yield protocol, run.summary["first_episode_at_threshold"], f"{noise_free(source, 2, player):.2f}"


if __name__ == "__main__":
    if "learn" in sys.argv:
        table(["Backend", "PPO's first 30", "Score of the policy trained on the simulator"], learning())
    else:
        table(
            ["Protocol", "Steps per second", "Our code, CPU ms", "With gRPC's threads, CPU ms"],
            map(speed, PROTOCOLS),
        )
