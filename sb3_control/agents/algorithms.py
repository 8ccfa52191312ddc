"""This module holds SB3's algorithms with our options.

Each takes SB3's arguments, and by default learns as SB3's does.
"""

import stable_baselines3 as sb3

from .life_rollouts import LifeRollouts
from .optim import SeparateRates
from .rollouts import DirectActions, OptionalUpdates
from .updates import SACUpdates, TD3Updates


class DDPG(SeparateRates, DirectActions, TD3Updates, sb3.DDPG):
    """This is DDPG with two learning rates, prioritized replay and a target period."""


class TD3(SeparateRates, DirectActions, TD3Updates):
    """This is TD3 with two learning rates, prioritized replay and a target period."""


class SAC(SeparateRates, DirectActions, SACUpdates):
    """This is SAC with two learning rates and prioritized replay."""


class PPO(SeparateRates, OptionalUpdates, LifeRollouts, sb3.PPO):
    """This is PPO with two learning rates, whose update a callback may skip."""

    def train(self) -> None:
        super().train()
        if self.update_due:
            self.follow_kl()


class A2C(SeparateRates, OptionalUpdates, LifeRollouts, sb3.A2C):
    """This is A2C with two learning rates, whose update a callback may skip."""


OURS: dict[type, type] = {sb3.DDPG: DDPG, sb3.TD3: TD3, sb3.SAC: SAC, sb3.PPO: PPO, sb3.A2C: A2C}
