"""This module builds D4PG (Barth-Maron et al., 2018) as TD3 with another critic and another loss."""

from typing import Any, ClassVar

import torch
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from torch import Tensor

from .algorithms import TD3
from .categorical import CategoricalCritic, CategoricalPolicy, project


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
