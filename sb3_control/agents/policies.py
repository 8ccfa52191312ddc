"""This module holds SB3's MLP policies with the options of ``net``."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium.spaces import Box, flatdim
from stable_baselines3.common import policies
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.sac import policies as sac
from stable_baselines3.td3 import policies as td3
from torch import Tensor, cat, nn

from ..config.fields import Tree
from ..config.schema import Net
from ..wrappers import AgentSpec
from .base import actor_and_critic_weights
from .layers import HybridDistribution, ScaledLinear, centers_and_scales

# MERGED: This module holds normalisation layers, a late action and fan-in weights for any of SB3's MLP p

if TYPE_CHECKING:
    from typing import Any as _Policy  # The policies of SB3 share no type that has these methods.
else:
    _Policy = object

ACTIVATIONS = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}
_NORMS = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm}
_LIBRARIES = ("torch", "stable_baselines3", "sb3_contrib", "sb3_control")


class LateAction(nn.Module):
    """This is a Q-network whose first layers see only the observation."""

    def __init__(
        self, before: nn.Module, after: nn.Module, action_size: int, learnt_input: bool = False
    ) -> None:
        super().__init__()
        self.before = before
        self.after = after
        self.action_size = action_size
        self.learnt_input = learnt_input

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        obs, action = inputs[:, : -self.action_size], inputs[:, -self.action_size :]
        hidden = self.before(
            obs if self.learnt_input else obs.detach()
        )  # Detaching spares the actor's update these layers.
        value: torch.Tensor = self.after(torch.cat([hidden, action], dim=1))
        return value


def _with_norm(mlp: nn.Sequential, net: Net, role: str, ends_in_output: bool) -> list[list[nn.Module]]:
    """Return the modules of each layer of one of SB3's MLPs, with the norm added."""
    layers: list[list[nn.Module]] = []
    for module in mlp:
        if isinstance(module, nn.Linear) or not layers:
            layers.append([])
        if isinstance(module, nn.ReLU | nn.LeakyReLU):
            module.inplace = True
        layers[-1].append(module)
    if net.norm != "none" and net.norm_in in ("both", role):
        for number, layer in enumerate(layers[:-1] if ends_in_output else layers, start=1):
            if net.norm_layers is None or number in net.norm_layers:
                norm = _NORMS[net.norm](layer[0].out_features)
                layer.insert(1 if net.norm_position == "before" else len(layer), norm)
    return layers


def _join(layers: list[list[nn.Module]]) -> nn.Sequential:
    return nn.Sequential(*(module for layer in layers for module in layer))


def _critic_network(mlp: nn.Sequential, net: Net, action_size: int, learnt_input: bool) -> nn.Module:
    layers, entry = _with_norm(mlp, net, "critic", ends_in_output=True), net.action_layer - 1
    if entry == 0:
        return _join(layers)
    for layer, change in ((layers[0], -action_size), (layers[entry], action_size)):
        linear = layer[0]
        assert isinstance(linear, nn.Linear)
        layer[0] = nn.Linear(linear.in_features + change, linear.out_features)
    return LateAction(_join(layers[:entry]), _join(layers[entry:]), action_size, learnt_input)


def _initialise(body: nn.Module, output: nn.Module, net: Net) -> None:
    linears = [module for module in (*body.modules(), *output.modules()) if isinstance(module, nn.Linear)]
    for linear in linears:
        is_last, scale = linear is linears[-1], linear.in_features**-0.5
        if net.init == "fan_in":
            bound = net.last_layer_bound if is_last else scale
            nn.init.uniform_(linear.weight, -bound, bound)
            nn.init.uniform_(linear.bias, -bound, bound)
        elif net.init == "kaiming":
            nn.init.normal_(linear.weight, std=0.1 * scale if is_last else scale)
            nn.init.zeros_(linear.bias)


def is_foreign(module: nn.Module | type) -> bool:
    """Return whether this class, or that of this module, is the user's own."""
    kind = module if isinstance(module, type) else type(module)
    return kind.__module__.partition(".")[0] not in _LIBRARIES


def _heeds_mode(module: nn.Module) -> bool:
    """Return whether it may act otherwise in training, as batch norm and dropout do."""
    return is_foreign(module) or any(hasattr(module, name) for name in ("momentum", "p", "dropout"))


