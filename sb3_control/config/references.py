"""Arguments of the user's code may come from ``${oc.env:NAME}``.

A config holds the reference and never its value. The variable is looked up when the code is called.
"""

import os
import re
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..errors import UserError
from .overrides import literal
from .roles import Role
from .schema import has_role
from .tree import Tree, leaves, mapped

TELLING_LENGTH = 4
"""A shorter value may turn up in any text by chance."""
_VARIABLE = re.compile(r"""\$\{oc\.env:\s*['"]?(\w+)""")


def is_reference(value: object) -> bool:
    return isinstance(value, str) and bool(_VARIABLE.search(value))


def variables_in(values: object) -> dict[str, str]:
    """Return those that ``values`` refer to and that are set, the longest value first."""
    names = {name for _, value in leaves(values) for name in _VARIABLE.findall(str(value))}
    known = sorted(filter(os.environ.get, names), key=lambda name: (-len(os.environ[name]), name))
    return {name: os.environ[name] for name in known}


def with_references(resolved: Tree, written: Tree) -> Tree:
    """Return ``resolved``, with a reference in the place of each variable's value.

    ``written`` is unresolved.
    """
    # An argument may also get a variable's value by way of another option.
    anywhere = {name: text for name, text in variables_in(written).items() if len(text) >= TELLING_LENGTH}

    def restored(value: Any, text: object, key: str) -> Any:
        if isinstance(text, dict):
            return {name: restored(value[name], item, f"{key}{name}.") for name, item in text.items()}
        if isinstance(text, list):
            return [restored(*pair, key) for pair in zip(value, text, strict=True)]
        if key.endswith("._target_.") or not has_role(key, Role.ARGUMENTS) or "${" not in str(text):
            return value
        if variables_in(text) and not isinstance(value, str):
            return text
        variables = anywhere | variables_in(text)
        return mapped({key: value}, lambda _, item: _referring(item, variables))[key]

    return dict(restored(resolved, written, ""))


def _referring(value: object, variables: dict[str, str]) -> object:
    if not (variables and isinstance(value, str)) or is_reference(value):
        return value
    references = {text: f"${{oc.env:{name}}}" for name, text in variables.items()}
    pieces = re.split(f"({'|'.join(map(re.escape, references))})", value)
    return "".join(references.get(piece) or literal(piece) for piece in pieces) if len(pieces) > 1 else value


def looked_up(arguments: Tree) -> Tree:
    """Return the arguments with the value of each reference."""

    def value_of(key: str, value: object) -> object:
        if not is_reference(value):
            return value
        try:
            resolved: Any = OmegaConf.to_container(OmegaConf.create([value]), resolve=True)
        except OmegaConfBaseException:
            names = " and ".join(_VARIABLE.findall(str(value)))
            raise UserError(f"The argument {key} needs the environment variable {names}.") from None
        return resolved[0]

    return mapped(arguments, value_of)
