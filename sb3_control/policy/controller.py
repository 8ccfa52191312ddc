"""A controller lets a policy act in a scene."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from .. import wrappers
from ..config.env import Env
from ..errors import UserError
from ..scenes import open_scene
from ..wrappers import AgentSpec, Array, Scene, Step
from .policy import Policy, PolicyState, Request


@contextlib.contextmanager
def scene_for(
    env: Env, policy: Policy, seed: int, pictures: bool = False, cast: wrappers.Cast | None = None
) -> Iterator[Scene]:
    """Open a scene whose wrappers are as the policy knew them, and stay so."""
    with open_scene(
        env.model_copy(update={"workers": 1}), seed, pictures=pictures, apart=True, cast=cast
    ) as scene:
        if policy.config and policy.config.env.wrappers == env.wrappers:
            # Each copy has learnt a little otherwise. The policy is the same for all, with the first's state.
            wrappers.set_wrapper_state(scene, [copies[:1] for copies in policy.saved["wrappers"]])
            wrappers.freeze_wrappers(scene)
        yield scene


class Controller:
    """A scene with wrappers gives what the network takes. Without any, the policy runs its own."""

    def __init__(self, policy: Policy, scene: Scene, deterministic: bool = True) -> None:
        self._policy = policy
        self._deterministic = deterministic
        self._task = task = scene.agent_spec
        own_wrappers = None if scene.gym_wrappers() else policy.wrappers()
        self._is_raw = own_wrappers is not None
        self._state: PolicyState | None = None
        self._memory = np.zeros((scene.num_agents, policy.memory_size), np.float32)
        if own_wrappers:
            own = own_wrappers.chain.task
            check_sizes(own.frame_size, own.action_size, task.stacked(1))
            self._columns = task.columns_for(own)[-task.frame_size :]
        else:
            own = policy.spec or task
            check_sizes(policy.observation_size, policy.action_size, task)
            self._columns = task.columns_for(own)
        check_actions(policy, own, task)
        if not policy.config:
            _check_rescaled(own.observed, task.observed)

    def act(self, step: Step) -> Array:
        """Return the scene's actions for the step that it gave last."""
        policy, task = self._policy, self._task
        obs = step.obs.take(self._columns, axis=1)
        masks = step.masks if policy.takes_masks and task.masked else None
        if self._is_raw:
            actions, self._state = policy.predict(obs, self._state, step.done, self._deterministic, masks)
        else:
            self._memory[step.done] = 0
            memory = self._memory.copy()
            actions = np.asarray(policy.network(Request(obs, masks, self._deterministic, memory)))
            self._memory[step.asking] = memory[step.asking]
        if actions.shape not in ((len(obs), *(task.acted.shape or ())), (len(obs), task.action_size)):
            raise UserError(
                f"The policy gives actions of shape {actions.shape} for observations of {obs.shape}."
            )
        return task.scene_actions(actions)


def check_actions(policy: Policy, own: AgentSpec, task: AgentSpec) -> None:
    must_be_equal = (task.masked and policy.takes_masks) or not (own.branches and task.branches)
    if own.branches != task.branches and must_be_equal:
        raise UserError(f"The policy gives actions of {own.acted}, but the env takes {task.acted}.")
    if _bounds_differ(own.action_space, task.action_space):
        raise UserError(
            f"The policy gives actions of {own.acted}, but the env takes {task.acted}. "
            "If it was trained behind a wrapper such as RescaleAction, add that to env.wrappers."
        )


def _check_rescaled(own: Space[Any], task: Space[Any]) -> None:
    """Refuse a policy trained on observations rescaled to [-1, 1] or [0, 1], if the env's are not.

    Other differences pass, since an env's bounds often change between its versions.
    """
    is_rescaled = isinstance(own, Box) and set(own.low.flat) in ({-1}, {0}) and set(own.high.flat) == {1}
    if is_rescaled and _bounds_differ(own, task):
        raise UserError(
            f"The policy takes observations of {own}, but the env gives {task}. "
            "If it was trained behind a wrapper such as RescaleObservation, add that to env.wrappers."
        )


def _bounds_differ(own: Space[Any], task: Space[Any]) -> bool:
    """Return whether two boxes have different finite bounds. Unity's models and sensors have none."""
    if not (isinstance(own, Box) and isinstance(task, Box) and own.shape == task.shape):
        return False
    bounds = np.array([[own.low, own.high], [task.low, task.high]], float)
    return bool(np.abs(bounds).max() < 1e30 and not np.allclose(*bounds))


def check_sizes(observations: int | None, actions: int | None, task: AgentSpec) -> None:
    size = task.observation_space.shape[0]
    if observations in (None, size) and actions in (None, task.action_size):
        return
    message = (
        f"The policy takes {observations} inputs and gives {actions} actions, "
        f"but the env has {size} and {task.action_size}."
    )
    frames, rest = divmod(observations or 0, size)
    if actions in (None, task.action_size) and not rest:
        message += f" If it was trained on stacked frames, add env.frame_stack={frames}."
    raise UserError(message)
