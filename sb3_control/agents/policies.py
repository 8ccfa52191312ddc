"""SB3's MLP policies, extended with the ``net`` options, categorical critics and action masks."""

from collections.abc import Sequence
from typing import Any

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
from .base import split_actor_critic
from .layers import HybridDistribution, ScaledLinear, centers_and_scales

_Policy: Any = object  # For type checking: SB3's policies have no common base with the methods of NetOptions.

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
SHRINK_RATE = 3e-4
"""Fraction of its excess range that a categorical critic's support loses per update."""
MASKED_LOGIT = -1e9
"""Logit of a masked action. It is finite, so that entropies and KL divergences are too."""


class LateAction(nn.Module):
    """Q-network whose first layers see only the observation.

    :param before: the layers before the action enters
    :param after: the remaining layers
    :param learned_input: whether the features extractor has weights, and so needs gradients
    """

    def __init__(self, before: nn.Module, after: nn.Module, action_size: int, learned_input: bool) -> None:
        super().__init__()
        self.before = before
        self.after = after
        self.action_size = action_size
        self.learned_input = learned_input

    def forward(self, inputs: Tensor) -> Tensor:
        obs, action = inputs[:, : -self.action_size], inputs[:, -self.action_size :]
        # Detaching saves the actor's update a backward pass through these layers.
        hidden = self.before(obs if self.learned_input else obs.detach())
        value: Tensor = self.after(torch.cat([hidden, action], dim=1))
        return value


def add_norm(mlp: nn.Sequential, net: Net, role: str, ends_in_output: bool) -> list[list[nn.Module]]:
    """Split one of SB3's MLPs into the modules of each layer, and add the configured normalization.

    :param role: "actor" or "critic"
    :param ends_in_output: whether the last layer is the output layer, which is never normalized
    """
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


def join_layers(layers: list[list[nn.Module]]) -> nn.Sequential:
    return nn.Sequential(*(module for layer in layers for module in layer))


def _build_q_network(mlp: nn.Sequential, net: Net, action_size: int, learned_input: bool) -> nn.Module:
    """Rebuild one of SB3's Q-networks with normalization, and with the action at ``net.action_layer``."""
    layers, action_index = add_norm(mlp, net, "critic", ends_in_output=True), net.action_layer - 1
    if action_index == 0:
        return join_layers(layers)
    # Move the action's inputs from the first layer to the one that receives it.
    for layer, change in ((layers[0], -action_size), (layers[action_index], action_size)):
        linear = layer[0]
        assert isinstance(linear, nn.Linear)
        layer[0] = nn.Linear(linear.in_features + change, linear.out_features)
    return LateAction(
        join_layers(layers[:action_index]), join_layers(layers[action_index:]), action_size, learned_input
    )


def init_weights(body: nn.Module, output: nn.Module, net: Net) -> None:
    """Initialize the linear layers as ``net.init`` says. The last one gets small weights."""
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


def is_user_defined(module: nn.Module | type) -> bool:
    """Return whether a class, or the class of a module, is user-defined."""
    cls = module if isinstance(module, type) else type(module)
    return cls.__module__.partition(".")[0] not in _LIBRARIES


def _depends_on_mode(module: nn.Module) -> bool:
    """Return whether a module may behave differently in training mode, as batch norm and dropout do."""
    return is_user_defined(module) or any(hasattr(module, name) for name in ("momentum", "p", "dropout"))


