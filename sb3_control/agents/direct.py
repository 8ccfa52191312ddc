"""This module calls SB3's networks without the bookkeeping, which takes as long as a small layer.

Whatever is not exactly one of SB3's or torch's own classes, or has a hook, is called as usual.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from gymnasium.spaces import Box
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.sac import policies as sac
from stable_baselines3.td3 import policies as td3
from torch import Tensor, nn
from torch.nn import functional

LOG_ROOT_TAU = math.log(math.tau) / 2
_T = TypeVar("_T")
_Call = tuple[Callable[..., Tensor], tuple[object, ...]]
_CALLS: dict[type, Callable[[Any], _Call]] = {
    nn.Linear: lambda layer: (functional.linear, (layer.weight, layer.bias)),
    nn.LayerNorm: lambda norm: (torch.layer_norm, (norm.normalized_shape, norm.weight, norm.bias, norm.eps)),
    nn.ReLU: lambda unit: (torch.relu_ if unit.inplace else torch.relu, ()),
    nn.SiLU: lambda _: (functional.silu, ()),
    nn.Tanh: lambda _: (torch.tanh, ()),
}


def is_hooked(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


def is_plain(network: Any, *kinds: type) -> bool:
    """Return whether it is of one of these classes, and takes vectors as they come."""
    extractor = network.features_extractor
    takes_vectors = type(extractor) is FlattenExtractor and _is_vector(network.observation_space)
    return type(network) in kinds and takes_vectors and not (is_hooked(network) or is_hooked(extractor))


def _is_vector(space: object) -> bool:
    return isinstance(space, Box) and len(space.shape) == 1


def layers_of(*modules: nn.Module) -> list[nn.Module]:
    """Return the layers of these modules, with each plain ``Sequential`` taken apart."""
    layers: list[nn.Module] = []
    for module in modules:
        layers += layers_of(*module) if type(module) is nn.Sequential and not is_hooked(module) else [module]
    return layers


class Chain:
    """This runs modules one after another, and shares their weights."""

    def __init__(self, *modules: nn.Module) -> None:
        self._calls: list[_Call] = [
            _CALLS[type(layer)](layer) if type(layer) in _CALLS and not is_hooked(layer) else (layer, ())
            for layer in layers_of(*modules)
        ]

    def __call__(self, values: Tensor) -> Tensor:
        for function, arguments in self._calls:
            values = function(values, *arguments)
        return values


def is_plain_gaussian(actor: Any) -> bool:
    return is_plain(actor, sac.Actor) and not actor.use_sde


class Actor:
    def __init__(self, actor: Any) -> None:
        self._actor = actor
        self._whole = Chain(actor.mu) if is_plain(actor, td3.Actor) else actor
        parts = (actor.latent_pi, actor.mu, actor.log_std) if is_plain_gaussian(actor) else ()
        self._parts = list(map(Chain, parts))
        if parts:
            constants = [1 + actor.action_dist.epsilon, LOG_ROOT_TAU]
            self._over_one, self._log_root_tau = torch.tensor(constants, device=actor.device)

    def __call__(self, obs: Tensor) -> Tensor:
        return self._whole(obs.float() if isinstance(self._whole, Chain) else obs)

    def with_log_prob(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Return SAC's draw, and its log density as a column."""
        if not self._parts:
            actions, log_prob = self._actor.action_log_prob(obs)
            return actions, log_prob.reshape(-1, 1)
        body, mean_head, log_std_head = self._parts
        latent = body(obs.float())
        log_std = log_std_head(latent).clamp(sac.LOG_STD_MIN, sac.LOG_STD_MAX)
        noise = torch.randn_like(log_std)
        actions = torch.addcmul(mean_head(latent), noise, log_std.exp()).tanh()
        squashing = torch.addcmul(self._over_one, actions, actions, value=-1).log()
        neg_log_prob = torch.addcmul(self._log_root_tau, noise, noise, value=0.5) + log_std + squashing
        return actions, -neg_log_prob.sum(dim=1, keepdim=True)


class Critic:
    def __init__(self, critic: Any) -> None:
        self._critic = critic
        self._networks = list(map(Chain, critic.q_networks)) if is_plain(critic, ContinuousCritic) else []

    def __call__(self, obs: Tensor, actions: Tensor) -> list[Tensor]:
        if not self._networks:
            return list(self._critic(obs, actions))
        inputs = torch.cat([obs.float(), actions], dim=1)
        return [network(inputs) for network in self._networks]

    def first(self, obs: Tensor, actions: Tensor) -> Tensor:
        if self._networks:
            return self._networks[0](torch.cat([obs.float(), actions], dim=1))
        value: Tensor = self._critic.q1_forward(obs, actions)
        return value


class DirectNetworks(OffPolicyAlgorithm):
    """Each is made at its first use, and anew in each ``learn``."""

    def _setup_learn(self, *arguments: Any, **options: Any) -> tuple[int, BaseCallback]:
        self.__dict__.pop("_direct", None)
        return super()._setup_learn(*arguments, **options)

    def _actor(self, network: nn.Module) -> Actor:
        return self._made(Actor, network)

    def _critic(self, network: nn.Module) -> Critic:
        return self._made(Critic, network)

    def _made(self, kind: Callable[[nn.Module], _T], network: nn.Module) -> _T:
        made: dict[object, _T] = self.__dict__.setdefault("_direct", {})
        if (kind, network) not in made:
            made[kind, network] = kind(network)
        return made[kind, network]

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_direct"]
