"""Record the runs, results folder and exports of 01c1281.

Copy this file, ``task.py`` and ``tests/players`` into that commit, and run there, with its environment
active: ``python -m tests.release.pin_01c1281 FOLDER``.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np

from tests.players import make_player
from tests.release.pin_b554206 import DOCK, OFF_POLICY, PPO, SMALL, command

GAMES = {
    "memory": "memory",
    "hybrid": "hybrid",
    "hybrid_sac": "hybrid",
    "camera": "small_camera",
    "buffer": "buffer",
    "several": "several",
    "self_play": "self_play",
}
RUNS = {
    "memory": [*PPO, "net.memory=8", "net.sequence_length=4"],
    "hybrid": PPO,
    "hybrid_sac": ["algo=sac", *OFF_POLICY],
    "camera": PPO,
    "buffer": PPO,
    "several": PPO,
    "self_play": [*PPO, "selfplay.enabled=true", "selfplay.save_steps=10", "selfplay.window=2"],
    "curiosity": [*PPO, *DOCK, "curiosity.icm=0.02", "curiosity.rnd=0.01", "curiosity.net_arch=[4]"],
    "gym_memory": [*PPO, *DOCK, "+env.kwargs.uneven=true", "net.memory=8"],
    "extractor": ["algo=td3", *OFF_POLICY, *DOCK, "net.extractor=tests.release.task.FlatExtractor"],
}
WITHOUT_ZIP = ("memory", "gym_memory", "hybrid_sac")
MORE_STEPS = 900
TRAINER_FILE = """
behaviors:
  Scout:
    max_steps: STEPS
    summary_freq: 200
    checkpoint_interval: 200
    keep_checkpoints: 2
    hyperparameters: {batch_size: 16, buffer_size: 32}
    network_settings: {hidden_units: 6, normalize: true}
environment_parameters:
  wall:
    curriculum:
      - {name: low, value: 1, completion_criteria: {behavior: Scout, measure: progress, threshold: 0.3}}
      - {name: high, value: 2}
"""
UNWANTED = ("*.lock", "*.png", "player*.log", "launches", "ledger-*", "acted", "*.x86_64", "trainer.yaml")


def write_players(folder):
    for game in {*GAMES.values(), "mix"}:
        make_player(folder, "academy", f"{game}.x86_64", game=game, areas=4 if game == "several" else 2)


def learn_arguments(steps):
    Path("trainer.yaml").write_text(TRAINER_FILE.replace("STEPS", str(steps)))
    return ["trainer.yaml", "--env=mix.x86_64", "--run-id=learned", "--results-dir=.", "--seed=0"]


def actions_of(policy, obs):
    """Act on three batches in a row, so that a memory takes part."""
    state = None
    for batch in obs:
        actions, state = policy.predict(batch, state, deterministic=True)
    return actions


def pin_policies(name, longer):
    from sb3_control import load_policy, open_run

    for behavior in open_run(name).behaviors() or [None]:
        stem = f"{name}.{behavior}" if behavior else name
        export = ["sb3_control.export", f"run_dir={name}", "trust=true", f"behavior={behavior or 'null'}"]
        formats = {"onnx": "plain"} | ({} if name in WITHOUT_ZIP else {"zip": "plain"})
        formats |= {"unity.onnx": "mlagents"} if name in GAMES else {}
        for suffix, kind in formats.items():
            command(*export, f"out={stem}.{suffix}", f"format={kind}")
        best, last, later = (
            load_policy(path, checkpoint=which, behavior=behavior, trust=True)
            for path, which in ((name, "best"), (name, "last"), (longer, "last"))
        )
        obs = (np.random.default_rng(0).integers(256, size=(3, 4, best.observation_size)) / 255).astype("f")
        np.savez_compressed(
            f"{stem}.npz",
            obs=obs,
            actions=actions_of(best, obs),
            last_actions=actions_of(last, obs),
            later_actions=actions_of(later, obs),
        )
    shutil.rmtree(longer)


def pin_run(name):
    player = ["env=unity", f"env.executable={GAMES[name]}.x86_64"] if name in GAMES else []
    settings = [*SMALL, "checkpoint.keep=1", "episodes=3", *RUNS[name], *player]
    command("sb3_control", *settings, f"hydra.run.dir={name}")
    shutil.copytree(name, "longer")
    command("sb3_control", "resume=longer", "trust=true", "episodes=999", f"max_env_steps={MORE_STEPS}")
    pin_policies(name, "longer")


def pin_results():
    command("sb3_control.learn", *learn_arguments(600))
    shutil.copytree("learned", "longer")
    command("sb3_control.learn", *learn_arguments(MORE_STEPS), "--run-id=longer", "--resume")
    pin_policies("learned", "longer")
    (events,) = Path("learned/Scout").glob("events.*")
    events.rename(events.with_name("events.out.tfevents.0"))  # Its name holds that of the machine.


def main(folder):
    os.environ.update(PYTHONPATH=str(Path.cwd()), WANDB_MODE="disabled")
    folder.mkdir(parents=True)
    os.chdir(folder)
    write_players(folder)
    for name in RUNS:
        pin_run(name)
    pin_results()
    for pattern in UNWANTED:
        for path in folder.rglob(pattern):
            path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