class NetOptions(_Policy):  # type: ignore[misc]
    """Mixin that applies the ``net`` options to each network as an SB3 policy builds it.

    It precedes the policy in the bases of a class. Target networks get the options too, since the same
    methods build them.

    :param options: the config's ``net``, as a dict so that a saved model holds plain data
    """

    options: Tree = Net(scale_actions=False).model_dump()

    def __init__(self, *args: object, options: Tree | None = None, **kwargs: object) -> None:
        self.options = options or self.options
        super().__init__(*args, **kwargs)

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Any:
        net, actor = Net(**self.options), super().make_actor(features_extractor)
        if hasattr(actor, "latent_pi"):  # SAC and TQC have a separate output layer.
            actor.latent_pi = join_layers(add_norm(actor.latent_pi, net, "actor", ends_in_output=False))
            init_weights(actor.latent_pi, actor.mu, net)
        else:
            actor.mu = join_layers(add_norm(actor.mu, net, "actor", ends_in_output=True))
            init_weights(actor.mu, actor.mu, net)
        return actor

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> Any:
        net, critic = Net(**self.options), super().make_critic(features_extractor)
        learned_input = bool(list(critic.features_extractor.parameters()))
        for index, mlp in enumerate(critic.q_networks):
            network = _build_q_network(mlp, net, get_action_dim(self.action_space), learned_input)
            critic.q_networks[index] = network
            critic.add_module(f"qf{index}", network)
            init_weights(network, network, net)
        return critic

    def _build_mlp_extractor(self) -> None:
        super()._build_mlp_extractor()
        net, mlps = Net(**self.options), self.mlp_extractor
        mlps.policy_net = join_layers(add_norm(mlps.policy_net, net, "actor", ends_in_output=False))
        mlps.value_net = join_layers(add_norm(mlps.value_net, net, "critic", ends_in_output=False))

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        if hasattr(self, "mlp_extractor"):
            init_weights(self.mlp_extractor.policy_net, self.action_net, Net(**self.options))
            init_weights(self.mlp_extractor.value_net, self.value_net, Net(**self.options))
        # SB3 visits every module three times per step to set the training mode, which few depend on.
        self.has_modes = any(map(_depends_on_mode, self.modules()))

    def set_training_mode(self, mode: bool) -> None:
        if self.has_modes:
            super().set_training_mode(mode)
            if self.options["target_statistics"] == "batch":
                for name, network in self.named_children():
                    if name.endswith("_target"):
                        network.train(mode)

    def _get_constructor_parameters(self) -> Tree:
        return {**super()._get_constructor_parameters(), "options": self.options}


def project_distribution(returns: Tensor, probs: Tensor, atoms: Tensor) -> Tensor:
    """Project a distribution of returns onto evenly spaced atoms.

    The probability of each return is split between the two atoms around it, in proportion to their proximity.
    """
    last = len(atoms) - 1
    positions = ((returns - atoms[0]) / (atoms[-1] - atoms[0]) * last).nan_to_num().clamp(0, last)
    lower = positions.floor().clamp(max=last - 1)
    upper, index = probs * (positions - lower), lower.long()
    return torch.zeros_like(probs).scatter_add_(1, index, probs - upper).scatter_add_(1, index + 1, upper)


