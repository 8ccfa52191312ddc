"""Our options and action masks for Q-learning on discrete actions, as in DQN and QR-DQN."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from ..config.schema import Net
from ..wrappers import Array
from .policies import MASKED_LOGIT, NetOptions, add_norm, init_weights, join_layers
from .recurrent import MaskedReplayMixin


class QOptions(NetOptions):
    """Mixin that applies the ``net`` options and action masks to a policy with a Q-network and its target.

    :param q_network: the name of that network in the policy, and of the MLP within it
    :param mask_size: the number of mask columns at the end of an observation
    """

    def __init__(self, space: Any, *args: Any, q_network: str, mask_size: int = 0, **kwargs: Any) -> None:
        self.q_network = q_network
        self.mask_size = mask_size
        unmasked_space = (
            Box(-np.inf, np.inf, (space.shape[0] - mask_size,), np.float32) if mask_size else space
        )
        super().__init__(unmasked_space, *args, **kwargs)
        self.observation_space = space

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        net, name = Net(**self.options), self.q_network
        online, target = getattr(self, name), getattr(self, f"{name}_target")
        for network in (online, target):
            setattr(network, name, mlp := join_layers(add_norm(getattr(network, name), net, "critic", True)))
            init_weights(mlp, mlp, net)
            if self.mask_size:
                network.register_forward_pre_hook(self._strip_masks)
                network.register_forward_hook(self._apply_masks)
        target.load_state_dict(online.state_dict())
        target.train(False)
        self.has_modes = True
        self.optimizer = self.optimizer_class(online.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)

    def _strip_masks(self, network: Any, inputs: tuple[Tensor]) -> Tensor:
        size = network.observation_space.shape[0]
        self._masks = inputs[0][:, size:]
        return inputs[0][:, :size]

    def _apply_masks(self, _: nn.Module, __: object, values: Tensor) -> Tensor:
        """Make masked actions the worst, both for acting and in the target's maximum."""
        if not self._masks.shape[1]:  # An export applies the masks itself.
            return values
        masks = self._masks if values.ndim == 2 else self._masks[:, None]
        return values.masked_fill(masks == 0, MASKED_LOGIT)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {
            "q_network": self.q_network,
            "mask_size": self.mask_size,
        }


class QLearningMixin(MaskedReplayMixin):
    """Epsilon-greedy exploration that keeps to the action masks, on a schedule in env steps."""

    epsilon_steps: int | None = None

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        super()._update_current_progress_remaining(num_timesteps, total_timesteps)
        if self.epsilon_steps:
            model: Any = self
            ends = model.exploration_initial_eps, model.exploration_final_eps
            epsilon = float(np.interp(num_timesteps, (0, self.epsilon_steps), ends))
            model.exploration_schedule = lambda _: epsilon

    def _sample_action(self, *args: Any, **kwargs: Any) -> tuple[Array, Array]:
        actions, _ = super()._sample_action(*args, **kwargs)
        if size := getattr(self.policy, "mask_size", 0):
            allowed = np.asarray(self._last_obs)[:, -size:]
            redrawn = (np.random.random(allowed.shape) + allowed).argmax(axis=1)
            actions = np.where(allowed[np.arange(len(actions)), actions], actions, redrawn)
        return actions, actions
