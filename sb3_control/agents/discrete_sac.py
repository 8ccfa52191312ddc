"""SAC for discrete and hybrid actions, as ML-Agents implements it.

The actor is that of the on-policy algorithms, so masking, inference and export work the same way. A Q-network
takes the continuous actions and outputs a value per discrete action, so expectations over a branch are exact.
"""

import copy
import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.type_aliases import ReplayBufferSamples, Schedule
from stable_baselines3.common.utils import polyak_update
from torch import Tensor, nn

from ..config.fields import Tree
from ..wrappers import Array
from .fast_inference import LOG_SQRT_2PI, Sampler
from .policies import MaskedPolicy, masked_logits
from .recurrent import InputLayout, MaskedReplayMixin

TARGET_ENTROPY_RATIO = 0.2
"""Target entropy of a branch, as a fraction of its maximum entropy."""


class DiscreteSACPolicy(MaskedPolicy):
    """Masked actor-critic policy with Q-networks, a target value network and entropy coefficients.

    The critics share a features extractor with the actor, whose loss does not train it.
    """

    def __init__(self, *args: Any, n_critics: int = 2, ent_coef: float = 1.0, **kwargs: Any) -> None:
        self.n_critics = n_critics
        self.initial_ent_coef = ent_coef
        super().__init__(*args, **kwargs)

    def _build(self, lr_schedule: Schedule) -> None:
        self.sizes = self.branches or np.ravel(getattr(self.action_space, "nvec", self.mask_size)).tolist()
        self.continuous = math.prod(self.action_space.shape or ()) - len(self.sizes)
        widths = self.net_arch["vf"]  # type: ignore[call-overload]
        shape = self.features_dim + self.continuous, self.mask_size, widths, self.activation_fn
        self.q_networks = nn.ModuleList(nn.Sequential(*create_mlp(*shape)) for _ in range(self.n_critics))
        parts = len(self.sizes) + bool(self.continuous)
        self.log_ent_coefs = nn.Parameter(torch.full((parts,), math.log(self.initial_ent_coef)))
        super()._build(lr_schedule)
        value = nn.Sequential(self.features_extractor, self.mlp_extractor.value_net, self.value_net)
        self.value_target = copy.deepcopy(value).requires_grad_(False)

    def value_parameters(self) -> list[Tensor]:
        """Return the parameters that ``value_target`` tracks, in the same order."""
        parts = (self.features_extractor, self.mlp_extractor.value_net, self.value_net)
        return [weight for part in parts for weight in part.parameters()]

    def q_values(self, features: Tensor, continuous: Tensor) -> Tensor:
        """Return the Q-values, with shape (critics, batch, discrete actions of all branches)."""
        inputs = torch.cat([features, continuous], dim=1)
        return torch.stack([network(inputs) for network in self.q_networks])


