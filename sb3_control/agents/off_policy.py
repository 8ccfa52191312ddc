"""This module holds the updates of TD3 (and so DDPG) and SAC, with importance weights and a target period.

With both off they give the weights that SB3's own give. They are quicker because the actor's loss
leaves the critic's gradients alone, and each target moves in one call.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from statistics import fmean

import numpy as np
import torch
from stable_baselines3 import SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from ..config.schema import Optim
from ..wrappers import Array
from .fast_inference import DirectNetworks, Explorer
from .noise import ColoredNoise
from .replay_buffer import SceneReplayBuffer

# MERGED: This module holds our changes to SB3's loop of acting and updating.


class DirectActions(DirectNetworks):
    """This skips ``predict``, whose checks and scaling to and fro take as long as a small actor."""

    colored: ColoredNoise | None = None

    @cached_property
    def _acts_as_sb3(self) -> bool:
        """This is false once somebody has overridden a method that we would skip."""
        policy = type(self.policy)
        return (
            type(self).predict is BaseAlgorithm.predict
            and policy.predict is BasePolicy.predict
            and policy._predict in (TD3Policy._predict, SACPolicy._predict)
            and isinstance(self._last_obs, np.ndarray)
        )

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_acts_as_sb3"]

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[Array, Array]:
        if self.num_timesteps < learning_starts and self.colored:
            even = 2 * torch.special.ndtr(torch.from_numpy(self.colored())).numpy() - 1
            return self.policy.unscale_action(even), even
        if self.num_timesteps < learning_starts or not self._acts_as_sb3:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        scaled = self._made(Explorer, self.actor)(self._last_obs, self.colored)
        scaled = scaled.reshape(len(scaled), *self.action_space.shape or ())
        if action_noise is not None:
            scaled = np.minimum(np.maximum(scaled + action_noise(), -1), 1)
        return self.policy.unscale_action(scaled), scaled


class OptionalUpdates(OnPolicyAlgorithm):
    """This lets a callback drop a rollout, as ``gradient_steps = 0`` does off-policy."""

    update_due = True

    def train(self) -> None:
        if self.update_due:
            super().train()


# MERGED: This module holds the updates of TD3 (and so DDPG) and SAC, with importance weights and a targe
# MERGED:
# MERGED: With both off they give the weights that SB3's own give. They are quicker because the actor's l
# MERGED: leaves the critic's gradients alone, and each target moves in one call.


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> float:
    weights = optimizer.param_groups[0]["params"]
    for weight, gradient in zip(weights, torch.autograd.grad(loss, weights, allow_unused=True), strict=True):
        weight.grad = gradient if gradient is None else gradient.contiguous()
    optimizer.step()
    return loss.item()


class _Follower:
    """This moves target networks towards their sources. Batch norm's statistics are copied outright."""

    def __init__(self, sources: nn.Module, targets: nn.Module) -> None:
        self._weights = [list[Tensor](net.parameters()) for net in (targets, sources)]
        buffers = zip(targets.buffers(), sources.buffers(), strict=True)
        self._statistics = [pair for pair in buffers if pair[0].is_floating_point()]

    @torch.no_grad()
    def move(self, tau: float) -> None:
        torch._foreach_lerp_(self._weights[0], self._weights[1], tau)
        for target, source in self._statistics:
            target.copy_(source)


class _Shared(DirectNetworks):
    replay_buffer: SceneReplayBuffer
    optim = Optim()
    target_update_interval = 1

    def _sample(self, batch_size: int) -> ReplayBufferSamples:
        return self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)

    def _target(self, batch: ReplayBufferSamples, next_value: Tensor) -> Tensor:
        return torch.addcmul(batch.rewards, self._discounts(batch), next_value)

    def _discounts(self, batch: ReplayBufferSamples) -> Tensor:
        """Return 0 where a life has ended."""
        return (1 - batch.dones) * (self.gamma if batch.discounts is None else batch.discounts)

    @property
    def _importance(self) -> Tensor | None:
        return getattr(self.replay_buffer, "importance", None)  # SB3's own buffers have none

    def _critic_loss(self, values: Sequence[Tensor], target: Tensor) -> Tensor:
        if (importance := self._importance) is None:
            losses = [mse_loss(value, target) for value in values]
            return sum(losses[1:], start=losses[0])
        errors = torch.cat(list(values), dim=1) - target
        self.replay_buffer.update_priorities(errors.detach().abs().mean(dim=1).cpu().numpy())
        return (importance * errors.square()).mean(dim=0).sum()

    def _record(self, series: dict[str, list[float]]) -> None:
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, values in series.items():
            if values:
                self.logger.record(f"train/{name}", fmean(values))

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_follower"]


