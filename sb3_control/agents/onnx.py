"""A frozen model's deterministic actions as ONNX."""

import copy
import warnings
from pathlib import Path

import torch
from gymnasium.spaces import Box
from stable_baselines3.common.base_class import BaseAlgorithm
from torch import nn

from ..wrappers import Array


class _Actor(nn.Module):
    """What ``predict`` does after it has a tensor: act, then rescale or clip into the action space."""

    low: torch.Tensor
    high: torch.Tensor

    def __init__(self, model: BaseAlgorithm) -> None:
        super().__init__()
        assert isinstance(model.action_space, Box)
        self.policy = model.policy
        self.register_buffer("low", torch.tensor(model.action_space.low))
        self.register_buffer("high", torch.tensor(model.action_space.high))

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        actions = self.policy._predict(obs, deterministic=True)
        if self.policy.squash_output:
            actions = self.low + 0.5 * (actions + 1) * (self.high - self.low)
        return torch.minimum(torch.maximum(actions, self.low), self.high)


def write_onnx(model: BaseAlgorithm, path: Path) -> None:
    example = torch.zeros(2, *model.observation_space.shape or ())
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the tracer's doubts; the caller checks the result instead
        torch.onnx.export(
            _Actor(model).eval(),
            (example,),
            str(path),
            input_names=["observations"],
            output_names=["actions"],
            dynamic_axes={"observations": {0: "batch"}, "actions": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )


def rounding_error(model: BaseAlgorithm, obs: Array) -> float:
    """How far the model's actions move when its inputs and weights move by float32's last bit.

    No float32 runtime can be held to less. It is large only for huge inputs without a normaliser.
    """
    actor, generator = _Actor(model), torch.Generator().manual_seed(0)
    weights = copy.deepcopy(model.policy.state_dict())

    def jolted(values: torch.Tensor) -> torch.Tensor:
        return values * (1 + 2**-23 * torch.randn(values.shape, generator=generator))

    with torch.no_grad():
        before = actor(torch.as_tensor(obs))
        for weight in actor.parameters():
            weight.copy_(jolted(weight))
        after = actor(jolted(torch.as_tensor(obs)))
    model.policy.load_state_dict(weights)
    return float((after - before).abs().max())
