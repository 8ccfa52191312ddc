"""Envs and classes as a user of SB3 writes them. They know nothing of sb3_control."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class Lamp(gymnasium.Env):
    """Rewards the action whose sign is that of the lit half of an image, unless ``flip`` is set."""

    observation_space = Dict(
        flip=Discrete(2), speed=Box(0, 50, (2,)), view=Box(0, 255, (36, 40, 3), np.uint8)
    )
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(), {}

    def observe(self):
        self.side, self.flip = self.np_random.integers(2, size=2)
        view = np.zeros((36, 40, 3), np.uint8)
        view[:, 20 * self.side : 20 * self.side + 20, 0] = 200
        return {"flip": self.flip, "speed": self.np_random.uniform(0, 50, 2).astype(np.float32), "view": view}

    def step(self, action):
        reward, self.age = float((action[0] > 0) == (self.side != self.flip)), self.age + 1
        return self.observe(), reward, False, self.age == 6, {}


class LampView(Lamp):
    observation_space = Lamp.observation_space["view"]

    def observe(self):
        return super().observe()["view"]


class Cards(gymnasium.Env):
    """Must take each of four cards once, in any order. Taking one twice is an error."""

    observation_space, action_space = Dict(left=Box(0, 1, (4,)), turn=Discrete(5)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = np.ones(4, np.float32)
        return {"left": self.left.copy(), "turn": 0}, {}

    def action_masks(self):
        return self.left > 0

    def step(self, action):
        assert self.left[action]
        self.left[action] = 0
        turn = int(4 - self.left.sum())
        return {"left": self.left.copy(), "turn": turn}, float(action == 4 - turn), turn == 4, False, {}


class PartsExtractor(BaseFeaturesExtractor):
    """Checks that it gets what SB3 would hand it: scaled images with their channels first, and one-hots."""

    def __init__(self, space, width=4):
        super().__init__(space, width)
        self.linear = nn.Linear(sum(map(gymnasium.spaces.flatdim, space.values())), width)

    def forward(self, obs):
        if not torch.jit.is_tracing():
            for name, part in self._observation_space.items():
                if isinstance(part, Discrete):
                    torch.testing.assert_close(obs[name].sum(-1).ravel(), torch.ones(len(obs[name])))
                elif name == "view":
                    assert obs[name].shape[1:] == (3, 36, 40)
        return self.linear(torch.cat([part.flatten(1) for part in obs.values()], dim=1))


class Trunk(nn.Module):
    latent_dim_pi = latent_dim_vf = 8

    def __init__(self, size):
        super().__init__()
        self.layer = nn.Linear(size, 8)

    def forward_actor(self, features):
        return self.layer(features).tanh()

    forward_critic = forward_actor

    def forward(self, features):
        return self.forward_actor(features), self.forward_critic(features)


class TrunkPolicy(ActorCriticPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, net_arch=[], ortho_init=False, **kwargs)

    def _build_mlp_extractor(self):
        self.mlp_extractor = Trunk(self.features_dim)


class PartsPolicy(TrunkPolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, features_extractor_class=PartsExtractor, **kwargs)


class RecentBuffer(ReplayBuffer):
    """Samples from a window that moves on with each sample, so it has a state besides its arrays."""

    def __init__(self, *args, window=5, **kwargs):
        super().__init__(*args, **kwargs)
        self.window, self.samples = window, 0

    def sample(self, batch_size, env=None):
        self.samples += 1
        return self._get_samples((self.samples + np.arange(batch_size) % self.window) % self.size(), env)


class Survivors:
    """PettingZoo parallel env, in which each agent must repeat its cue. A wrong action is deadly."""

    possible_agents = ("a", "b", "c")
    unwrapped = property(lambda self: self)

    def __init__(self):
        self.ledger = []

    def observation_space(self, agent):
        return Box(0, 1, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.rng, self.agents, self.age = np.random.default_rng(seed), list(self.possible_agents), 0
        return self.observe(self.agents), {name: {} for name in self.agents}

    def observe(self, names):
        self.cues = {name: self.rng.integers(2, size=1).astype(np.float32) for name in names}
        return self.cues

    def step(self, actions):
        assert list(actions) == self.agents
        self.age += 1
        dead = {name: bool(action != self.cues[name][0]) for name, action in actions.items()}
        late = dict.fromkeys(actions, self.age == 8)
        self.agents = [name for name in actions if not (dead[name] or late[name])]
        self.ledger += [self.age - dead[name] for name in actions if name not in self.agents]
        rewards = {name: float(not dead[name]) for name in actions}
        return self.observe(actions), rewards, dead, late, {name: {} for name in actions}

    def close(self):
        pass
