"""This module holds normalisation layers, a late action and fan-in weights for any of SB3's MLP policies."""

from typing import TYPE_CHECKING, Any

import torch
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from ..config.schema import Net
from ..config.tree import Tree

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
