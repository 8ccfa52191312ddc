"""One peer's training on our simulator: ``python -m benchmarks.peer NAME SEED EPISODES DIR``.

``benchmarks.peers`` runs this in the peers' own environment. Scores go to DIR/scores.csv.
"""

import sys
import time
from functools import partial
from importlib import import_module, resources
from inspect import signature
from pathlib import Path
from statistics import fmean

import gymnasium
import numpy as np
import yaml
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from sb3_control import configure, wrappers
from sb3_control.agents.noise import BatchNoise
from sb3_control.agents.policies import ACTIVATIONS
from sb3_control.config.schema import to_dict

ENV_ID = "sb3_control/Reacher-v0"
FOREVER = 10**9
PLAIN = {
    "ddpg": {"learning_starts": 1000, "batch_size": 256},
    "sac": {"learning_starts": 1000, "batch_size": 256},
    "ppo": {"n_steps": 128, "batch_size": 512, "n_epochs": 5},
}
"""With layers of 128 and 128, the settings that every library gets where only its speed is measured."""


class Scores(BaseCallback):
    """Callback that scores an episode as the mean of one return per arm that the peer runs."""

    def __init__(self, directory, episodes):
        super().__init__()
        self.path, self.left = Path(directory, "scores.csv"), episodes
        self.path.write_text("score,env_steps,wall_seconds\n")

    def _on_step(self):
        if self.locals["dones"][0]:
            score = fmean(info["episode"]["r"] for info in self.locals["infos"])
            with self.path.open("a") as file:
                print(score, self.num_timesteps, time.perf_counter(), sep=",", file=file)
            self.left -= 1
        return self.left > 0


def mujoco_settings(algo):
    """Return RL Zoo's MuJoCo defaults, which it lists under Ant."""
    return yaml.safe_load((resources.files("rl_zoo3") / f"hyperparams/{algo}.yml").read_text())["Ant-v4"]


def zoo(algo, seed, episodes, directory):
    from rl_zoo3.train import train

    callback = {"benchmarks.peer.Scores": {"directory": directory, "episodes": episodes}}
    settings = Path(directory, "zoo.yml")
    settings.write_text(yaml.safe_dump({ENV_ID: mujoco_settings(algo) | {"callback": [callback]}}))
    options = {"algo": algo, "env": ENV_ID, "conf-file": settings, "log-folder": directory, "seed": seed}
    options |= {"n-timesteps": FOREVER, "eval-freq": -1, "num-threads": 1, "device": "cpu"}
    sys.argv[1:] = [f"--{name}={value}" for name, value in options.items()]
    train()


def sbx_mujoco(seed, episodes, directory):
    from sbx import SAC

    settings = mujoco_settings("sac")
    del settings["n_timesteps"]
    SAC(env=gymnasium.make(ENV_ID), seed=seed, **settings).learn(FOREVER, Scores(directory, episodes))


def equal_settings(library, algo, seed, episodes, directory):
    settings = PLAIN[algo] | {"policy_kwargs": {"net_arch": [128, 128]}}
    if algo == "ddpg":
        settings["action_noise"] = NormalActionNoise(np.zeros(4), np.full(4, 0.1))
    env = wrappers.SceneVecEnv(wrappers.ReacherScene(20))
    model = getattr(import_module(library), algo.upper())("MlpPolicy", env, seed=seed, **settings)
    model.learn(FOREVER, Scores(directory, episodes))


def our_recipe(library, algo, seed, episodes, directory):
    """Use our features and tuned settings, as far as the library's arguments allow."""
    config = configure(f"algo={algo}")
    algorithm = getattr(import_module(library), algo.upper())
    rate, schedule, noise = config.algo.learning_rate, config.optim.schedule, config.noise
    actor, critic = map(list, config.widths)
    settings = to_dict(config)["algo"] | {"qf_learning_rate": config.optim.critic_learning_rate}
    network = settings["policy_kwargs"]
    network["net_arch"] = {"pi": actor, "qf" if config.algo.off_policy else "vf": critic}
    activation = config.net.activation or "tanh"
    if library == "sbx":
        network["activation_fn"] = getattr(import_module("flax.linen"), activation)
        if config.algo.off_policy:
            network["layer_norm"] = config.net.norm == "layer"
        if algo == "ddpg":
            del network["n_critics"]
    else:
        network["activation_fn"] = ACTIVATIONS[activation]
        settings["learning_rate"] = lambda left: rate * schedule.factor(round((1 - left) * FOREVER))
    if noise.kind != "none":
        settings["action_noise"] = BatchNoise(noise, 20, 4)
    scene = wrappers.SceneVecEnv(wrappers.ReacherScene(20), wrappers.ReacherFeatures(), config.reward_scale)
    env = VecNormalize(scene, norm_reward=config.normalize.reward, gamma=config.algo.gamma)
    taken = {name: value for name, value in settings.items() if name in signature(algorithm).parameters}
    algorithm(env=env, seed=seed, **taken).learn(FOREVER, Scores(directory, episodes))


LIBRARIES = {"sb3": "stable_baselines3", "sbx": "sbx"}
PEERS = {
    "zoo_ppo": partial(zoo, "ppo"),
    "zoo_sac": partial(zoo, "sac"),
    "sbx_sac_mujoco": sbx_mujoco,
    **{
        f"{short}_{algo}{suffix}": partial(run, library, algo)
        for short, library in LIBRARIES.items()
        for algo in PLAIN
        for suffix, run in (("", equal_settings), ("_our_recipe", our_recipe))
    },
}

if __name__ == "__main__":
    name, seed, episodes, directory = sys.argv[1:]
    PEERS[name](int(seed), int(episodes), directory)
