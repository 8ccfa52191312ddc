"""This module holds SB3's MLP policies with the options of ``net``."""

from collections.abc import Sequence

from gymnasium.spaces import Box
from stable_baselines3.common import policies
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.sac import policies as sac
from stable_baselines3.td3 import policies as td3
from torch import nn

from .categorical import CategoricalPolicy
from .networks import NetOptions
from .optim import actor_and_critic_weights
from .scaled import ScaledLinear, centers_and_scales


class TD3Policy(NetOptions, td3.TD3Policy):
    pass


class D4PGPolicy(NetOptions, CategoricalPolicy):
    pass


class SACPolicy(NetOptions, sac.SACPolicy):
    pass


class ActorCriticPolicy(NetOptions, policies.ActorCriticPolicy):
    branches: Sequence[int] = ()
    """Hybrid actions have these."""

    def _build(self, lr_schedule: Schedule) -> None:
        """The optimizer has the two groups of training, so that SB3's own ``load`` reads a saved model."""
        super()._build(lr_schedule)
        if self.options.get("scale_actions") and not (self.squash_output or self.branches):
            self._scale_actions()
        groups = [{"params": weights, "lr": lr_schedule(1)} for weights in actor_and_critic_weights(self)]
        self.optimizer = self.optimizer_class(groups, **self.optimizer_kwargs)

    def _scale_actions(self) -> None:
        if not (isinstance(self.action_space, Box) and isinstance(self.action_net, nn.Linear)):
            return
        centers, scales = centers_and_scales(self.action_space)
        if centers.any() or (scales != 1).any():
            self.action_net = ScaledLinear(self.action_net, centers, scales)
            self.log_std.data += self.action_net.scale.log()


OURS: dict[type, type] = {
    td3.TD3Policy: TD3Policy,
    CategoricalPolicy: D4PGPolicy,
    sac.SACPolicy: SACPolicy,
    policies.ActorCriticPolicy: ActorCriticPolicy,
}
