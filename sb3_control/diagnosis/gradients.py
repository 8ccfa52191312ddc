"""This module measures the gradient norms of one update, before any clipping. Others pay nothing for it."""

import math
from functools import partial

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from ..agents.optim import actor_and_critic_weights
from .reading import Reading


class Gradients:
    def __init__(self, model: BaseAlgorithm) -> None:
        policy = model.policy
        if isinstance(policy, ActorCriticPolicy):
            actor, critic = actor_and_critic_weights(policy)
        else:
            actor = list(policy.get_submodule("actor").parameters())
            critic = list(policy.get_submodule("critic").parameters())
        self._weights = {"gradient/actor": actor, "gradient/critic": critic}
        self._hooks: dict[tuple[str, int], RemovableHandle] = {}
        self.norms: Reading = {}

    def watch(self, known: Reading) -> None:
        """Measure the next update of each network whose norm is not ``known``."""
        self.close()
        self.norms = dict(known)
        for name in self._weights.keys() - known.keys():
            for index, weight in enumerate(self._weights[name]):
                if weight.requires_grad:
                    self._hooks[name, index] = weight.register_hook(partial(self._take, name, index))

    def _take(self, name: str, index: int, gradient: Tensor | None) -> None:
        if gradient is not None and not torch.is_grad_enabled():  # Else it is one of TRPO's inner ones.
            self.norms[name] = math.hypot(self.norms.get(name, 0), gradient.norm().item())
            self._hooks.pop((name, index)).remove()

    def close(self) -> None:
        while self._hooks:
            self._hooks.popitem()[1].remove()
