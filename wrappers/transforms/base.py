"""This module holds the base of every scene that wraps another."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from ..parameters import Parameters
from ..scene import Scene
from ..spec import AgentSpec
from ..step import Step
from ..types import Flags, Floats, Image, State


class SceneWrapper(Scene):
    """This forwards everything to ``scene``. A subclass overrides what it changes."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.num_agents = scene.num_agents
        self.backend = scene.backend
        self.observation_space = scene.observation_space
        self.action_space = scene.action_space
        self.decides_apart = scene.decides_apart
        self.steps_per_second = scene.steps_per_second

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "scene":
            raise AttributeError(name)
        return getattr(self.scene, name)

    @cached_property
    def agent_spec(self) -> AgentSpec:
        spaces = self.observation_space, self.action_space
        unchanged = spaces == (self.scene.observation_space, self.scene.action_space)
        return self.scene.agent_spec if unchanged else AgentSpec(*spaces)

    def reset(self, seed: int | None = None) -> Floats:
        return self.scene.reset(seed)

    def step(self, actions: Floats) -> Step:
        return self.scene.step(actions)

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        return self.scene.restart(agents)

    def with_requests(self, step: Step) -> Step:
        return self.scene.with_requests(step)

    def configure(self, parameters: Parameters) -> None:
        self.scene.configure(parameters)

    def get_state(self) -> State | None:
        return self.scene.get_state()

    def set_state(self, state: State) -> None:
        self.scene.set_state(state)

    def render(self) -> Image:
        return self.scene.render()

    def owners(self, attribute: str) -> Sequence[object]:
        return super().owners(attribute) if attribute in dir(self) else self.scene.owners(attribute)

    def gym_wrappers(self) -> list[Sequence[object]]:
        return self.scene.gym_wrappers()

    def close(self) -> None:
        self.scene.close()


def layers(scene: Scene) -> Iterator[Scene]:
    """Yield ``scene``, and each that it wraps."""
    yield scene
    if isinstance(scene, SceneWrapper):
        yield from layers(scene.scene)
