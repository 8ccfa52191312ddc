"""A network's deterministic actions as ONNX."""

import copy
import io
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor, nn

from ..wrappers import Array, Layout
from .masked import masked_logits

if TYPE_CHECKING:
    from onnx import ModelProto


class Predict(nn.Module):
    """What an SB3 policy's ``predict`` does once it has a tensor: act, and rescale what was squashed.

    :param inputs: goes before the policy
    """

    def __init__(self, policy: BasePolicy, inputs: nn.Module | None = None) -> None:
        super().__init__()
        self.policy, self.inputs = policy, inputs or nn.Identity()

    def forward(self, obs: Tensor) -> Tensor:
        return self._rescaled(self.policy._predict(self.inputs(obs), deterministic=True))

    def means(self, obs: Tensor) -> Tensor:
        """The same for continuous actions, without the operators that building a distribution leaves."""
        policy: Any = self.policy
        if hasattr(policy, "action_net"):
            means = self._head(obs)
        elif hasattr(getattr(policy, "actor", None), "get_action_dist_params"):
            means = policy.actor.get_action_dist_params(self.inputs(obs))[0]
        else:
            return self.forward(obs)
        return self._rescaled(means.tanh() if policy.squash_output else means)

    def choices(self, obs: Tensor, allowed: Tensor, branches: list[int]) -> Tensor:
        """The likeliest choice of each branch among those that are ``allowed``."""
        policy: Any = self.policy
        logits = self._head(obs) if hasattr(policy, "action_net") else policy.q_net(self.inputs(obs))
        parts = masked_logits(logits, allowed).split(branches, dim=1)
        return torch.cat([part.argmax(dim=1, keepdim=True) for part in parts], dim=1)

    def _head(self, obs: Tensor) -> Tensor:
        policy: Any = self.policy
        features = BasePolicy.extract_features(policy, self.inputs(obs), policy.pi_features_extractor)
        head: Tensor = policy.action_net(policy.mlp_extractor.forward_actor(features))
        return head

    def _rescaled(self, actions: Tensor) -> Tensor:
        space = self.policy.action_space
        if not (isinstance(space, Box) and self.policy.squash_output):
            return actions
        low, high = (torch.tensor(bound.ravel(), dtype=torch.float32) for bound in (space.low, space.high))
        return low + 0.5 * (actions + 1) * (high - low)


class Actor(nn.Module):
    """Rows of observations in, and out the actions that the task takes: ``Layout.task_actions`` in torch."""

    def __init__(self, network: nn.Module, layout: Layout) -> None:
        super().__init__()
        self.network, self.layout = network, layout

    def forward(self, obs: Tensor, allowed: Tensor | None = None) -> Tensor:
        layout, acted = self.layout, self.layout.acted
        if allowed is not None and isinstance(self.network, Predict):
            return self.network.choices(obs, allowed, layout.branches)
        actions: Tensor = self.network(obs)
        if len(acted.shape or ()) != 1:
            actions = actions.reshape(-1, *acted.shape or ())
        if isinstance(acted, Box):
            low, high = inner_bounds(acted)
            actions = torch.minimum(torch.maximum(actions, low), high)
        else:
            actions = actions + torch.tensor(layout.first_choice, dtype=actions.dtype)
        if not layout.whole_actions:
            return actions
        whole = actions.round() if isinstance(acted, Box) else actions
        return whole.to(torch.from_numpy(np.empty(0, acted.dtype)).dtype)


def inner_bounds(space: Box) -> tuple[Tensor, Tensor]:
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
    actor = actor_of(model)
    shapes = {"observations": actor.layout.observation_space.shape}
    if actor.layout.masked:
        shapes[Layout.MASKS] = (sum(actor.layout.branches),)
    save(traced(actor, shapes, "actions", opset=17), actor.layout, path)


def traced(module: nn.Module, shapes: Mapping[str, tuple[int, ...]], output: str, opset: int) -> "ModelProto":
    """``shapes`` are those of a row of each input."""
    import onnx

    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the tracer's doubts; the caller checks the result instead
        torch.onnx.export(
            module.eval(),
            tuple(torch.ones(2, *shape) for shape in shapes.values()),
            file,  # type: ignore[arg-type]
            input_names=list(shapes),
            output_names=[output],
            dynamic_axes={name: {0: "batch"} for name in (*shapes, output)},
            opset_version=opset,
            dynamo=False,
        )
    return onnx.load_model_from_string(file.getvalue())


def save(model: "ModelProto", layout: Layout, path: Path) -> None:
    model.metadata_props.add(key=Layout.KEY, value=json.dumps(layout.get_state()))
    path.write_bytes(model.SerializeToString())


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