class DiscreteSAC(MaskedReplayMixin):
    """SAC with one entropy coefficient per branch. It takes the arguments of SB3's SAC."""

    policy_aliases: ClassVar[Tree] = {"MlpPolicy": DiscreteSACPolicy}
    policy: DiscreteSACPolicy

    def __init__(
        self,
        *args: Any,
        ent_coef: str | float = "auto",
        target_entropy: str | float = "auto",
        target_update_interval: int = 1,
        learning_rate: float = 3e-4,
        **kwargs: Any,
    ) -> None:
        self.learns_entropy = isinstance(ent_coef, str)
        # As in SB3, "auto_0.1" learns the coefficient and starts it at 0.1.
        first = float(ent_coef.partition("_")[2] or 1) if isinstance(ent_coef, str) else max(ent_coef, 1e-30)
        # SB3's log_std_init of -3 is meant for gSDE, which is not supported here.
        kwargs["policy_kwargs"] = kwargs["policy_kwargs"] | {"ent_coef": first, "log_std_init": -0.7}
        super().__init__(*args, learning_rate=learning_rate, support_multi_env=True, **kwargs)  # type: ignore[misc]
        self.target_update_interval = target_update_interval
        self._setup_model()
        targets = [TARGET_ENTROPY_RATIO * math.log(size) for size in self.policy.sizes]
        if count := self.policy.continuous:
            targets.append(-count if target_entropy == "auto" else float(target_entropy))
        self.target_entropy = torch.tensor(targets, device=self.device)

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.policy, self.colored_noise)

    def _sample_action(self, learning_starts: int, *_: Any, **__: Any) -> tuple[Array, Array]:
        """Sample from the policy, even in the warm-up: untrained, it is uniform, and it obeys the masks."""
        actions = self._sampler(self._last_obs)
        if count := self.policy.continuous:
            actions[:, :count] = actions[:, :count].clip(-1, 1)
        return actions, actions.reshape(len(actions), -1)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        assert self.replay_buffer
        policy = self.policy
        self._update_learning_rate(policy.optimizer)
        for _ in range(gradient_steps):
            losses = self._compute_losses(self.replay_buffer.sample(batch_size))
            policy.optimizer.zero_grad()
            torch.stack(list(losses.values())).sum().backward()
            policy.optimizer.step()
            self._n_updates += 1
            if self._n_updates % self.target_update_interval == 0:
                polyak_update(policy.value_parameters(), policy.value_target.parameters(), self.tau)
        for name, loss in losses.items():
            self.logger.record(f"train/{name}_loss", loss.item())
        self.logger.record("train/ent_coef", policy.log_ent_coefs.exp().mean().item())

    def _normalize_batch(self, batch: ReplayBufferSamples) -> list[Tensor]:
        """Return the normalized observations, next observations and rewards, without masks."""
        layout, normalizer = InputLayout.of(self.policy), self._vec_normalize_env
        raw = [layout.unpack(batch.observations)[0], layout.unpack(batch.next_observations)[0], batch.rewards]
        if not normalizer:
            return raw
        obs, next_obs, rewards = (each.cpu().numpy() for each in raw)
        arrays = [*map(normalizer.normalize_obs, (obs, next_obs)), normalizer.normalize_reward(rewards)]
        return list(map(batch.rewards.new_tensor, arrays))

    def _compute_losses(self, batch: ReplayBufferSamples) -> dict[str, Tensor]:
        policy, count = self.policy, self.policy.continuous
        obs, next_obs, rewards = self._normalize_batch(batch)
        features, actions = policy.features_extractor(obs), batch.actions.float()

        # The Q-values of the actions taken, averaged over the branches, regress to the TD target.
        assert batch.discounts is not None
        with torch.no_grad():
            target = rewards + (1 - batch.dones) * batch.discounts * policy.value_target(next_obs)
        offsets = actions.new_tensor(np.cumsum([0, *policy.sizes[:-1]]))
        taken = (actions[:, count:] + offsets).long().expand(policy.n_critics, -1, -1)
        errors = policy.q_values(features, actions[:, :count]).gather(2, taken).mean(dim=2) - target[:, 0]

        # The value network regresses to the soft value, which the actor maximizes.
        *_, masks = InputLayout.of(policy).unpack(batch.observations)
        expected_q, entropies, penalty = self._evaluate_policy(features.detach(), masks)
        soft_value = expected_q + entropies @ policy.log_ent_coefs.detach().exp()
        value = policy.value_net(policy.mlp_extractor.forward_critic(features))[:, 0]
        losses = {
            "critic": errors.square().mean(dim=1).sum() / 2,
            "value": (value - soft_value.detach()).square().mean() / 2,
            "actor": penalty - soft_value.mean(),
        }
        if self.learns_entropy:
            losses["ent_coef"] = policy.log_ent_coefs @ (entropies.detach().mean(dim=0) - self.target_entropy)
        return losses

    def _evaluate_policy(self, features: Tensor, masks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the expected Q-value, the entropies, and a penalty on out-of-bounds actions.

        There is one entropy per branch, followed by one for all continuous actions.
        """
        policy, count = self.policy, self.policy.continuous
        head = policy.action_net(policy.mlp_extractor.forward_actor(features))
        sampled = head[:, :count]
        if count:
            sampled = sampled + torch.randn_like(sampled) * policy.log_std.exp()
        policy.q_networks.requires_grad_(False)  # The actor's loss must not train the critics.
        min_q = policy.q_values(features, sampled.clamp(-1, 1)).amin(dim=0)
        policy.q_networks.requires_grad_(True)
        logits = masked_logits(head[:, count:], masks).split(policy.sizes, dim=1)
        log_probs = [branch.log_softmax(dim=1) for branch in logits]
        expected_q = (torch.cat(log_probs, dim=1).exp() * min_q).sum(dim=1) / len(policy.sizes)
        entropies = [-(log_prob.exp() * log_prob).sum(dim=1) for log_prob in log_probs]
        if count:
            entropies.append((policy.log_std + LOG_SQRT_2PI + 0.5).sum().expand(len(head)))
        penalty = (sampled.abs() - 1).relu().square().sum(dim=1).mean()
        return expected_q, torch.stack(entropies, dim=1), penalty

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_sampler", "target_entropy"]
