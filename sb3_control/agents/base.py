"""Base mixin of all algorithms: the entry to a run's training loop, and separate learning rates."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import MaybeCallback
from torch import Tensor, nn
from torch.optim import Optimizer

from ..config.fields import Tree
from ..config.schema import Optim
from .noise import ColoredNoise

MAX_KL_STEP, MIN_KL_FACTOR = 1.3, 0.01
"""Largest ratio by which one update changes ``kl_factor``, and its lower bound."""


def split_actor_critic(policy: ActorCriticPolicy) -> tuple[list[Tensor], list[Tensor]]:
    """Split a policy's parameters into the actor's and the critic's. Shared ones go to the actor."""
    modules: list[nn.Module] = [policy.mlp_extractor.value_net, policy.value_net]
    modules += [policy.q_networks] if hasattr(policy, "q_networks") else []  # type: ignore[list-item]
    if not policy.share_features_extractor:
        modules.append(policy.vf_features_extractor)
    critic: list[Tensor] = [weight for module in modules for weight in module.parameters()]
    critic_ids = set(map(id, critic))
    return [weight for weight in policy.parameters() if id(weight) not in critic_ids], critic


class AlgorithmMixin(BaseAlgorithm):
    """Mixin that precedes an SB3 algorithm in the bases of a class.

    Actor and critic get separate learning rates and weight decay, on a schedule in env steps. Each parameter
    group keeps its initial learning rate as ``base_lr``.
    """

    training_loop: Callable[[BaseCallback, Tree], None] | None = None
    """The loop of a run's ``Trainer``. Without one, ``learn`` is SB3's."""
    colored_noise: ColoredNoise | None = None
    optim = Optim()
    keeps_optimizers = False
    """Whether the policy is of a class whose optimizers must stay as it has made them."""
    ent_coef_optimizer: Any
    kl_factor = 1.0
    """Extra factor on the actor's learning rate, which adapts to ``optim.target_kl``."""

    @cached_property
    def _initial_lr(self) -> float:
        return self.lr_schedule(1) or 1.0  # A warm-up starts at 0, which cannot be divided by.

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_initial_lr", "colored_noise", "training_loop"]

    def learn(self, total_timesteps: int, callback: MaybeCallback = None, *args: Any, **kwargs: Any) -> Self:
        """Train. A run's loop is entered from here, so that a subclass can still wrap it."""
        if self.training_loop is None:
            return super().learn(total_timesteps, callback, *args, **kwargs)  # type: ignore[safe-super]
        total_timesteps, callback = self._setup_learn(total_timesteps, callback, reset_num_timesteps=False)
        total_timesteps = self._total_timesteps = total_timesteps - self.num_timesteps
        self.training_loop(callback, locals() | kwargs)
        return self

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # The last rollout may overshoot, which would make a scheduled learning rate negative.
        steps = min(num_timesteps, total_timesteps) if self.training_loop else num_timesteps
        super()._update_current_progress_remaining(steps, total_timesteps)

    def _setup_model(self) -> None:
        super()._setup_model()  # type: ignore[safe-super]
        settings, policy, lr = self.optim, self.policy, self._initial_lr
        critic_lr = settings.critic_learning_rate or lr
        policy.to(self.device)
        if self.keeps_optimizers:
            return
        # Without a weight decay of ours, the optimizer keeps its own, as AdamW has.
        actor, critic = (
            dict[str, Any](lr=rate, **({"weight_decay": decay} if decay else {}))
            for rate, decay in ((lr, settings.actor_weight_decay), (critic_lr, settings.critic_weight_decay))
        )
        # Off-policy networks have an optimizer each; an actor-critic policy has one with two groups.
        if hasattr(policy, "critic"):
            for name, group in (("actor", actor), ("critic", critic)):
                network = getattr(policy, name)
                weights = [weight for old in network.optimizer.param_groups for weight in old["params"]]
                network.optimizer = self._make_optimizer([group | {"params": weights}])
        elif not hasattr(policy, "mlp_extractor"):
            policy.optimizer = self._make_optimizer(
                [actor | {"params": policy.optimizer.param_groups[0]["params"]}]
            )
        else:
            actor["params"], critic["params"] = split_actor_critic(policy)  # type: ignore[arg-type]
            policy.optimizer = self._make_optimizer([actor, critic])
        if entropy := getattr(self, "ent_coef_optimizer", None):
            weights = entropy.param_groups[0]["params"]
            self.ent_coef_optimizer = self._make_optimizer([{"params": weights, "lr": lr}])

    def _make_optimizer(self, groups: list[Tree]) -> Optimizer:
        """Create the policy's type of optimizer, with batched kernels and any gradient clipping."""
        kind = self.policy.optimizer_class
        batched = {torch.optim.Adam: {"fused": True}, torch.optim.RMSprop: {"foreach": True}}.get(kind, {})
        groups = [group | {"base_lr": group["lr"]} for group in groups]
        optimizer = kind(groups, **(batched | self.policy.optimizer_kwargs))  # type: ignore[arg-type]
        if max_norm := self.optim.max_grad_norm:
            weights = [weight for group in groups for weight in group["params"]]

            def clip(*_: object) -> None:
                nn.utils.clip_grad_norm_(weights, max_norm)

            optimizer.register_step_pre_hook(clip)
        return optimizer

    def adapt_to_kl(self) -> None:
        """Adapt ``kl_factor`` to the latest update's KL. Unlike a schedule, this needs no step budget."""
        target, kl = self.optim.target_kl, self.logger.name_to_value.get("train/approx_kl")
        if target and kl is not None:
            ideal = math.sqrt(target / kl) if kl > 0 else MAX_KL_STEP
            step = min(max(ideal, 1 / MAX_KL_STEP), MAX_KL_STEP)
            self.kl_factor = min(max(self.kl_factor * step, MIN_KL_FACTOR), 1.0)

    def _update_learning_rate(self, optimizers: list[Optimizer] | Optimizer) -> None:
        lr = self._initial_lr
        # SB3's own schedule is constant, unless a subclass or a callback has set another.
        factor = self.lr_schedule(self._current_progress_remaining) / lr
        factor *= self.optim.schedule.factor(self.num_timesteps)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            for group in optimizer.param_groups:
                group["lr"] = group.setdefault("base_lr", group["lr"]) * factor
        if self.optim.target_kl and isinstance(optimizers, Optimizer):
            optimizers.param_groups[0]["lr"] *= self.kl_factor
        self.logger.record("train/learning_rate", lr * factor * self.kl_factor)
        self.logger.record("train/critic_learning_rate", (self.optim.critic_learning_rate or lr) * factor)
