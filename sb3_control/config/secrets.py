"""Keep secrets and the user's paths out of anything that may leave the machine."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path, PureWindowsPath

from .code import MIN_SECRET_LENGTH, find_variables, is_reference
from .fields import Role, Tree, is_under, iter_leaves, map_leaves
from .schema import has_role

HIDDEN = "***"
_SECRET_NAME = re.compile(
    r"(?i)pass(word|wd|phrase)|secret|credential|"
    r"(token|auth|authorization|cookie|pwd|(api|access|private|licen[cs]e|auth)[_-]?key)$"
)
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s@]+(?=@)|(?i:(?<=token=)|(?<=key=)|(?<=password=))[^&\s]+(?=&|$)")
_ASSIGNMENT = re.compile(r"(?<![\w.-])([\w.-]+)(?=[=: ](.+))", re.DOTALL)
_ANY_HOME = r"(?:/home|/Users|[A-Za-z]:[\\/]+Users)[\\/]+[^\\/\s'\"]+"
_FOLDERS = re.compile(r"""(?<![\w.:/~\\])(?:~|[A-Za-z]:)?(?:[/\\][^/\\\s'"]+)+[/\\](?=[^/\\\s])""")
"""Directory part of an absolute path within a message."""


def hash_references(values: Tree) -> dict[str, str]:
    """Return a short hash of the value of each env argument that reads a variable and is not a secret.

    The hashes show whether two runs had the same values, without storing the values.
    """
    return {
        key: hashlib.sha256(repr(find_variables(value)).encode()).hexdigest()[:4]
        for key, value in iter_leaves(values)
        if is_under(key, ("env.kwargs",)) and is_reference(value) and not is_secret(key)
    }


def is_secret(key: str) -> bool:
    """Return whether an option is named like a secret, or lies below one that is."""
    return any(map(_SECRET_NAME.search, key.split(".")))


def _is_literal_secret(key: str, value: object) -> bool:
    return is_secret(key) and not (value is None or isinstance(value, bool) or is_reference(value))


def _find_in_arguments(values: Tree) -> dict[str, tuple[str, str]]:
    """Return the name and the value of each secret on a player's command line, by its dotted key."""
    words = [(key, str(value)) for key, value in iter_leaves(values) if is_under(key, ("env.arguments",))]
    found = {}
    for (_, previous), (key, word) in pairwise([("", ""), *words]):
        if match := next((each for each in _ASSIGNMENT.finditer(word) if is_secret(each[1])), None):
            found[key] = match[1], match[2]
        elif re.fullmatch(r"[-+/][\w.-]+", previous) and is_secret(previous) and not word.startswith("--"):
            found[key] = previous, word
    return {key: (name.strip("-+/"), text) for key, (name, text) in found.items() if not is_reference(text)}


def _iter_secrets(values: Tree) -> Iterator[str]:
    """Yield the secrets in player arguments, option values, URLs and referenced environment variables."""
    yield from (secret for _, secret in _find_in_arguments(values).values())
    for key, value in iter_leaves(values):
        if _is_literal_secret(key, value):
            yield str(value)
        elif isinstance(value, str) and "://" in value and not is_reference(value):
            yield from _URL_PASSWORD.findall(value)
    arguments = {key: value for key, value in iter_leaves(values) if has_role(key, Role.ARGUMENTS)}
    yield from find_variables(arguments).values()


def find_secrets(values: Tree) -> list[str]:
    """Return the config's secrets that are long enough to search for, longest first."""
    secrets = {secret for secret in _iter_secrets(values) if len(secret) >= MIN_SECRET_LENGTH}
    return sorted(secrets, key=len, reverse=True)


def mask_secrets(text: str, values: Tree) -> str:
    """Mask the secrets of the config ``values`` in a text."""
    return hide(text, find_secrets(values))


def hide(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return text


def mask_home(text: str) -> str:
    """Replace anyone's home directory by ``~``."""
    home = rf"{re.escape(str(Path.home()))}(?![\w.-])|" if Path.home().name else ""
    return re.sub(rf"(?<![\w.~])(?:{home}{_ANY_HOME})", "~", text)


def redact_text(text: str, values: Tree) -> str:
    """Mask the secrets of the config ``values`` in a message, and reduce absolute paths to file names."""
    return _FOLDERS.sub("", mask_home(mask_secrets(text, values)))


def redact_config(values: Tree) -> Tree:
    """Return a config that is safe to share.

    A secret becomes a reference to an environment variable of its name, and a path option a file name.
    """
    in_arguments = _find_in_arguments(values)

    def redact(key: str, value: object) -> object:
        if key in in_arguments:
            name, secret = in_arguments[key]
            return str(value).removesuffix(secret) + _make_reference(name)
        if _is_literal_secret(key, value):
            return _make_reference(key.rpartition(".")[2])
        if not isinstance(value, str):
            return value
        if has_role(key, Role.PATH):
            return mask_home(value) if mask_home(value) == "~" else PureWindowsPath(value).name or value
        if "://" in value and not is_reference(value):
            value = _URL_PASSWORD.sub(HIDDEN, value)
        return mask_home(mask_secrets(value, values) if key == "note" else value)

    return map_leaves(values, redact)


def _make_reference(name: str) -> str:
    return "${oc.env:" + re.sub(r"\W", "_", name).upper() + "}"


def redact_summary(summary: Tree, values: Tree) -> Tree:
    """Mask the secrets and paths in every string of a run's summary."""
    return map_leaves(summary, lambda _, item: redact_text(item, values) if isinstance(item, str) else item)
