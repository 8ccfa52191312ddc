"""The task that the pinned runs name. It must stay as it is."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class Dock(gymnasium.Env):
    observation_space = Dict([("place", Box(-9, 9, (2,))), ("goal", Box(-1, 1, (2,)))])
    action_space = Box(-1, 1, (2,))

    def __init__(self, speed=0.1, uneven=False):
        self.speed = speed
        self.uneven = uneven

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        self.steps_left = self.np_random.integers(2, 12) if self.uneven else 12
        return {"place": self.place, "goal": self.goal}, {}

    def step(self, action):
        self.place = self.place + self.speed * action
        self.steps_left -= 1
        distance = np.linalg.norm(self.place - self.goal)
        obs = {"place": self.place, "goal": self.goal}
        return obs, -distance, False, self.steps_left == 0, {"distance": distance}


gymnasium.register("PinnedDock-v0", Dock)


class FlatExtractor(BaseFeaturesExtractor):
    """A user's extractor that takes the ``Dict`` of ``Dock`` as one flat row."""

    def __init__(self, observation_space, width=5):
        super().__init__(observation_space, width)
        self.linear = nn.Linear(observation_space.shape[0], width)

    def forward(self, obs):
        return self.linear(obs).tanh()
