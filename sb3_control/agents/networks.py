"""Normalisation layers, a late action and fan-in weights for any of SB3's MLP policies."""

from typing import Any, ClassVar

import torch
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from torch import nn

from ..errors import UserError
from ..schema import Net
from .rollouts import DirectGaussian

ACTIVATIONS = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}
_NORMS = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm}


class LateAction(nn.Module):
    """A Q-network whose first layers see only the observation."""

    def __init__(self, before: nn.Module, after: nn.Module, action_size: int) -> None:
        super().__init__()
        self.before, self.after, self.action_size = before, after, action_size

    def forward(self, inputs: torch.Tensor) -> Any:
        obs, action = inputs[:, : -self.action_size], inputs[:, -self.action_size :]
        return self.after(torch.cat([self.before(obs.detach()), action], dim=1))


def _with_norm(mlp: nn.Sequential, net: Net, role: str, ends_in_output: bool) -> list[list[nn.Module]]:
    """The modules of each layer of one of SB3's MLPs, with the norm added."""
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


def _critic_network(mlp: nn.Sequential, net: Net, action_size: int) -> nn.Module:
    layers, entry = _with_norm(mlp, net, "critic", ends_in_output=True), net.action_layer - 1
    if entry == 0:
        return _join(layers)
    for layer, change in ((layers[0], -action_size), (layers[entry], action_size)):
        linear: Any = layer[0]
        layer[0] = nn.Linear(linear.in_features + change, linear.out_features)
    return LateAction(_join(layers[:entry]), _join(layers[entry:]), action_size)


def _initialise(body: nn.Module, output: nn.Module, net: Net) -> None:
    if net.init == "fan_in":
        linears = [module for module in (*body.modules(), *output.modules()) if isinstance(module, nn.Linear)]
        for linear in linears:
            bound = net.last_layer_bound if linear is linears[-1] else linear.in_features**-0.5
            nn.init.uniform_(linear.weight, -bound, bound)
            nn.init.uniform_(linear.bias, -bound, bound)


class _Options:
    """Goes before an SB3 policy class, and reshapes each network as SB3 makes it. Targets follow by that."""

    options: ClassVar[dict[str, Any]]
    action_space: Any
    mlp_extractor: Any
    training: bool

    def make_actor(self, features_extractor: Any = None) -> Any:
        net, actor = Net(**self.options), super().make_actor(features_extractor)  # type: ignore[misc]
        if hasattr(actor, "latent_pi"):
            actor.latent_pi = _join(_with_norm(actor.latent_pi, net, "actor", ends_in_output=False))
            _initialise(actor.latent_pi, actor.mu, net)
        else:
            actor.mu = _join(_with_norm(actor.mu, net, "actor", ends_in_output=True))
            _initialise(actor.mu, actor.mu, net)
        return actor

    def make_critic(self, features_extractor: Any = None) -> Any:
        net, critic = Net(**self.options), super().make_critic(features_extractor)  # type: ignore[misc]
        for index, mlp in enumerate(critic.q_networks):
            network = critic.q_networks[index] = _critic_network(mlp, net, self.action_space.shape[0])
            critic.add_module(f"qf{index}", network)
            _initialise(network, network, net)
        return critic

    def _build_mlp_extractor(self) -> None:
        super()._build_mlp_extractor()  # type: ignore[misc]
        net, both = Net(**self.options), self.mlp_extractor
        both.policy_net = _join(_with_norm(both.policy_net, net, "actor", ends_in_output=False))
        both.value_net = _join(_with_norm(both.value_net, net, "critic", ends_in_output=False))

    def _build(self: Any, lr_schedule: Any) -> None:
        super()._build(lr_schedule)  # type: ignore[misc]
        if hasattr(self, "mlp_extractor"):
            _initialise(self.mlp_extractor.policy_net, self.action_net, Net(**self.options))
            _initialise(self.mlp_extractor.value_net, self.value_net, Net(**self.options))
        # Only batch norm and dropout heed the mode, and SB3 walks every module to set it thrice a step.
        self.has_modes = any(isinstance(m, nn.Dropout) or hasattr(m, "momentum") for m in self.modules())

    def set_training_mode(self: Any, mode: bool) -> None:
        if self.has_modes:
            super().set_training_mode(mode)  # type: ignore[misc]
            if self.options["target_statistics"] == "batch":
                for name, network in self.named_children():
                    if name.endswith("_target"):
                        network.train(mode)


def policy_class(base: type[BasePolicy], net: Net) -> type[BasePolicy]:
    if not (hasattr(base, "make_critic") or hasattr(base, "_build_mlp_extractor")):
        raise UserError(f"{base.__name__} has no actor and critic of the kind that SB3's algorithms have.")
    bases = _Options, DirectGaussian if base is ActorCriticPolicy else base
    return type(base.__name__, bases, {"options": net.model_dump(), "__module__": __name__})
