"""The client with the API of ML-Agents 0.5, where a brain's action size is a list."""

import copy
from typing import Any

from sb3_control import unityagents
from sb3_control.unityagents import *  # noqa: F403


class UnityEnvironment(unityagents.UnityEnvironment):  # type: ignore[misc, no-redef]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.brains: dict[str, Any] = copy.deepcopy(self.brains)
        for brain in self.brains.values():
            brain.vector_action_space_size = [brain.vector_action_space_size]
