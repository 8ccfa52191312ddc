"""This module writes a network's deterministic actions as ONNX."""

import copy
import io
import json
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from torch import Tensor, nn

from ..agents.checkpoint import generators_kept
from ..agents.policies import MaskedPolicy, masked_logits
from ..agents.recurrent import memory_of
from ..wrappers import AgentSpec, Array

if TYPE_CHECKING:
    from onnx import ModelProto

MEMORY, NEXT_MEMORY = "memory", "next_memory"


class Decision(NamedTuple):
    """The parts of a network's answer. Each is None if the network has no such part."""

    continuous: Tensor | None = None
    logits: Tensor | None = None
    memory: Tensor | None = None
    sampled: Tensor | None = None
    """Continuous actions drawn from the policy's distribution, if they were asked for."""


class Predict(nn.Module):
    """This does what an SB3 policy's ``predict`` does with a tensor: it acts, and rescales what was squashed.

    :param inputs: goes before the policy
    :param outputs: goes after it, if its actions are continuous
    """

    def __init__(
        self, policy: BasePolicy, inputs: nn.Module | None = None, outputs: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.policy = policy
        self.inputs = inputs or nn.Identity()
        self.outputs = outputs

    def forward(self, obs: Tensor) -> Tensor:
        return self._rescaled(self.policy._predict(self.inputs(obs), deterministic=True))

    def decide(self, obs: Tensor, memory: Tensor | None, spec: AgentSpec, sample: bool) -> Decision:
        """Act without the operators that building a distribution would leave in the graph."""
        policy: Any = self.policy
        if hasattr(policy, "mlp_extractor"):
            latent, memory = self._latent(self.inputs(obs), memory)
            head, actor = policy.action_net(latent), policy
        elif hasattr(getattr(policy, "actor", None), "latent_pi"):
            actor = policy.actor
            latent = actor.latent_pi(actor.extract_features(self.inputs(obs), actor.features_extractor))
            head = actor.mu(latent)
        elif spec.branches:
            return Decision(logits=_merits(policy, self.inputs(obs)))
        else:
            return Decision(self.forward(obs))
        if not spec.continuous:
            return Decision(None, head, memory)
        mean, logits = head.split([spec.continuous, sum(spec.branches)], 1) if spec.choices else (head, None)
        sampled = self._from_head(mean + torch.randn_like(mean) * _std(actor, latent)) if sample else None
        return Decision(self._from_head(mean), logits, memory, sampled)

    def _from_head(self, head: Tensor) -> Tensor:
        return self._rescaled(head.tanh() if self.policy.squash_output else head)

    def _latent(self, obs: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor | None]:
        policy: Any = self.policy
        if memory is None:
            features = BasePolicy.extract_features(policy, obs, policy.pi_features_extractor)
        else:
            features, memory = policy.features_extractor.step(obs, memory)
        return policy.mlp_extractor.forward_actor(features), memory

    def _rescaled(self, actions: Tensor) -> Tensor:
        space = self.policy.action_space
        if isinstance(space, Box) and self.policy.squash_output:
            low = torch.tensor(space.low.ravel(), dtype=torch.float32)
            high = torch.tensor(space.high.ravel(), dtype=torch.float32)
            actions = low + 0.5 * (actions + 1) * (high - low)
        return self.outputs(actions if actions.ndim == 2 else actions.flatten(1)) if self.outputs else actions


def _merits(policy: Any, obs: Tensor) -> Any:
    """Return what DQN, QR-DQN and ARS choose by."""
    if hasattr(policy, "quantile_net"):
        return policy.quantile_net(obs).mean(dim=1)
    if hasattr(policy, "q_net"):
        return policy.q_net(obs)
    return policy.action_net(policy.extract_features(obs, policy.features_extractor))


def _std(actor: Any, latent: Tensor) -> Any:
    """Return the standard deviation of an on-policy network's or a SAC actor's Gaussian."""
    if actor.use_sde:
        variances = actor.action_dist.get_std(actor.log_std).detach() ** 2
        return ((latent * latent) @ variances + actor.action_dist.epsilon).sqrt()
    if isinstance(actor.log_std, nn.Module):
        return actor.log_std(latent).clamp(LOG_STD_MIN, LOG_STD_MAX).exp()
    return actor.log_std.detach().exp()[None]


def likeliest(logits: Tensor) -> Tensor:
    return logits.argmax(dim=1, keepdim=True)


def by_branch(
    choose: Callable[[Tensor], Tensor], logits: Tensor, allowed: Tensor | None, branches: list[int]
) -> Tensor:
    """Choose one of the ``allowed`` actions in each branch."""
    logits = logits if allowed is None else masked_logits(logits, allowed)
    if len(branches) == 1:  # Sentis 2.1.0 cannot import an output that is a Concat of one input.
        return choose(logits)
    return torch.cat(list(map(choose, logits.split(branches, dim=1))), dim=1)


class Actor(nn.Module):
    """This maps rows of observations to the task's actions, as ``AgentSpec.to_env_actions`` does."""

    def __init__(self, network: nn.Module, spec: AgentSpec) -> None:
        super().__init__()
        self.network = network
        self.spec = spec
        memory = memory_of(network.policy) if isinstance(network, Predict) else None
        self.memory_size = memory.size if memory else 0

    @property
    def further_inputs(self) -> dict[str, tuple[int, ...]]:
        """These follow the observations, each with the shape of a row."""
        sizes = {
            AgentSpec.MASKS: sum(self.spec.branches) if self.spec.masked else 0,
            MEMORY: self.memory_size,
        }
        return {name: (size,) for name, size in sizes.items() if size}

    def decide(self, obs: Tensor, memory: Tensor | None, sample: bool = False) -> Decision:
        if isinstance(self.network, Predict):
            return self.network.decide(obs, memory, self.spec, sample)
        return Decision(self.network(obs))

    def forward(self, obs: Tensor, *further: Tensor) -> tuple[Tensor, ...]:
        """Return the actions, and then any next memory."""
        if not (further or isinstance(getattr(self.network, "policy", None), MaskedPolicy)):
            return (self._for_task(self.network(obs)),)
        named = dict(zip(self.further_inputs, further, strict=True))
        continuous, logits, memory, _ = self.decide(obs, named.get(MEMORY))
        parts = [] if continuous is None else [continuous]
        if logits is not None:
            parts.append(by_branch(likeliest, logits, named.get(AgentSpec.MASKS), self.spec.branches).float())
        actions = self._for_task(torch.cat(parts, dim=1))
        return (actions,) if memory is None else (actions, memory)

    def _for_task(self, actions: Tensor) -> Tensor:
        spec, acted = self.spec, self.spec.acted
        if len(acted.shape or ()) != 1:
            actions = actions.reshape(-1, *acted.shape or ())
        if isinstance(acted, Box):
            low, high = map(torch.tensor, inner_bounds(acted))
            actions = torch.minimum(torch.maximum(actions, low), high)
        else:
            actions = actions + torch.tensor(spec.action_start, dtype=actions.dtype)
        if not spec.whole_actions:
            return actions
        whole = actions.round() if isinstance(acted, Box) else actions
        return whole.to(torch.from_numpy(np.empty(0, acted.dtype)).dtype)


def inner_bounds(space: Box) -> tuple[Array, Array]:
    """Return bounds in float32 that lie within the space, even if that is of float64."""
    low, high = space.low.astype(np.float32), space.high.astype(np.float32)
    inner_low = np.where(low < space.low, np.nextafter(low, high), low)
    inner_high = np.where(high > space.high, np.nextafter(high, low), high)
    return inner_low, inner_high


def actor_of(model: BaseAlgorithm | Actor) -> Actor:
    if isinstance(model, Actor):
        return model
    saved = getattr(model, AgentSpec.KEY, None)
    spec = AgentSpec.from_state(saved) if saved else AgentSpec(model.observation_space, model.action_space)
    return Actor(Predict(model.policy), spec)


def write_onnx(model: BaseAlgorithm | Actor, path: Path) -> None:
    actor = actor_of(model)
    shapes = {"observations": actor.spec.observation_space.shape} | actor.further_inputs
    outputs = ["actions", NEXT_MEMORY] if actor.memory_size else ["actions"]
    save(traced(actor, shapes, outputs, opset=17), actor.spec, path)


def traced(
    module: nn.Module, shapes: Mapping[str, tuple[int, ...]], outputs: list[str], opset: int
) -> "ModelProto":
    """``shapes`` are those of a row of each input."""
    import onnx

    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad(), generators_kept():
        warnings.simplefilter("ignore")  # The caller checks the result, in place of the tracer's doubts.
        torch.onnx.export(
            module.eval(),
            tuple(torch.ones(2, *shape) for shape in shapes.values()),
            file,  # type: ignore[arg-type]
            input_names=list(shapes),
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in (*shapes, *outputs)},
            opset_version=opset,
            dynamo=False,
        )
    return onnx.load_model_from_string(file.getvalue())


def save(model: "ModelProto", spec: AgentSpec, path: Path) -> None:
    model.metadata_props.add(key=AgentSpec.KEY, value=json.dumps(spec.get_state()))
    path.write_bytes(model.SerializeToString())


def rounding_error(model: BaseAlgorithm | Actor, obs: Array) -> float:
    """Return how far the model's actions move when its inputs and weights move by float32's last bit.

    No float32 runtime can be held to less. It is large only for huge inputs without a normaliser.
    """
    actor, generator = actor_of(model), torch.Generator().manual_seed(0)
    weights = copy.deepcopy(actor.state_dict())

    def jolted(values: Tensor) -> Tensor:
        return values * (1 + 2**-23 * torch.randn(values.shape, generator=generator))

    with torch.no_grad():
        further = [torch.ones(len(obs), *shape) for shape in actor.further_inputs.values()]
        before = actor(torch.as_tensor(obs), *further)[0]
        for weight in actor.parameters():
            weight.copy_(jolted(weight))
        after = actor(jolted(torch.as_tensor(obs)), *further)[0]
    actor.load_state_dict(weights)
    moved = (after.double() - before.double()).reshape(len(obs), -1)
    return float(moved[:, : actor.spec.continuous or None].abs().max())
