"""``AgentSpec`` describes one agent: its sensors, its actions, and the flat rows that hold them."""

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

# MERGED: SB3 stacks frames within each part of an observation, where our rows have one whole frame after


def stacked_as(frames: Array, wanted: tuple[int, ...]) -> Array:
    """Return ``frames``, whose first axis counts them, in the shape of another library's stack."""
    if frames.ndim == 1:
        return frames
    along_last = np.concatenate(frames, axis=-1)
    layouts = [along_last, np.concatenate(frames, axis=0), frames]
    if frames.ndim == 4:  # SB3 then puts a picture's channels first.
        layouts.append(along_last.transpose(2, 0, 1))
    for layout in [*layouts, *([frames.ravel()] if len(wanted) == 1 else [])]:
        if layout.shape == wanted:
            return layout
    raise SceneError(
        f"The policy takes {wanted}, which is no stack of {len(frames)} times {frames.shape[1:]}."
    )


# MERGED: ``AgentSpec`` describes one agent: its sensors, its actions, and the flat rows that hold them.

Shapes = Sequence[Sequence[int]]
Engine = Literal["sentis", "barracuda"]
Version = tuple[int, ...]
_MOST_INPUTS = 10**7
_NUMERIC = (Box, Discrete, MultiDiscrete, MultiBinary)


