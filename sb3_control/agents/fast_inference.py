"""Fast forward passes through SB3's networks.

``Chain``, ``Actor`` and ``Critic`` skip the overhead of module calls, which takes as long as a small layer.
``ArrayChain``, ``Explorer`` and ``Sampler`` run small actors on NumPy arrays, since torch's dispatch takes
three times as long as the arithmetic.

A module that has a hook, or whose class is not exactly one of SB3's or torch's own, is called as usual.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common import distributions
from stable_baselines3.common.policies import ActorCriticPolicy, ContinuousCritic
from stable_baselines3.common.torch_layers import FlattenExtractor, MlpExtractor
from stable_baselines3.sac import policies as sac
from stable_baselines3.td3 import policies as td3
from torch import Tensor, nn
from torch.nn import functional

from ..wrappers import Array, Floats, compiled
from .encoders import concat
from .layers import HybridDistribution, ScaledLinear
from .noise import ColoredNoise
from .policies import MASKED_LOGIT, MaskedPolicy

LOG_SQRT_2PI = math.log(math.tau) / 2
"""Constant term of a Gaussian's negative log density, log(sqrt(2 pi))."""
MAX_PRODUCTS = 1_000_000
"""Batch size times parameter count above which torch is faster than the array kernels."""
_compiled_fastmath = partial(compiled, fastmath={"reassoc", "contract"})
_ACTION_METHODS = (
    *("forward", "predict_values", "extract_features", "evaluate_actions"),
    *("get_distribution", "_predict", "_get_action_dist_from_latent"),
)
_DISTRIBUTIONS = (
    distributions.DiagGaussianDistribution,
    distributions.CategoricalDistribution,
    distributions.MultiCategoricalDistribution,
    HybridDistribution,
)
_ADAM_STATE = ("exp_avg", "exp_avg_sq", "step")
_Call = tuple[Callable[..., Tensor], tuple[object, ...]]
_CALLS: dict[type, Callable[[Any], _Call]] = {
    nn.Linear: lambda layer: (functional.linear, (layer.weight, layer.bias)),
    nn.LayerNorm: lambda norm: (torch.layer_norm, (norm.normalized_shape, norm.weight, norm.bias, norm.eps)),
    nn.ReLU: lambda relu: (torch.relu_ if relu.inplace else torch.relu, ()),
    nn.SiLU: lambda _: (functional.silu, ()),
    nn.Tanh: lambda _: (torch.tanh, ()),
}
"""Functional form of each layer type: a function, and its arguments after the input."""