class NetOptions(_Policy):  # type: ignore[misc]
    """This goes before an SB3 policy class, and reshapes each network as SB3 makes it.

    Targets follow by that.

    :param options: the config's ``net``, as a dict so that a saved model holds plain data
    """

    options: Tree = Net(scale_actions=False).model_dump()

    def __init__(self, *args: object, options: Tree | None = None, **kwargs: object) -> None:
        self.options = options or self.options
        super().__init__(*args, **kwargs)

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Any:
        net, actor = Net(**self.options), super().make_actor(features_extractor)
        if hasattr(actor, "latent_pi"):
            actor.latent_pi = _join(_with_norm(actor.latent_pi, net, "actor", ends_in_output=False))
            _initialise(actor.latent_pi, actor.mu, net)
        else:
            actor.mu = _join(_with_norm(actor.mu, net, "actor", ends_in_output=True))
            _initialise(actor.mu, actor.mu, net)
        return actor

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> Any:
        net, critic = Net(**self.options), super().make_critic(features_extractor)
        learnt_input = bool(list(critic.features_extractor.parameters()))
        for index, mlp in enumerate(critic.q_networks):
            network = _critic_network(mlp, net, get_action_dim(self.action_space), learnt_input)
            critic.q_networks[index] = network
            critic.add_module(f"qf{index}", network)
            _initialise(network, network, net)
        return critic

    def _build_mlp_extractor(self) -> None:
        super()._build_mlp_extractor()
        net, both = Net(**self.options), self.mlp_extractor
        both.policy_net = _join(_with_norm(both.policy_net, net, "actor", ends_in_output=False))
        both.value_net = _join(_with_norm(both.value_net, net, "critic", ends_in_output=False))

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        if hasattr(self, "mlp_extractor"):
            _initialise(self.mlp_extractor.policy_net, self.action_net, Net(**self.options))
            _initialise(self.mlp_extractor.value_net, self.value_net, Net(**self.options))
        # SB3 walks every module thrice a step to set a mode that few of them heed.
        self.has_modes = any(map(_heeds_mode, self.modules()))

    def set_training_mode(self, mode: bool) -> None:
        if self.has_modes:
            super().set_training_mode(mode)
            if self.options["target_statistics"] == "batch":
                for name, network in self.named_children():
                    if name.endswith("_target"):
                        network.train(mode)

    def _get_constructor_parameters(self) -> Tree:
        return {**super()._get_constructor_parameters(), "options": self.options}


# MERGED: This module holds a critic that gives a distribution of returns over evenly spaced atoms.

SHRINKING = 3e-4
"""This is the share of its slack that the support gives up in an update."""


def project(returns: Tensor, probs: Tensor, atoms: Tensor) -> Tensor:
    """Share the chance of each return between the two atoms around it, by their nearness."""
    last = len(atoms) - 1
    places = ((returns - atoms[0]) / (atoms[-1] - atoms[0]) * last).nan_to_num().clamp(0, last)
    below = places.floor().clamp(max=last - 1)
    upwards, index = probs * (places - below), below.long()
    return torch.zeros_like(probs).scatter_add_(1, index, probs - upwards).scatter_add_(1, index + 1, upwards)


