"""``AgentSpec``: an agent's sensors and actions, and their layout in flat vectors."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array

from .errors import SceneError
from .step import Actions, Array, Flags, Floats, State, Step

Shapes = Sequence[Sequence[int]]
Engine = Literal["sentis", "barracuda"]
Version = tuple[int, ...]

_MAX_INPUTS = 10**7
"""Limit on the observation size that is accepted from a file."""
_IMAGE_KEY = "Picture"
"""Key of an image space in ``AgentSpec.get_state``. It is stored in files, so it must not change."""


def _reshape_stack(frames: Array, shape: tuple[int, ...]) -> Array:
    """Return ``frames``, which are stacked on the first axis, in the layout of another library.

    SB3 stacks frames within each part of an observation, whereas we store one whole frame after another.
    """
    if frames.ndim == 1:
        return frames
    along_last = np.concatenate(frames, axis=-1)
    layouts = [along_last, np.concatenate(frames, axis=0), frames]
    if frames.ndim == 4:  # SB3 then puts an image's channels first.
        layouts.append(along_last.transpose(2, 0, 1))
    for layout in [*layouts, *([frames.ravel()] if len(shape) == 1 else [])]:
        if layout.shape == shape:
            return layout
    raise SceneError(f"The policy takes {shape}, not a stack of {len(frames)} times {frames.shape[1:]}.")


class Sensor(NamedTuple):
    """Named part of an observation: a Unity sensor, or a member of a ``Dict``.

    Saved zips are read by position, so the order of the fields must not change.
    """

    name: str
    shape: tuple[int, ...]
    start: int
    """Index of its first column within a frame."""
    is_image: bool = False
    channels_last: bool = False
    pixel_max: float = 1.0
    """Pixel maximum of an image."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.size)


