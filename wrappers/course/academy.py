"""An academy stands behind the client. It is a player or a simulator."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from ..types import Array
from .brain import AllBrainInfo, BrainParameters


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
