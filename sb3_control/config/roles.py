"""A role says what an option means beyond its value. The schema gives each option its roles."""

import enum
from collections.abc import Iterator
from functools import cache

from pydantic import BaseModel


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
    TASK = enum.auto()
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
    return tuple(key for key, own in _roles(schema, "") if own & roles)


def _roles(schema: type[BaseModel], prefix: str) -> Iterator[tuple[str, Role]]:
    for name, field in schema.model_fields.items():
        key = f"{prefix}{field.alias or name}"
        yield from ((key, role) for role in field.metadata if isinstance(role, Role))
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _roles(field.annotation, f"{key}.")
