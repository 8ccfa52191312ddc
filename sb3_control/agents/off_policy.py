"""Off-policy algorithms: DDPG, TD3, D4PG and SAC.

With importance weights and the target update interval off, their updates give the same weights as SB3's. They
are faster because the actor's loss computes no gradients for the critic, and a Polyak update is one call.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from statistics import fmean
from typing import Any, ClassVar, TypeVar

import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from ..wrappers import Array
from .base import AlgorithmMixin
from .fast_inference import Actor, Critic, Explorer, step_optimizer
from .policies import CategoricalCritic, CategoricalPolicy, project_distribution
from .replay_buffer import SceneReplayBuffer

_T = TypeVar("_T")


def _optimize(optimizer: torch.optim.Optimizer, loss: Tensor) -> float:
    """Take a gradient step, with gradients for the optimizer's parameters only. Return the loss."""
    weights = optimizer.param_groups[0]["params"]
    for weight, gradient in zip(weights, torch.autograd.grad(loss, weights, allow_unused=True), strict=True):
        weight.grad = gradient if gradient is None else gradient.contiguous()
    step_optimizer(optimizer)
    return loss.item()


class _TargetUpdater:
    """Polyak update of target networks. Batch norm's running statistics are copied, not averaged."""

    def __init__(self, sources: nn.Module, targets: nn.Module) -> None:
        self._weights = [list[Tensor](net.parameters()) for net in (targets, sources)]
        buffers = zip(targets.buffers(), sources.buffers(), strict=True)
        self._running_stats = [pair for pair in buffers if pair[0].is_floating_point()]

    @torch.no_grad()
    def update(self, tau: float) -> None:
        torch._foreach_lerp_(self._weights[0], self._weights[1], tau)
        for target, source in self._running_stats:
            target.copy_(source)


