"""Envs as users write them: every kind of space, bad habits, and violations of the Gymnasium API."""

import copy
import random

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

VECTOR = Box(-1, 1, (3,))
KINDS = {
    "dict": (
        Dict({"z": Box(-1, 1, (2, 2)), "a": Dict({"speed": Box(-1, 1, ()), "gear": Discrete(3, start=1)})}),
        Box(np.array([[0.1, -3], [-1, 0]]), np.array([[0.3, 3], [1, 0.7]]), dtype=np.float64),
    ),
    "tuple": (Tuple([VECTOR, MultiBinary(2), MultiDiscrete([2, 3])]), Box(-2, 3, (2,), np.int32)),
    "matrix": (Box(-1, 1, (2, 3), np.float64), Discrete(3, start=-1)),
    "table": (Discrete(5), MultiDiscrete([[2, 3], [4, 2]], start=[[0, 5], [-1, 0]])),
    "switches": (VECTOR, MultiBinary(3)),
    "scalar": (Box(-1, 1, ()), Box(-2, 2, ())),
    "plain": (VECTOR, Box(-1, 1, (2,))),
}


class Toy(gymnasium.Env):
    """Env with episodes of 4 to 7 steps, which accepts only valid actions and overwrites them."""

    def __init__(self, kind="plain"):
        self.observation_space, self.action_space = copy.deepcopy(KINDS[kind])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.length = 0, int(self.np_random.integers(4, 8))
        return self.observe(), {}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample()

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = float(np.sum(np.sin(action))) + self.np_random.random()
        if isinstance(action, np.ndarray):
            action *= 0
        self.age += 1
        info = {"age": self.age, "name": "toy", "costs": {"fuel": np.float32(2)}, "invalid": True}
        if done := self.age >= self.length:
            info |= {"is_success": self.length == 7, "episode": 1}
        return self.observe(), reward, done, False, info


class Gambler(gymnasium.Env):
    """Env that uses the global RNGs, and always returns the same array."""

    observation_space, action_space = KINDS["plain"]

    def reset(self, *, seed=None, options=None):
        self.state = np.random.uniform(-1, 1, 3).astype(np.float32)
        return self.state, {}

    def step(self, action):
        self.state += 0.1 * action[0] + 0.1 * np.random.normal() + 0.1 * random.random()
        return self.state, -np.abs(self.state[:1]), np.bool_(False), False, {}


class Broken(gymnasium.Env):
    """Env that returns whatever it was constructed with."""

    observation_space, action_space = KINDS["plain"]
    ZEROS = np.zeros(3, np.float32)

    def __init__(self, first=(ZEROS, {}), later=(ZEROS, 0.0, False, False, {}), **attributes):
        self.first, self.later = first, later
        self.__dict__.update(attributes)

    def reset(self, *, seed=None, options=None):
        return self.first

    def step(self, action):
        return self.later


class OldGym(Broken):
    def reset(self):
        return self.ZEROS


class Nudges(gymnasium.ActionWrapper):
    """Discrete actions that apply one of Reacher's four torques at a time."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = Discrete(4)

    def action(self, action):
        return np.eye(4)[action]


gymnasium.register("Kinds-v0", Toy)
gymnasium.register("Gambler-v0", Gambler, max_episode_steps=6)
gymnasium.register("Endless-v0", Broken)
gymnasium.register("OldGym-v0", OldGym, max_episode_steps=5)
gymnasium.register("FourValues-v0", lambda: Broken(later=(Broken.ZEROS, 0.0, False, {})), max_episode_steps=5)


class Lock(gymnasium.Env):
    """Combination lock whose only reward is for twelve correct keys in a row. A wrong key starts over."""

    KEYS = (2, 0, 3, 3, 1, 0, 2, 1, 3, 0, 0, 2)
    observation_space, action_space = Discrete(len(KEYS) + 1), Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return self.place, {}

    def step(self, action):
        self.place = self.place + 1 if action == self.KEYS[self.place] else 0
        is_open = self.place == len(self.KEYS)
        return self.place, float(is_open), is_open, False, {}


gymnasium.register("Lock-v0", Lock, max_episode_steps=20)
