"""Course code reads a brain's sizes, and its agents' report of a step, from these classes."""

from dataclasses import dataclass, field

from ..types import Array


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
