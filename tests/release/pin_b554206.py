"""Records the runs, sweep, study and exports of b554206.

Copy this file and ``task.py`` into ``tests/release/`` of that commit, and run there, with its environment
active: ``python -m tests.release.pin_b554206 FOLDER``.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.players import make_player

SMALL = ["algo.policy_kwargs.net_arch=[6,6]", "net.critic_arch=null", "wandb.mode=disabled", "threads=1"]
OFF_POLICY = ["algo.learning_starts=16", "algo.batch_size=8", "algo.buffer_size=200"]
PPO = ["algo=ppo", "algo.n_steps=6", "algo.batch_size=6"]
ARMS = ["env.num_agents=2", "env.max_episode_steps=12", "env.goal_size=19"]
DOCK = ["env=tests.release.task:PinnedDock-v0", "env.num_agents=3", "+env.kwargs.speed=0.2"]
CALLBACK = "{_target_:stable_baselines3.common.callbacks.CheckpointCallback,save_freq:30,save_path:saved}"
STAGES = "[{goal_size:30,until:0.1},{goal_size:25,until:0.1}]"
EVALUATION = ["eval.every=1", "eval.choose_best=true"]
RUNS = {
    "d4pg_reacher": ["algo=d4pg", *OFF_POLICY, *ARMS],
    "ppo_reacher": [*PPO, *ARMS, f"callbacks=[{CALLBACK}]"],
    "sac_dict": ["algo=sac", *OFF_POLICY, *DOCK, "env.wrappers=[gymnasium.wrappers.NormalizeReward]"],
    "ppo_uneven": [*PPO, *DOCK, "+env.kwargs.uneven=true", "env.frame_stack=2"],
    "ppo_masks": [*PPO, "env=unity", "env.executable=Player.x86_64"],
    "td3_curriculum": [
        *("algo=td3", *OFF_POLICY, *ARMS, *EVALUATION),
        *(f"env.curriculum={STAGES}", "env.recent_lives=4"),
    ],
}
FOR_UNITY = ("d4pg_reacher", "ppo_masks")
MORE_STEPS = 180
SWEEP = ["-m", *PPO, *ARMS, *SMALL, "seed=1,2", "checkpoint.keep=1", "hydra.sweep.dir=sweep"]
STUDY = [*PPO, *ARMS, *SMALL, "episodes=1", "seeds=[1]", "fresh_seeds=1", "finalists=1", "study=study"]
UNWANTED = ("*.lock", "*.png", "player*.log", "launches", "multirun.yaml", "Player.x86_64")


def write_player(folder):
    return make_player(folder, "ticks", branches=[3, 2], agents=[[1]])


def command(module, *arguments):
    subprocess.run([sys.executable, "-m", module, *arguments], check=True)


def pin_run(name):
    from sb3_control import load_policy, open_run

    command("sb3_control", *RUNS[name], *SMALL, "checkpoint.keep=1", "episodes=3", f"hydra.run.dir={name}")
    export = ["sb3_control.export", f"run_dir={name}", "trust=true"]
    command(*export, f"out={name}.zip")
    command(*export, f"out={name}.onnx")
    if name in FOR_UNITY:
        command(*export, f"out={name}.unity.onnx", "format=mlagents")
    shutil.copytree(name, "longer")
    command("sb3_control", "resume=longer", "episodes=99", f"max_env_steps={MORE_STEPS}", "callbacks=[]")

    policy = load_policy(name, trust=True)
    longer = open_run("longer")
    obs = np.random.default_rng(0).normal(size=(8, policy.observation_size)).astype(np.float32)
    np.savez(
        f"{name}.npz",
        obs=obs,
        actions=policy(obs),
        later_actions=load_policy(longer, checkpoint="last", trust=True)(obs),
        scores=[row.score for row in longer.scores()],
        evaluations=[row["mean"] for row in longer.evaluations()],
    )
    shutil.rmtree("longer")


def pin_callback_zip():
    from stable_baselines3 import PPO

    Path("saved/rl_model_60_steps.zip").rename("callback.zip")
    Path("saved").rmdir()
    model = PPO.load("callback.zip")
    obs = np.random.default_rng(0).normal(size=(8, *model.observation_space.shape)).astype(np.float32)
    np.savez("callback.npz", obs=obs, actions=model.predict(obs, deterministic=True)[0])


def main(folder):
    os.environ["PYTHONPATH"] = str(Path.cwd())
    folder.mkdir(parents=True)
    os.chdir(folder)
    write_player(folder)
    for name in RUNS:
        pin_run(name)
    pin_callback_zip()
    command("sb3_control", *SWEEP, "episodes=2")
    command("sb3_control.tune", *STUDY, "trials=2")
    for pattern in UNWANTED:
        for path in folder.rglob(pattern):
            path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
