"""This module makes Hydra's overrides from what people type, and from Python values."""

import ast
import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

import numpy as np
import yaml
from hydra.core.override_parser.types import Quote, QuotedString

from ..errors import UserError
from . import net_arch
from .commands import Compare, Dashboard, Enjoy, Tune
from .roles import Role, keys_of
from .schema import Config
from .tree import Tree, fields, flatten, within

GROUPS = ("algo", "env", "experiment")
_TEXT_KEYS = {
    key for schema in (Config, Enjoy, Compare, Tune, Dashboard) for key in keys_of(schema, Role.TEXT)
}
_AS_FLAG = re.compile(rf"^--(?=({'|'.join([*Config.model_fields, *GROUPS])})(\.[\w.]+)?=)")
"""A W&B agent writes ``--KEY=VALUE`` unless its sweep says otherwise."""
_PYTHON_ONLY = re.compile(r"""\bNone\b|^\(.*\)$|['"]\s*:""")
"""Hydra would refuse or misread these spellings of Python's: None, a tuple and a quoted key."""
_DIRECTORY_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
WHOLE_KEYS = ("net.extractor", net_arch.KEY)
"""A dict replaces these options. Hydra would merge it into what is there."""


def key_of(override: str) -> str:
    return net_arch.meant(override.partition("=")[0].lstrip("+~"))


def given(overrides: Sequence[str], values: Tree) -> Tree:
    """Return the values that these overrides set, by dotted key."""
    keys = tuple(key_of(override) for override in overrides)
    return {key: value for key, value in flatten(values).items() if within(key, keys)}


def prepare(arguments: Sequence[str]) -> list[str]:
    """Keep paths and names as the text that was typed, and read ``env=Foo-v0`` as a Gymnasium id."""
    sweeping = bool({"-m", "--multirun"} & set(arguments))
    bare = [_AS_FLAG.sub("", argument) for argument in arguments]
    return [prepared for argument in bare for prepared in _prepared(argument, sweeping)]


def _prepared(argument: str, sweeping: bool) -> list[str]:
    head, equals, value = argument.partition("=")
    key = key_of(head)
    if not equals or re.fullmatch(r"""'.*'|".*"|null""", value):
        return [argument]
    if not sweeping and (printed := _as_python_prints(head, value)):
        return printed
    if key == "wandb.tags" and re.fullmatch(r"\[[\w .,:-]+\]", value):
        return [f"{head}={written([tag.strip() for tag in value[1:-1].split(',')])}"]
    if key == "env" and re.fullmatch(r"[^,]+-v\d+|[^,:${]+:[^,]+", value):
        return ["env=gym", f"env.id={quoted(value)}"]
    if key in _DIRECTORY_KEYS:
        return [f"{head}={quoted(os.path.expanduser(value), interpolate=True)}"]  # noqa: PTH111
    has_dicts = sweeping and bool(re.search(r"[]}],\{|\},\[", value))
    if key.startswith(f"{net_arch.KEY}.") or (key == net_arch.KEY and has_dicts):
        return [f"++{net_arch.beside(key)}={value}"]
    if key in WHOLE_KEYS and value.startswith("{") and not head.startswith("~"):
        return [argument] if has_dicts else [f"++{key}=null", f"++{key}={value}"]
    several = (sweeping and "," in value) or (key == "runs" and re.fullmatch(r"\[.*\]", value))
    is_text = key in _TEXT_KEYS or (within(key, ("env.others",)) and not value.startswith("{"))
    if key.startswith("env.others.") and not head.startswith("~"):
        head = f"++{key}"
    return [f"{head}={quoted(value)}"] if is_text and not several else [argument]


