"""An env with badly scaled observations and actions, and wrappers of every kind for it."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from stable_baselines3.common.running_mean_std import RunningMeanStd


class Crane(gymnasium.Env):
    """Env with observations near 5,000, one of them constant, and actions in [100, 300]."""

    observation_space = Box(np.float32([4000, 4000, 0]), np.float32([6000, 6000, 9]))
    action_space = Box(100, 300, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.age = self.np_random.uniform(4900, 5100, 2), 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(np.float32(action))
        self.place, self.age = self.place + (action - 200) / 10, self.age + 1
        distance = np.abs(self.place - 5000).sum()
        return self.observe(), -distance / 100, False, self.age == 12, {"distance": distance}

    def observe(self):
        return np.float32([*self.place, 7])


class NamedCrane(Crane):
    observation_space = Dict([("place", Box(4000, 6000, (2,))), ("phase", Discrete(3)), ("junk", Box(0, 1))])

    def observe(self):
        return {"place": np.float32(self.place), "phase": self.age % 3, "junk": np.float32([0.5])}


gymnasium.register("Crane-v0", Crane)
gymnasium.register("NamedCrane-v0", NamedCrane)


class Plain(gymnasium.Wrapper):
    """Wrapper that changes observations without being an ``ObservationWrapper``."""

    def change(self, obs):
        return (obs[::-1] - 5000) / 50

    def reset(self, **options):
        obs, info = self.env.reset(**options)
        return self.change(obs), info

    def step(self, action):
        obs, *rest = self.env.step(action)
        return self.change(obs), *rest


class Nonlinear(Plain):
    def change(self, obs):
        return np.sin(obs / 30)


class Peeking(Plain):
    def change(self, obs):
        return (obs - 5000) / 50 + getattr(self.unwrapped, "age", 0) + 1 * hasattr(self.unwrapped, "age")


class OwnNormalizer(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.parts = {"all": RunningMeanStd(shape=(3,))}

    def observation(self, obs):
        moments = self.parts["all"]
        moments.update(obs[None].astype(float))
        return np.float32(np.clip((obs - moments.mean) / np.sqrt(moments.var + 1e-8), -5, 5))


class Clip(gymnasium.ObservationWrapper):
    def observation(self, obs):
        return np.clip(obs, -1, 1)


class Shaping(gymnasium.Wrapper):
    def step(self, action):
        obs, reward, *ends, info = self.env.step(action)
        return obs, reward - info["distance"] - self.unwrapped.age, *ends, info


class Smoothing(gymnasium.Wrapper):
    def reset(self, **options):
        self.last = np.float32([200, 200])
        return self.env.reset(**options)

    def step(self, action):
        self.last = (self.last + action) / 2
        return self.env.step(self.last)


class Opaque(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.seen = set()

    def observation(self, obs):
        return obs
