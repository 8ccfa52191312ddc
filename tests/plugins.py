"""User-style wrappers, networks, callbacks and algorithms. Release fixtures store these class names."""

import gymnasium
import numpy as np
import stable_baselines3 as sb3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

CALLS = []


class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, amount=100.0):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return reward + self.amount


class Doubled(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2 * env.observation_space.shape[0],))

    def observation(self, observation):
        return np.tile(observation, 2)


class Still(gymnasium.ActionWrapper):
    def action(self, action):
        return 0 * action


class ActionReward(gymnasium.vector.VectorWrapper):
    """Wrapper whose reward is the first action value."""

    def step(self, actions):
        obs, _, *rest = super().step(actions)
        return obs, actions[:, 0], *rest


class Repeat(gymnasium.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


class Encoder(BaseFeaturesExtractor):
    def __init__(self, observation_space, width=5):
        super().__init__(observation_space, width)
        self.layer = nn.Linear(observation_space.shape[0], width)

    def forward(self, obs):
        return self.layer(obs).tanh()


class Counter(BaseCallback):
    """Callback that records its events, and keeps a reward sum across a resume."""

    def __init__(self, stop_at=None):
        super().__init__()
        self.stop_at, self.events, self.total = stop_at, [], 0.0

    def _on_training_start(self):
        self.events.append(("start", self.num_timesteps))

    def _on_step(self):
        self.total += float(self.locals["rewards"].sum())
        return self.n_calls != self.stop_at

    def _on_training_end(self):
        self.events.append(("end", self.model.num_timesteps))
        CALLS.append(self)

    def get_state(self):
        return {"total": self.total}

    def set_state(self, state):
        self.total = state["total"]


class CountingPPO(sb3.PPO):
    def train(self):
        CALLS.append("train")
        super().train()

    def _update_learning_rate(self, optimizers):
        CALLS.append("rate")


class CountingTD3(sb3.TD3):
    def train(self, gradient_steps, batch_size=100):
        CALLS.append("train")
        super().train(gradient_steps, batch_size)

    def _update_learning_rate(self, optimizers):
        CALLS.append("rate")

    def _sample_action(self, *arguments):
        CALLS.append("action")
        return super()._sample_action(*arguments)


class WrappingA2C(sb3.A2C):
    def learn(self, *args, **kwargs):
        CALLS.append("before")
        super().learn(*args, **kwargs)
        CALLS.append("after")
        return self


class OwnLoopA2C(sb3.A2C):
    def learn(self, total_timesteps, callback=None, **_):
        total_timesteps, callback = self._setup_learn(total_timesteps, callback)
        callback.on_training_start(locals(), globals())
        while self.collect_rollouts(self.env, callback, self.rollout_buffer, self.n_steps):
            self.train()
        return self


class TimidSAC(sb3.SAC):
    def __init__(self, *arguments, limit=0.5, **options):
        super().__init__(*arguments, **options)
        self.limit = limit

    def predict(self, *arguments, **options):
        actions, state = super().predict(*arguments, **options)
        return actions.clip(-self.limit, self.limit), state


class Dumps(KVWriter):
    def __init__(self):
        self.rows = []

    def write(self, key_values, key_excluded, step=0):
        self.rows.append(dict(key_values))
