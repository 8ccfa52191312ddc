"""What acts in a scene, whatever it was made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ..config.schema import Config
from ..errors import UserError
from ..wrappers import Array, State

Act = Callable[[Array], Array]


@dataclass(frozen=True)
class Policy:
    """Maps a task's raw observations to actions: one observation, or a batch with a row per agent."""

    act: Act = field(repr=False)
    """The actions for a batch, without noise."""
    observation_size: int | None = None
    action_size: int | None = None
    sample: Act | None = field(default=None, repr=False)
    """Draws the actions, if the policy has a distribution."""
    features: str = "inside the policy"
    config: Config | None = field(default=None, repr=False)
    """Of the run that it comes from."""
    wrapper_state: Sequence[Sequence[State]] = field(default=(), repr=False)
    """What that run's ``env.wrappers`` had learnt."""

    def __call__(self, observations: ArrayLike) -> Array:
        return self.predict(observations, deterministic=True)[0]

    def predict(
        self,
        observation: ArrayLike,
        state: None = None,
        episode_start: object = None,
        deterministic: bool = False,
    ) -> tuple[Array, None]:
        """As an SB3 model's, so that ``evaluate_policy`` and the like take this policy."""
        obs = np.asarray(observation, np.float32)
        if obs.ndim not in (1, 2) or self.observation_size not in (None, obs.shape[-1]):
            raise UserError(
                f"The policy takes rows of {self.observation_size} values, not the shape {obs.shape}."
            )
        act = self.act if deterministic else self.sample or self.act
        actions = np.asarray(act(np.atleast_2d(obs)))
        return actions[0] if obs.ndim == 1 else actions, state

    def check_fit(self, observation_size: int, action_size: int) -> None:
        if self.observation_size not in (None, observation_size) or self.action_size not in (
            None,
            action_size,
        ):
            raise UserError(
                f"The policy takes {self.observation_size} inputs and gives {self.action_size} actions, "
                f"but the env has {observation_size} and {action_size}."
            )
