"""These are the types and building blocks of every option."""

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

# MERGED: This module treats nested options as dotted keys, and validates them against a schema.

Tree = dict[str, Any]
"""This is plain data by name, as YAML, JSON or a checkpoint holds it."""
S = TypeVar("S", bound=BaseModel)


def flatten(tree: Mapping[str, object], prefix: str = "") -> Tree:
    flat: Tree = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def leaves(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    """Yield what ``flatten`` does, and also the items of lists by their index."""
    if not isinstance(value, dict | list):
        yield key, value
        return
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(item, f"{key}.{name}".removeprefix("."))


def mapped(tree: Tree, change: Callable[[str, object], object]) -> Tree:
    """Return a copy in which ``change`` has had each of the ``leaves``."""

    def copied(value: object, key: str) -> object:
        if isinstance(value, dict):
            return {name: copied(item, f"{key}.{name}") for name, item in value.items()}
        if isinstance(value, list):
            return [copied(item, f"{key}.{index}") for index, item in enumerate(value)]
        return change(key, value)

    return {name: copied(value, str(name)) for name, value in tree.items()}


def merged(tree: Tree, changes: Mapping[str, object]) -> Tree:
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


def within(key: str, sections: tuple[str, ...]) -> bool:
    """Return whether a dotted key is one of ``sections`` or lies below one."""
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def fields(schema: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from fields(field.annotation, f"{prefix}{name}.")
        else:
            yield f"{prefix}{field.alias or name}", field


def defaults(schema: type[BaseModel]) -> Tree:
    """Return the schema's defaults, but for the algorithm's, which its own file holds."""
    return merged({}, {key: field.default for key, field in fields(schema) if not within(key, ("algo",))})


def _keys_and_optional_sections(schema: type[BaseModel], prefix: str = "") -> tuple[list[str], list[str]]:
    keys, sections = [], []
    for key, field in fields(schema, prefix):
        keys.append(key)
        match get_args(field.annotation):
            case (type() as section, types.NoneType) if issubclass(section, BaseModel):
                inner_keys, inner_sections = _keys_and_optional_sections(section, f"{key}.")
                keys += inner_keys
                sections += [key, *inner_sections]
    return keys, sections


def validate(schema: type[S], values: Tree, prefix: str = "") -> S:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        known, sections = _keys_and_optional_sections(schema)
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


# MERGED: A role says what an option means beyond its value. The schema gives each option its roles.


class Role(enum.Flag):
    BUDGET = enum.auto()
    """It says when the run ends."""
    LOGGING = enum.auto()
    """It bears neither on what is learnt nor on any result."""
    EVALUATION = enum.auto()
    """It sets up the evaluations during training."""
    COMPUTE = enum.auto()
    """It changes the speed, and at most the rounding."""
    CONNECTION = enum.auto()
    """It says how a player is reached."""
    SETUP = enum.auto()
    """It may change at a resume, although it bears on the result."""
    LABEL = enum.auto()
    """It tells runs of the same settings apart."""
    NETWORK = enum.auto()
    """Saved weights fit no other value of it."""
    ENV = enum.auto()
    """It is part of what the task is."""
    SOLVE_RULE = enum.auto()
    """It is part of the solve rule."""
    PLAYER = enum.auto()
    """It needs a Unity player."""
    TRAINING_ONLY = enum.auto()
    """It is an option of the env that has no effect when a policy plays."""
    SCALED = enum.auto()
    """If it is null, it follows the task."""
    NULLABLE = enum.auto()
    """It is an argument of the algorithm that takes null."""
    CODE = enum.auto()
    """It names the user's code."""
    ARGUMENTS = enum.auto()
    """It holds arguments of the user's code, which may be secrets."""
    TEXT = enum.auto()
    """Its value stays as it was typed, even if it looks like a number."""
    PATH = enum.auto()
    """It is a path on the user's machine."""

    INCIDENTAL = LOGGING | EVALUATION | COMPUTE | CONNECTION | LABEL
    """Runs that differ only in these form one group of a comparison."""
    RESUMABLE = BUDGET | LOGGING | EVALUATION | COMPUTE | CONNECTION | SETUP
    """These may change when a run is resumed."""


@cache
def keys_of(schema: type[BaseModel], roles: Role) -> tuple[str, ...]:
    """Return the dotted keys of the options and sections that have any of these roles."""
    return tuple(key for key, item in iter_metadata(schema) if isinstance(item, Role) and item & roles)


def iter_metadata(schema: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield the roles and needs of each option and section with its dotted key, a section's first."""
    for name, field in schema.model_fields.items():
        key = f"{prefix}{field.alias or name}"
        yield from ((key, item) for item in field.metadata)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from iter_metadata(field.annotation, f"{key}.")


# MERGED: These are the types and building blocks of every option.


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("should be a range [low,high]")
    return bounds


def _checkpoint_name(name: str) -> str:
    if not re.fullmatch(r"best|last|step-\d{1,12}", name):
        raise ValueError("should be best, last, or a kept checkpoint such as step-000000010240")
    return name


Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_flag)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Range = Annotated[tuple[Number, Number], AfterValidator(_ordered)]
PositiveRange = Annotated[tuple[Positive, Positive], AfterValidator(_ordered)]
FLOAT32 = Field(le=1e38)  # Torch refuses a larger bound.
Whole = Annotated[int, BeforeValidator(_no_flag)]
Count = Annotated[Whole, Field(ge=1)]
Natural = Annotated[Whole, Field(ge=0)]
Size = Annotated[Count, Field(lt=2**31)]
Arch = Annotated[list[Count], Field(max_length=100)]
Seed = Annotated[Natural, Field(lt=2**31)]
Text = Annotated[str, Field(min_length=1)]
Which = Annotated[str, AfterValidator(_checkpoint_name)]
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
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )


class Code(Section):
    """This is a class or function of the user's, by its dotted name, with its arguments beside it."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    target: Text = Field(alias="_target_")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _name_alone(cls, value: object) -> object:
        if isinstance(value, dict) and "_target_" not in value:
            raise ValueError("each needs a _target_, as in {_target_: my_module.MyClass}")
        return {"_target_": value} if isinstance(value, str) else value

    @property
    def arguments(self) -> Tree:
        return self.model_extra or {}
