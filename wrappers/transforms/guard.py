"""This module keeps non-finite values of a scene away from the learner."""

import logging

import numpy as np

from ..step import Step
from ..types import Flags, Floats, State

log = logging.getLogger("sb3_control")


class FiniteGuard:
    """This puts an agent's last finite observation, and a reward of 0, in the place of bad values."""

    def __init__(self, num_agents: int, observation_size: int) -> None:
        self.count = 0
        self.last_obs: Floats = np.zeros((num_agents, observation_size), np.float32)
        self.stale: Flags = np.zeros(num_agents, bool)
        """These are agents whose latest observation is a stand-in, so that their next step is no true
        transition.
        """

    def start(self, step: Step) -> Step:
        """Return a scene's first step, with finite observations."""
        self.stale = ~_finite_rows(step.obs)
        self.last_obs = np.where(self.stale[:, None], self.last_obs, step.obs)
        self._report(self.stale)
        return step._replace(obs=self.last_obs)

    def check(self, step: Step) -> Step:
        """Return a finite step, which is void for the agents that cannot learn from it."""
        all_finite = _is_finite(step.obs) and _is_finite(step.reward) and _is_finite(step.final_obs)
        if all_finite and not np.count_nonzero(self.stale | step.void):
            self.last_obs = step.obs
            return step
        bad_obs, good_reward = ~_finite_rows(step.obs), np.isfinite(step.reward)
        spoilt = ~good_reward | ~_finite_rows(step.final_obs)
        self._report(spoilt | bad_obs)
        void = spoilt | self.stale | step.void
        step = step._replace(
            obs=np.where(bad_obs[:, None], self.last_obs, step.obs),
            final_obs=np.where(void[:, None], self.last_obs, step.final_obs),
            reward=np.where(good_reward, step.reward, 0.0),
            void=void,
        )
        self.last_obs = step.obs
        self.stale = bad_obs
        return step

    def get_state(self) -> State:
        return {"count": self.count, "last_obs": self.last_obs, "stale": self.stale}

    def set_state(self, state: State) -> None:
        self.count = state["count"]
        self.last_obs = state["last_obs"]
        self.stale = state["stale"]

    def _report(self, agents: Flags) -> None:
        before = self.count
        self.count += int(agents.sum())
        # Warning only at each doubling keeps the log short.
        if self.count.bit_length() > before.bit_length():
            log.warning(
                "Agent %d sent a non-finite value; "
                "its step is not learnt from, nor its life scored (%d so far).",
                agents.argmax(),
                self.count,
            )


def _is_finite(values: Floats) -> bool:
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)  # This is quicker than all().


def _finite_rows(values: Floats) -> Flags:
    return np.asarray(np.isfinite(values).all(axis=1))
