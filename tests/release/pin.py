"""Records small runs of 3288f4e, with their exports.

Run it in a checkout of that commit, with this file copied in: ``python pin.py FOLDER``.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

SMALL = ["env.num_agents=2", "env.max_episode_steps=12", "algo.policy_kwargs.net_arch=[6,6]"]
SMALL += ["net.critic_arch=null", "wandb.mode=disabled", "threads=1", "checkpoint.keep=1", "episodes=3"]
OFF_POLICY = ["algo.learning_starts=16", "algo.batch_size=8", "algo.buffer_size=200", "env.goal_size=19"]
PENDULUM = ["env=pendulum", "env.solve_score=null"]
RUNS = {
    "ddpg_batch_norm": ["algo=ddpg", *OFF_POLICY, "net.norm=batch", "net.action_layer=2", "noise.kind=ou"],
    "sac_prioritized": ["algo=sac", *OFF_POLICY, "replay.prioritized=true", "algo.n_steps=2"],
    "tqc_raw": ["algo=tqc", *OFF_POLICY, "features=raw", "algo.policy_kwargs.n_quantiles=4"],
    "ppo_crawler": ["algo=ppo", "env=crawler", "algo.n_steps=6", "algo.batch_size=6"],
    "a2c_pendulum": ["algo=a2c", *PENDULUM, "algo.use_sde=true"],
}


def pin_run(name, folder):
    def command(module, *arguments):
        environment = os.environ | {"PYTHONPATH": str(Path.cwd())}
        subprocess.run([sys.executable, "-m", module, *arguments], cwd=folder, env=environment, check=True)

    from sb3_control.agents.build import algorithm_class
    from sb3_control.config import parse
    from sb3_control.runs import Run

    command("sb3_control", *RUNS[name], *SMALL, f"hydra.run.dir={name}")
    command("sb3_control.export", f"run_dir={name}", f"out={name}.zip")
    shutil.copytree(folder / name, folder / "longer")
    command("sb3_control", "resume=longer", "episodes=5")
    model = algorithm_class(parse(Run(folder / name).config())).load(folder / f"{name}.zip")
    obs = np.random.default_rng(0).normal(size=(8, *model.observation_space.shape)).astype(np.float32)
    scores = [row.score for row in Run(folder / "longer").scores()]
    np.savez(
        folder / f"{name}.npz", obs=obs, actions=model.predict(obs, deterministic=True)[0], scores=scores
    )
    shutil.rmtree(folder / "longer")
    for unwanted in (".lock", "curve.png"):
        (folder / name / unwanted).unlink()


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir(parents=True)
    for name in RUNS:
        pin_run(name, folder)