@dataclass(eq=False, repr=False)
class AgentSpec:
    """An agent's original spaces, and their conversion to and from the flat vectors of a ``Scene``.

    Observations are flattened as by Gymnasium's ``flatten``. Actions are continuous, discrete (counted
    from 0), or both. A Unity camera or grid has the shape (channels, height, width).

    :param observed: the env's original observation space
    :param acted: the env's original action space
    :param frames: the number of stacked observations that a policy sees, oldest first
    :param owner: what error messages call the owner of these spaces
    :param sensor_shapes: the shapes of the Unity sensors that make up an observation, if known
    :param masked: whether the env may mask discrete actions
    :param engine: the inference engine of the Unity player, if known
    :param choices: the discrete branch sizes of hybrid actions, which take the last columns of their ``Box``
    :param idle_branches: the number of extra Unity branches with a single action, which need no policy output
    :param package: the version of the ML-Agents package in the running player; it is not saved

    Example:
        >>> from gymnasium.spaces import Box, Dict, Discrete
        >>> from sb3_control.wrappers import AgentSpec
        >>> spec = AgentSpec(Dict(gear=Discrete(3), speed=Box(-1, 1, (1,))), Discrete(2))
        >>> spec.vector({"gear": 1, "speed": [0.5]}).tolist()
        [0.0, 1.0, 0.0, 0.5]
        >>> spec.branches
        [2]
    """

    KEY = "sb3_control_layout"
    """Name under which an exported model stores ``get_state()``."""
    MASKS = "action_masks"
    """Name of the action mask input of an ONNX file."""

    observed: Space[Any]
    acted: Space[Any]
    frames: int = 1
    owner: str = "The env"
    sensor_shapes: Shapes = ()
    masked: bool = False
    engine: Engine | None = None
    choices: Sequence[int] = ()
    idle_branches: int = 0
    package: Version = ()

    def __post_init__(self) -> None:
        observed, acted, owner = self.observed, self.acted, self.owner
        self.parts = dict(_iter_subspaces(observed))
        """Leaf spaces of a ``Dict`` or ``Tuple`` by name, in the order in which they are flattened."""
        for name, part in self.parts.items():
            if not isinstance(part, Box | Discrete | MultiDiscrete | MultiBinary):
                raise SceneError(
                    f"{owner} observes {part}{f' as {name}' if name else ''}. "
                    "Only a fixed count of numbers works, in a Dict or Tuple if need be."
                )
        self.sensor_shapes = [tuple(map(int, shape)) for shape in self.sensor_shapes]
        self.choices = list(map(int, self.choices))
        self.frame_size = spaces.flatdim(observed)
        if self.frame_size == 0:
            raise SceneError(f"{owner} observes nothing: {observed}.")
        self.observation_space = Box(-np.inf, np.inf, (self.frames * self.frame_size,), np.float32)
        self.action_space = _flatten_action_space(acted, f"{owner} has the actions {acted}")
        self.sensors = self._make_sensors()
        self.action_start: Array = np.asarray(getattr(acted, "start", 0))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AgentSpec) and self.get_state() == other.get_state()

    def _make_sensors(self) -> list[Sensor]:
        shapes = map(tuple, self.sensor_shapes)
        sensors = [Sensor(f"obs_{k}", shape, 0, is_image=len(shape) == 3) for k, shape in enumerate(shapes)]
        sensors = sensors or [_make_sensor(name, part) for name, part in self.parts.items()]
        starts = accumulate((sensor.size for sensor in sensors), initial=0)
        return [sensor._replace(start=start) for sensor, start in zip(sensors, starts, strict=False)]

    @property
    def images(self) -> list[Sensor]:
        return [sensor for sensor in self.sensors if sensor.is_image]

    @property
    def categorical_sensors(self) -> list[Sensor]:
        """Sensors whose zeros have a meaning that standardizing would destroy: discrete parts and buffers."""
        if self.sensor_shapes:
            return [sensor for sensor in self.sensors if len(sensor.shape) == 2 and sensor.size]
        return [sensor for sensor in self.sensors if not isinstance(self.parts[sensor.name], Box)]

    def pixel_max(self) -> Floats:
        """Return the pixel maximum for each observation column, or 0 if it is not part of an image."""
        frame = np.zeros(self.frame_size, np.float32)
        for sensor in self.images:
            frame[sensor.columns] = sensor.pixel_max
        return np.tile(frame, self.frames)

    def split(self, rows: Floats) -> dict[str, Floats]:
        """Return each sensor's values, by name, in the newest frame of a batch of flat observations."""
        frame = rows[:, -self.frame_size :]
        return {sensor.name: frame[:, sensor.columns].reshape(-1, *sensor.shape) for sensor in self.sensors}

    def get_masks(self, step: Step) -> Flags:
        """Return the step's action masks. A step without masks allows every action."""
        return np.ones((len(step.obs), sum(self.branches)), bool) if step.masks is None else step.masks

    @property
    def action_size(self) -> int:
        return math.prod(self.action_space.shape or ())

    @property
    def branches(self) -> list[int]:
        """Number of actions in each discrete branch. Empty for purely continuous actions."""
        space = self.action_space
        if isinstance(space, Box):
            return list(self.choices)
        return [int(space.n)] if isinstance(space, Discrete) else space.nvec.tolist()

    @property
    def continuous(self) -> int:
        """Number of continuous action columns. They precede the discrete ones."""
        return self.action_size - len(self.branches)

    @property
    def has_integer_actions(self) -> bool:
        """Whether the env's actions are integers, as in a discrete space or an integer ``Box``."""
        return np.dtype(self.acted.dtype).kind != "f"

    def stacked(self, frames: int) -> Self:
        """Return a copy with this number of stacked frames."""
        return replace(self, frames=frames)

    def reshaped(self, observed: Space[Any], acted: Space[Any], owner: str) -> Self:
        """Return the spec for a wrapper's spaces. Sensors and masks are kept if their space is unchanged."""
        shapes = self.sensor_shapes if observed.shape == self.observation_space.shape else ()
        masked = self.masked and acted == self.action_space
        choices = self.choices if masked else ()
        return type(self)(observed, acted, 1, owner, shapes, masked, self.engine, choices, self.idle_branches)

    def vector(self, obs: object) -> Floats:
        """Flatten one of the env's observations into a new array."""
        return np.array(spaces.flatten(self.observed, obs), np.float32)

    def is_unflattened(self, obs: object) -> bool:
        """Return whether an observation or batch is in the env's original form, and not yet flat."""
        if isinstance(self.observed, Dict | Tuple):
            return isinstance(obs, Mapping | tuple)
        array, shape = np.asarray(obs), self.observed.shape or ()
        if isinstance(self.observed, Discrete | MultiDiscrete):
            return array.dtype.kind in "iu"
        return len(shape) != 1 and array.shape in (shape, array.shape[:1] + shape)

    def vectors(self, obs: Any) -> Floats:
        """Flatten one observation into a vector, or a Gymnasium or SB3 batch into a matrix."""
        columns = [(part, np.asarray(value)) for part, value in _iter_subspace_values(self.observed, obs)]
        part, value = columns[0]
        if value.ndim <= len(part.shape or ()):
            return self.vector(obs)
        rows = [np.array([spaces.flatten(part, row) for row in value]) for part, value in columns]
        return np.concatenate(rows, axis=1, dtype=np.float32)

    def columns_for(self, other: "AgentSpec") -> Array:
        """Return the column indices that rearrange our flat observations into the layout of ``other``.

        The two may differ in the order of keys or sensors, in the channel axis, or in how frames are stacked.
        """
        columns = np.arange(self.frames * self.frame_size).reshape(self.frames, -1)
        if self.frames > other.frames == 1 and columns.size == other.frame_size and not other.sensor_shapes:
            return self._get_stacked_columns(columns, other)
        for image, expected in zip(self.images, other.images, strict=False):
            columns[:, image.columns] = _match_image_layout(columns[:, image.columns], image, expected)
        if self.sensor_shapes and other.sensor_shapes and self.frame_size == other.frame_size:
            # Unity's older models take the vector sensors as one input, wherever the cameras are among them.
            own, other_order = (np.argsort(spec.pixel_max() > 0, kind="stable") for spec in (self, other))
            if len(own) == len(other_order):
                columns.ravel()[other_order] = columns.ravel()[own]
        # Match the members of a Dict or Tuple by name.
        ours, theirs = self._get_part_columns(), other._get_part_columns()
        if {name: len(span) for name, span in ours.items()} == {n: len(p) for n, p in theirs.items()}:
            return columns[:, np.concatenate([ours[name] for name in theirs])].ravel()
        for name in sorted(ours.keys() & theirs.keys() - {""}):
            if ours[name] != theirs[name]:
                known, found = _format_parts(theirs), _format_parts(ours)
                raise SceneError(f"The policy knows the observations {known}, but the env has {found}.")
        return columns.ravel()

    def _get_stacked_columns(self, columns: Array, other: "AgentSpec") -> Array:
        """Return the columns for a spec whose spaces include the stack, as after ``VecFrameStack``."""
        if self.parts.keys() != other.parts.keys():
            return columns.ravel()
        part_columns, stacks = self._get_part_columns(), []
        for name, part in other.parts.items():
            frames = columns[:, part_columns[name]].reshape(self.frames, *(self.parts[name].shape or (-1,)))
            stacks.append(_reshape_stack(frames, part.shape or ()).ravel())
        return np.concatenate(stacks)

    def _get_part_columns(self) -> dict[str, range]:
        """Return the columns of each member of a ``Dict`` or ``Tuple`` within a frame."""
        sizes = [spaces.flatdim(part) for part in self.parts.values()]
        ends = accumulate(sizes)
        return {name: range(end - size, end) for name, size, end in zip(self.parts, sizes, ends, strict=True)}

    def to_env_observations(self, rows: Floats) -> Any:
        """Convert flat observations to a batch in the env's original space."""
        space = self.observed
        observations = [spaces.unflatten(space, row) for row in rows]
        batch: Any = create_empty_array(space, len(rows))
        return concatenate(space, observations, batch)

    def to_env_actions(self, rows: Array) -> Array:
        """Convert flat actions to a new array of actions that the env's original space contains."""
        acted = self.acted
        rows = rows.reshape(len(rows), *acted.shape or ())
        if not isinstance(acted, Box):
            return np.array(rows + self.action_start, acted.dtype)
        rows = np.rint(rows) if self.has_integer_actions else rows
        return np.array(np.minimum(np.maximum(rows, acted.low), acted.high), acted.dtype)

    def to_flat_actions(self, batch: Array) -> Array:
        """Convert a batch of the env's original actions to flat actions."""
        shifted = batch.reshape(len(batch), -1) - self.action_start.ravel()
        return np.asarray(shifted, np.float32).reshape(len(batch), *self.action_space.shape or ())

    def get_state(self) -> State:
        """Return the spec as JSON-serializable values."""
        return {
            "observed": _serialize_space(self.observed),
            "acted": _serialize_space(self.acted),
            "frames": self.frames,
            "sensors": list(map(list, self.sensor_shapes)),
            "engine": self.engine,
            "masked": self.masked,
            "choices": self.choices,
            "idle_branches": self.idle_branches,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Rebuild a spec from ``get_state()``. Raise ``ValueError`` if the state is invalid or too large."""
        try:
            observed, acted = _deserialize_space(state["observed"]), _deserialize_space(state["acted"])
            frames = int(state["frames"])
            if frames * spaces.flatdim(observed) > _MAX_INPUTS:
                raise ValueError(f"more than the limit of {_MAX_INPUTS:,} inputs")
            return cls(
                observed,
                acted,
                frames,
                sensor_shapes=state.get("sensors", ()),
                masked=bool(state.get("masked")),
                engine=state.get("engine"),
                choices=state.get("choices", ()),
                idle_branches=int(state.get("idle_branches", 0)),
            )
        except (AssertionError, AttributeError, LookupError, RecursionError, SceneError, TypeError) as error:
            raise ValueError(f"Its spaces cannot be read: {error!r:.100}") from error


def _match_image_layout(columns: Array, image: Sensor, expected: Sensor) -> Array:
    """Reorder an image's columns to match ``expected``. SB3's CNN policies always have channels first."""
    if image.channels_last != expected.channels_last:
        axes = (0, 3, 1, 2) if image.channels_last else (0, 2, 3, 1)
        columns = columns.reshape(-1, *image.shape).transpose(axes)
        image = image._replace(shape=columns.shape[1:])
    if (image.shape, image.pixel_max) != (expected.shape, expected.pixel_max):
        raise SceneError(
            f"The policy knows images of {expected.shape} values up to {expected.pixel_max:g}, "
            f"but the env has {image.shape} up to {image.pixel_max:g}."
        )
    return columns.reshape(len(columns), -1)


def _format_parts(part_columns: Mapping[str, range]) -> str:
    return ", ".join(f"{name} ({len(span)})" for name, span in part_columns.items())


def _iter_subspaces(space: Space[Any], name: str = "") -> Iterator[tuple[str, Space[Any]]]:
    """Yield the dotted name and the space of each leaf of a nested space."""
    if isinstance(space, Dict | Tuple):
        members = space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)
        for key, member in members:
            yield from _iter_subspaces(member, f"{name}.{key}".removeprefix("."))
    else:
        yield name, space


def _iter_subspace_values(space: Space[Any], value: Any) -> Iterator[tuple[Space[Any], object]]:
    """Yield each leaf of a nested space with its part of ``value``."""
    if isinstance(space, Dict | Tuple):
        for key in space.spaces if isinstance(space, Dict) else range(len(space)):
            yield from _iter_subspace_values(space[key], value[key])  # type: ignore[index]
    else:
        yield space, value


def _make_sensor(name: str, space: Space[Any]) -> Sensor:
    if not (isinstance(space, Box) and _is_image(space)):
        return Sensor(name, (spaces.flatdim(space),), 0)
    pixel_max = 255.0 if space.high.max() == 255 else 1.0
    *channels, height, width = space.shape
    if len(space.shape) == 3 and width < channels[0]:
        return Sensor(name, space.shape, 0, is_image=True, channels_last=True, pixel_max=pixel_max)
    if len(space.shape) > 3 and width <= 4:
        raise SceneError(f"{space} is a stack of color images. Use env.frame_stack in place of the wrapper.")
    return Sensor(name, (math.prod(channels), height, width), 0, is_image=True, pixel_max=pixel_max)


def _is_image(space: Box) -> bool:
    """Return whether a ``Box`` is an image: at least 2D, and either ``uint8`` up to 255 or large."""
    if len(space.shape) < 2:
        return False
    has_pixels = space.dtype == np.uint8 and bool((space.high == 255).all())
    return has_pixels or sorted(space.shape)[-2] >= (64 if len(space.shape) == 2 else 16)


def _flatten_action_space(space: Space[Any], context: str) -> Actions:
    """Return the flat, zero-based form of an action space. ``context`` begins an error message."""
    if isinstance(space, Discrete):
        return Discrete(int(space.n))
    if isinstance(space, MultiDiscrete):
        return MultiDiscrete(space.nvec.ravel())
    if isinstance(space, MultiBinary):
        return MultiDiscrete([2] * math.prod(space.shape))
    if not isinstance(space, Box):
        raise SceneError(f"{context}. Only a Box, Discrete, MultiDiscrete or MultiBinary works, as in SB3.")
    if max(np.abs(space.low).max(), np.abs(space.high).max()).item() > np.finfo(np.float32).max.item():
        raise SceneError(f"{context}. SB3 needs finite bounds: give the Box a low and a high.")
    return Box(space.low.astype(np.float32).ravel(), space.high.astype(np.float32).ravel())


def _serialize_space(space: Any) -> State:
    if isinstance(space, Dict):
        return {"Dict": [[key, _serialize_space(member)] for key, member in space.spaces.items()]}
    if isinstance(space, Tuple):
        return {"Tuple": list(map(_serialize_space, space.spaces))}
    if isinstance(space, Box) and _is_image(space):
        low, high = space.low.min(), space.high.max()
        if low == space.low.max() and high == space.high.min():  # Two bounds suffice for all pixels.
            return {_IMAGE_KEY: [low.item(), high.item(), str(space.dtype), list(space.shape)]}
    if isinstance(space, Box):
        return {"Box": [space.low.tolist(), space.high.tolist(), str(space.dtype)]}
    if isinstance(space, MultiBinary):
        return {"MultiBinary": list(map(int, space.shape))}
    if isinstance(space, Discrete):
        return {"Discrete": [int(space.n), int(space.start)]}
    return {"MultiDiscrete": [space.nvec.tolist(), space.start.tolist(), str(space.dtype)]}


def _deserialize_space(serialized: Mapping[str, Any]) -> Space[Any]:
    ((kind, values),) = serialized.items()
    if kind == "Dict":
        return Dict([(key, _deserialize_space(member)) for key, member in values])
    if kind == "Tuple":
        return Tuple(map(_deserialize_space, values))
    if kind == _IMAGE_KEY:
        low, high, dtype, shape = values
        if math.prod(shape) > _MAX_INPUTS:
            raise ValueError(f"more than the limit of {_MAX_INPUTS:,} inputs")
        return Box(low, high, shape, dtype)
    if kind == "Box":
        low, high, dtype = values
        return Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
    if kind == "MultiBinary":
        return MultiBinary(values)
    if kind == "Discrete":
        return Discrete(values[0], start=values[1])
    return MultiDiscrete(values[0], values[2], start=values[1])


def vector_spaces(observation_size: int, action_size: int) -> tuple[Box, Box]:
    """Return the spaces of a Unity agent: unbounded observations, and actions in [-1, 1]."""
    return Box(-np.inf, np.inf, (observation_size,), np.float32), Box(-1, 1, (action_size,), np.float32)


def get_base_name(name: str) -> str:
    """Return ``Name`` for ML-Agents' ``Name?team=0``."""
    return name.partition("?")[0]


def unity_spec(
    sensors: Shapes,
    continuous: int,
    branches: Sequence[int],
    masked: bool,
    engine: Engine | None,
    bound: float = 1,
) -> AgentSpec:
    """Return the spec of a Unity behavior.

    :param sensors: the shape of each sensor
    :param continuous: the number of continuous actions
    :param branches: the size of each discrete branch
    :param masked: whether purely discrete actions are masked; hybrid actions always are
    :param bound: the largest magnitude of a continuous action
    """
    size = sum(map(math.prod, sensors))
    if min(size, continuous + len(branches), *branches) < 1:
        raise SceneError(
            f"The player has {size} observations, {continuous} continuous actions "
            f"and the discrete branches {list(branches)}."
        )
    observed, acted = Box(-np.inf, np.inf, (size,), np.float32), Box(-bound, bound, (continuous,), np.float32)
    if not continuous:
        return AgentSpec(observed, MultiDiscrete(list(branches)), 1, "The player", sensors, masked, engine)
    if max(branches, default=1) == 1:
        return AgentSpec(observed, acted, sensor_shapes=sensors, engine=engine, idle_branches=len(branches))
    # Hybrid actions: one Box, with a column for each branch after the continuous ones.
    low = np.array([*acted.low, *(0 for _ in branches)], np.float32)
    high = np.array([*acted.high, *(count - 1 for count in branches)], np.float32)
    acted = Box(low, high)
    return AgentSpec(observed, acted, sensor_shapes=sensors, masked=True, engine=engine, choices=branches)