class OffPolicyMixin(AlgorithmMixin, OffPolicyAlgorithm):
    """Fast action selection, and the parts of an update that TD3 and SAC share."""

    replay_buffer: SceneReplayBuffer
    target_update_interval = 1

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self.__dict__.pop("_fast_networks", None)  # The user may have changed the layers since.
        return super()._setup_learn(*args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_fast_networks", "_has_default_predict", "_target_updater"]

    def _fast(self, kind: Callable[[nn.Module], _T], network: nn.Module) -> _T:
        """Return ``kind(network)``, a wrapper from ``fast_inference`` that is cached at its first use."""
        cache: dict[object, _T] = self.__dict__.setdefault("_fast_networks", {})
        if (kind, network) not in cache:
            cache[kind, network] = kind(network)
        return cache[kind, network]

    @cached_property
    def _has_default_predict(self) -> bool:
        """Whether no subclass overrides a method that fast action selection would skip."""
        policy = type(self.policy)
        return (
            type(self).predict is BaseAlgorithm.predict
            and policy.predict is BasePolicy.predict
            and policy._predict in (TD3Policy._predict, SACPolicy._predict)
            and isinstance(self._last_obs, np.ndarray)
        )

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[Array, Array]:
        if self.num_timesteps < learning_starts and self.colored_noise:
            # The normal CDF turns colored noise into warm-up actions that are uniform on [-1, 1].
            uniform = 2 * torch.special.ndtr(torch.from_numpy(self.colored_noise())).numpy() - 1
            return self.policy.unscale_action(uniform), uniform
        if self.num_timesteps < learning_starts or not self._has_default_predict:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        scaled = self._fast(Explorer, self.actor)(self._last_obs, self.colored_noise)
        scaled = scaled.reshape(len(scaled), *self.action_space.shape or ())
        if action_noise is not None:
            scaled = np.minimum(np.maximum(scaled + action_noise(), -1), 1)
        return self.policy.unscale_action(scaled), scaled

    def _sample(self, batch_size: int) -> ReplayBufferSamples:
        return self.replay_buffer.sample(batch_size, env=self._vec_normalize_env)

    def _combine(self, values: Sequence[Tensor]) -> Tensor:
        """Return the critics' minimum or, while optimistic, the value halfway between it and their mean."""
        minimum = reduce(torch.minimum, values)
        if len(values) > 1 and getattr(self.replay_buffer, "is_optimistic", False):
            return minimum.lerp(reduce(torch.add, values) / len(values), 0.5)
        return minimum

    def _td_target(self, batch: ReplayBufferSamples, next_value: Tensor) -> Tensor:
        return torch.addcmul(batch.rewards, self._get_discounts(batch), next_value)

    def _get_discounts(self, batch: ReplayBufferSamples) -> Tensor:
        """Return the discount of each transition's next value, which is 0 at a termination."""
        return (1 - batch.dones) * (self.gamma if batch.discounts is None else batch.discounts)

    @property
    def _importance(self) -> Tensor | None:
        return getattr(self.replay_buffer, "importance", None)  # SB3's own buffers have none

    def _critic_loss(self, values: Sequence[Tensor], target: Tensor) -> Tensor:
        """Return the sum of the critics' MSE losses. With prioritized replay, update the priorities too."""
        if (importance := self._importance) is None:
            losses = [mse_loss(value, target) for value in values]
            return sum(losses[1:], start=losses[0])
        errors = torch.cat(list(values), dim=1) - target
        self.replay_buffer.update_priorities(errors.detach().abs().mean(dim=1).cpu().numpy())
        return (importance * errors.square()).mean(dim=0).sum()

    def _log_means(self, series: dict[str, list[float]]) -> None:
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, values in series.items():
            if values:
                self.logger.record(f"train/{name}", fmean(values))


class TD3(OffPolicyMixin, sb3.TD3):
    """TD3 with separate learning rates, prioritized replay and a target update interval.

    :param policy: the policy class or its alias, such as ``"MlpPolicy"``
    :param env: the env to learn from, or its Gymnasium ID
    :param kwargs: the other arguments of ``stable_baselines3.TD3``

    Example:
        >>> from sb3_control.agents import TD3
        >>> model = TD3("MlpPolicy", "Pendulum-v1", buffer_size=100, learning_starts=10, batch_size=8)
        >>> model.learn(12).num_timesteps
        12
    """

    @cached_property
    def _target_updater(self) -> _TargetUpdater:
        sources, targets = [self.actor, self.critic], [self.actor_target, self.critic_target]
        return _TargetUpdater(nn.ModuleList(sources), nn.ModuleList(targets))

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate([self.actor.optimizer, self.critic.optimizer])
        actor_losses, critic_losses = [], []
        for _ in range(gradient_steps):
            self._n_updates += 1
            batch = self._sample(batch_size)
            critic_losses.append(_optimize(self.critic.optimizer, self._td_loss(batch)))
            if self._n_updates % self.policy_delay == 0:
                actor_losses.append(_optimize(self.actor.optimizer, self._actor_loss(batch.observations)))
            if self._n_updates % (self.policy_delay * self.target_update_interval) == 0:
                self._target_updater.update(self.tau)
        self._log_means({"actor_loss": actor_losses, "critic_loss": critic_losses})

    def _actor_loss(self, obs: Tensor) -> Tensor:
        """Return the negative Q-value, plus any saturation penalty.

        The penalty is the tanh term of SAC's entropy, which keeps actions where tanh still has a slope.
        """
        actions = self._fast(Actor, self.actor)(obs)
        loss = -self._fast(Critic, self.critic).first(obs, actions).mean()
        if weight := self.optim.saturation_penalty:
            return loss - weight * (1 + 1e-6 - actions * actions).log().sum(dim=1).mean()
        return loss

    def _next_actions(self, batch: ReplayBufferSamples) -> Tensor:
        """Return the target actor's actions, with any target policy smoothing."""
        actions = self._fast(Actor, self.actor_target)(batch.next_observations)
        if clip := self.target_noise_clip:
            noise = torch.empty_like(actions).normal_(0, self.target_policy_noise)
            return (actions + noise.clamp(-clip, clip)).clamp(-1, 1)
        return actions

    def _td_loss(self, batch: ReplayBufferSamples) -> Tensor:
        with torch.no_grad():
            next_actions = self._next_actions(batch)
            next_values = self._fast(Critic, self.critic_target)(batch.next_observations, next_actions)
            target = self._td_target(batch, self._combine(next_values))
        return self._critic_loss(self._fast(Critic, self.critic)(batch.observations, batch.actions), target)


class DDPG(TD3, sb3.DDPG):
    """DDPG with separate learning rates, prioritized replay and a target update interval.

    :param policy: the policy class or its alias, such as ``"MlpPolicy"``
    :param env: the env to learn from, or its Gymnasium ID
    :param kwargs: the other arguments of ``stable_baselines3.DDPG``

    Example:
        >>> from sb3_control.agents import DDPG
        >>> model = DDPG("MlpPolicy", "Pendulum-v1", buffer_size=100, learning_starts=10, batch_size=8)
        >>> model.learn(12).num_timesteps
        12
    """


class D4PG(TD3):
    """DDPG with a categorical critic, whose support adapts to the rewards that it sees.

    It takes TD3's arguments. By default, it has no policy delay and no target policy smoothing.

    :param policy: the policy class or its alias, such as ``"MlpPolicy"``
    :param env: the env to learn from, or its Gymnasium ID
    :param policy_kwargs: as for TD3, and ``n_atoms``, the size of the critic's support
    :param kwargs: the other arguments of ``stable_baselines3.TD3``

    Example:
        >>> from sb3_control.agents import D4PG
        >>> model = D4PG("MlpPolicy", "Pendulum-v1", buffer_size=100, policy_kwargs={"n_atoms": 21})
        >>> len(model.critic.atoms)
        21
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"MlpPolicy": CategoricalPolicy}
    critic: CategoricalCritic
    critic_target: CategoricalCritic

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"policy_delay": 1, "target_noise_clip": 0.0, **kwargs})

    def _td_loss(self, batch: ReplayBufferSamples) -> Tensor:
        with torch.no_grad():
            discounts = self._get_discounts(batch)
            self.critic.cover(batch.rewards, discounts)
            returns = torch.addcmul(batch.rewards, discounts, self.critic.atoms)
            target = project_distribution(returns, self._next_probs(batch), self.critic.atoms)
        logits = self.critic.logits(batch.observations, batch.actions)
        losses = torch.stack([-(target * each.log_softmax(dim=1)).sum(dim=1) for each in logits], dim=1)
        if (importance := self._importance) is None:
            return losses.mean(dim=0).sum()
        # The priority is the KL divergence: the cross-entropy minus the target's entropy.
        divergence = losses.detach().mean(dim=1) + torch.xlogy(target, target).sum(dim=1)
        self.replay_buffer.update_priorities(divergence.cpu().numpy())
        return (importance * losses).mean(dim=0).sum()

    def _next_probs(self, batch: ReplayBufferSamples) -> Tensor:
        """Return the next return distributions, each from the target critic with the lowest mean."""
        logits = self.critic_target.logits(batch.next_observations, self._next_actions(batch))
        if len(logits) == 1:
            return logits[0].softmax(dim=1)
        probs = torch.stack(logits, dim=1).softmax(dim=2)
        return probs[torch.arange(len(probs)), (probs @ self.critic.atoms).argmin(dim=1)]


class SAC(OffPolicyMixin, sb3.SAC):
    """SAC with separate learning rates, prioritized replay and a policy delay.

    ``target_update_interval`` counts gradient steps across calls of ``train``. SB3 restarts the count in each
    call, so that its interval has no effect on calls with few gradient steps.

    :param policy: the policy class or its alias, such as ``"MlpPolicy"``
    :param env: the env to learn from, or its Gymnasium ID
    :param kwargs: the other arguments of ``stable_baselines3.SAC``

    Example:
        >>> from sb3_control.agents import SAC
        >>> model = SAC("MlpPolicy", "Pendulum-v1", buffer_size=100, learning_starts=10, batch_size=8)
        >>> model.learn(12).num_timesteps
        12
    """

    policy_delay = 1
    """Critic updates per update of the actor and the entropy coefficient."""

    @cached_property
    def _target_updater(self) -> _TargetUpdater:
        return _TargetUpdater(self.critic, self.critic_target)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        self.policy.set_training_mode(True)
        optimizers = [self.actor.optimizer, self.critic.optimizer, self.ent_coef_optimizer]
        self._update_learning_rate([optimizer for optimizer in optimizers if optimizer])
        names = ("ent_coef", "ent_coef_loss", "actor_loss", "critic_loss")
        series: dict[str, list[float]] = {name: [] for name in names}
        actor = self._fast(Actor, self.actor)
        critic, critic_target = self._fast(Critic, self.critic), self._fast(Critic, self.critic_target)
        for _ in range(gradient_steps):
            batch = self._sample(batch_size)
            if self.use_sde:
                self.actor.reset_noise()

            # Update the entropy coefficient.
            ent_coef = self.ent_coef_tensor if self.log_ent_coef is None else self.log_ent_coef.detach().exp()
            series["ent_coef"].append(ent_coef.item())
            if updates_actor := self._n_updates % self.policy_delay == 0:
                actions, log_prob = actor.with_log_prob(batch.observations)
            if updates_actor and self.ent_coef_optimizer and self.log_ent_coef is not None:
                loss = -(self.log_ent_coef * (log_prob.detach() + float(self.target_entropy))).mean()
                series["ent_coef_loss"].append(_optimize(self.ent_coef_optimizer, loss))

            # Update the critics.
            with torch.no_grad():
                next_actions, next_log_prob = actor.with_log_prob(batch.next_observations)
                next_value = self._combine(critic_target(batch.next_observations, next_actions))
                target = self._td_target(batch, next_value - ent_coef * next_log_prob)
            critic_loss = 0.5 * self._critic_loss(critic(batch.observations, batch.actions), target)
            series["critic_loss"].append(_optimize(self.critic.optimizer, critic_loss))

            # Update the actor, and then the target critics.
            if updates_actor:
                loss = (ent_coef * log_prob - self._combine(critic(batch.observations, actions))).mean()
                series["actor_loss"].append(_optimize(self.actor.optimizer, loss))
            if self._n_updates % self.target_update_interval == 0:
                self._target_updater.update(self.tau)
            self._n_updates += 1
        self._log_means(series)
