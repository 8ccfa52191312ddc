"""This module writes a network's deterministic actions as ONNX."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN
from torch import Tensor, nn

from ..agents.policies import MaskedPolicy, masked_logits
from ..agents.recurrent import InputLayout
from ..wrappers import AgentSpec, Array

MEMORY, NEXT_MEMORY = "memory", "next_memory"


class Decision(NamedTuple):
    """The parts of a network's answer. Each is None if the network has no such part."""

    continuous: Tensor | None = None
    logits: Tensor | None = None
    memory: Tensor | None = None
    sampled: Tensor | None = None
    """Continuous actions drawn from the policy's distribution, if they were asked for."""


class InferenceModel(nn.Module):
    """A policy as one stateless torch module for export: preprocess, network, postprocess.

    :param network: an SB3 policy, or a module that maps observations to continuous actions
    :param spec: the spaces of the observations that the model takes, and of the actions that it gives
    :param postprocess: applies to continuous actions only
    """

    def __init__(
        self,
        network: Any,
        spec: AgentSpec,
        preprocess: nn.Module | None = None,
        postprocess: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.spec = spec
        self.preprocess = preprocess or nn.Identity()
        self.postprocess = postprocess
        self.memory_size = InputLayout.of(network).memory
        sizes = {AgentSpec.MASKS: sum(spec.branches) if spec.masked else 0, MEMORY: self.memory_size}
        self.further_inputs = {name: (size,) for name, size in sizes.items() if size}
        """The inputs that follow the observations, each with the shape of a row."""

    def forward(self, obs: Tensor, *further: Tensor) -> tuple[Tensor, ...]:
        """Return the env's deterministic actions, and then any next memory."""
        if not (further or isinstance(self.network, MaskedPolicy)):
            return (self._to_env_actions(self._predict(obs)),)
        named = dict(zip(self.further_inputs, further, strict=True))
        continuous, logits, memory, _ = self.decide(obs, named.get(MEMORY))
        parts = [] if continuous is None else [continuous]
        if logits is not None:
            parts.append(by_branch(likeliest, logits, named.get(AgentSpec.MASKS), self.spec.branches).float())
        actions = self._to_env_actions(torch.cat(parts, dim=1))
        return (actions,) if memory is None else (actions, memory)

    def decide(self, obs: Tensor, memory: Tensor | None, sample: bool = False) -> Decision:
        """Act without the operators that building a distribution would leave in the graph."""
        policy, spec = self.network, self.spec
        if hasattr(policy, "mlp_extractor"):
            obs = self.preprocess(obs)
            if memory is None:
                features = BasePolicy.extract_features(policy, obs, policy.pi_features_extractor)
            else:
                features, memory = policy.features_extractor.step(obs, memory)
            latent = policy.mlp_extractor.forward_actor(features)
            head, actor = policy.action_net(latent), policy
        elif hasattr(getattr(policy, "actor", None), "latent_pi"):
            actor = policy.actor
            latent = actor.latent_pi(actor.extract_features(self.preprocess(obs), actor.features_extractor))
            head = actor.mu(latent)
        elif spec.branches:
            return Decision(logits=_merits(policy, self.preprocess(obs)))
        else:
            return Decision(self._predict(obs))
        if not spec.continuous:
            return Decision(None, head, memory)
        mean, logits = head.split([spec.continuous, sum(spec.branches)], 1) if spec.choices else (head, None)
        sampled = self._squash(mean + torch.randn_like(mean) * _std(actor, latent)) if sample else None
        return Decision(self._squash(mean), logits, memory, sampled)

    def _predict(self, obs: Tensor) -> Any:
        if not isinstance(self.network, BasePolicy):
            return self.network(obs)
        return self._unscale(self.network._predict(self.preprocess(obs), deterministic=True))

    def _squash(self, head: Tensor) -> Any:
        return self._unscale(head.tanh() if self.network.squash_output else head)

    def _unscale(self, actions: Tensor) -> Any:
        space = self.network.action_space
        if isinstance(space, Box) and self.network.squash_output:
            low = torch.tensor(space.low.ravel(), dtype=torch.float32)
            high = torch.tensor(space.high.ravel(), dtype=torch.float32)
            actions = low + 0.5 * (actions + 1) * (high - low)
        if self.postprocess is None:
            return actions
        return self.postprocess(actions if actions.ndim == 2 else actions.flatten(1))

    def _to_env_actions(self, actions: Tensor) -> Tensor:
        """Do what ``AgentSpec.to_env_actions`` does."""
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


def inner_bounds(space: Box) -> tuple[Array, Array]:
    """Return bounds in float32 that lie within the space, even if that is of float64."""
    low, high = space.low.astype(np.float32), space.high.astype(np.float32)
    inner_low = np.where(low < space.low, np.nextafter(low, high), low)
    inner_high = np.where(high > space.high, np.nextafter(high, low), high)
    return inner_low, inner_high


def rounding_error(actor: InferenceModel, obs: Array) -> float:
    """Return how far the model's actions move when its inputs and weights move by float32's last bit.

    No float32 runtime can be held to less. It is large only for huge inputs without a normaliser.
    """
    generator = torch.Generator().manual_seed(0)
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