def _lowest(values: Sequence[Tensor]) -> Tensor:
    return reduce(torch.minimum, values)


class TD3Updates(_Shared, TD3):
    @cached_property
    def _follower(self) -> _Follower:
        sources, targets = [self.actor, self.critic], [self.actor_target, self.critic_target]
        return _Follower(nn.ModuleList(sources), nn.ModuleList(targets))

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate([self.actor.optimizer, self.critic.optimizer])
        actor_losses, critic_losses = [], []
        for _ in range(gradient_steps):
            self._n_updates += 1
            batch = self._sample(batch_size)
            critic_losses.append(_descend(self.critic.optimizer, self._td_loss(batch)))
            if self._n_updates % self.policy_delay == 0:
                actor_losses.append(_descend(self.actor.optimizer, self._actor_loss(batch.observations)))
            if self._n_updates % (self.policy_delay * self.target_update_interval) == 0:
                self._follower.move(self.tau)
        self._record({"actor_loss": actor_losses, "critic_loss": critic_losses})

    def _actor_loss(self, obs: Tensor) -> Tensor:
        """The penalty is the term by which SAC's entropy holds its actions where tanh still has a slope."""
        actions = self._actor(self.actor)(obs)
        loss = -self._critic(self.critic).first(obs, actions).mean()
        if weight := self.optim.saturation_penalty:
            return loss - weight * (1 + 1e-6 - actions * actions).log().sum(dim=1).mean()
        return loss

    def _next_actions(self, batch: ReplayBufferSamples) -> Tensor:
        actions = self._actor(self.actor_target)(batch.next_observations)
        if clip := self.target_noise_clip:
            noise = torch.empty_like(actions).normal_(0, self.target_policy_noise)
            return (actions + noise.clamp(-clip, clip)).clamp(-1, 1)
        return actions

    def _td_loss(self, batch: ReplayBufferSamples) -> Tensor:
        with torch.no_grad():
            next_values = self._critic(self.critic_target)(batch.next_observations, self._next_actions(batch))
            target = self._target(batch, _lowest(next_values))
        return self._critic_loss(self._critic(self.critic)(batch.observations, batch.actions), target)


class SACUpdates(_Shared, SAC):
    """The target period counts across rounds; SB3 starts it anew in each, which voids it for short rounds."""

    @cached_property
    def _follower(self) -> _Follower:
        return _Follower(self.critic, self.critic_target)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        self.policy.set_training_mode(True)
        optimizers = [self.actor.optimizer, self.critic.optimizer, self.ent_coef_optimizer]
        self._update_learning_rate([optimizer for optimizer in optimizers if optimizer])
        series: dict[str, list[float]] = {
            "ent_coef": [],
            "ent_coef_loss": [],
            "actor_loss": [],
            "critic_loss": [],
        }
        actor = self._actor(self.actor)
        critic, critic_target = self._critic(self.critic), self._critic(self.critic_target)
        for _ in range(gradient_steps):
            batch = self._sample(batch_size)
            if self.use_sde:
                self.actor.reset_noise()
            actions, log_prob = actor.with_log_prob(batch.observations)
            ent_coef = self._entropy_weight(log_prob, series["ent_coef_loss"])
            series["ent_coef"].append(ent_coef.item())
            with torch.no_grad():
                next_actions, next_log_prob = actor.with_log_prob(batch.next_observations)
                next_value = _lowest(critic_target(batch.next_observations, next_actions))
                target = self._target(batch, next_value - ent_coef * next_log_prob)
            critic_loss = 0.5 * self._critic_loss(critic(batch.observations, batch.actions), target)
            series["critic_loss"].append(_descend(self.critic.optimizer, critic_loss))
            actor_loss = (ent_coef * log_prob - _lowest(critic(batch.observations, actions))).mean()
            series["actor_loss"].append(_descend(self.actor.optimizer, actor_loss))
            if self._n_updates % self.target_update_interval == 0:
                self._follower.move(self.tau)
            self._n_updates += 1
        self._record(series)

    def _entropy_weight(self, log_prob: Tensor, losses: list[float]) -> Tensor:
        """Return the weight for this update. If it is learnt, it then takes its own step."""
        if self.ent_coef_optimizer is None or self.log_ent_coef is None:
            return self.ent_coef_tensor
        weight, target_entropy = self.log_ent_coef.detach().exp(), float(self.target_entropy)
        loss = -(self.log_ent_coef * (log_prob.detach() + target_entropy)).mean()
        losses.append(_descend(self.ent_coef_optimizer, loss))
        return weight
