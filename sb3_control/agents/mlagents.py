"""PPO with ML-Agents' update, so that a trainer file's hyperparameters mean what they do there."""

import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.type_aliases import RolloutBufferSamples
from stable_baselines3.common.utils import explained_variance
from torch import Tensor

from . import on_policy
from .fast_inference import PartEvaluator, step_optimizer

ACTION_SCALE = 3
"""Scale of ML-Agents' Gaussian relative to an action: it clips a sample at 3, and divides by 3."""
_METRICS = ("loss", "policy_loss", "value_loss", "approx_kl")


def clipped_value_loss(values: Tensor, old_values: Tensor, returns: Tensor, epsilon: float) -> Tensor:
    """Return the mean squared error, which gains nothing from moving a value by more than ``epsilon``."""
    clipped = old_values + (values - old_values).clamp(-epsilon, epsilon)
    return torch.max((returns - values).square(), (returns - clipped).square()).mean()


class _Update(sb3.PPO):
    """ML-Agents' PPO update, which replaces SB3's below our mixins in the method resolution order."""

    clips_each_part = True

    def _setup_model(self) -> None:
        if self.use_sde or self.target_kl or self.clip_range_vf:
            raise ValueError("it has no use_sde, target_kl or clip_range_vf")
        super()._setup_model()
        self.policy.optimizer_kwargs = {"eps": 1e-8}
        for weight in self._mean_weights():
            weight *= 2 / ACTION_SCALE  # ML-Agents gives the means twice the gain of the logits.

    def _mean_weights(self) -> list[Tensor]:
        """Return views of the action layer's parameters that produce the Gaussian's means."""
        count = len(getattr(self.policy, "log_std", ()))
        return [weight.data[:count] for weight in self.policy.action_net.parameters() if count]

    def train(self) -> None:
        policy, buffer = self.policy, self.rollout_buffer
        policy.set_training_mode(True)
        self._update_learning_rate(policy.optimizer)
        epsilon = self.clip_range(self._current_progress_remaining)  # type: ignore[operator]
        means, history, weights = self._mean_weights(), [], list(policy.parameters())
        evaluate = PartEvaluator(policy)
        for _ in range(self.n_epochs):
            for batch in buffer.get(self.batch_size):
                loss, metrics = self._loss(evaluate, batch, epsilon)
                history.append(metrics)
                for parameter in weights:
                    parameter.grad = None
                loss.backward()
                if self.max_grad_norm < 1e9:
                    torch.nn.utils.clip_grad_norm_(weights, self.max_grad_norm)
                before = [weight.clone() for weight in means]
                step_optimizer(policy.optimizer)
                # Adam's step size is scale-invariant, so in our action units it must be a third as large.
                for weight, old in zip(means, before, strict=True):
                    weight.lerp_(old, 1 - 1 / ACTION_SCALE)
            self._n_updates += 1
        for name, value in zip(_METRICS, np.mean(history, axis=0), strict=True):
            self.logger.record(f"train/{name}", value)
        self.logger.record("train/explained_variance", explained_variance(buffer.values, buffer.returns))
        self.logger.record("train/clip_range", epsilon)

    def _loss(
        self, evaluate: PartEvaluator, batch: RolloutBufferSamples, epsilon: float
    ) -> tuple[Tensor, list[float]]:
        """Return the loss, and the values of ``_METRICS``."""
        values, log_prob, entropy = evaluate(batch.observations, batch.actions)
        log_ratio, advantages = log_prob - batch.old_log_prob, batch.advantages[:, None]
        if self.normalize_advantage and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        ratio = log_ratio.exp()
        clipped_ratio = ratio.clamp(1 - epsilon, 1 + epsilon)
        policy_loss = -torch.min(ratio * advantages, clipped_ratio * advantages).mean()
        value_loss = clipped_value_loss(values, batch.old_values, batch.returns, epsilon)
        loss = policy_loss + self.vf_coef * value_loss - self.ent_coef * entropy.mean()
        approx_kl = (ratio.detach() - log_ratio.detach()).mean().item() - 1
        return loss, [loss.item(), abs(policy_loss.item()), value_loss.item(), approx_kl]


class PPO(on_policy.PPO, _Update):
    """PPO that clips the ratio of each action component separately, and also clips values."""
