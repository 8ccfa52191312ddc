"""This transform serves a policy that knows the keys of a ``Dict`` in another order."""

import numpy as np

from ..scene import Scene
from ..spec import AgentSpec
from ..step import Step
from ..types import Flags, Floats
from .base import SceneWrapper


class Reordered(SceneWrapper):
    def __init__(self, scene: Scene, known: AgentSpec) -> None:
        super().__init__(scene)
        own = scene.agent_spec
        self._columns = own.columns_for(known)
        self.agent_spec = AgentSpec(known.observed, own.acted, own.frames, masked=own.masked)

    def reset(self, seed: int | None = None) -> Floats:
        return super().reset(seed).take(self._columns, axis=1)

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        obs, cut = super().restart(agents)
        return obs.take(self._columns, axis=1), cut

    def step(self, actions: Floats) -> Step:
        step = super().step(actions)
        obs, final_obs = (each.take(self._columns, axis=1) for each in (step.obs, step.final_obs))
        return step._replace(obs=obs, final_obs=final_obs)


def in_order_of(scene: Scene, known: AgentSpec) -> Scene:
    """Return ``scene``, with each part of an observation where ``known`` has it."""
    if scene.agent_spec.frame_size != known.frame_size:  # No order would fit.
        return scene
    columns = scene.agent_spec.columns_for(known)
    return scene if np.array_equal(columns, np.arange(len(columns))) else Reordered(scene, known)