class CategoricalCritic(ContinuousCritic):
    """Called as SB3's, it gives the distributions' means."""

    atoms: Tensor

    def __init__(self, *arguments: Any, n_atoms: int, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for network in self.q_networks:
            network[-1] = nn.Linear(network[-1].in_features, n_atoms)  # type: ignore[index, operator]
        self.register_buffer("atoms", torch.linspace(-1e-6, 1e-6, n_atoms))

    def logits(self, obs: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        return super().forward(obs, actions)

    def mean(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1) @ self.atoms[:, None]

    def forward(self, obs: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(self.mean, self.logits(obs, actions)))

    def q1_forward(self, obs: Tensor, actions: Tensor) -> Tensor:
        return self.mean(super().q1_forward(obs, actions))

    def cover(self, rewards: Tensor, discounts: Tensor) -> None:
        """Span what each reward would add up to if it went on for ever. Widen at once, and shrink slowly."""
        low, high = (rewards / (1 - discounts).clamp(min=1e-3)).aminmax()
        ends = [
            (self.atoms[0].item(), min(low.item(), -1e-6)),
            (self.atoms[-1].item(), max(high.item(), 1e-6)),
        ]
        first, last = (new if abs(new) > abs(old) else old + SHRINKING * (new - old) for old, new in ends)
        torch.linspace(first, last, len(self.atoms), out=self.atoms)


class CategoricalPolicy(td3.TD3Policy):
    def __init__(self, *arguments: Any, n_atoms: int = 51, n_critics: int = 1, **options: Any) -> None:
        if not (isinstance(n_atoms, int) and 2 <= n_atoms <= 1000):
            raise ValueError(f"n_atoms must be a whole number from 2 to 1000, not {n_atoms!r}")
        self.n_atoms = n_atoms
        super().__init__(*arguments, n_critics=n_critics, **options)  # type: ignore[misc]

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> CategoricalCritic:
        arguments = self._update_features_extractor(self.critic_kwargs, features_extractor)
        return CategoricalCritic(**arguments, n_atoms=self.n_atoms).to(self.device)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "n_atoms": self.n_atoms}


# MERGED: This module holds SB3's MLP policies with the options of ``net``.


class TD3Policy(NetOptions, td3.TD3Policy):
    pass


class D4PGPolicy(NetOptions, CategoricalPolicy):
    pass


class SACPolicy(NetOptions, sac.SACPolicy):
    pass


class ActorCriticPolicy(NetOptions, policies.ActorCriticPolicy):
    branches: Sequence[int] = ()
    """Hybrid actions have these."""

    def _build(self, lr_schedule: Schedule) -> None:
        """The optimizer has the two groups of training, so that SB3's own ``load`` reads a saved model."""
        super()._build(lr_schedule)
        if self.options.get("scale_actions") and not (self.squash_output or self.branches):
            self._scale_actions()
        groups = [{"params": weights, "lr": lr_schedule(1)} for weights in actor_and_critic_weights(self)]
        self.optimizer = self.optimizer_class(groups, **self.optimizer_kwargs)

    def _scale_actions(self) -> None:
        if not (isinstance(self.action_space, Box) and isinstance(self.action_net, nn.Linear)):
            return
        centers, scales = centers_and_scales(self.action_space)
        if centers.any() or (scales != 1).any():
            self.action_net = ScaledLinear(self.action_net, centers, scales)
            self.log_std.data += self.action_net.scale.log()


OURS: dict[type, type] = {
    td3.TD3Policy: TD3Policy,
    CategoricalPolicy: D4PGPolicy,
    sac.SACPolicy: SACPolicy,
    policies.ActorCriticPolicy: ActorCriticPolicy,
}


# MERGED: Masks reach any on-policy algorithm as the last columns of an observation, with 1 for allowed.
# MERGED:
# MERGED: So they reach the rollout buffer and each update as they are. sb3-contrib has masks for PPO alo

FORBIDDEN = -1e9
"""This is the logit of a forbidden choice. It is finite, so that entropies and divergences are too."""


def masked_logits(logits: Tensor, allowed: Tensor) -> Tensor:
    return logits * allowed + (1 - allowed) * FORBIDDEN


class MaskedPolicy(ActorCriticPolicy):
    """Its networks never see the masks, so its weights are those of a plain policy.

    :param branches: those of hybrid actions, whose choices take the last columns of a ``Box``
    """

    def __init__(
        self,
        observation_space: Box,
        action_space: Any,
        *args: Any,
        branches: Sequence[int] = (),
        **kwargs: Any,
    ) -> None:
        self.branches = list(branches)
        self.choices = sum(branches) or flatdim(action_space)
        seen = Box(-np.inf, np.inf, (observation_space.shape[0] - self.choices,), np.float32)
        super().__init__(seen, action_space, *args, **kwargs)
        self.observation_space = observation_space

    def _build(self, lr_schedule: Schedule) -> None:
        if self.branches:
            continuous = flatdim(self.action_space) - len(self.branches)
            self.action_dist = HybridDistribution(continuous, self.branches)
        super()._build(lr_schedule)

    def _get_constructor_parameters(self) -> Tree:
        return {**super()._get_constructor_parameters(), "branches": self.branches}

    def _seen(self, obs: Tensor) -> Tensor:
        self._allowed = obs[:, -self.choices :]
        return obs[:, : -self.choices]

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        return super().forward(self._seen(obs), deterministic)

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        return super().evaluate_actions(self._seen(obs), actions)

    def get_distribution(self, obs: Any) -> Distribution:
        return super().get_distribution(self._seen(obs))

    def predict_values(self, obs: Any) -> Tensor:
        return super().predict_values(self._seen(obs))

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> Distribution:
        head = self.action_net(latent_pi)
        logits = masked_logits(head[:, -self.choices :], self._allowed)
        if not self.branches:
            return self.action_dist.proba_distribution(logits)
        return self.action_dist.proba_distribution(cat([head[:, : -self.choices], logits], 1), self.log_std)


def takes_masks(policy: type, spec: AgentSpec) -> bool:
    """Return whether ``MaskedPolicy`` takes this class's place.

    ``MaskablePPO``'s asks the env for masks itself.
    """
    return spec.masked and policy is ActorCriticPolicy
