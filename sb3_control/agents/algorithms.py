"""This module holds SB3's algorithms with our options.

Each takes SB3's arguments, and by default learns as SB3's does.
"""

from typing import Any, ClassVar

import stable_baselines3 as sb3
import torch
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from torch import Tensor

from .off_policy import DirectActions, OptionalUpdates, SACUpdates, TD3Updates
from .on_policy import LifeRollouts
from .optim import SeparateRates
from .policies import CategoricalCritic, CategoricalPolicy, project

# MERGED: This module holds SB3's algorithms with our options.
# MERGED:
# MERGED: Each takes SB3's arguments, and by default learns as SB3's does.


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


# MERGED: This module builds D4PG (Barth-Maron et al., 2018) as TD3 with another critic and another loss.


class D4PG(TD3):
    """This is DDPG with a categorical critic, whose support follows the rewards that it sees.

    It takes TD3's arguments, and ``n_atoms`` among its ``policy_kwargs``.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": CategoricalPolicy}
    critic: CategoricalCritic
    critic_target: CategoricalCritic

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **{"policy_delay": 1, "target_noise_clip": 0.0, **options})

    def _td_loss(self, batch: ReplayBufferSamples) -> Tensor:
        with torch.no_grad():
            discounts = self._discounts(batch)
            self.critic.cover(batch.rewards, discounts)
            returns = torch.addcmul(batch.rewards, discounts, self.critic.atoms)
            target = project(returns, self._next_probs(batch), self.critic.atoms)
        logits = self.critic.logits(batch.observations, batch.actions)
        losses = torch.stack([-(target * each.log_softmax(dim=1)).sum(dim=1) for each in logits], dim=1)
        if (importance := self._importance) is None:
            return losses.mean(dim=0).sum()
        divergence = losses.detach().mean(dim=1) + torch.xlogy(target, target).sum(dim=1)
        self.replay_buffer.update_priorities(divergence.cpu().numpy())
        return (importance * losses).mean(dim=0).sum()

    def _next_probs(self, batch: ReplayBufferSamples) -> Tensor:
        """Of several critics, each transition takes the one that expects least."""
        logits = self.critic_target.logits(batch.next_observations, self._next_actions(batch))
        if len(logits) == 1:
            return logits[0].softmax(dim=1)
        probs = torch.stack(logits, dim=1).softmax(dim=2)
        return probs[torch.arange(len(probs)), (probs @ self.critic.atoms).argmin(dim=1)]
