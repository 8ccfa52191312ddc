"""What acts in a scene, whatever it was made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..config.schema import Config
from ..errors import UserError
from ..wrappers import Array, FrameStack, Layout, State

if TYPE_CHECKING:
    from ..agents.onnx import Actor

Act = Callable[..., Array]
"""Takes a batch of flat observations and, if the policy ``takes_masks``, perhaps the choices allowed."""
Memory = tuple[Array, ...] | None
"""The frames that each agent has seen, in the form of SB3's recurrent state."""


@dataclass(frozen=True)
class Policy:
    """Maps a task's raw observations to its actions: one observation, or a batch with a row per agent."""

    act: Act = field(repr=False)
    """The actions for a batch of flat observations, without noise."""
    observation_size: int | None = None
    action_size: int | None = None
    sample: Act | None = field(default=None, repr=False)
    """Draws the actions, if the policy has a distribution."""
    features: str = "inside the policy"
    config: Config | None = field(default=None, repr=False)
    """Of the run that it comes from."""
    wrapper_state: Sequence[Sequence[State]] = field(default=(), repr=False)
    """What that run's ``env.wrappers`` had learnt."""
    layout: Layout | None = field(default=None, repr=False)
    """The spaces of the task that it was trained on, if it knows them."""
    actor: "Actor | None" = field(default=None, repr=False)
    """``act`` as a torch module, for an export."""
    takes_masks: bool = False

    def __call__(self, observations: object) -> Array:
        actions, memory = self.predict(observations, deterministic=True)
        if memory is not None:
            raise UserError(
                f"The policy sees {self.frames} observations at once. Give them as one row, "
                "the oldest first, or let predict(observation, state, episode_start) stack them."
            )
        return actions

    @property
    def frames(self) -> int:
        return self.layout.frames if self.layout else 1

    def predict(
        self,
        observation: object,
        state: Memory = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Array, Memory]:
        """As an SB3 model's, so that ``evaluate_policy`` and the like take this policy.

        One that stacks frames keeps them in ``state``, and forgets them where ``episode_start`` is set.
        ``action_masks`` are as ``MaskablePPO``'s: a column for each choice, which is True if it is allowed.
        """
        obs = self._flat(observation)
        rows = np.atleast_2d(obs)
        if self.frames > 1 and rows.shape[1] * self.frames == self.observation_size:
            stacks = np.tile(np.zeros_like(rows), self.frames) if state is None else state[0]
            rows = FrameStack.pushed(
                stacks, rows, None if episode_start is None else np.array(episode_start, bool, ndmin=1)
            )
            state = (rows,)
        if obs.ndim not in (1, 2) or self.observation_size not in (None, rows.shape[1]):
            raise UserError(
                f"The policy takes rows of {self.observation_size} values, not the shape {obs.shape}."
            )
        act = self.act if deterministic else self.sample or self.act
        actions = np.asarray(
            act(rows) if action_masks is None else act(rows, self._masks(action_masks, len(rows)))
        )
        return actions[0] if obs.ndim == 1 else actions, state

    def _masks(self, given: ArrayLike, count: int) -> Array:
        if not (self.takes_masks and self.layout):
            raise UserError("This policy takes no masks.")
        allowed, shape = np.array(given, bool, ndmin=2), (count, sum(self.layout.branches))
        if allowed.shape != shape:
            raise UserError(f"The policy takes masks of shape {shape}, not {allowed.shape}.")
        return allowed

    def _flat(self, observation: object) -> Array:
        try:
            if self.layout and self.layout.is_own(observation):
                return self.layout.vectors(observation)
            return np.asarray(observation, np.float32)
        except (LookupError, TypeError, ValueError) as error:
            wanted = self.layout.observed if self.layout else "rows of numbers"
            raise UserError(f"The policy takes {wanted}, not {observation!r:.80}.") from error

    def check_fit(self, observation_size: int, action_size: int) -> None:
        fits = self.observation_size in (None, observation_size), self.action_size in (None, action_size)
        if all(fits):
            return
        frames, rest = divmod(self.observation_size or 0, observation_size)
        hint = f" If it was trained on stacked frames, add env.frame_stack={frames}."
        raise UserError(
            f"The policy takes {self.observation_size} inputs and gives {self.action_size} actions, "
            f"but the env has {observation_size} and {action_size}.{hint * (fits[1] and not rest)}"
        )


def mask_input(allowed: Array | None, obs: Array, layout: Layout) -> Array:
    """As a network takes it. None allows every choice."""
    return (
        np.ones((len(obs), sum(layout.branches)), np.float32)
        if allowed is None
        else allowed.astype(np.float32)
    )
