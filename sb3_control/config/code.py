"""Import the code that a config names, and check that the user trusts it.

Arguments of the user's code may come from ``${oc.env:NAME}``. A config holds the reference and never its
value: the variable is looked up when the code is called.
"""

import contextlib
import functools
import inspect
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
from .fields import Code, Role, Tree, flatten, is_under, iter_leaves, map_leaves
from .overrides import escape, escape_all
from .schema import CLASS_BASES, Config, has_role, option_keys, to_dict

MIN_SECRET_LENGTH = 4
"""Minimum length of a secret that is searched for. A shorter one may occur in any text by chance."""
_ALGORITHM_KEY = re.compile(r"(behaviors\..+\.)?algo\._target_")
_LIBRARY_ALGORITHM = (
    r"(stable_baselines3|sb3_contrib|sb3_control\.agents(\.mlagents|\.poca)?)\.[A-Z][A-Za-z0-9]*"
)
_LIBRARY_CLASS = r"(torch\.(nn|optim)|stable_baselines3|sb3_contrib)(\.[a-z0-9_]+)*\.[A-Z]\w*"
_VARIABLE = re.compile(r"""\$\{oc\.env:\s*['"]?(\w+)""")


def is_reference(value: object) -> bool:
    """Return whether ``value`` is a string that contains ``${oc.env:NAME}``."""
    return isinstance(value, str) and bool(_VARIABLE.search(value))


def find_variables(values: object) -> dict[str, str]:
    """Return the environment variables that ``values`` refer to and that are set, longest value first."""
    names = {name for _, value in iter_leaves(values) for name in _VARIABLE.findall(str(value))}
    defined = sorted(filter(os.environ.get, names), key=lambda name: (-len(os.environ[name]), name))
    return {name: os.environ[name] for name in defined}


def restore_references(resolved: Tree, raw: Tree) -> Tree:
    """Return ``resolved`` with the values of environment variables in arguments turned back into references.

    :param raw: the same config before interpolation
    """
    # An argument may also get a variable's value through another option.
    indirect = {name: text for name, text in find_variables(raw).items() if len(text) >= MIN_SECRET_LENGTH}

    def restore(value: Any, text: object, key: str) -> Any:
        if isinstance(text, dict):
            return {name: restore(value[name], item, f"{key}{name}.") for name, item in text.items()}
        if isinstance(text, list):
            return [restore(*pair, key) for pair in zip(value, text, strict=True)]
        if key.endswith("._target_.") or not has_role(key, Role.ARGUMENTS) or "${" not in str(text):
            return value
        if find_variables(text) and not isinstance(value, str):
            return text
        variables = indirect | find_variables(text)
        return map_leaves({key: value}, lambda _, item: _insert_references(item, variables))[key]

    return dict(restore(resolved, raw, ""))


def _insert_references(value: object, variables: dict[str, str]) -> object:
    """Replace each variable's value within a string by its reference, and escape the rest."""
    if not (variables and isinstance(value, str)) or is_reference(value):
        return value
    references = {text: f"${{oc.env:{name}}}" for name, text in variables.items()}
    pieces = re.split(f"({'|'.join(map(re.escape, references))})", value)
    return "".join(references.get(piece) or escape(piece) for piece in pieces) if len(pieces) > 1 else value


def expand_vars(arguments: Tree) -> Tree:
    """Return the arguments with each reference replaced by the variable's value."""

    def resolve(key: str, value: object) -> object:
        if not is_reference(value):
            return value
        try:
            resolved: Any = OmegaConf.to_container(OmegaConf.create([value]), resolve=True)
        except OmegaConfBaseException:
            names = " and ".join(_VARIABLE.findall(str(value)))
            raise UserError(f"The argument {key} needs the environment variable {names}.") from None
        return resolved[0]

    return map_leaves(arguments, resolve)


def find_code(values: Tree) -> dict[str, str]:
    """Return the options that name code to import, with the names. SB3's algorithms and ours do not count.

    An argument that reads an environment variable counts too, since it could pass a secret to the env.
    """
    named: dict[str, str] = {}
    for key, value in flatten(values).items():
        if _ALGORITHM_KEY.fullmatch(key) and re.fullmatch(_LIBRARY_ALGORITHM, str(value)):
            continue
        if re.sub(r"^behaviors\.[^.]+\.", "", key) in CLASS_BASES and "." in str(value):
            # A class of a library is harmless, since it must have the argument's base class.
            named |= {} if re.fullmatch(_LIBRARY_CLASS, str(value)) else {key: str(value)}
        elif key.endswith("._target_") or (key == "env.id" and ":" in str(value)):
            named[key] = str(value)
        elif key in option_keys(Role.CODE) and value:
            listed = value if isinstance(value, list) else [value]
            named[key] = ", ".join(str(c.get("_target_") if isinstance(c, dict) else c) for c in listed)
        elif is_under(key, ("env.kwargs", "env.arguments")) and is_reference(str(value)):
            named[key] = str(value)
    return named


