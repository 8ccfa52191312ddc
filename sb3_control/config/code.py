"""This module finds the code that a config names, and makes objects of it."""

import contextlib
import functools
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_class, get_method, instantiate
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..errors import UserError, suggest
from ..utils import terminal
from .fields import Code, Role, Tree, flatten, leaves, mapped, within
from .overrides import literal, literally
from .schema import Config, has_role, option_keys, plain

# MERGED: Arguments of the user's code may come from ``${oc.env:NAME}``.
# MERGED:
# MERGED: A config holds the reference and never its value. The variable is looked up when the code is ca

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


# MERGED: This module finds the code that a config names, and makes objects of it.

_LIBRARY_ALGORITHM = r"(stable_baselines3|sb3_contrib|sb3_control\.agents(\.mlagents)?)\.[A-Z][A-Za-z0-9]*"


def named_code(values: Tree) -> dict[str, str]:
    """Return the options of a config that name code to import, with the names. SB3's algorithms do not count.

    An argument that reads an environment variable counts too, since it could hand a secret to the task.
    """
    named = {}
    for key, value in flatten(values).items():
        if re.fullmatch(r"(behaviors\..+\.)?algo\._target_", key) and re.fullmatch(
            _LIBRARY_ALGORITHM, str(value)
        ):
            continue
        if key.endswith("._target_") or (key == "env.id" and ":" in str(value)):
            named[key] = str(value)
        elif key in option_keys(Role.CODE) and value:
            listed = value if isinstance(value, list) else [value]
            named[key] = ", ".join(str(c.get("_target_") if isinstance(c, dict) else c) for c in listed)
        elif within(key, ("env.kwargs", "env.arguments")) and is_reference(str(value)):
            named[key] = str(value)
    return named


def needing_trust(config: Config) -> dict[str, str]:
    """Return what training with this config would run: its code, and its player."""
    player = {"env.executable": config.env.executable} if config.env.executable else {}
    return named_code(plain(config)) | player


def check_named_again(config: Config, asked: Tree, trust: bool) -> None:
    """Refuse what a saved run would have us run, unless the options that were ``asked`` for are the same."""
    saved = flatten(plain(config))
    unasked = {key: name for key, name in needing_trust(config).items() if asked.get(key) != saved[key]}
    refuse_untrusted({} if trust else unasked)


def refuse_untrusted(named: dict[str, str]) -> None:
    if named:
        listed = "; ".join(f"{key}={name}" for key, name in named.items())
        raise UserError(f"The run names code: {listed}. If you trust that code, add trust=true.")


def check_trust(config: Config, trust: bool) -> None:
    refuse_untrusted({} if trust else named_code(plain(config)))


def class_named(target: str, option: str) -> type:
    with _importing(target, option):
        return get_class(target)


def bound(code: Code, option: str) -> functools.partial[object]:
    """Return what ``code`` names, with its arguments: calling the result makes a new object."""
    with _importing(code.target, option):
        target: Callable[..., object] = get_method(code.target)
    try:
        arguments = (
            instantiate(literally(looked_up(code.arguments)), _convert_="all") if code.arguments else {}
        )
    except InstantiationException as error:
        reason = " ".join(str(error).split()).partition(" full_key:")[0]
        raise UserError(f"Cannot make the arguments of {code.target} in {option}: {reason}") from error
    arguments.pop("_partial_", None)
    return functools.partial(target, **arguments)


@contextlib.contextmanager
def _importing(target: str, option: str) -> Iterator[None]:
    if target.startswith("sb3_contrib."):
        terminal.require_extra("contrib", target)
    hydra_log = logging.getLogger("hydra.utils")  # It would say the same in several lines.
    before, hydra_log.disabled = hydra_log.disabled, True
    try:
        yield
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot import {target}, which {option} names: {_reason(error, target)}") from error
    finally:
        hydra_log.disabled = before


def _reason(error: BaseException, target: str) -> str:
    cause, (module, _, name) = error.__cause__ or error, target.rpartition(".")
    if module in sys.modules and not hasattr(sys.modules[module], name):
        return f"{module} has no {name}.{suggest(name, dir(sys.modules[module]))}"
    return " ".join(str(cause).split()).rstrip(".") + "."
