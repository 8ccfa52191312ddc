"""This module holds the facts of each built-in task. Reading them loads no simulator."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from .scene import Scene
from .types import Floats

LIFE_STEPS = 1001
Features = Callable[[Floats], Floats]
"""This maps a batch of observations to the inputs of a network."""


@dataclass(frozen=True)
class Task:
    """This is a task of the course. Its simulator is the package ``sim.<name>``."""

    name: str
    observation_size: int
    action_size: int
    solve_score: float
    agent_bytes: int
    """This is the memory that one simulated agent takes, roughly."""
    parameters: tuple[str, ...] = ()
    """Both the player and the simulator let a user set these."""
    has_features: bool = False
    life_steps: int = LIFE_STEPS
    compile_seconds: int = 6
    """Compiling takes roughly this long on one core."""

    @property
    def id(self) -> str:
        return f"sb3_control/{self.name}-v0"

    @property
    def sizes(self) -> tuple[int, int]:
        return self.observation_size, self.action_size

    @property
    def package(self) -> str:
        return f"{__package__}.sim.{self.name.lower()}"

    def simulator(self, num_agents: int, **parameters: float) -> Scene:
        kind = getattr(import_module(self.package), f"{self.name}Scene")
        scene: Scene = kind(num_agents, **parameters)
        return scene

    def features(self) -> Features:
        """Return the inputs derived from its observations, if it ``has_features``."""
        features: Features = getattr(import_module(self.package), f"{self.name}Features")()
        return features


REACHER = Task(
    "Reacher", 33, 4, 30, agent_bytes=4_000, parameters=("goal_size", "goal_speed"), has_features=True
)
CRAWLER = Task("Crawler", 129, 20, 2000, agent_bytes=10_000, compile_seconds=15)
TASKS = {task.id: task for task in (REACHER, CRAWLER)}
