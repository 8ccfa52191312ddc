"""This module reads the rows and writes the actions of one ML-Agents behaviour."""

import io
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from PIL import Image

from ..spec import AgentSpec, Engine, Version, unity_spec
from ..step import Array, Flags, Floats, permitted, usable
from .agents import Decisions, Ending
from .api4 import Proto

# MERGED: This module decodes a camera's or a grid's observation as (channels, height, width).

_PNG = b"\x89PNG\r\n\x1a\n"
_CHANNELS_FIRST, _CHANNELS_LAST = [1, 2, 2], [2, 2, 1]


class Picture:
    """Version 2 of Unity's package declares (height, width, channels), and later ones the channels first.

    A sensor's dimension properties tell which. For a custom sensor, the package's version does.
    """

    def __init__(self, sensor: Proto, package: Version) -> None:
        properties = list(sensor.dimension_properties)
        is_channels_first = properties == _CHANNELS_FIRST or (
            properties != _CHANNELS_LAST and package >= (3,)
        )
        self._declared = first, second, third = tuple(sensor.shape)
        self.shape = self._declared if is_channels_first else (third, first, second)
        # These packages declare the channels first, but still write floats with the channels last.
        self._has_channels_last = not is_channels_first or (3,) <= package <= (4, 0, 0)
        self.needs_graphics = not re.search("GridSensor|Match3", sensor.name)

    def decode(self, sensor: Proto) -> Floats:
        if not sensor.compression_type:
            values = np.frombuffer(packed_floats(sensor, int(np.prod(self.shape))), "<f4")
            if self._has_channels_last:
                return values.reshape(*self.shape[1:], self.shape[0]).transpose(2, 0, 1)
            return values.reshape(self.shape)
        channels = np.concatenate([self._rgb(_PNG + data) for data in sensor.compressed_data.split(_PNG)[1:]])
        return self._mapped(channels, list(sensor.compressed_channel_mapping)) / np.float32(255)

    def _rgb(self, data: bytes) -> Floats:
        with Image.open(io.BytesIO(data), formats=["PNG"]) as picture:
            if picture.size != (self.shape[2], self.shape[1]):
                raise ValueError(f"a picture of {picture.size} pixels for a sensor of {self._declared}")
            return np.asarray(picture.convert("RGB"), np.float32).transpose(2, 0, 1)

    def _mapped(self, channels: Floats, targets: list[int]) -> Floats:
        """Each decoded channel has a target, or -1. Those with one target are averaged, as for grey."""
        count = self.shape[0]
        if not targets:
            targets = [0, 0, 0] if count == 1 else list(range(count))
        elif len(targets) > len(channels):
            # Before package 4.1.0, a stack's missing frame is one blank PNG, however many a frame has.
            channels = np.pad(channels, [(len(targets) - len(channels), 0), (0, 0), (0, 0)])
        if len(targets) > len(channels) or set(targets) - {-1} != set(range(count)):
            raise ValueError(f"{len(channels)} channels for a sensor of {self._declared}")
        if targets[:count] == list(range(count)) and set(targets[count:]) <= {-1}:
            return channels[:count]
        return np.stack([channels[np.flatnonzero(np.equal(targets, k))].mean(axis=0) for k in range(count)])


def packed_floats(sensor: Proto, size: int) -> bytes:
    """Packed floats end their message, and NumPy reads those bytes far quicker than the field."""
    if len(sensor.float_data.data) != size:
        raise ValueError(f"not {size} values for a sensor")
    return bytes(sensor.float_data.SerializeToString()[-4 * size :])


# MERGED: This module reads the rows and writes the actions of one ML-Agents behaviour.


