"""Decoding of observations and encoding of actions for one ML-Agents behavior."""

import io
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from PIL import Image

from ..spec import AgentSpec, Engine, Version, unity_spec
from ..step import Array, Flags, Floats, replace_masked_actions, unmask_empty_branches
from .agents import Decisions, Ending
from .api4 import Proto

_PNG = b"\x89PNG\r\n\x1a\n"
_CHANNELS_FIRST, _CHANNELS_LAST = [1, 2, 2], [2, 2, 1]


class ImageDecoder:
    """Decoder of a camera or grid observation to (channels, height, width).

    Version 2 of Unity's package declares (height, width, channels), and later ones put the channels first.
    A sensor's dimension properties tell which applies. For a custom sensor, the package version does.
    """

    def __init__(self, sensor: Proto, package: Version) -> None:
        properties = list(sensor.dimension_properties)
        is_custom = properties not in (_CHANNELS_FIRST, _CHANNELS_LAST)
        is_channels_first = package >= (3,) if is_custom else properties == _CHANNELS_FIRST
        self._declared = first, second, third = tuple(sensor.shape)
        self.shape = self._declared if is_channels_first else (third, first, second)
        # These packages declare the channels first, but still write floats with the channels last.
        self._has_channels_last = not is_channels_first or (3,) <= package <= (4, 0, 0)
        self.needs_graphics = not re.search("GridSensor|Match3", sensor.name)

    def decode(self, sensor: Proto) -> Floats:
        if not sensor.compression_type:
            values = np.frombuffer(get_packed_floats(sensor, int(np.prod(self.shape))), "<f4")
            if self._has_channels_last:
                return values.reshape(*self.shape[1:], self.shape[0]).transpose(2, 0, 1)
            return values.reshape(self.shape)
        # The data is a series of PNGs with three channels each.
        channels = np.concatenate([self._rgb(_PNG + data) for data in sensor.compressed_data.split(_PNG)[1:]])
        channels = self._map_channels(channels, list(sensor.compressed_channel_mapping))
        return np.asarray(np.divide(channels, np.float32(255), order="C"))

    def _rgb(self, data: bytes) -> Array:
        with Image.open(io.BytesIO(data), formats=["PNG"]) as image:
            if image.size != (self.shape[2], self.shape[1]):
                raise ValueError(f"an image of {image.size} pixels for a sensor of {self._declared}")
            return np.asarray(image if image.mode == "RGB" else image.convert("RGB")).transpose(2, 0, 1)

    def _map_channels(self, channels: Array, targets: list[int]) -> Array:
        """Map each decoded channel to its target, or drop it if the target is -1.

        Channels with the same target are averaged, as for grayscale.
        """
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
        return np.stack(
            [channels[np.flatnonzero(np.equal(targets, k))].mean(0, np.float32) for k in range(count)]
        )


def get_packed_floats(sensor: Proto, size: int) -> bytes:
    """Return the floats of a sensor as bytes.

    Packed floats end their message, and NumPy reads those bytes much faster than the repeated field.
    """
    if len(sensor.float_data.data) != size:
        raise ValueError(f"not {size} values for a sensor")
    return bytes(sensor.float_data.SerializeToString()[-4 * size :])


class Behavior:
    """Codec for one behavior's ``AgentInfo`` and action messages. It also tracks group returns."""

    def __init__(self, brain: Proto, first_info: Proto, package: Version) -> None:
        self._package = package
        self._groups: dict[int, int] = {}
        """Group id of each active agent that is in a group."""
        self._group_returns: defaultdict[int, float] = defaultdict(float)
        sensors = first_info.observations
        self.images = {
            k: ImageDecoder(sensor, package) for k, sensor in enumerate(sensors) if len(sensor.shape) == 3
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

    def read_decisions(self, infos: Sequence[Proto], group_reward: bool) -> Decisions:
        reward = np.array([_get_reward(info, group_reward) for info in infos])
        for info in (info for info in infos if info.group_id):
            self._group_returns[info.id] += info.group_reward if info.id in self._groups else 0
            self._groups[info.id] = info.group_id
        masks = self._read_masks(infos) if self.spec.masked else None
        groups = (
            [(info.group_id, info.group_reward) for info in infos] if self._groups and group_reward else ()
        )
        return Decisions([info.id for info in infos], self.read_observations(infos), reward, masks, groups)

    def read_endings(self, infos: Sequence[Proto], group_reward: bool) -> list[Ending]:
        for info in infos:
            self._groups.pop(info.id, None)
        active_groups = set(self._groups.values())
        endings = [
            Ending(
                info.id,
                obs,
                _get_reward(info, group_reward),
                info.max_step_reached,
                info.group_id in active_groups,
                self._pop_group_return(info),
                info.group_reward,
            )
            for info, obs in zip(infos, self.read_observations(infos), strict=True)
        ]
        # Endings come in their order in time. An agent may die just before its group is rewarded.
        last = {info.group_id: ending for info, ending in zip(infos, endings, strict=True)}
        return [
            ending._replace(is_outlived=True) if _has_missed_reward(ending, last[info.group_id]) else ending
            for info, ending in zip(infos, endings, strict=True)
        ]

    def forget_episodes(self) -> None:
        self._groups.clear()
        self._group_returns.clear()

    def _pop_group_return(self, last: Proto) -> float | None:
        return self._group_returns.pop(last.id, 0.0) + last.group_reward if last.group_id else None

    def read_observations(self, infos: Sequence[Proto]) -> Floats:
        parts = (
            self.images[k].decode(sensor).tobytes() if k in self.images else get_packed_floats(sensor, size)
            for info in infos
            for k, (sensor, size) in enumerate(zip(info.observations, self._sizes, strict=True))
        )
        return np.frombuffer(b"".join(parts), "<f4").reshape(len(infos), sum(self._sizes))

    def _read_masks(self, infos: Sequence[Proto]) -> Flags:
        """Return the action masks, True where an action is allowed.

        On the wire, True forbids an action, and an agent that forbids none may send no mask.
        """
        forbidden = np.zeros((len(infos), sum(self._branches)), bool)
        for index, info in enumerate(infos):
            if info.action_mask:
                forbidden[index] = list(info.action_mask)
        return unmask_empty_branches(~forbidden, self._branches) if forbidden.any() else ~forbidden

    def write_actions(self, actions: Array, messages: Proto) -> None:
        """Append one message per action, with 0 for each branch of size one that ``actions`` omits.

        The deprecated joint field is for players before API 1.3.
        """
        padding = [0] * (self._continuous + len(self._branches) - actions.shape[1])
        for action in actions.tolist():
            action += padding
            messages.add(
                vector_actions_deprecated=action,
                continuous_actions=action[: self._continuous],
                discrete_actions=map(int, action[self._continuous :]),
            )

    def write_zeros(self, infos: Sequence[Proto], messages: Proto) -> None:
        """Write zero actions, or the first allowed action where 0 is masked."""
        actions = np.zeros((len(infos), self._continuous + len(self._branches)))
        self.write_actions(replace_masked_actions(actions, self._read_masks(infos), self._branches), messages)


def _get_reward(info: Proto, group_reward: bool) -> float:
    return float(info.reward + info.group_reward if group_reward else info.reward)


def _has_missed_reward(ending: Ending, later: Ending) -> bool:
    """Return whether a groupmate that ended later got a group reward that this agent lacks."""
    is_same_return = math.isclose(ending.group_return or 0, later.group_return or 0, abs_tol=1e-6)
    return ending.group_reward != later.group_reward and not is_same_return
