"""A network's deterministic actions as ONNX."""

import copy
import json
import warnings
from pathlib import Path

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor, nn

from ..wrappers import Array, Layout


class Predict(nn.Module):
    """What an SB3 policy's ``predict`` does once it has a tensor: act, and rescale what was squashed."""

    def __init__(self, policy: BasePolicy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, obs: Tensor) -> Tensor:
        actions, space = self.policy._predict(obs, deterministic=True), self.policy.action_space
        if not (isinstance(space, Box) and self.policy.squash_output):
            return actions
        low, high = (torch.tensor(bound.ravel(), dtype=torch.float32) for bound in (space.low, space.high))
        return low + 0.5 * (actions + 1) * (high - low)


class Actor(nn.Module):
    """Rows of observations in, and out the actions that the task takes: ``Layout.task_actions`` in torch."""

    def __init__(self, network: nn.Module, layout: Layout) -> None:
        super().__init__()
        self.network, self.layout = network, layout

    def forward(self, obs: Tensor) -> Tensor:
        layout, acted = self.layout, self.layout.acted
        actions: Tensor = self.network(obs)
        if len(acted.shape or ()) != 1:
            actions = actions.reshape(-1, *acted.shape or ())
        if isinstance(acted, Box):
            low, high = _inner_bounds(acted)
            actions = torch.minimum(torch.maximum(actions, low), high)
        else:
            actions = actions + torch.tensor(layout.first_choice, dtype=actions.dtype)
        if not layout.whole_actions:
            return actions
        whole = actions.round() if isinstance(acted, Box) else actions
        return whole.to(torch.from_numpy(np.empty(0, acted.dtype)).dtype)


def _inner_bounds(space: Box) -> tuple[Tensor, Tensor]:
    """In float32, whose nearest value may lie outside a float64 space."""
    low, high = space.low.astype(np.float32), space.high.astype(np.float32)
    inner_low = np.where(low < space.low, np.nextafter(low, high), low)
    inner_high = np.where(high > space.high, np.nextafter(high, low), high)
    return torch.tensor(inner_low), torch.tensor(inner_high)


def actor_of(model: BaseAlgorithm | Actor) -> Actor:
    if isinstance(model, Actor):
        return model
    saved = getattr(model, Layout.KEY, None)
    layout = Layout.from_state(saved) if saved else Layout(model.observation_space, model.action_space)
    return Actor(Predict(model.policy), layout)


def write_onnx(model: BaseAlgorithm | Actor, path: Path) -> None:
    import onnx

    actor = actor_of(model).eval()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the tracer's doubts; the caller checks the result instead
        torch.onnx.export(
            actor,
            (torch.zeros(2, *actor.layout.observation_space.shape),),
            str(path),
            input_names=["observations"],
            output_names=["actions"],
            dynamic_axes={"observations": {0: "batch"}, "actions": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )
    graph = onnx.load(path, format="protobuf")
    graph.metadata_props.add(key=Layout.KEY, value=json.dumps(actor.layout.get_state()))
    onnx.save(graph, path, format="protobuf")


def rounding_error(model: BaseAlgorithm | Actor, obs: Array) -> float:
    """How far the model's actions move when its inputs and weights move by float32's last bit.

    No float32 runtime can be held to less. It is large only for huge inputs without a normaliser.
    """
    actor, generator = actor_of(model), torch.Generator().manual_seed(0)
    weights = copy.deepcopy(actor.state_dict())

    def jolted(values: Tensor) -> Tensor:
        return values * (1 + 2**-23 * torch.randn(values.shape, generator=generator))

    with torch.no_grad():
        before = actor(torch.as_tensor(obs))
        for weight in actor.parameters():
            weight.copy_(jolted(weight))
        after = actor(jolted(torch.as_tensor(obs)))
    actor.load_state_dict(weights)
    return float((after.double() - before.double()).abs().max())