class Behavior:
    def __init__(self, brain: Proto, first_row: Proto, package: Version) -> None:
        self._package = package
        self._groups: dict[int, int] = {}
        """This has the group of each living agent that is in one."""
        self._group_returns: defaultdict[int, float] = defaultdict(float)
        sensors = first_row.observations
        self.images = {
            k: Picture(sensor, package) for k, sensor in enumerate(sensors) if len(sensor.shape) == 3
        }
        self._shapes = [
            self.images[k].shape if k in self.images else tuple(sensor.shape)
            for k, sensor in enumerate(sensors)
        ]
        self._sizes = list(map(math.prod, self._shapes))
        self._continuous: int = brain.action_spec.num_continuous_actions
        self._branches = list(brain.action_spec.discrete_branch_sizes)
        if not (self._continuous or self._branches):  # Players before API 1.3 use other fields.
            sizes = list(brain.vector_action_size_deprecated)
            is_continuous = brain.vector_action_space_type_deprecated == 1
            self._continuous = sizes[0] if is_continuous else 0
            self._branches = [] if is_continuous else sizes

    @cached_property
    def spec(self) -> AgentSpec:
        engine: Engine | None = "sentis" if self._package >= (3,) else "barracuda" if self._package else None
        spec = unity_spec(self._shapes, self._continuous, self._branches, bool(self._branches), engine)
        spec.package = self._package
        return spec

    def decisions(self, rows: Sequence[Proto], group_reward: bool) -> Decisions:
        reward = np.array([_reward(row, group_reward) for row in rows])
        for row in (row for row in rows if row.group_id):
            self._group_returns[row.id] += row.group_reward if row.id in self._groups else 0
            self._groups[row.id] = row.group_id
        masks = self._masks(rows) if self.spec.masked else None
        return Decisions([row.id for row in rows], self.observations(rows), reward, masks)

    def endings(self, rows: Sequence[Proto], group_reward: bool) -> list[Ending]:
        for row in rows:
            self._groups.pop(row.id, None)
        living = set(self._groups.values())
        return [
            Ending(
                row.id,
                obs,
                _reward(row, group_reward),
                row.max_step_reached,
                row.group_id in living,
                self._group_return(row),
            )
            for row, obs in zip(rows, self.observations(rows), strict=True)
        ]

    def forget_episodes(self) -> None:
        self._groups.clear()
        self._group_returns.clear()

    def _group_return(self, last: Proto) -> float | None:
        return self._group_returns.pop(last.id, 0.0) + last.group_reward if last.group_id else None

    def observations(self, rows: Sequence[Proto]) -> Floats:
        parts = (
            self.images[k].decode(sensor).tobytes() if k in self.images else packed_floats(sensor, size)
            for row in rows
            for k, (sensor, size) in enumerate(zip(row.observations, self._sizes, strict=True))
        )
        return np.frombuffer(b"".join(parts), "<f4").reshape(len(rows), sum(self._sizes))

    def _masks(self, rows: Sequence[Proto]) -> Flags:
        """On the wire, True forbids a choice, and an agent that forbids none may send no mask."""
        forbidden = np.zeros((len(rows), sum(self._branches)), bool)
        for index, row in enumerate(rows):
            if row.action_mask:
                forbidden[index] = list(row.action_mask)
        return usable(~forbidden, self._branches) if forbidden.any() else ~forbidden

    def write(self, actions: Array, messages: Proto) -> None:
        """Players before API 1.3 read the joint field. An idle branch gets its one choice."""
        padding = [0] * (self._continuous + len(self._branches) - actions.shape[1])
        for action in actions.tolist():
            action += padding
            messages.add(
                vector_actions_deprecated=action,
                continuous_actions=action[: self._continuous],
                discrete_actions=map(int, action[self._continuous :]),
            )

    def write_zeros(self, rows: Sequence[Proto], messages: Proto) -> None:
        """Write zeros, or the first choice that is allowed where 0 is forbidden."""
        actions = np.zeros((len(rows), self._continuous + len(self._branches)))
        self.write(permitted(actions, self._masks(rows), self._branches), messages)


def _reward(row: Proto, group_reward: bool) -> float:
    return float(row.reward + row.group_reward if group_reward else row.reward)
