"""Policies as stateless torch modules that can be traced for export."""

import copy
import math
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


class NetworkOutput(NamedTuple):
    """Outputs of a network. Each is None if the network does not have it."""

    continuous: Tensor | None = None
    logits: Tensor | None = None
    memory: Tensor | None = None
    sampled: Tensor | None = None
    """Continuous actions drawn from the policy's distribution, if requested."""


def get_lstm_shape(policy: object) -> tuple[int, ...]:
    """Return the shape of one agent's state in a policy of ``RecurrentPPO``, or ``()`` for any other."""
    lstm = getattr(policy, "lstm_actor", None)
    return (2, lstm.num_layers, lstm.hidden_size) if lstm else ()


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
        self._lstm_shape = get_lstm_shape(network)
        self.memory_size = math.prod(self._lstm_shape) if self._lstm_shape else InputLayout.of(network).memory
        sizes = {AgentSpec.MASKS: sum(spec.branches) if spec.masked else 0, MEMORY: self.memory_size}
        self.extra_inputs = {name: (size,) for name, size in sizes.items() if size}
        """Inputs that follow the observations, with their shapes without the batch axis."""

    def forward(self, obs: Tensor, *extra: Tensor) -> tuple[Tensor, ...]:
        """Return the env's deterministic actions, followed by the next memory if there is one."""
        if not (extra or isinstance(self.network, MaskedPolicy)):
            return (self._to_env_actions(self._predict(obs)),)
        named = dict(zip(self.extra_inputs, extra, strict=True))
        continuous, logits, memory, _ = self.compute_outputs(obs, named.get(MEMORY))
        parts = [] if continuous is None else [continuous]
        if logits is not None:
            masks = named.get(AgentSpec.MASKS)
            parts.append(choose_per_branch(greedy_action, logits, masks, self.spec.branches).float())
        actions = self._to_env_actions(torch.cat(parts, dim=1))
        return (actions,) if memory is None else (actions, memory)

    def compute_outputs(self, obs: Tensor, memory: Tensor | None, sample: bool = False) -> NetworkOutput:
        """Run the actor without building a distribution, which would leave extra operators in the graph."""
        policy, spec = self.network, self.spec
        if hasattr(policy, "mlp_extractor"):  # On-policy actor-critic.
            obs = self.preprocess(obs)
            if memory is None or self._lstm_shape:
                features = BasePolicy.extract_features(policy, obs, policy.pi_features_extractor)
            else:
                features, memory = policy.features_extractor.step(obs, memory)
            if memory is not None and self._lstm_shape:
                state = memory.reshape(-1, *self._lstm_shape).permute(1, 2, 0, 3)
                outputs, halves = policy.lstm_actor(features[None], (state[0], state[1]))
                features = outputs[0]
                memory = torch.stack(halves).permute(2, 0, 1, 3).reshape(-1, self.memory_size)
            latent = policy.mlp_extractor.forward_actor(features)
            head, actor = policy.action_net(latent), policy
        elif hasattr(getattr(policy, "actor", None), "latent_pi"):  # SAC.
            actor = policy.actor
            latent = actor.latent_pi(actor.extract_features(self.preprocess(obs), actor.features_extractor))
            head = actor.mu(latent)
        elif spec.branches:
            return NetworkOutput(logits=_get_action_scores(policy, self.preprocess(obs)))
        else:
            return NetworkOutput(self._predict(obs))
        if not spec.continuous:
            return NetworkOutput(None, head, memory)
        mean, logits = head.split([spec.continuous, sum(spec.branches)], 1) if spec.choices else (head, None)
        sampled = self._squash(mean + torch.randn_like(mean) * _get_std(actor, latent)) if sample else None
        return NetworkOutput(self._squash(mean), logits, memory, sampled)

    def _predict(self, obs: Tensor) -> Any:
        if not isinstance(self.network, BasePolicy):
            return self.network(obs)
        return self._unscale(self.network._predict(self.preprocess(obs), deterministic=True))

    def _squash(self, head: Tensor) -> Any:
        return self._unscale(head.tanh() if self.network.squash_output else head)

    def _unscale(self, actions: Tensor) -> Any:
        """Map squashed actions to the action space, and apply ``postprocess``."""
        space = self.network.action_space
        if isinstance(space, Box) and self.network.squash_output:
            low = torch.tensor(space.low.ravel(), dtype=torch.float32)
            high = torch.tensor(space.high.ravel(), dtype=torch.float32)
            actions = low + 0.5 * (actions + 1) * (high - low)
        if self.postprocess is None:
            return actions
        return self.postprocess(actions if actions.ndim == 2 else actions.flatten(1))

    def _to_env_actions(self, actions: Tensor) -> Tensor:
        """Do in torch what ``AgentSpec.to_env_actions`` does."""
        spec, acted = self.spec, self.spec.acted
        if len(acted.shape or ()) != 1:
            actions = actions.reshape(-1, *acted.shape or ())
        if isinstance(acted, Box):
            low, high = map(torch.tensor, float32_bounds(acted))
            actions = torch.minimum(torch.maximum(actions, low), high)
        else:
            actions = actions + torch.tensor(spec.action_start, dtype=actions.dtype)
        if not spec.has_integer_actions:
            return actions
        whole = actions.round() if isinstance(acted, Box) else actions
        return whole.to(torch.from_numpy(np.empty(0, acted.dtype)).dtype)


