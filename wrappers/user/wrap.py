"""This module chooses how each wrapper is put on."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from ..gym.scene import GymScene
from ..scene import Scene
from ..transforms.base import layers
from ..types import Info
from .base import Factory, is_vector
from .copies import WrappedGymScene
from .per_agent import PerAgent
from .task_view import TaskTap, TaskView
from .vector import VectorWrapped


def wrap_scene(scene: Scene, factories: Sequence[Factory]) -> Scene:
    """Return ``scene`` under these wrappers, the first of them innermost.

    If one is refused, the scene is closed.
    """
    if factories and not scene.gym_wrappers():
        scene = TaskTap(scene)
    try:
        for factory in factories:
            scene = VectorWrapped(scene, factory) if is_vector(factory) else PerAgent(scene, factory)
    except BaseException:
        scene.close()
        raise
    return scene


def wrap_task(
    env_id: str, num_agents: int, factories: Sequence[Factory], kwargs: Info, workers: int = 1
) -> tuple[Scene, Sequence[Factory]]:
    """Return copies of a task, each under the wrappers before the first vector wrapper; and the others."""
    own = list(takewhile(lambda factory: not is_vector(factory), factories))
    make = partial(_copies, env_id, own, kwargs)
    if workers == 1:
        return make(num_agents), factories[len(own) :]
    from .workers import GymWorkers

    return GymWorkers(make, env_id, num_agents, workers), factories[len(own) :]


def _copies(env_id: str, factories: Sequence[Factory], kwargs: Info, count: int) -> GymScene:
    return (
        WrappedGymScene(env_id, count, factories, **kwargs)
        if factories
        else GymScene(env_id, count, **kwargs)
    )


def task_view(scene: Scene) -> TaskView | None:
    """Return None if the scene has no wrappers, or if the task's own spaces cannot be flattened."""
    for layer in layers(scene):
        if view := getattr(type(layer), "task_view", None):
            return view(layer)  # type: ignore[no-any-return]
    return None
