"""The mock players: each protocol's cost, or with an argument ``learn``, ``many`` or ``overlap``."""

import sys
import tempfile
import time

import numpy as np

from sb3_control import make_env
from sb3_control.wrappers import UnityScene
from tests.players import make_player

from .common import OUTPUTS, deterministic_score, table, trained

PROTOCOLS, STEPS = ("api4", "mlagents"), 3000
SLEEP, SEEDS = 0.004, (21, 22, 23)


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
    yield "built-in", source.summary["first_episode_at_threshold"], f"{deterministic_score(source, 2):.2f}"
    for protocol in PROTOCOLS:
        player = f"env.executable={make_player(OUTPUTS / 'players', protocol, protocol, task='reacher')}"
        run = trained(
            f"players/ppo-{protocol}",
            "algo=ppo",
            "seed=1",
            "episodes=30",
            player,
            until=lambda row: row.score >= 30,
        )
        yield (
            protocol,
            run.summary["first_episode_at_threshold"],
            f"{deterministic_score(source, 2, player):.2f}",
        )


def sleeping(protocol):
    player = make_player(OUTPUTS / "players", protocol, f"{protocol}-sleeping", task="reacher", sleep=SLEEP)
    return f"env.executable={player}"


def agent_steps_per_second(env):
    actions, began = np.zeros((env.num_envs, 4)), time.perf_counter()
    for _ in range(200):
        env.step(actions)
    return 200 * env.num_envs / (time.perf_counter() - began)


def many(protocol):
    """Compare one player with four, alternating so that both see the same timing noise."""
    envs = [make_env(sleeping(protocol), f"env.players={count}") for count in (1, 4)]
    for env in envs:
        env.reset()
    one, four = np.median([[agent_steps_per_second(env) for env in envs] for _ in range(15)], axis=0)
    for env in envs:
        env.close()
    return protocol, f"{one:.0f}", f"{four:.0f}", f"{four / one:.2f}"


def overlap(algos):
    for algo in algos:
        for on in (False, True):
            settings = [f"algo={algo}", sleeping("api4"), f"env.overlap={on}", "episodes=5"]
            runs = [trained(f"players/{algo}-{on}-{seed}", *settings, f"seed={seed}") for seed in SEEDS]
            scores = [run.scores() for run in runs]
            rates = [20_000 / (rows[1].wall_seconds - rows[0].wall_seconds) for rows in scores]
            curve = np.mean([[row.score for row in rows] for rows in scores], axis=0)
            yield algo, on, ", ".join(f"{rate:.0f}" for rate in rates), ", ".join(f"{s:.1f}" for s in curve)


if __name__ == "__main__":
    if "learn" in sys.argv:
        table(["Backend", "PPO's first 30", "Score of the policy trained on the simulator"], learning())
    elif "many" in sys.argv:
        table(["Protocol", "One player", "Four", "Ratio"], map(many, PROTOCOLS))
    elif "overlap" in sys.argv:
        header = [
            "Algorithm",
            "Overlap",
            "Env steps per second in episode 2",
            "Mean score of episodes 1 to 5",
        ]
        table(header, overlap(sys.argv[2:] or ["ddpg", "sac"]))
    else:
        table(
            ["Protocol", "Steps per second", "Our code, CPU ms", "With gRPC's threads, CPU ms"],
            map(speed, PROTOCOLS),
        )