class Sensor(NamedTuple):
    """A sensor is a named part of an observation: a Unity sensor, or a member of a ``Dict``."""

    name: str
    shape: tuple[int, ...]
    start: int
    """Its columns begin here within a frame."""
    is_image: bool = False
    channels_last: bool = False
    white: float = 1.0
    """This is a picture's brightest value."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.size)


@dataclass(eq=False, repr=False)
class AgentSpec:
    """A scene gives each agent one row of observations, and takes one row of actions.

    The observations are those of Gymnasium's ``flatten``. The actions are a vector, choices from 0, or both.
    A Unity camera or grid has the shape (channels, height, width).

    :param observed: the task's own observation space
    :param acted: the task's own action space
    :param frames: how many observations a policy sees at once, the oldest first
    :param owner: what has these spaces, for a refusal
    :param sensor_shapes: the shapes of the Unity sensors that an observation joins, if they are known
    :param masked: whether the task may forbid some of its choices at a step
    :param choices: the branches of hybrid actions, which take the last columns of their ``Box``
    :param idle_branches: the Unity agent also has so many branches of one choice, which no policy needs
    :param engine: the engine with which the Unity player runs models, if it is known
    """

    KEY = "sb3_control_layout"
    """An exported model holds ``get_state()`` under this name."""
    MASKS = "action_masks"
    """An ONNX file takes the masks under this name."""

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
    """The version of ML-Agents' package in the running player. It is not saved."""

    def __post_init__(self) -> None:
        observed, acted, owner = self.observed, self.acted, self.owner
        self.parts = dict(_parts(observed))
        """These are the spaces within a ``Dict`` or ``Tuple``, in the order in which they are flattened."""
        for name, part in self.parts.items():
            _check_observed(part, f"{owner} observes {part}{f' as {name}' if name else ''}")
        self.sensor_shapes = [tuple(map(int, shape)) for shape in self.sensor_shapes]
        self.choices = list(map(int, self.choices))
        self.frame_size = spaces.flatdim(observed)
        if self.frame_size == 0:
            raise SceneError(f"{owner} observes nothing: {observed}.")
        self.observation_space = Box(-np.inf, np.inf, (self.frames * self.frame_size,), np.float32)
        self.action_space = _flat_actions(acted, f"{owner} has the actions {acted}")
        self.sensors = self._sensors()
        self.action_start: Array = np.asarray(getattr(acted, "start", 0))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AgentSpec) and self.get_state() == other.get_state()

    def _sensors(self) -> list[Sensor]:
        sensors = [
            Sensor(f"obs_{k}", tuple(shape), 0, len(shape) == 3) for k, shape in enumerate(self.sensor_shapes)
        ]
        sensors = sensors or [_sensor_of(name, part) for name, part in self.parts.items()]
        starts = accumulate((sensor.size for sensor in sensors), initial=0)
        return [sensor._replace(start=start) for sensor, start in zip(sensors, starts, strict=False)]

    @property
    def images(self) -> list[Sensor]:
        return [sensor for sensor in self.sensors if sensor.is_image]

    def pixel_max(self) -> Floats:
        """Return for each column of a row the brightest value of its picture, and 0 if it is of none."""
        frame = np.zeros(self.frame_size, np.float32)
        for sensor in self.images:
            frame[sensor.columns] = sensor.white
        return np.tile(frame, self.frames)

    def split(self, rows: Floats) -> dict[str, Floats]:
        """Return each sensor's values in the newest frame of these rows."""
        frame = rows[:, -self.frame_size :]
        return {sensor.name: frame[:, sensor.columns].reshape(-1, *sensor.shape) for sensor in self.sensors}

    def masks_of(self, step: Step) -> Flags:
        """Return the step's masks. A step without any allows every choice."""
        return np.ones((len(step.obs), sum(self.branches)), bool) if step.masks is None else step.masks

    @property
    def action_size(self) -> int:
        return math.prod(self.action_space.shape or ())

    @property
    def branches(self) -> list[int]:
        """This lists the number of choices in each branch. It is empty for continuous actions."""
        space = self.action_space
        if isinstance(space, Box):
            return list(self.choices)
        return [int(space.n)] if isinstance(space, Discrete) else space.nvec.tolist()

    @property
    def continuous(self) -> int:
        """So many of an action's columns are continuous. They come first."""
        return self.action_size - len(self.branches)

    @property
    def whole_actions(self) -> bool:
        return np.dtype(self.acted.dtype).kind != "f"

    def stacked(self, frames: int) -> Self:
        return replace(self, frames=frames)

    def reshaped(self, observed: Space[Any], acted: Space[Any], owner: str) -> Self:
        """Return the spec behind a wrapper. Sensors and masks hold as long as their space does."""
        shapes = self.sensor_shapes if observed.shape == self.observation_space.shape else ()
        masked = self.masked and acted == self.action_space
        choices = self.choices if masked else ()
        return type(self)(observed, acted, 1, owner, shapes, masked, self.engine, choices, self.idle_branches)

    def vector(self, obs: object) -> Floats:
        """Flatten one observation of the task into a new array."""
        return np.array(spaces.flatten(self.observed, obs), np.float32)

    def is_own(self, obs: object) -> bool:
        """Return whether this observation or batch has the task's own form, and is not flat yet."""
        if isinstance(self.observed, Dict | Tuple):
            return isinstance(obs, Mapping | tuple)
        array, shape = np.asarray(obs), self.observed.shape or ()
        if isinstance(self.observed, Discrete | MultiDiscrete):
            return array.dtype.kind in "iu"
        return len(shape) != 1 and array.shape in (shape, array.shape[:1] + shape)

    def vectors(self, obs: Any) -> Floats:
        """Flatten one observation into a vector, or a batch of Gymnasium or SB3 into rows."""
        columns = [(part, np.asarray(value)) for part, value in _paired(self.observed, obs)]
        part, value = columns[0]
        if value.ndim <= len(part.shape or ()):
            return self.vector(obs)
        rows = [np.array([spaces.flatten(part, row) for row in value]) for part, value in columns]
        return np.concatenate(rows, axis=1, dtype=np.float32)

    def columns_for(self, other: "AgentSpec") -> Array:
        """Return which of our columns to take for ``other``, which may have its keys in another order."""
        columns = np.arange(self.frames * self.frame_size).reshape(self.frames, -1)
        if self.frames > other.frames == 1 and columns.size == other.frame_size and not other.sensor_shapes:
            return self._stacked_columns(columns, other)
        for picture, known in zip(self.images, other.images, strict=False):
            columns[:, picture.columns] = _laid_out(columns[:, picture.columns], picture, known)
        if self.sensor_shapes and other.sensor_shapes and self.frame_size == other.frame_size:
            # Unity's older models take the vector sensors as one input, wherever the cameras are among them.
            own, known_order = (np.argsort(spec.pixel_max() > 0, kind="stable") for spec in (self, other))
            if len(own) == len(known_order):
                columns.ravel()[known_order] = columns.ravel()[own]
        ours, theirs = self._places(), other._places()
        if {name: len(place) for name, place in ours.items()} == {n: len(p) for n, p in theirs.items()}:
            return columns[:, np.concatenate([ours[name] for name in theirs])].ravel()
        for name in sorted(ours.keys() & theirs.keys() - {""}):
            if ours[name] != theirs[name]:
                raise SceneError(
                    f"The policy knows the observations {_listed(theirs)}, but the task has {_listed(ours)}."
                )
        return columns.ravel()

    def _stacked_columns(self, columns: Array, other: "AgentSpec") -> Array:
        """``other`` has the frames within its own spaces, as behind SB3's ``VecFrameStack``."""
        if self.parts.keys() != other.parts.keys():
            return columns.ravel()
        places, stacks = self._places(), []
        for name, part in other.parts.items():
            frames = columns[:, places[name]].reshape(self.frames, *(self.parts[name].shape or (-1,)))
            stacks.append(stacked_as(frames, part.shape or ()).ravel())
        return np.concatenate(stacks)

    def _places(self) -> dict[str, range]:
        """Return the columns of each member of a ``Dict`` or ``Tuple`` within a frame."""
        sizes = [spaces.flatdim(part) for part in self.parts.values()]
        ends = accumulate(sizes)
        return {name: range(end - size, end) for name, size, end in zip(self.parts, sizes, ends, strict=True)}

    def to_env_observations(self, rows: Floats) -> Any:
        """Turn rows back into a batch in the task's own form."""
        space = self.observed
        each = [spaces.unflatten(space, row) for row in rows]
        batch: Any = create_empty_array(space, len(rows))
        return concatenate(space, each, batch)

    def to_env_actions(self, rows: Array) -> Array:
        """Turn a scene's actions into a new array of the task's, each of which its space contains."""
        acted = self.acted
        rows = rows.reshape(len(rows), *acted.shape or ())
        if not isinstance(acted, Box):
            return np.array(rows + self.action_start, acted.dtype)
        rows = np.rint(rows) if self.whole_actions else rows
        return np.array(np.minimum(np.maximum(rows, acted.low), acted.high), acted.dtype)

    def to_flat_actions(self, batch: Array) -> Array:
        """Turn a batch of the task's actions into a scene's rows."""
        shifted = batch.reshape(len(batch), -1) - self.action_start.ravel()
        return np.asarray(shifted, np.float32).reshape(len(batch), *self.action_space.shape or ())

    def get_state(self) -> State:
        """Return plain values, which JSON takes too."""
        return {
            "observed": _described(self.observed),
            "acted": _described(self.acted),
            "frames": self.frames,
            "sensors": list(map(list, self.sensor_shapes)),
            "engine": self.engine,
            "masked": self.masked,
            "choices": self.choices,
            "idle_branches": self.idle_branches,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        try:
            observed, acted, frames = _space(state["observed"]), _space(state["acted"]), int(state["frames"])
            if frames * spaces.flatdim(observed) > _MOST_INPUTS:
                raise ValueError(f"more than the limit of {_MOST_INPUTS:,} inputs")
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


def _laid_out(columns: Array, picture: Sensor, known: Sensor) -> Array:
    """SB3's policies for pictures have the channels first, wherever the task has them."""
    if picture.channels_last != known.channels_last:
        axes = (0, 3, 1, 2) if picture.channels_last else (0, 2, 3, 1)
        columns = columns.reshape(-1, *picture.shape).transpose(axes)
        picture = picture._replace(shape=columns.shape[1:])
    if (picture.shape, picture.white) != (known.shape, known.white):
        raise SceneError(
            f"The policy knows pictures of {known.shape} values up to {known.white:g}, "
            f"but the task has {picture.shape} up to {picture.white:g}."
        )
    return columns.reshape(len(columns), -1)


def _listed(places: Mapping[str, range]) -> str:
    return ", ".join(f"{name} ({len(place)})" for name, place in places.items())


def _parts(space: Space[Any], name: str = "") -> Iterator[tuple[str, Space[Any]]]:
    if isinstance(space, Dict | Tuple):
        members = space.spaces.items() if isinstance(space, Dict) else enumerate(space.spaces)
        for key, member in members:
            yield from _parts(member, f"{name}.{key}".removeprefix("."))
    else:
        yield name, space


def _paired(space: Space[Any], value: Any) -> Iterator[tuple[Space[Any], object]]:
    if isinstance(space, Dict | Tuple):
        for key in space.spaces if isinstance(space, Dict) else range(len(space)):
            yield from _paired(space[key], value[key])  # type: ignore[index]
    else:
        yield space, value


def _check_observed(space: Space[Any], claim: str) -> None:
    if not isinstance(space, _NUMERIC):
        raise SceneError(f"{claim}. Only a fixed count of numbers works, in a Dict or Tuple if need be.")


def _sensor_of(name: str, space: Space[Any]) -> Sensor:
    if not (isinstance(space, Box) and _is_picture(space)):
        return Sensor(name, (spaces.flatdim(space),), 0)
    white = 255.0 if space.high.max() == 255 else 1.0
    *channels, height, width = space.shape
    if len(space.shape) == 3 and width < channels[0]:
        return Sensor(name, space.shape, 0, is_image=True, channels_last=True, white=white)
    if len(space.shape) > 3 and width <= 4:
        raise SceneError(
            f"{space} is a stack of colour pictures. Use env.frame_stack in place of the wrapper."
        )
    return Sensor(name, (math.prod(channels), height, width), 0, is_image=True, white=white)


def _has_even_bounds(space: Box) -> bool:
    return bool(space.low.min() == space.low.max() and space.high.min() == space.high.max())


def _is_picture(space: Box) -> bool:
    if len(space.shape) < 2:
        return False
    has_pixels = space.dtype == np.uint8 and bool((space.high == 255).all())
    return has_pixels or sorted(space.shape)[-2] >= (64 if len(space.shape) == 2 else 16)


def _flat_actions(space: Space[Any], claim: str) -> Actions:
    if isinstance(space, Discrete):
        return Discrete(int(space.n))
    if isinstance(space, MultiDiscrete):
        return MultiDiscrete(space.nvec.ravel())
    if isinstance(space, MultiBinary):
        return MultiDiscrete([2] * math.prod(space.shape))
    if not isinstance(space, Box):
        raise SceneError(f"{claim}. Only a Box, Discrete, MultiDiscrete or MultiBinary works, as in SB3.")
    if max(np.abs(space.low).max(), np.abs(space.high).max()).item() > np.finfo(np.float32).max.item():
        raise SceneError(f"{claim}. SB3 needs finite bounds: give the Box a low and a high.")
    return Box(space.low.astype(np.float32).ravel(), space.high.astype(np.float32).ravel())


def _described(space: Any) -> State:
    if isinstance(space, Dict):
        return {"Dict": [[key, _described(member)] for key, member in space.spaces.items()]}
    if isinstance(space, Tuple):
        return {"Tuple": list(map(_described, space.spaces))}
    if isinstance(space, Box) and _is_picture(space) and _has_even_bounds(space):
        return {
            "Picture": [space.low.min().item(), space.high.max().item(), str(space.dtype), list(space.shape)]
        }
    if isinstance(space, Box):
        return {"Box": [space.low.tolist(), space.high.tolist(), str(space.dtype)]}
    if isinstance(space, MultiBinary):
        return {"MultiBinary": list(map(int, space.shape))}
    if isinstance(space, Discrete):
        return {"Discrete": [int(space.n), int(space.start)]}
    return {"MultiDiscrete": [space.nvec.tolist(), space.start.tolist(), str(space.dtype)]}


def _space(described: Mapping[str, Any]) -> Space[Any]:
    ((kind, values),) = described.items()
    if kind == "Dict":
        return Dict([(key, _space(member)) for key, member in values])
    if kind == "Tuple":
        return Tuple(map(_space, values))
    if kind == "Picture":
        low, high, dtype, shape = values
        if math.prod(shape) > _MOST_INPUTS:
            raise ValueError(f"more than the limit of {_MOST_INPUTS:,} inputs")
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


def unity_spec(
    sensors: Shapes,
    continuous: int,
    branches: Sequence[int],
    masked: bool,
    engine: Engine | None,
    bound: float = 1,
) -> AgentSpec:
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
    low = np.array([*acted.low, *(0 for _ in branches)], np.float32)
    high = np.array([*acted.high, *(count - 1 for count in branches)], np.float32)
    return AgentSpec(
        observed, Box(low, high), sensor_shapes=sensors, masked=True, engine=engine, choices=branches
    )