def _get_action_scores(policy: Any, obs: Tensor) -> Any:
    """Return the per-action scores that DQN, QR-DQN and ARS maximize."""
    if hasattr(policy, "quantile_net"):
        return policy.quantile_net(obs).mean(dim=1)
    if hasattr(policy, "q_net"):
        return policy.q_net(obs)
    return policy.action_net(policy.extract_features(obs, policy.features_extractor))


def _get_std(actor: Any, latent: Tensor) -> Any:
    """Return the standard deviation of an on-policy network's or a SAC actor's Gaussian."""
    if actor.use_sde:
        variances = actor.action_dist.get_std(actor.log_std).detach() ** 2
        return ((latent * latent) @ variances + actor.action_dist.epsilon).sqrt()
    if isinstance(actor.log_std, nn.Module):
        return actor.log_std(latent).clamp(LOG_STD_MIN, LOG_STD_MAX).exp()
    return actor.log_std.detach().exp()[None]


def greedy_action(logits: Tensor) -> Tensor:
    return logits.argmax(dim=1, keepdim=True)


def choose_per_branch(
    choose: Callable[[Tensor], Tensor], logits: Tensor, allowed: Tensor | None, branches: list[int]
) -> Tensor:
    """Choose one of the ``allowed`` actions in each discrete branch."""
    logits = logits if allowed is None else masked_logits(logits, allowed)
    if len(branches) == 1:  # Sentis 2.1.0 cannot import an output that is a Concat of one input.
        return choose(logits)
    return torch.cat(list(map(choose, logits.split(branches, dim=1))), dim=1)


def float32_bounds(space: Box) -> tuple[Array, Array]:
    """Return float32 bounds that lie within the space, even if the space is float64."""
    low, high = space.low.astype(np.float32), space.high.astype(np.float32)
    inner_low = np.where(low < space.low, np.nextafter(low, high), low)
    inner_high = np.where(high > space.high, np.nextafter(high, low), high)
    return inner_low, inner_high


def estimate_rounding_error(actor: InferenceModel, obs: Array) -> float:
    """Return how far the actions move when the inputs and weights move by float32's last bit.

    No float32 runtime can be held to a smaller error. It is large only for huge inputs without a normalizer.
    """
    generator = torch.Generator().manual_seed(0)
    weights = copy.deepcopy(actor.state_dict())

    def perturb(values: Tensor) -> Tensor:
        return values * (1 + 2**-23 * torch.randn(values.shape, generator=generator))

    with torch.no_grad():
        extra = [torch.ones(len(obs), *shape) for shape in actor.extra_inputs.values()]
        before = actor(torch.as_tensor(obs), *extra)[0]
        for weight in actor.parameters():
            weight.copy_(perturb(weight))
        after = actor(perturb(torch.as_tensor(obs)), *extra)[0]
    actor.load_state_dict(weights)
    moved = (after.double() - before.double()).reshape(len(obs), -1)
    return float(moved[:, : actor.spec.continuous or None].abs().max())
