"""This module runs a small actor on arrays, since torch's dispatch takes thrice as long as the arithmetic."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3.sac import policies as sac
from stable_baselines3.td3 import policies as td3
from torch import nn

from ..wrappers import Array, compiled
from .direct import Chain, is_hooked, is_plain, is_plain_gaussian, layers_of
from .scaled import ScaledLinear

MOST_PRODUCTS = 1_000_000
"""From so many rows times weights on, torch is the quicker."""
_summing = partial(compiled, fastmath={"reassoc", "contract"})


@_summing
def _linear(inputs: Array, weight: Array, bias: Array) -> Array:
    out = np.empty((len(inputs), len(weight)), np.float32)
    for unit in range(len(weight)):
        for row in range(len(inputs)):
            total = bias[unit]
            for column in range(weight.shape[1]):
                total += inputs[row, column] * weight[unit, column]
            out[row, unit] = total
    return out


@_summing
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
"""Each takes the inputs, and then these attributes of its layer."""


def _has_kernel(layer: nn.Module) -> bool:
    if type(layer) not in _KERNELS or is_hooked(layer):
        return False
    is_whole = all(getattr(layer, name) is not None for name in _KERNELS[type(layer)][1])
    return is_whole and all(weight.is_cpu and weight.dtype == torch.float32 for weight in layer.parameters())


def _shared(value: Any) -> Any:
    return value.detach().numpy() if isinstance(value, torch.Tensor) else value


class ArrayChain:
    """This runs modules one after another on arrays, and follows their weights."""

    def __init__(self, device: torch.device, *modules: nn.Module) -> None:
        self._device = device
        self._chain = Chain(*modules)
        self._layers = layers_of(*modules)
        self._weights = [weight for layer in self._layers for weight in layer.parameters()]
        size = sum(weight.numel() for weight in self._weights)
        self._most_rows = MOST_PRODUCTS // max(size, 1) if all(map(_has_kernel, self._layers)) else 0
        self._addresses: list[int] | None = None

    def __call__(self, values: Any) -> Array:
        if len(values) > self._most_rows:
            with torch.inference_mode():
                inputs = torch.as_tensor(values, dtype=torch.float32, device=self._device)
                return self._chain(inputs).cpu().numpy()
        addresses = [weight.data_ptr() for weight in self._weights]
        if addresses != self._addresses:  # A weight's ``data`` has been replaced.
            self._addresses = addresses
            self._calls = list(map(self._bind, self._layers))
        out: Array = np.ascontiguousarray(values, np.float32)
        for kernel, arguments in self._calls:
            out = kernel(out, *arguments)
        return out

    @staticmethod
    def _bind(layer: nn.Module) -> tuple[Callable[..., Array], list[object]]:
        kernel, names = _KERNELS[type(layer)]
        return kernel, [_shared(getattr(layer, name)) for name in names]


class Explorer:
    """This is an off-policy actor, which gives the actions with which it explores."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor
        self._device = actor.device
        parts = [actor.latent_pi, actor.mu, actor.log_std] if is_plain_gaussian(actor) else []
        parts = [actor.mu] if is_plain(actor, td3.Actor) else parts
        self._parts = [ArrayChain(self._device, part) for part in parts]

    def __call__(self, obs: Any, colored: Callable[[], Array] | None = None) -> Array:
        match self._parts:
            case [whole]:
                return whole(obs)
            case [body, mean_head, log_std_head]:
                latent = body(obs)
                log_std = log_std_head(latent).clip(sac.LOG_STD_MIN, sac.LOG_STD_MAX)
                noise = (colored() if colored else draw(log_std, self._device)) * np.exp(log_std)
                return np.asarray(np.tanh(mean_head(latent) + noise))
        with torch.inference_mode():
            rows = torch.as_tensor(obs, device=self._device)
            if colored and hasattr(self._actor, "get_action_dist_params"):
                mean, log_std, _ = self._actor.get_action_dist_params(rows)
                return np.asarray(np.tanh(mean.cpu().numpy() + colored() * log_std.exp().cpu().numpy()))
            return np.asarray(self._actor(rows).cpu())


def draw(like: Array, device: torch.device) -> Array:
    """Return standard normal values, from the generator that SB3 would use."""
    return torch.randn(like.shape, device=device).cpu().numpy()
