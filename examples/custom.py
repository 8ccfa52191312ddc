"""A wrapper, a network and a callback of your own. From this folder, either of:

python custom.py [OPTION=VALUE ...]
python -m sb3_control --config-dir conf experiment=custom
"""

import sys
from functools import partial

import gymnasium
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

import sb3_control


class EffortPenalty(gymnasium.vector.VectorWrapper):
    """Penalty on large torques. The agent learns from it, but is scored on the env's own reward."""

    def __init__(self, env, weight=0.001):
        super().__init__(env)
        self.weight = weight

    def step(self, actions):
        obs, rewards, terminated, truncated, infos = self.env.step(actions)
        effort = np.square(actions).mean(axis=1)
        return obs, rewards - self.weight * effort, terminated, truncated, infos


class Residual(BaseFeaturesExtractor):
    """Features extractor that adds a learned correction to the observation."""

    def __init__(self, observation_space, width=64):
        size = observation_space.shape[0]
        super().__init__(observation_space, features_dim=size)
        self.block = nn.Sequential(nn.Linear(size, width), nn.SiLU(), nn.Linear(width, size))

    def forward(self, observations):
        return observations + self.block(observations)


class LogEffort(BaseCallback):
    """Callback that logs the mean squared action. It reaches W&B and TensorBoard with the next episode."""

    def _on_step(self):
        self.logger.record_mean("custom/effort", float(np.square(self.locals["actions"]).mean()))
        return True


if __name__ == "__main__":
    custom = {
        "env.wrappers": [partial(EffortPenalty, weight=0.002)],
        "net.extractor": Residual,
        "callbacks": [LogEffort],
    }
    run = sb3_control.fit("algo=ppo", "episodes=10", custom, *sys.argv[1:])
    print(sb3_control.evaluate(sb3_control.load_policy(run.path, trust=True), episodes=1))