def _as_python_prints(head: str, value: str) -> list[str]:
    """Return the overrides for a value in Python's spelling, which is that of a W&B sweep's agent; else
    none.
    """
    by_agent, key = "WANDB_SWEEP_ID" in os.environ, key_of(head)
    if key in _TEXT_KEYS:
        wanted = by_agent and value == "None"
    else:
        wanted = bool(_PYTHON_ONLY.search(value)) or (by_agent and key.startswith("algo."))
    if not wanted or "${" in value or head.startswith(("~", "-")) or key.startswith("hydra"):
        return []
    try:
        meant = ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return []
    return (
        [] if key in (*GROUPS, "search") and not isinstance(meant, dict) else list(from_values({key: meant}))
    )


def from_values(values: Mapping[str, object], prefix: str = "") -> Iterator[str]:
    """Yield the overrides for a dict from dotted keys to Python values."""
    for name, value in values.items():
        key = f"{prefix}{name}"
        if key == "algo" and isinstance(value, type):
            key = "algo._target_"
        if key in (*GROUPS, "search") and isinstance(value, str):
            yield from prepare([f"{key}={value}"])
        elif key in WHOLE_KEYS:
            yield f"++{key}=null"
            yield f"++{key}={written(value, named=key == 'net.extractor')}"
        elif key.startswith(f"{net_arch.KEY}."):
            yield f"++{net_arch.beside(key)}={written(value)}"
        elif isinstance(value, Mapping) and value:
            yield from from_values(value, f"{key}.")
        elif key.endswith("._target_") and callable(value):
            yield f"++{key}={quoted(_name_of(value))}"
        else:
            yield f"{_head(key)}={written(value, named=key in keys_of(Config, Role.CODE))}"


def _head(key: str) -> str:
    """Add the key if the chosen files lack it, unless it looks like a slip of the finger."""
    known = [option for option, _ in fields(Config)]
    slip = key not in known and key.startswith("algo.") and get_close_matches(key, known, cutoff=0.93)
    return key if slip or key.startswith(("+", "~")) else f"++{key}"


def written(value: object, named: bool = False) -> str:
    """Return ``value`` in Hydra's grammar. ``named`` marks an option that takes code by its ``_target_``."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None:
        return "null"
    if isinstance(value, bool | int | float):
        return repr(value)
    if isinstance(value, str | os.PathLike):
        return quoted(os.fspath(value))
    if isinstance(value, list | tuple):
        return f"[{','.join(written(item, named) for item in value)}]"
    if isinstance(value, Mapping):
        named_here = {k: _name_of(v) if k == "_target_" and callable(v) else v for k, v in value.items()}
        return "{" + ",".join(f"{key}:{written(item)}" for key, item in named_here.items()) + "}"
    return written(_as_code(value, named))


def _as_code(value: object, named: bool) -> Tree:
    if isinstance(value, functools.partial) and not value.args:
        return {"_target_": value.func, **value.keywords} | ({} if named else {"_partial_": True})
    if named:
        return {"_target_": _name_of(value)}
    if isinstance(value, type):
        return {"_target_": "hydra.utils.get_class", "path": _name_of(value)}
    return {"_target_": _name_of(value), "_partial_": True}


def _name_of(code: object) -> str:
    """Return the dotted name by which a saved run finds ``code`` again."""
    name = getattr(code, "__qualname__", None)
    if name is None:
        raise UserError(
            f"A config cannot hold the object {code!r:.60}. Give its class, with any arguments in "
            "functools.partial; a callback object goes to fit(callback=...)."
        )
    if "<" in name:
        raise UserError(
            f"A saved run could not find {name} again. Define it, with a name, outside any function."
        )
    return f"{code.__module__}.{name}"


def quoted(text: str, interpolate: bool = False) -> str:
    return str(QuotedString(text if interpolate else literal(text), Quote.single).with_quotes())


def literal(text: str) -> str:
    """Return ``text`` such that OmegaConf finds no interpolation in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def spelt(value: object) -> str:
    """Return a value as it is written on the command line."""
    return yaml.safe_dump([value], default_flow_style=True).strip()[1:-1].replace(", ", ",")


def literally(value: object) -> object:
    """Return resolved values such that OmegaConf finds no interpolation in them."""
    if isinstance(value, dict):
        return {key: literally(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(literally, value))
    return literal(value) if isinstance(value, str) else value
