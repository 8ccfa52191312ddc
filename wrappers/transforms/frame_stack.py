"""This transform joins an agent's last few observations into one."""

import numpy as np

from ..scene import Scene
from ..step import Step
from ..types import Flags, Floats, State
from .base import SceneWrapper


class FrameStack(SceneWrapper):
    """A row has the last ``frames`` observations, the oldest first, and zeros for before a life began.

    SB3's ``VecFrameStack`` and Unity's stacked vectors have the same order and padding.
    """

    def __init__(self, scene: Scene, frames: int) -> None:
        super().__init__(scene)
        self.adopt(scene.agent_spec.stacked(scene.agent_spec.frames * frames))
        self._stacks: Floats = np.zeros((scene.num_agents, *self.observation_space.shape), np.float32)

    @staticmethod
    def pushed(stacks: Floats, obs: Floats, fresh: Flags | None = None) -> Floats:
        """Return new stacks, with ``obs`` last. Those of the ``fresh`` agents hold nothing else."""
        older = stacks[:, obs.shape[1] :]
        return np.concatenate([older if fresh is None else np.where(fresh[:, None], 0, older), obs], axis=1)

    def reset(self, seed: int | None = None) -> Floats:
        self._stacks = self.pushed(np.zeros_like(self._stacks), super().reset(seed))
        return self._stacks.copy()

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        obs, cut = super().restart(agents)
        self._stacks = np.where(cut[:, None], self.pushed(self._stacks, obs, cut), self._stacks)
        return self._stacks.copy(), cut

    def step(self, actions: Floats) -> Step:
        step = super().step(actions)
        final_obs = self.pushed(self._stacks, step.final_obs)
        # An idle agent that asks has just begun a life.
        stacks = self.pushed(self._stacks, step.obs, step.done | step.idle)
        self._stacks = np.where(step.waiting[:, None], self._stacks, stacks)
        return step._replace(obs=self._stacks.copy(), final_obs=final_obs)

    def get_state(self) -> State | None:
        inner = super().get_state()
        return inner and {"scene": inner, "stacks": self._stacks.copy()}

    def set_state(self, state: State) -> None:
        super().set_state(state["scene"])
        self._stacks = state["stacks"].copy()
