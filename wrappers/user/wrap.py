"""This module chooses how each wrapper is put on."""

from collections.abc import Sequence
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
    env_id: str, num_agents: int, factories: Sequence[Factory], kwargs: Info
) -> tuple[Scene, Sequence[Factory]]:
    """Return copies of a Gymnasium task, each under the wrappers before the first vector wrapper; and the
    rest.
    """
    own = list(takewhile(lambda factory: not is_vector(factory), factories))
    if not own:
        return GymScene(env_id, num_agents, **kwargs), factories
    return WrappedGymScene(env_id, num_agents, own, **kwargs), factories[len(own) :]


def task_view(scene: Scene) -> TaskView | None:
    """Return None if the scene has no wrappers, or if the task's own spaces cannot be flattened."""
    for layer in layers(scene):
        if isinstance(layer, TaskTap | WrappedGymScene):
            return layer.task_view()
    return None
