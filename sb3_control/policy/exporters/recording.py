"""A recording holds what the task gave and got while a run's policy played it behind its wrappers."""

from typing import NamedTuple, Self

import numpy as np

from ... import scenes, wrappers
from ...agents.process import generators_kept
from ...wrappers import Array, Flags
from ..controller import Controller, scene_for
from ..loaders.run import playable_env
from ..policy import Policy

STEPS = 300


class Recording(NamedTuple):
    obs: Array
    is_first: Flags
    """These observations are the first of a life."""
    actions: Array
    """The task got these, as a scene's rows."""
    masks: Flags

    @classmethod
    def of(cls, policy: Policy) -> Self | None:
        """Return None if the policy has no wrappers, or if its task cannot be opened here."""
        env = playable_env(policy.config.env) if policy.config and policy.config.env.wrappers else None
        if env is None:
            return None
        scenes.check_scene(env)
        steps: list[tuple[Array, bool, Array, Flags]] = []
        with generators_kept(), scene_for(env, policy, seed=0) as scene:
            controller, step, is_first = Controller(policy, scene), scene.start(0), True
            while len(steps) < STEPS and (before := wrappers.task_view(scene)):
                if not np.isfinite(step.obs).all():
                    break
                masks = scene.agent_spec.masks_of(step)[0]
                step = scene.step(controller.act(step))
                after = wrappers.task_view(scene) or before
                steps.append((before.obs, is_first, after.action, masks))
                is_first = bool(step.done[0])
        return cls(*map(np.array, zip(*steps, strict=True))) if steps else None

    def replayed_by(self, policy: Policy) -> Array:
        """Return the actions that another policy gives for the same raw observations."""
        actions, state = [], None
        for obs, is_first, masks in zip(self.obs, self.is_first, self.masks, strict=True):
            action, state = policy.predict(
                obs[None], state, [is_first], True, masks if policy.takes_masks else None
            )
            actions.append(action[0])
        assert policy.spec
        return policy.spec.scene_actions(np.array(actions)).reshape(self.actions.shape)
