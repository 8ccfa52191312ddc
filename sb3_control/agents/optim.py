"""Separate rates and weight decay for actor and critic, on a schedule in env steps."""

from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn

from ..schema import Optim


class SeparateRates(BaseAlgorithm):
    """Goes before an SB3 algorithm. Each parameter group remembers its own ``base_lr``."""

    optim: Optim

    def _setup_model(self: Any) -> None:
        super()._setup_model()  # type: ignore[safe-super]
        settings, policy = self.optim, self.policy
        policy.to(self.device)
        actor = {"lr": self.learning_rate, "weight_decay": settings.actor_weight_decay}
        critic = {
            "lr": settings.critic_learning_rate or self.learning_rate,
            "weight_decay": settings.critic_weight_decay,
        }
        if hasattr(policy, "critic"):
            for network, group in ((policy.actor, actor), (policy.critic, critic)):
                network.optimizer = self._optimizer([group | {"params": list(network.parameters())}])
            if getattr(self, "ent_coef_optimizer", None):
                self.ent_coef_optimizer = self._optimizer(
                    [{"params": [self.log_ent_coef], "lr": actor["lr"]}]
                )
        else:
            values = [*policy.mlp_extractor.value_net.parameters(), *policy.value_net.parameters()]
            others = [
                weight for weight in policy.parameters() if all(weight is not value for value in values)
            ]
            policy.optimizer = self._optimizer([actor | {"params": others}, critic | {"params": values}])

    def _optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        kind: Any = self.policy.optimizer_class
        batched = {"fused": True} if kind is torch.optim.Adam else {"foreach": True}
        groups = [group | {"base_lr": group["lr"]} for group in groups]
        optimizer: torch.optim.Optimizer = kind(groups, **(batched | self.policy.optimizer_kwargs))
        if bound := self.optim.max_grad_norm:
            weights = [weight for group in groups for weight in group["params"]]

            def clip(*_: object) -> None:
                nn.utils.clip_grad_norm_(weights, bound, foreach=True)

            optimizer.register_step_pre_hook(clip)
        return optimizer

    def _update_learning_rate(self, optimizers: list[torch.optim.Optimizer] | torch.optim.Optimizer) -> None:
        factor = self.optim.schedule.factor(self.num_timesteps)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            for group in optimizer.param_groups:
                group["lr"] = group["base_lr"] * factor
        rate = self.lr_schedule(1)
        self.logger.record("train/learning_rate", rate * factor)
        self.logger.record("train/critic_learning_rate", (self.optim.critic_learning_rate or rate) * factor)
