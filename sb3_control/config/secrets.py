"""Keeps secrets and the user's paths out of whatever may leave the machine.

Where an argument of the user's code comes from ``${oc.env:NAME}``, a config holds that reference, and the
variable is looked up when the code is called.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..errors import UserError
from .overrides import literal
from .tree import Tree, leaves, mapped, within

ARGUMENTS = ("env.kwargs", "env.wrappers", "env.side_channels", "net.extractor", "callbacks")
"""The sections that hold arguments of the user's code."""
HIDDEN = "***"
_VARIABLE = re.compile(r"""\$\{oc\.env:\s*['"]?(\w+)""")
_SECRET_NAME = re.compile(
    r"(?i)pass(word|wd|phrase)|secret|credential|"
    r"(token|auth|authorization|cookie|pwd|(api|access|private|licen[cs]e|auth)[_-]?key)$"
)
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s@]+(?=@)|(?i:(?<=token=)|(?<=key=)|(?<=password=))[^&\s]+(?=&|$)")
_ANY_HOME = r"(?:/home|/Users|[A-Za-z]:[\\/]+Users)[\\/]+[^\\/\s'\"]+"
_FOLDERS = re.compile(r"""(?<![\w.:/~\\])(?:~|[A-Za-z]:)?(?:[/\\][^/\\\s'"]+)+[/\\](?=[^/\\\s])""")
_PATH_OPTIONS = ("env.executable", "init_from", "resume")


def is_reference(value: object) -> bool:
    return isinstance(value, str) and bool(_VARIABLE.search(value))


def with_references(resolved: Tree, written: Tree) -> Tree:
    """``resolved``, with a reference in the place of each variable's value. ``written`` is unresolved."""
    variables = _variables(written)
    interpolations = {key: value for key, value in leaves(written) if "${" in str(value)}

    def restored(key: str, value: object) -> object:
        if key.endswith("._target_") or not (within(key, ARGUMENTS) and within(key, tuple(interpolations))):
            return value
        if not isinstance(value, str):
            return interpolations[key] if is_reference(interpolations.get(key)) else value
        names = {text: name for name, text in variables.items()}
        pieces = re.split(f"({'|'.join(map(re.escape, names))})", value)
        if len(pieces) == 1:
            return value
        return "".join(
            f"${{oc.env:{names[piece]}}}" if piece in names else literal(piece) for piece in pieces
        )

    return mapped(resolved, restored) if variables else resolved


def _variables(values: Tree) -> dict[str, str]:
    """Those that ``values`` refer to and that are set, the longest value first."""
    names = {name for _, value in leaves(values) for name in _VARIABLE.findall(str(value))}
    known = sorted(filter(os.environ.get, names), key=lambda name: (-len(os.environ[name]), name))
    return {name: os.environ[name] for name in known}


def looked_up(arguments: Tree) -> Tree:
    """With the value of each reference."""

    def value_of(key: str, value: object) -> object:
        try:
            return OmegaConf.to_object(OmegaConf.create([value]))[0] if is_reference(value) else value  # type: ignore[index]
        except OmegaConfBaseException:
            names = " and ".join(_VARIABLE.findall(str(value)))
            raise UserError(f"The argument {key} needs the environment variable {names}.") from None

    return mapped(arguments, value_of)


def fingerprints(values: Tree) -> dict[str, str]:
    """For the task's arguments that are references, but no secrets: a few bits that tell values apart."""
    return {
        key: hashlib.sha256(repr(_variables({key: value})).encode()).hexdigest()[:4]
        for key, value in leaves(values)
        if within(key, ("env.kwargs",)) and is_reference(value) and not is_secret(key)
    }


def is_secret(key: str) -> bool:
    """Whether an option is named like a secret, or lies below one that is."""
    return any(map(_SECRET_NAME.search, key.split(".")))


def _is_literal_secret(key: str, value: object) -> bool:
    return is_secret(key) and not (value is None or isinstance(value, bool) or is_reference(value))


def _secrets(values: Tree) -> Iterator[str]:
    for key, value in leaves(values):
        if _is_literal_secret(key, value):
            yield str(value)
        elif isinstance(value, str) and "://" in value and not is_reference(value):
            yield from _URL_PASSWORD.findall(value)
    arguments = {key: value for key, value in leaves(values) if within(key, ARGUMENTS)}
    yield from _variables(arguments).values()


def secrets_of(values: Tree) -> list[str]:
    """The longest first. A very short one would match any text."""
    return sorted({secret for secret in _secrets(values) if len(secret) >= 4}, key=len, reverse=True)


def without_secrets(text: str, values: Tree) -> str:
    for secret in secrets_of(values):
        text = text.replace(secret, HIDDEN)
    return text


def without_home(text: str) -> str:
    home = rf"{re.escape(str(Path.home()))}(?![\w.-])|" if Path.home().name else ""
    return re.sub(rf"(?<![\w.~])(?:{home}{_ANY_HOME})", "~", text)


def shareable_text(text: str, values: Tree) -> str:
    """A message about the run with this config, in which each absolute path has become a file's name."""
    return _FOLDERS.sub("", without_home(without_secrets(text, values)))


def shareable(values: Tree) -> Tree:
    """A config for other eyes. A secret becomes a reference to a variable of its name."""

    def shown(key: str, value: object) -> object:
        if _is_literal_secret(key, value):
            name = re.sub(r"\W", "_", key.rpartition(".")[2]).upper()
            return f"${{oc.env:{name}}}"
        if not isinstance(value, str):
            return value
        if key in _PATH_OPTIONS:
            return without_home(value) if without_home(value) == "~" else PureWindowsPath(value).name or value
        if "://" in value and not is_reference(value):
            value = _URL_PASSWORD.sub(HIDDEN, value)
        return without_home(without_secrets(value, values) if key == "note" else value)

    return mapped(values, shown)


def shareable_summary(summary: Tree, values: Tree) -> Tree:
    return mapped(
        summary, lambda _, value: shareable_text(value, values) if isinstance(value, str) else value
    )
