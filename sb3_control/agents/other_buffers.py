"""Checkpoints of a replay buffer that is not ours: SB3's ``HerReplayBuffer``, or the user's own."""

import warnings
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..errors import UserError
from ..wrappers import Array, State, restore_wrapper, save_wrapper


class OtherBuffer:
    """View of a subclass of SB3's ``ReplayBuffer``, with the methods of ours that a run needs."""

    env_steps = 0

    def __init__(self, buffer: Any) -> None:
        self._buffer = buffer

    @property
    def can_sample(self) -> bool:
        """Whether there are transitions. Hindsight replay needs a whole episode."""
        lengths = getattr(self._buffer, "ep_length", None)
        return bool(self._buffer.size() if lengths is None else lengths[0].any() or lengths.any())

    def _get_arrays(self) -> dict[str, Array]:
        """Return the arrays that have an entry for each step and env, by dotted name."""
        buffer, arrays = self._buffer, dict[str, object]()
        for name, value in vars(buffer).items():
            arrays |= (
                {f"{name}.{key}": part for key, part in value.items()}
                if isinstance(value, dict)
                else {name: value}
            )
        shape = buffer.buffer_size, buffer.n_envs
        return {
            name: each
            for name, each in arrays.items()
            if isinstance(each, np.ndarray) and each.shape[:2] == shape
        }

    def get_state(self) -> dict[str, Array]:
        """Return the filled part of the numeric arrays."""
        arrays = self._get_arrays().items()
        return {name: array[: self._buffer.size()] for name, array in arrays if array.dtype != object}

    def set_state(self, state: Mapping[str, Array]) -> None:
        for name, array in self._get_arrays().items():
            if name in state:
                array[: len(state[name])] = state[name]

    def get_attributes(self) -> State:
        """Return the rest of the buffer's state, as that of a user's wrapper is found."""
        buffer, arrays = self._buffer, self._get_arrays()
        if hasattr(buffer, "get_state"):
            return {"n_envs": buffer.n_envs, "own": save_wrapper(buffer)}
        stored = {"env", *(name.partition(".")[0] for name in arrays)}
        others = SimpleNamespace(
            **{name: value for name, value in vars(buffer).items() if name not in stored}
        )
        infos = buffer.infos[: buffer.size()].tolist() if getattr(buffer, "copy_info_dict", False) else None
        return {"n_envs": buffer.n_envs, "own": save_wrapper(others), "infos": infos}

    def set_attributes(self, state: State) -> None:
        if state["n_envs"] != self._buffer.n_envs:
            raise UserError(f"This run's replay buffer cannot change from {state['n_envs']} parallel envs.")
        restore_wrapper(self._buffer, state["own"])
        if infos := state.get("infos"):
            self._buffer.infos[: len(infos)] = infos

    def truncate(self) -> None:
        """End the episodes in progress, since the env is about to be reset."""
        if hasattr(self._buffer, "truncate_last_trajectory"):
            with warnings.catch_warnings(action="ignore"):
                self._buffer.truncate_last_trajectory()
