"""Reader for the ``.demo`` files of Unity's Demonstration Recorder."""

import contextlib
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.internal.decoder import _DecodeVarint32  # type: ignore[attr-defined]
from google.protobuf.message import DecodeError

from ..errors import SceneError
from ..spec import AgentSpec
from ..step import Flags, Floats
from .api4 import Proto
from .behavior import Behavior
from .mlagents_shim import environment_module

_BRAIN_OFFSET = 33
"""Number of bytes that the recorder reserves for the header, which it writes last."""


class Demonstrations(NamedTuple):
    """Recorded pairs of an observation and the action taken on it, one per row."""

    spec: AgentSpec
    observations: Callable[[slice], Floats]
    """Function that decodes a slice of rows. All images at once might not fit in memory as floats."""
    actions: Floats
    is_first: Flags
    """True where a row does not continue the trajectory of the previous row."""


def read_demonstration(data: bytes, like: AgentSpec) -> Demonstrations:
    """Parse the contents of a ``.demo`` file.

    :param like: spec of the agent that will learn, whose package version gives the layout of custom sensors
    """
    with _translate_errors():
        brain, records = _read_messages(data)
        return _pair_actions(Behavior(brain, records[0].agent_info, like.package), records)


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (DecodeError, IndexError, ValueError, OSError):
        raise SceneError("It is truncated, or not an ML-Agents demonstration.") from None


def _read_messages(data: bytes) -> tuple[Proto, list[Proto]]:
    """Return the brain parameters and the records. Data beyond the header's record count is junk."""
    environment_module()

    def read(module: str, name: str, start: int) -> tuple[Any, int]:
        kind = getattr(import_module(f"mlagents_envs.communicator_objects.{module}_pb2"), name)
        size, start = _DecodeVarint32(data, start)
        if start + size > len(data):
            raise DecodeError
        return kind.FromString(data[start : start + size]), start + size

    header, _ = read("demonstration_meta", "DemonstrationMetaProto", 0)
    if header.api_version not in (0, 1):
        raise DecodeError
    brain, start = read("brain_parameters", "BrainParametersProto", _BRAIN_OFFSET)
    records = []
    for _ in range(header.number_steps):
        record, start = read("agent_info_action_pair", "AgentInfoActionPairProto", start)
        records.append(record)
    return brain, records


def _pair_actions(behavior: Behavior, records: list[Proto]) -> Demonstrations:
    """Pair each observation with the action taken on it.

    The recorder writes each action with the next observation. Unity's oldest files were converted to store it
    with its own observation, which left their last record without an action.
    """
    spec = behavior.spec
    actions = [_read_action(record.action_info) for record in records]
    taken = np.array(actions[1:] if actions[-1] else actions[:-1], np.float32)
    ids = np.array([record.agent_info.id for record in records])
    ends = np.array([record.agent_info.done for record in records])
    rows = np.flatnonzero(~ends[:-1] & (ids[:-1] == ids[1:]))
    if not len(rows):
        raise SceneError("It holds no action.")
    if taken.shape[1] != spec.action_size + spec.idle_branches:
        raise DecodeError

    def observations(part: slice) -> Floats:
        with _translate_errors():
            return behavior.read_observations([records[row].agent_info for row in rows[part]])

    return Demonstrations(spec, observations, taken[rows, : spec.action_size], np.diff(rows, prepend=-2) > 1)


def _read_action(message: Proto) -> list[float]:
    return [*message.continuous_actions, *message.discrete_actions] or list(message.vector_actions_deprecated)
