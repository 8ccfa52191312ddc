"""Chooses how each wrapper is put on."""

from collections.abc import Sequence
from itertools import takewhile

from gymnasium.vector import VectorWrapper

from ..gym_scene import GymScene
from ..scene import Info, Scene
from .base import Factory, class_of
from .copies import WrappedGymScene
from .per_agent import PerAgent
from .vector import VectorWrapped


def wrap_scene(scene: Scene, factories: Sequence[Factory]) -> Scene:
    """``scene`` under these wrappers, the first of them innermost. If one is refused, the scene is closed."""
    try:
        for factory in factories:
            scene = VectorWrapped(scene, factory) if _is_vector(factory) else PerAgent(scene, factory)
    except BaseException:
        scene.close()
        raise
    return scene


def wrap_task(
    env_id: str, num_agents: int, factories: Sequence[Factory], kwargs: Info
) -> tuple[Scene, Sequence[Factory]]:
    """Copies of a Gymnasium task, each under the wrappers before the first vector wrapper; and the rest."""
    own = list(takewhile(lambda factory: not _is_vector(factory), factories))
    if not own:
        return GymScene(env_id, num_agents, **kwargs), factories
    return WrappedGymScene(env_id, num_agents, own, **kwargs), factories[len(own) :]


def _is_vector(factory: Factory) -> bool:
    return issubclass(class_of(factory) or object, VectorWrapper)
