"""This module treats nested options as dotted keys, and validates them against a schema."""

import copy
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from ..errors import UserError, suggest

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