class CategoricalCritic(ContinuousCritic):
    """Critic that predicts a distribution of returns over evenly spaced atoms.

    ``forward`` and ``q1_forward`` return the means, as SB3's algorithms expect of a critic.
    """

    atoms: Tensor

    def __init__(self, *args: Any, n_atoms: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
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
        """Fit the support to the return that each reward would give if it repeated forever.

        The support widens at once, and shrinks slowly.
        """
        low, high = (rewards / (1 - discounts).clamp(min=1e-3)).aminmax()
        needed = min(low.item(), -1e-6), max(high.item(), 1e-6)
        ends = zip((self.atoms[0].item(), self.atoms[-1].item()), needed, strict=True)
        first, last = (new if abs(new) > abs(old) else old + SHRINK_RATE * (new - old) for old, new in ends)
        torch.linspace(first, last, len(self.atoms), out=self.atoms)


class CategoricalPolicy(td3.TD3Policy):
    """TD3 policy with a ``CategoricalCritic``."""

    def __init__(self, *args: Any, n_atoms: int = 51, n_critics: int = 1, **kwargs: Any) -> None:
        if not (isinstance(n_atoms, int) and 2 <= n_atoms <= 1000):
            raise ValueError(f"n_atoms must be a whole number from 2 to 1000, not {n_atoms!r}")
        self.n_atoms = n_atoms
        super().__init__(*args, n_critics=n_critics, **kwargs)  # type: ignore[misc]

    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> CategoricalCritic:
        kwargs = self._update_features_extractor(self.critic_kwargs, features_extractor)
        return CategoricalCritic(**kwargs, n_atoms=self.n_atoms).to(self.device)

    def _get_constructor_parameters(self) -> Tree:
        return {**super()._get_constructor_parameters(), "n_atoms": self.n_atoms}


class TD3Policy(NetOptions, td3.TD3Policy):
    """Policy for TD3 and DDPG, with the ``net`` options."""


class D4PGPolicy(NetOptions, CategoricalPolicy):
    """Policy for D4PG, with the ``net`` options."""


class SACPolicy(NetOptions, sac.SACPolicy):
    """Policy for SAC, with the ``net`` options."""


class ActorCriticPolicy(NetOptions, policies.ActorCriticPolicy):
    """Policy for on-policy algorithms, with the ``net`` options."""

    branches: Sequence[int] = ()
    """Sizes of the discrete branches of hybrid actions. Empty for other action spaces."""

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        if self.options.get("scale_actions") and not (self.squash_output or self.branches):
            self._scale_actions()
        # Use the same two parameter groups as training does, so that SB3's own load() reads a saved model.
        groups = [{"params": weights, "lr": lr_schedule(1)} for weights in split_actor_critic(self)]
        self.optimizer = self.optimizer_class(groups, **self.optimizer_kwargs)

    def _scale_actions(self) -> None:
        """Make the last layer map [-1, 1] to the action bounds, and scale the initial std to match."""
        if not (isinstance(self.action_space, Box) and isinstance(self.action_net, nn.Linear)):
            return
        centers, scales = centers_and_scales(self.action_space)
        if centers.any() or (scales != 1).any():
            self.action_net = ScaledLinear(self.action_net, centers, scales)
            self.log_std.data += self.action_net.scale.log()


POLICIES: dict[type, type] = {
    td3.TD3Policy: TD3Policy,
    CategoricalPolicy: D4PGPolicy,
    sac.SACPolicy: SACPolicy,
    policies.ActorCriticPolicy: ActorCriticPolicy,
}
"""Our subclass of each known policy."""


def masked_logits(logits: Tensor, masks: Tensor) -> Tensor:
    """Replace the logits with ``MASKED_LOGIT`` where the mask is 0."""
    return logits * masks + (1 - masks) * MASKED_LOGIT


class MaskedPolicy(ActorCriticPolicy):
    """Actor-critic policy that reads action masks from the last columns of an observation (1 is allowed).

    That way the masks reach the rollout buffer and the updates of any on-policy algorithm, whereas
    sb3-contrib has masks only for PPO. The networks never see them, so the weights match a plain policy's.

    :param branches: branch sizes of hybrid actions, whose discrete part is the last columns of a ``Box``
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
        self.mask_size = sum(branches) or flatdim(action_space)  # One mask column per discrete action.
        unmasked_space = Box(-np.inf, np.inf, (observation_space.shape[0] - self.mask_size,), np.float32)
        super().__init__(unmasked_space, action_space, *args, **kwargs)
        self.observation_space = observation_space

    def _build(self, lr_schedule: Schedule) -> None:
        if self.branches:
            continuous = flatdim(self.action_space) - len(self.branches)
            self.action_dist = HybridDistribution(continuous, self.branches)
        super()._build(lr_schedule)

    def _get_constructor_parameters(self) -> Tree:
        return {**super()._get_constructor_parameters(), "branches": self.branches}

    def _strip_masks(self, obs: Tensor) -> Tensor:
        """Return the observations without their masks, which are kept for the next action distribution."""
        self._masks = obs[:, -self.mask_size :]
        return obs[:, : -self.mask_size]

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        return super().forward(self._strip_masks(obs), deterministic)

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        return super().evaluate_actions(self._strip_masks(obs), actions)

    def get_distribution(self, obs: Any) -> Distribution:
        return super().get_distribution(self._strip_masks(obs))

    def predict_values(self, obs: Any) -> Tensor:
        return super().predict_values(self._strip_masks(obs))

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> Distribution:
        head = self.action_net(latent_pi)
        logits = masked_logits(head[:, -self.mask_size :], self._masks)
        if not self.branches:
            return self.action_dist.proba_distribution(logits)
        return self.action_dist.proba_distribution(cat([head[:, : -self.mask_size], logits], 1), self.log_std)


def takes_masks(policy: type, spec: AgentSpec) -> bool:
    """Return whether ``MaskedPolicy`` replaces this policy class.

    The policy of ``MaskablePPO`` is not replaced, since that algorithm gets the masks from the env itself.
    """
    return spec.masked and policy is ActorCriticPolicy
