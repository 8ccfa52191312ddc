"""Exceptions and data classes of the course's client, and the interface of its backends."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..step import Array


class UnityException(Exception):
    """Base class of the errors that course code may catch."""


class UnityEnvironmentException(UnityException):
    """The env cannot start, is closed, or lacks a reset parameter."""


class UnityActionException(UnityException):
    """``step`` was called at the wrong time, or with invalid actions."""


class UnityTimeOutException(UnityException):
    """The player did not connect."""


@dataclass(eq=False)
class BrainParameters:
    """Sizes and types of a brain's observation and action spaces."""

    brain_name: str
    vector_observation_space_size: int
    vector_action_space_size: int
    vector_action_descriptions: list[str]
    num_stacked_vector_observations: int = 1
    vector_observation_space_type: str = "continuous"
    vector_action_space_type: str = "continuous"
    number_visual_observations: int = 0
    camera_resolutions: list[dict[str, int]] = field(default_factory=list)

    def __str__(self) -> str:
        return (
            f"{self.brain_name}: {self.vector_observation_space_size} observations and "
            f"{self.vector_action_space_size} {self.vector_action_space_type} actions per agent"
        )


@dataclass(eq=False)
class BrainInfo:
    """Result of a step for one brain, with an entry per agent in every field.

    Where ``local_done`` is True, the observation is already the first of the agent's next episode.
    """

    vector_observations: Array
    rewards: list[float]
    local_done: list[bool]
    max_reached: list[bool]
    agents: list[int]
    previous_vector_actions: Array
    previous_text_actions: list[str]
    text_observations: list[str]
    memories: Array
    visual_observations: list[Array] = field(default_factory=list)


AllBrainInfo = dict[str, BrainInfo]


class BrainInput(NamedTuple):
    """Input of a step for one brain, with a row or an entry per agent in every field."""

    actions: Array
    memories: Array
    texts: list[str]


class Academy(ABC):
    """Backend of ``UnityEnvironment``: a Unity player or a built-in simulator."""

    name = "Academy"
    log_path = ""
    brains: dict[str, BrainParameters]
    external: list[str]
    """Names of the brains that take their actions from Python."""
    parameters: dict[str, float]
    global_done = False
    """Whether the latest step ended the episode of the whole Unity scene."""

    @abstractmethod
    def reset(self, train_mode: bool, parameters: Mapping[str, float]) -> AllBrainInfo: ...

    @abstractmethod
    def step(self, inputs: Mapping[str, BrainInput]) -> AllBrainInfo: ...

    @abstractmethod
    def close(self) -> None: ...

    def drop_to_one_agent(self) -> bool:
        """Switch to a single agent if possible, and return whether that happened."""
        return False