def is_hooked(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


def is_plain(network: Any, *kinds: type) -> bool:
    """Return whether a network is exactly one of ``kinds``, has no hooks, and takes vectors unchanged."""
    extractor, space = network.features_extractor, network.observation_space
    takes_vectors = type(extractor) is FlattenExtractor and isinstance(space, Box) and len(space.shape) == 1
    return type(network) in kinds and takes_vectors and not (is_hooked(network) or is_hooked(extractor))


def flatten_layers(*modules: nn.Module) -> list[nn.Module]:
    """Return the layers of these modules, with each plain ``Sequential`` unpacked."""
    layers: list[nn.Module] = []
    for module in modules:
        if type(module) is nn.Sequential and not is_hooked(module):
            layers += flatten_layers(*module)
        else:
            layers.append(module)
    return layers


class Chain:
    """Sequence of modules that are called in their functional form, with the modules' own weights."""

    def __init__(self, *modules: nn.Module) -> None:
        self._calls: list[_Call] = [
            _CALLS[type(layer)](layer) if type(layer) in _CALLS and not is_hooked(layer) else (layer, ())
            for layer in flatten_layers(*modules)
        ]

    def __call__(self, values: Tensor) -> Tensor:
        for function, arguments in self._calls:
            values = function(values, *arguments)
        return values


def is_plain_gaussian(actor: Any) -> bool:
    return is_plain(actor, sac.Actor) and not actor.use_sde


class Actor:
    """Fast, differentiable forward pass of a TD3 or SAC actor."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor
        self._forward = Chain(actor.mu) if is_plain(actor, td3.Actor) else actor
        parts = (actor.latent_pi, actor.mu, actor.log_std) if is_plain_gaussian(actor) else ()
        self._parts = list(map(Chain, parts))
        if parts:
            constants = [1 + actor.action_dist.epsilon, LOG_SQRT_2PI]
            self._one_plus_eps, self._log_root_tau = torch.tensor(constants, device=actor.device)

    def __call__(self, obs: Tensor) -> Tensor:
        return self._forward(obs.float() if isinstance(self._forward, Chain) else obs)

    def with_log_prob(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Sample SAC's actions. Return them, and their log probabilities as a column."""
        if not self._parts:
            actions, log_prob = self._actor.action_log_prob(obs)
            return actions, log_prob.reshape(-1, 1)
        body, mean_head, log_std_head = self._parts
        latent = body(obs.float())
        log_std = log_std_head(latent).clamp(sac.LOG_STD_MIN, sac.LOG_STD_MAX)
        noise = torch.randn_like(log_std)
        actions = torch.addcmul(mean_head(latent), noise, log_std.exp()).tanh()
        squashing = torch.addcmul(self._one_plus_eps, actions, actions, value=-1).log()
        neg_log_prob = torch.addcmul(self._log_root_tau, noise, noise, value=0.5) + log_std + squashing
        return actions, -neg_log_prob.sum(dim=1, keepdim=True)


class Critic:
    """Fast, differentiable forward pass of SB3's ``ContinuousCritic``."""

    def __init__(self, critic: Any) -> None:
        self._critic = critic
        self._networks = list(map(Chain, critic.q_networks)) if is_plain(critic, ContinuousCritic) else []

    def __call__(self, obs: Tensor, actions: Tensor) -> list[Tensor]:
        if not self._networks:
            return list(self._critic(obs, actions))
        inputs = torch.cat([obs.float(), actions], dim=1)
        return [network(inputs) for network in self._networks]

    def first(self, obs: Tensor, actions: Tensor) -> Tensor:
        """Return the value of the first Q-network only."""
        if self._networks:
            return self._networks[0](torch.cat([obs.float(), actions], dim=1))
        value: Tensor = self._critic.q1_forward(obs, actions)
        return value


@_compiled_fastmath
def _linear(inputs: Array, weight: Array, bias: Array) -> Array:
    out = np.empty((len(inputs), len(weight)), np.float32)
    for unit in range(len(weight)):
        for row in range(len(inputs)):
            total = bias[unit]
            for column in range(weight.shape[1]):
                total += inputs[row, column] * weight[unit, column]
            out[row, unit] = total
    return out


@_compiled_fastmath
def _layer_norm(inputs: Array, weight: Array, bias: Array, epsilon: float) -> Array:
    out = np.empty_like(inputs)
    for row in range(len(inputs)):
        mean, scale = np.float32(inputs[row].mean()), np.float32((inputs[row].var() + epsilon) ** -0.5)
        for unit in range(len(weight)):
            out[row, unit] = (inputs[row, unit] - mean) * scale * weight[unit] + bias[unit]
    return out


def _scaled_linear(inputs: Array, weight: Array, bias: Array, center: Array, scale: Array) -> Array:
    return np.asarray(_linear(inputs, weight, bias) * scale + center)


def _silu(inputs: Array) -> Array:
    half = inputs / 2
    return np.asarray(half * np.tanh(half) + half)


def _elu(inputs: Array, alpha: float) -> Array:
    return np.asarray(np.maximum(inputs, 0) + alpha * np.expm1(np.minimum(inputs, 0)))


_KERNELS: dict[type, tuple[Callable[..., Array], tuple[str, ...]]] = {
    nn.Linear: (_linear, ("weight", "bias")),
    ScaledLinear: (_scaled_linear, ("weight", "bias", "center", "scale")),
    nn.LayerNorm: (_layer_norm, ("weight", "bias", "eps")),
    nn.ReLU: (partial(np.maximum, 0), ()),
    nn.SiLU: (_silu, ()),
    nn.ELU: (_elu, ("alpha",)),
    nn.Tanh: (np.tanh, ()),
}
"""Array kernel of each layer type, and the layer's attributes that it takes after the input."""


def _has_kernel(layer: nn.Module) -> bool:
    if type(layer) not in _KERNELS or is_hooked(layer):
        return False
    is_supported = all(weight.is_cpu and weight.dtype == torch.float32 for weight in layer.parameters())
    return is_supported and all(getattr(layer, name) is not None for name in _KERNELS[type(layer)][1])


def _bind_kernel(layer: nn.Module) -> tuple[Callable[..., Array], list[object]]:
    """Return a layer's kernel, and its arguments. The arrays among them share the weights' memory."""
    kernel, names = _KERNELS[type(layer)]
    values = [getattr(layer, name) for name in names]
    return kernel, [value.detach().numpy() if isinstance(value, Tensor) else value for value in values]


class ArrayChain:
    """Sequence of modules that runs on NumPy arrays, and stays in sync with the modules' weights."""

    def __init__(self, device: torch.device, *modules: nn.Module) -> None:
        self._device = device
        self._chain = Chain(*modules)
        self._layers = flatten_layers(*modules)
        self._weights = [weight for layer in self._layers for weight in layer.parameters()]
        size = sum(weight.numel() for weight in self._weights)
        self._max_rows = MAX_PRODUCTS // max(size, 1) if all(map(_has_kernel, self._layers)) else 0
        self._addresses: list[int] | None = None

    def __call__(self, values: Any) -> Array:
        if len(values) > self._max_rows:
            with torch.inference_mode():
                inputs = torch.as_tensor(values, dtype=torch.float32, device=self._device)
                return self._chain(inputs).cpu().numpy()
        addresses = [weight.data_ptr() for weight in self._weights]
        if addresses != self._addresses:  # A weight's ``data`` has been replaced.
            self._addresses = addresses
            self._calls = list(map(_bind_kernel, self._layers))
        out: Array = np.ascontiguousarray(values, np.float32)
        for kernel, arguments in self._calls:
            out = kernel(out, *arguments)
        return out


class Explorer:
    """Exploration actions of an off-policy actor, computed on arrays."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor
        self._device = actor.device
        parts = [actor.latent_pi, actor.mu, actor.log_std] if is_plain_gaussian(actor) else []
        parts = [actor.mu] if is_plain(actor, td3.Actor) else parts
        self._parts = [ArrayChain(self._device, part) for part in parts]

    def __call__(self, obs: Any, colored_noise: Callable[[], Array] | None = None) -> Array:
        match self._parts:
            case [network]:
                return network(obs)
            case [body, mean_head, log_std_head]:
                latent = body(obs)
                log_std = log_std_head(latent).clip(sac.LOG_STD_MIN, sac.LOG_STD_MAX)
                noise = colored_noise() if colored_noise else randn_like(log_std, self._device)
                return np.asarray(np.tanh(mean_head(latent) + noise * np.exp(log_std)))
        # Any other actor runs in torch.
        with torch.inference_mode():
            rows = torch.as_tensor(obs, device=self._device)
            if colored_noise and hasattr(self._actor, "get_action_dist_params"):
                mean, log_std, _ = self._actor.get_action_dist_params(rows)
                return np.asarray(np.tanh(mean.cpu().numpy() + colored_noise() * log_std.exp().cpu().numpy()))
            return np.asarray(self._actor(rows).cpu())


def randn_like(like: Array, device: torch.device) -> Array:
    """Return standard normal values, from the generator that SB3 would use."""
    return torch.randn(like.shape, device=device).cpu().numpy()


def can_sample(policy: object) -> bool:
    """Return whether ``Sampler`` supports a policy: a standard distribution, and no overrides or hooks."""
    if not isinstance(policy, ActorCriticPolicy) or type(policy.action_dist) not in _DISTRIBUTIONS:
        return False
    known = MaskedPolicy if isinstance(policy, MaskedPolicy) else ActorCriticPolicy
    is_default = all(getattr(type(policy), name) is getattr(known, name) for name in _ACTION_METHODS)
    is_default &= type(policy.mlp_extractor) is MlpExtractor
    space = policy.observation_space
    return is_default and isinstance(space, Box) and len(space.shape) == 1 and not is_hooked(policy)


def _get_branches(policy: Any) -> list[int]:
    """Return the sizes of the discrete branches of an on-policy actor."""
    discrete = getattr(policy.action_dist, "choices", policy.action_dist)
    is_single = isinstance(discrete, distributions.CategoricalDistribution)
    return list(map(int, [discrete.action_dim] if is_single else getattr(discrete, "action_dims", [])))


class PartEvaluator:
    """Fast, differentiable ``evaluate_actions`` with a log probability for each part of an action.

    The parts are the continuous actions and the branches. As in ML-Agents, the entropy is the mean over the
    former plus the sum over the latter.
    """

    def __init__(self, policy: Any) -> None:
        self._policy = policy
        self._actor = Chain(policy.mlp_extractor.policy_net, policy.action_net)
        self._critic = Chain(policy.mlp_extractor.value_net, policy.value_net)
        self._branches = _get_branches(policy)
        self._mask_size = policy.mask_size if isinstance(policy, MaskedPolicy) else 0

    def __call__(self, obs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the values, the log probabilities and the entropies."""
        policy, branches, end = self._policy, self._branches, obs.shape[1] - self._mask_size
        features = policy.pi_features_extractor(obs[:, :end])
        head, log_probs, entropies = self._actor(features), [], []
        if count := head.shape[1] - sum(branches):
            noise = (actions[:, :count] - head[:, :count]) * (-policy.log_std).exp()
            log_probs.append(torch.addcmul(-LOG_SQRT_2PI - policy.log_std, noise, noise, value=-0.5))
            entropies.append(policy.log_std.mean() + (LOG_SQRT_2PI + 0.5))
        if branches:
            logits, chosen = head[:, count:] if count else head, actions[:, count:].long()
            logits = logits.masked_fill(obs[:, end:] == 0, MASKED_LOGIT) if self._mask_size else logits
            for index, branch in enumerate(logits.split(branches, dim=1) if branches[1:] else [logits]):
                branch = branch.log_softmax(dim=1)
                log_probs.append(branch.gather(1, chosen[:, index : index + 1]))
                entropies.append(-(branch * branch.exp()).sum(dim=1))
        if not policy.share_features_extractor:
            features = policy.vf_features_extractor(obs[:, :end])
        return self._critic(features).flatten(), concat(log_probs), sum(entropies[1:], start=entropies[0])


class Sampler:
    """Action sampler for an on-policy actor, several times faster than its torch distribution.

    Without colored noise, it samples what the policy would, from the same random generator.
    """

    noise: Floats
    """Standard normal values behind the latest continuous actions."""

    def __init__(self, policy: Any, colored_noise: ColoredNoise | None = None) -> None:
        self._policy = policy
        self._colored_noise = colored_noise
        self._device = policy.device
        self._head = ArrayChain(self._device, policy.mlp_extractor.policy_net, policy.action_net)
        self._extractor = None if is_plain(policy, type(policy)) else policy.pi_features_extractor
        self._mask_size = policy.mask_size if isinstance(policy, MaskedPolicy) else 0
        self._continuous_size = len(getattr(policy, "log_std", ()))
        self.branches = _get_branches(policy)

    def __call__(self, obs: Any, agents: Array | slice = slice(None)) -> Array:
        """Sample actions for ``agents``, whose observations are ``obs``."""
        head = self._head(self._extract_features(obs[:, : obs.shape[1] - self._mask_size]))
        colored = self._colored_noise(agents) if self._colored_noise else None
        parts, start, space = [], self._continuous_size, self._policy.action_space
        if start:
            self.noise = randn_like(head[:, :start], self._device) if colored is None else colored[:, :start]
            with np.errstate(over="ignore"):  # Divergence is reported elsewhere.
                parts.append(head[:, :start] + self.noise * np.exp(self._policy.log_std.numpy(force=True)))
        if not self.branches:
            return np.asarray(parts[0]).reshape(len(obs), *space.shape)
        if np.isnan(head).any():
            raise FloatingPointError("A logit is NaN.")
        logits = head[:, start:]
        if self._mask_size:
            logits = np.where(obs[:, -self._mask_size :] > 0, logits, -np.inf)
        parts.append(self._sample_discrete(logits, None if colored is None else colored[:, start:]))
        return np.hstack(parts).astype(space.dtype).reshape(len(obs), *space.shape)

    def _extract_features(self, obs: Floats) -> Floats:
        if self._extractor is None:
            return obs
        with torch.inference_mode():
            return np.asarray(self._extractor(torch.as_tensor(obs, device=self._device).float()).cpu())

    def _sample_discrete(self, logits: Floats, normal: Floats | None) -> Array:
        """Sample an action for each branch by an exponential race, as ``torch.multinomial`` does.

        Each action gets an exponential time divided by its probability, and the shortest time wins.

        :param normal: standard normal noise to derive the times from, in place of new random numbers
        """
        if normal is None:
            blocks = [torch.empty(len(logits), n, device=self._device).exponential_() for n in self.branches]
            times = blocks[0] if len(blocks) == 1 else torch.cat(blocks, dim=1)
        else:
            times = -torch.special.log_ndtr(torch.from_numpy(normal))
        scores = logits - times.log().cpu().numpy()
        parts = np.split(scores, np.cumsum(self.branches[:-1]), axis=1) if self.branches[1:] else [scores]
        return np.stack([part.argmax(axis=1) for part in parts], axis=1)


def step_optimizer(optimizer: torch.optim.Optimizer) -> None:
    """Take an optimizer's step. Torch's wrappers take longer than fused Adam on a small network."""
    is_plain_adam = type(optimizer) is torch.optim.Adam and "step" not in vars(optimizer)
    has_hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    groups = [(group, [p for p in group["params"] if p.grad is not None]) for group in optimizer.param_groups]
    is_ready = all(p in optimizer.state for _, weights in groups for p in weights)
    if has_hooks or not (is_plain_adam and is_ready and all(map(_is_fused, optimizer.param_groups))):
        optimizer.step()
        return
    with torch.no_grad():
        for group, weights in (pair for pair in groups if pair[1]):
            means, squares, steps = ([optimizer.state[p][key] for p in weights] for key in _ADAM_STATE)
            settings = {key: group[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
            torch._foreach_add_(steps, 1)
            beta1, beta2 = group["betas"]
            gradients = [p.grad for p in weights]
            torch._fused_adam_(
                weights, gradients, means, squares, [], steps, beta1=beta1, beta2=beta2, **settings
            )


def _is_fused(group: dict[str, Any]) -> bool:
    return bool(group["fused"]) and not (group["amsgrad"] or group.get("decoupled_weight_decay"))
