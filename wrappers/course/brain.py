"""Course code reads a brain's sizes, and its agents' report of a step, from these classes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..step import Array

# MERGED: This module holds the errors that course code may catch.


class UnityException(Exception):
    pass


class UnityEnvironmentException(UnityException):
    """The scene cannot start, is closed, or lacks a reset parameter."""


class UnityActionException(UnityException):
    """A step came at the wrong time, or with the wrong actions."""


class UnityTimeOutException(UnityException):
    """The player did not connect."""


# MERGED: Course code reads a brain's sizes, and its agents' report of a step, from these classes.


@dataclass(eq=False)
class BrainParameters:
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
    """Every field has an entry per agent. Beside ``local_done`` stands the next life's first observation."""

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


# MERGED: An academy stands behind the client. It is a player or a simulator.


class Orders(NamedTuple):
    """Each of these has a row or an entry for every agent of one brain."""

    actions: Array
    memories: Array
    texts: list[str]


class Academy(ABC):
    name = "Academy"
    log_path = ""
    brains: dict[str, BrainParameters]
    external: list[str]
    """These are the brains that take their actions from Python."""
    parameters: dict[str, float]
    all_done = False
    """The scene's own episode ended with the latest report."""

    @abstractmethod
    def reset(self, train_mode: bool, parameters: Mapping[str, float]) -> AllBrainInfo: ...

    @abstractmethod
    def step(self, orders: Mapping[str, Orders]) -> AllBrainInfo: ...

    @abstractmethod
    def close(self) -> None: ...

    def drop_to_one_agent(self) -> bool:
        """Return whether the scene has only one agent from now on."""
        return False
