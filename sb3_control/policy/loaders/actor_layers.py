"""This module finds the layers that the tensors of a ``state_dict`` belong to."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

HALF = "first_half"
"""This keeps the means of a layer that gives means and then standard deviations."""


@dataclass(frozen=True)
class Layer:
    """This is a linear layer, a batch norm or a layer norm."""

    tensors: Mapping[str, Tensor]

    @property
    def _shape(self) -> torch.Size:
        return self.tensors["running_mean" if self.is_batch_norm else "weight"].shape

    @property
    def is_batch_norm(self) -> bool:
        return {"running_mean", "running_var"} <= set(self.tensors)

    @property
    def is_linear(self) -> bool:
        return len(self._shape) == 2

    @property
    def inputs(self) -> int:
        return self._shape[-1]

    @property
    def outputs(self) -> int:
        return self._shape[0]

    @property
    def is_sound(self) -> bool:
        if not (self.is_batch_norm or "weight" in self.tensors) or len(self._shape) not in (1, 2):
            return False
        others = [tensor for name, tensor in self.tensors.items() if name != "weight" or not self.is_linear]
        return 0 not in self._shape and all(tensor.shape == (self.outputs,) for tensor in others)

    @property
    def was_never_called(self) -> bool:
        """This is true of a norm that is as it was made. Old torch drew a batch norm's weights."""
        made_as = {"running_mean": 0, "running_var": 1} if self.is_batch_norm else {"weight": 1, "bias": 0}
        return all(
            bool((self.tensors[name] == made_as[name]).all()) for name in made_as.keys() & self.tensors
        )

    @property
    def follows_relu(self) -> bool:
        """This is true of a batch norm whose many inputs all averaged 0 or more."""
        return self.is_batch_norm and self.inputs >= 16 and bool((self.tensors["running_mean"] >= 0).all())

    def module(self) -> nn.Module:
        module: nn.Module
        if self.is_linear:  # skip_init draws from no generator.
            module = nn.utils.skip_init(nn.Linear, self.inputs, self.outputs, bias="bias" in self.tensors)
        else:
            module = nn.BatchNorm1d(self.inputs) if self.is_batch_norm else nn.LayerNorm(self.inputs)
        module.load_state_dict(self.tensors, strict=False)
        return module

    def __str__(self) -> str:
        if self.is_linear:
            return f"{self.inputs} to {self.outputs}"
        return f"{'batch' if self.is_batch_norm else 'layer'} norm of {self.inputs}"


def layers_in(tensors: Mapping[str, Tensor]) -> dict[str, Layer]:
    grouped: dict[str, dict[str, Tensor]] = {}
    for name, tensor in tensors.items():
        owner, _, part = name.rpartition(".")
        if part in ("weight", "bias", "running_mean", "running_var"):
            grouped.setdefault(owner or "linear", {})[part] = tensor
    return {name: layer for name, parts in grouped.items() if (layer := Layer(parts)).is_sound}
