"""``ConcatScene`` joins several remote scenes into one."""

import contextlib
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from .errors import SceneError
from .parameters import Parameters
from .remote import Remote
from .step import Step
from .types import Flags, Floats


class ConcatScene(Remote):
    """This scene has the agents of the first scene, then those of the second, and so on.

    All scenes compute at once. Scene k takes the seed plus k. When one restarts, the others go on.
    """

    def __init__(self, scenes: Sequence[Remote]) -> None:
        first = scenes[0]
        if any(scene.agent_spec != first.agent_spec for scene in scenes):
            raise SceneError("The players differ in their sensors or actions. Set env.behavior.")
        self.scenes = scenes
        self.backend = first.backend
        self.statistics = first.statistics
        self.adopt(first.agent_spec)
        *self._borders, self.num_agents = accumulate(scene.num_agents for scene in scenes)

    def reset(self, seed: int | None = None) -> Floats:
        parts = [scene.reset(None if seed is None else seed + k) for k, scene in enumerate(self.scenes)]
        self._obs: Floats = np.concatenate(parts)
        return self._obs

    def with_requests(self, step: Step) -> Step:
        parts = zip(self.scenes, np.split(step.obs, self._borders), strict=True)
        now = Step.concatenate([scene.with_requests(Step.first(obs)) for scene, obs in parts])
        return step._replace(waiting=now.waiting, vacant=now.vacant, masks=now.masks)

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        obs, cut = self._obs.copy(), np.zeros_like(agents)
        shares = (np.split(array, self._borders) for array in (agents, obs, cut))
        for scene, wanted, own_obs, own_cut in zip(self.scenes, *shares, strict=True):
            if wanted.any():
                own_obs[:], own_cut[:] = scene.restart(wanted)
        self._obs = obs
        return obs, cut

    def configure(self, parameters: Parameters) -> None:
        for scene in self.scenes:
            scene.configure(parameters)

    def step_async(self, actions: Floats) -> None:
        self._steps: list[Step | None] = [None] * len(self.scenes)
        for scene, share in zip(self.scenes, np.split(self._clip(actions), self._borders), strict=True):
            scene.step_async(share)

    def collect(self) -> Step | None:
        self._steps = [step or scene.collect() for step, scene in zip(self._steps, self.scenes, strict=True)]
        complete = [step for step in self._steps if step]
        if len(complete) < len(self.scenes):
            return None
        step = Step.concatenate(complete)
        self._obs = step.obs
        return step

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for scene in self.scenes:
                closing.callback(scene.close)
