"""Building blocks of options: value types, roles, access by dotted keys, and validation."""

import copy
import enum
import re
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from ..errors import UserError, suggest

Tree = dict[str, Any]
"""Nested plain data, as stored in YAML, JSON or a checkpoint."""
S = TypeVar("S", bound=BaseModel)


def flatten(tree: Mapping[str, object], prefix: str = "") -> Tree:
    """Return nested dicts as one dict with dotted keys. Empty dicts are dropped."""
    flat: Tree = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def iter_leaves(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    """Yield each scalar with its dotted key. Unlike ``flatten``, descend into lists, by index."""
    if not isinstance(value, dict | list):
        yield key, value
        return
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from iter_leaves(item, f"{key}.{name}".removeprefix("."))


def map_leaves(tree: Tree, function: Callable[[str, object], object]) -> Tree:
    """Return a copy of ``tree`` with ``function(key, value)`` in place of each leaf."""

    def visit(value: object, key: str) -> object:
        if isinstance(value, dict):
            return {name: visit(item, f"{key}.{name}") for name, item in value.items()}
        if isinstance(value, list):
            return [visit(item, f"{key}.{index}") for index, item in enumerate(value)]
        return function(key, value)

    return {name: visit(value, str(name)) for name, value in tree.items()}


def merge(tree: Tree, changes: Mapping[str, object]) -> Tree:
    """Return a copy of ``tree`` with values set at dotted keys."""
    result = copy.deepcopy(tree)
    for key, value in changes.items():
        *parents, leaf = key.split(".")
        node = result
        for parent in parents:
            if not isinstance(node.get(parent), dict):
                node[parent] = {}
            node = node[parent]
        node[leaf] = value
    return result


def is_under(key: str, sections: tuple[str, ...]) -> bool:
    """Return whether a dotted key is one of ``sections`` or lies below one."""
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def fields(schema: type[BaseModel], prefix: str = "", section: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield each option of a schema with its dotted key, descending into sections.

    :param section: description of the enclosing section, which fills ``{section}`` in those of its options
    """
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from fields(field.annotation, f"{prefix}{name}.", field.description or "")
        else:
            if section and field.description:
                field = copy.copy(field)
                field.description = str(field.description).replace("{section}", section.rstrip("."))
            yield f"{prefix}{field.alias or name}", field


def defaults(schema: type[BaseModel]) -> Tree:
    """Return the schema's defaults, except those of ``algo``, which are in the algorithm's own file."""
    return merge({}, {key: field.default for key, field in fields(schema) if not is_under(key, ("algo",))})


def _list_keys(schema: type[BaseModel], prefix: str = "") -> tuple[list[str], list[str]]:
    """Return all dotted keys, including those within optional sections, and the keys of those sections."""
    keys, sections = [], []
    for key, field in fields(schema, prefix):
        keys.append(key)
        match get_args(field.annotation):
            case (type() as section, types.NoneType) if issubclass(section, BaseModel):
                inner_keys, inner_sections = _list_keys(section, f"{key}.")
                keys += inner_keys
                sections += [key, *inner_sections]
    return keys, sections


def validate(schema: type[S], values: Tree, prefix: str = "") -> S:
    """Validate ``values`` against a schema, or raise a ``UserError`` with one line per problem.

    :param prefix: put before the keys in messages
    """
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        known, sections = _list_keys(schema)
        problems: dict[str, list[str]] = {}
        for problem in error.errors():
            path = [str(part) for part in problem["loc"]]
            # Pydantic appends a list's index or a union's member to the key.
            keys = [".".join(path[:end]) for end in range(1, len(path) + 1)]
            key = next((key for key in keys if key in known and key not in sections), ".".join(path))
            if problem["type"] == "extra_forbidden" and key not in known:
                problems[f"There is no option {prefix}{key}.{suggest(key, known)}"] = []
            elif problem["type"] == "missing" and keys[-1] == key:
                problems[f"{key} is missing."] = []
            else:
                value = flatten(values).get(key, problem["input"])
                reason = problem["msg"].removeprefix("Input ").removeprefix("Value error, ")
                problems.setdefault(f"{prefix}{key}={value!r:.80}", []).append(reason)
        lines = [
            f"{head}: {'; or '.join(dict.fromkeys(why))}." if why else head for head, why in problems.items()
        ]
        raise UserError("\n".join(lines)) from None


class Role(enum.Flag):
    """What an option means beyond its value. The schema gives each option its roles."""

    BUDGET = enum.auto()
    """Determines when the run ends."""
    LOGGING = enum.auto()
    """Affects neither learning nor any result."""
    EVALUATION = enum.auto()
    """Configures evaluation during training."""
    COMPUTE = enum.auto()
    """Affects the speed, and at most the rounding of results."""
    CONNECTION = enum.auto()
    """Determines how a player is reached."""
    SETUP = enum.auto()
    """May change on resuming, although it affects the result."""
    LABEL = enum.auto()
    """Distinguishes runs with the same settings."""
    NETWORK = enum.auto()
    """Saved weights fit only the value that they were trained with."""
    ENV = enum.auto()
    """Part of the env's definition."""
    SOLVE_RULE = enum.auto()
    """Part of the solve rule."""
    PLAYER = enum.auto()
    """Requires a Unity player."""
    TRAINING_ONLY = enum.auto()
    """An env option that has no effect in evaluation."""
    DERIVED = enum.auto()
    """If null, derived from the env."""
    NULLABLE = enum.auto()
    """An argument of the algorithm that accepts null."""
    CODE = enum.auto()
    """Names the user's code."""
    ARGUMENTS = enum.auto()
    """Holds arguments of the user's code, which may be secrets."""
    TEXT = enum.auto()
    """Stays a string as typed, even if it looks like a number."""
    PATH = enum.auto()
    """A path on the user's machine."""

    INCIDENTAL = LOGGING | EVALUATION | COMPUTE | CONNECTION | LABEL
    """Runs that differ only in these roles form one group in a comparison."""
    RESUMABLE = BUDGET | LOGGING | EVALUATION | COMPUTE | CONNECTION | SETUP
    """Roles of the options that may change when a run is resumed."""


@cache
def get_keys(schema: type[BaseModel], roles: Role) -> tuple[str, ...]:
    """Return the dotted keys of the options and sections that have any of these roles."""
    return tuple(key for key, item in iter_metadata(schema) if isinstance(item, Role) and item & roles)


def iter_metadata(schema: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield the roles and needs of each option and section with its dotted key, a section's first."""
    for name, field in schema.model_fields.items():
        key = f"{prefix}{field.alias or name}"
        yield from ((key, item) for item in field.metadata)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from iter_metadata(field.annotation, f"{key}.")


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _check_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("should be a range [low,high]")
    return bounds


def _check_checkpoint(name: str) -> str:
    if not re.fullmatch(r"best|last|step-\d{1,12}", name):
        raise ValueError("should be best, last, or a kept checkpoint such as step-000000010240")
    return name


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_refuse_bool)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Range = Annotated[tuple[Number, Number], AfterValidator(_check_range)]
PositiveRange = Annotated[tuple[Positive, Positive], AfterValidator(_check_range)]
FLOAT32 = Field(le=1e38)  # Torch refuses to clip to a larger bound.
Whole = Annotated[int, BeforeValidator(_refuse_bool)]
Count = Annotated[Whole, Field(ge=1)]
Natural = Annotated[Whole, Field(ge=0)]
Size = Annotated[Count, Field(lt=2**31)]
Arch = Annotated[list[Count], Field(max_length=100)]
Seed = Annotated[Natural, Field(lt=2**31)]
Text = Annotated[str, Field(min_length=1)]
CheckpointName = Annotated[str, AfterValidator(_check_checkpoint)]
ImageEncoder = Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"]
Activation = Literal["relu", "leaky_relu", "tanh", "elu", "gelu", "silu"]


@dataclass(frozen=True)
class Needs:
    """A setting without which an option has no effect. Giving the option is then refused.

    :param setting: completes the message "... has no effect without"
    :param is_met: takes the ``Config``
    """

    setting: str
    is_met: Callable[[Any], object]


def option(default: object, *metadata: Role | Needs, **limits: Any) -> Any:
    """Declare an option with its roles and needs. The docstring beneath it is its description."""
    field = Field(default, **limits)
    field.metadata += metadata
    return field


class Section(BaseModel):
    """Immutable group of options that rejects unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )


class Code(Section):
    """A user's class or function, given by its dotted name, with its arguments as extra keys."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    target: Text = Field(alias="_target_")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_name(cls, value: object) -> object:
        if isinstance(value, dict) and "_target_" not in value:
            raise ValueError("each needs a _target_, as in {_target_: my_module.MyClass}")
        return {"_target_": value} if isinstance(value, str) else value

    @property
    def arguments(self) -> Tree:
        return self.model_extra or {}