def find_runnable(config: Config) -> dict[str, str]:
    """Return the options that make training run something: the user's code, and the player."""
    player = {"env.executable": config.env.executable} if config.env.executable else {}
    return find_code(to_dict(config)) | player


def check_saved_code(config: Config, requested: Tree, trust: bool) -> None:
    """Refuse a saved run's code and player, unless they are trusted or ``requested`` names the same ones."""
    saved = flatten(to_dict(config))
    untrusted = {key: name for key, name in find_runnable(config).items() if requested.get(key) != saved[key]}
    refuse_untrusted({} if trust else untrusted)


def refuse_untrusted(named: dict[str, str]) -> None:
    """Raise a ``UserError`` that lists these options and their code, if there are any."""
    if named:
        listed = "; ".join(f"{key}={name}" for key, name in named.items())
        raise UserError(f"The run names code: {listed}. If you trust that code, add trust=true.")


def check_trust(config: Config, trust: bool) -> None:
    """Refuse a config that names code, unless ``trust`` is set."""
    refuse_untrusted({} if trust else find_code(to_dict(config)))


def import_class(target: str, option: str) -> type:
    """Import a class by its dotted name. ``option`` is the key that an error message cites."""
    with _importing(target, option):
        return get_class(target)


def import_argument(key: str, target: str) -> type:
    """Import the class that one of ``CLASS_BASES`` names."""
    cls, base = import_class(target, key), get_class(CLASS_BASES[key])
    if not issubclass(cls, base):
        raise UserError(f"{key} names {target}, which is no subclass of {base.__name__}.")
    return cls


def make_arguments(arguments: Tree, option: str) -> Tree:
    """Return the arguments with their variables looked up, and each ``_target_`` among them instantiated."""
    try:
        return dict(instantiate(escape_all(expand_vars(arguments)), _convert_="all"))
    except InstantiationException as error:
        reason = " ".join(str(error).split()).partition(" full_key:")[0]
        raise UserError(f"Cannot make the arguments of {option}: {reason}") from error


def load_factory(code: Code, option: str) -> functools.partial[object]:
    """Import what ``code`` names and bind its arguments. Each call of the result creates a new object."""
    with _importing(code.target, option):
        target: Callable[..., object] = get_method(code.target)
    arguments = make_arguments(code.arguments, f"{code.target} in {option}")
    arguments.pop("_partial_", None)
    return functools.partial(target, **arguments)


@contextlib.contextmanager
def _importing(target: str, option: str) -> Iterator[None]:
    """Turn a failed import of ``target`` into a ``UserError``."""
    if target.startswith("sb3_contrib."):
        terminal.require_extra("contrib", target)
    hydra_log = logging.getLogger("hydra.utils")  # It would log the same error over several lines.
    was_disabled, hydra_log.disabled = hydra_log.disabled, True
    try:
        yield
    except (ImportError, ValueError) as error:
        raise UserError(
            f"Cannot import {target}, which {option} names: {_explain_import(error, target)}"
        ) from error
    finally:
        hydra_log.disabled = was_disabled


def _explain_import(error: BaseException, target: str) -> str:
    """Say why an import failed, and suggest a name if the module lacks this one."""
    cause, (module, _, name) = error.__cause__ or error, target.rpartition(".")
    if module in sys.modules and not hasattr(sys.modules[module], name):
        return f"{module} has no {name}.{suggest(name, dir(sys.modules[module]))}"
    return " ".join(str(cause).split()).rstrip(".") + "."


@functools.cache
def get_parameters(owner: type) -> set[str]:
    """Return the parameter names of a constructor, including those that it forwards with ``**kwargs``."""
    names: set[str] = set()
    for ancestor in (ancestor for ancestor in owner.__mro__ if "__init__" in ancestor.__dict__):
        parameters = inspect.signature(ancestor.__dict__["__init__"]).parameters
        names |= set(parameters)
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return names
