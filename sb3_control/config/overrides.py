"""Build Hydra's overrides from command lines and Python values, and explain Hydra's errors."""

import ast
import contextlib
import functools
import json
import os
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

import numpy as np
import yaml
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel

from ..errors import UserError, suggest
from .commands import Compare, Dashboard, Enjoy, Tune
from .fields import Role, Tree, fields, flatten, get_keys, is_under, map_leaves
from .schema import ALGORITHMS, CLASS_BASES, Config

GROUPS = ("algo", "env", "experiment")
NET_ARCH = "algo.policy_kwargs.net_arch"
_TEMP_KEY = "net_arch__"
"""Prefix of temporary keys next to ``net_arch``, which hold a typed ``{pi,qf}`` dict or a part of it.

Hydra cannot merge a dict into the list of an earlier file, so the dict passes through it under these keys.
"""
_KEYS = [key for key, _ in fields(Config)]
_SCHEMAS = (Config, Enjoy, Compare, Tune, Dashboard)
_TEXT_KEYS = {key for schema in _SCHEMAS for key in get_keys(schema, Role.TEXT)}
_AS_FLAG = re.compile(rf"^--(?=({'|'.join([*Config.model_fields, *GROUPS])})(\.[\w.]+)?=)")
"""Dashes of ``--KEY=VALUE``, which a W&B agent writes unless its sweep says otherwise."""
_PYTHON_ONLY = re.compile(r"""\bNone\b|^\(.*\)$|['"]\s*:""")
"""Python syntax that Hydra would refuse or misread: None, a tuple and a quoted key."""
_OPEN_KEY = re.compile(
    r"algo\.(replay_buffer_|policy_kwargs\.(optimizer_|features_extractor_|activation_fn))"
)
_ALGO_NAME = re.compile(rf"(?<![^,])({'|'.join(info.name for info in ALGORITHMS)}|qr-dqn)(?![^,])", re.I)
_GYM_ID = re.compile(r"[^,]+-v\d+|[^,:${]+:[^,]+")
_DIRECTORY_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
WHOLE_KEYS = ("net.extractor", NET_ARCH)
"""Options that a dict replaces as a whole. Hydra would merge it into the existing value."""
_CONFIG_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError)


def _to_temp_key(key: str) -> str:
    """Return the temporary key for ``net_arch`` or for a key below it."""
    return f"algo.policy_kwargs.{_TEMP_KEY}{key.removeprefix(NET_ARCH).removeprefix('.')}"


def decode_net_arch(values: Tree) -> Tree:
    """Rebuild ``net_arch`` in place, from a file's JSON string and from the temporary keys."""
    algo = values.get("algo")
    arguments = algo.get("policy_kwargs") if isinstance(algo, dict) else None
    if not isinstance(arguments, dict):
        return values
    if isinstance(text := arguments.get("net_arch"), str) and text.startswith('{"'):
        arguments["net_arch"] = json.loads(text)
    if _TEMP_KEY in arguments:
        arguments["net_arch"] = arguments.pop(_TEMP_KEY)
    for name in [name for name in arguments if str(name).startswith(_TEMP_KEY)]:
        widths = arguments.get("net_arch")
        widths = widths if isinstance(widths, dict) else {"pi": widths}
        arguments["net_arch"] = widths | {name.removeprefix(_TEMP_KEY): arguments.pop(name)}
    return values


def get_key(override: str) -> str:
    """Return the dotted key that an override sets. A temporary key counts as the one it stands for."""
    key = override.partition("=")[0].lstrip("+~")
    return key.replace(_TEMP_KEY, "net_arch.").removesuffix(".")


def select_overridden(overrides: Sequence[str], values: Tree) -> Tree:
    """Return the values that these overrides set, by dotted key."""
    keys = tuple(get_key(override) for override in overrides)
    return {key: value for key, value in flatten(values).items() if is_under(key, keys)}


def rewrite(arguments: Sequence[str]) -> list[str]:
    """Rewrite command-line arguments so that Hydra reads them as intended.

    Paths and names stay strings as typed, and ``env=Foo-v0`` is read as a Gymnasium id.
    """
    sweeping = bool({"-m", "--multirun"} & set(arguments))
    bare = [_AS_FLAG.sub("", argument) for argument in arguments]
    return [override for argument in bare for override in _rewrite_argument(argument, sweeping)]


def _rewrite_argument(argument: str, sweeping: bool) -> list[str]:
    head, equals, value = argument.partition("=")
    key = get_key(head)
    if not equals or re.fullmatch(r"""'.*'|".*"|null""", value):
        return [argument]
    if not sweeping and (overrides := _parse_python(head, value)):
        return overrides
    if key == "algo":  # SB3 writes the names in capitals.
        return [f"{head}={_ALGO_NAME.sub(lambda name: name[0].lower().replace('-', ''), value)}"]
    if key == "wandb.tags" and re.fullmatch(r"\[[\w .,:-]+\]", value):
        return [f"{head}={to_hydra([tag.strip() for tag in value[1:-1].split(',')])}"]
    if key == "env" and any(map(_GYM_ID.fullmatch, choices := value.split(",") if sweeping else [value])):
        if not all(map(_GYM_ID.fullmatch, choices)):
            raise UserError(
                f"One sweep takes either Gymnasium ids or names of env files, but env={value} has both."
            )
        return ["env=gym", f"env.id={','.join(map(quote, choices))}"]
    if _OPEN_KEY.match(head):  # SB3's arguments that our files do not list
        argument = f"++{argument}"
    if key in _DIRECTORY_KEYS:
        return [f"{head}={quote(os.path.expanduser(value), interpolate=True)}"]  # noqa: PTH111
    has_dicts = sweeping and bool(re.search(r"[]}],\{|\},\[", value))
    if key.startswith(f"{NET_ARCH}.") or (key == NET_ARCH and has_dicts):
        return [f"++{_to_temp_key(key)}={value}"]
    if key in WHOLE_KEYS and value.startswith("{") and not head.startswith("~"):
        # Setting null first makes the dict replace the existing value.
        return [argument] if has_dicts else [f"++{key}=null", f"++{key}={value}"]
    has_many = (sweeping and "," in value) or (key == "runs" and re.fullmatch(r"\[.*\]", value))
    is_text = key in _TEXT_KEYS or (is_under(key, ("env.others",)) and not value.startswith("{"))
    if key.startswith("env.others.") and not head.startswith("~"):
        head = f"++{key}"
    return [f"{head}={quote(value)}"] if is_text and not has_many else [argument]


def _parse_python(head: str, value: str) -> list[str]:
    """Return the overrides for a value in Python syntax, as a W&B agent writes it; none for other values."""
    by_agent, key = "WANDB_SWEEP_ID" in os.environ, get_key(head)
    if key in _TEXT_KEYS:
        is_python = by_agent and value == "None"
    else:
        is_python = bool(_PYTHON_ONLY.search(value)) or (by_agent and key.startswith("algo."))
    if not is_python or "${" in value or head.startswith(("~", "-")) or key.startswith("hydra"):
        return []
    try:
        parsed = ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return []
    chooses_file = key in (*GROUPS, "search") and not isinstance(parsed, dict)
    return [] if chooses_file else list(to_overrides({key: parsed}))


def to_overrides(values: Mapping[str, object], prefix: str = "") -> Iterator[str]:
    """Yield the overrides for a dict from dotted keys to Python values."""
    for name, value in values.items():
        key = f"{prefix}{name}"
        if key == "algo" and isinstance(value, type):
            key = "algo._target_"
        if key in (*GROUPS, "search") and isinstance(value, str):
            yield from rewrite([f"{key}={value}"])
        elif key in WHOLE_KEYS:
            yield f"++{key}=null"
            yield f"++{key}={to_hydra(value, named=key == 'net.extractor')}"
        elif key.startswith(f"{NET_ARCH}."):
            yield f"++{_to_temp_key(key)}={to_hydra(value)}"
        elif isinstance(value, Mapping) and value:
            yield from to_overrides(value, f"{key}.")
        elif (key.endswith("._target_") or key in CLASS_BASES) and callable(value):
            yield f"++{key}={quote(get_class_name(value))}"
        else:
            yield f"{_prefix_key(key)}={to_hydra(value, named=key in get_keys(Config, Role.CODE))}"


def _prefix_key(key: str) -> str:
    """Prefix ``++`` to add a key that the chosen files lack, unless the key looks like a typo."""
    is_typo = key not in _KEYS and key.startswith("algo.") and get_close_matches(key, _KEYS, cutoff=0.93)
    return key if is_typo or key.startswith(("+", "~")) else f"++{key}"


def to_hydra(value: object, named: bool = False) -> str:
    """Return ``value`` in Hydra's override grammar.

    :param named: whether the option takes code by its ``_target_``
    """
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None:
        return "null"
    if isinstance(value, bool | int | float):
        return repr(value)
    if isinstance(value, str | os.PathLike):
        return quote(os.fspath(value))
    if isinstance(value, list | tuple):
        return f"[{','.join(to_hydra(item, named) for item in value)}]"
    if isinstance(value, Mapping):
        items = {k: get_class_name(v) if k == "_target_" and callable(v) else v for k, v in value.items()}
        return "{" + ",".join(f"{key}:{to_hydra(item)}" for key, item in items.items()) + "}"
    return to_hydra(_to_target(value, named))


def _to_target(value: object, named: bool) -> Tree:
    """Return the ``_target_`` dict for a class, a function or a ``functools.partial``."""
    if isinstance(value, functools.partial) and not value.args:
        return {"_target_": value.func, **value.keywords} | ({} if named else {"_partial_": True})
    if named:
        return {"_target_": get_class_name(value)}
    if isinstance(value, type):
        return {"_target_": "hydra.utils.get_class", "path": get_class_name(value)}
    return {"_target_": get_class_name(value), "_partial_": True}


def get_class_name(code: object) -> str:
    """Return the dotted name by which a saved run can import ``code``."""
    name = getattr(code, "__qualname__", None)
    if name is None:
        raise UserError(
            f"A config cannot hold the object {code!r:.60}. Give its class, with any arguments in "
            "functools.partial; a callback object goes to fit(callback=...)."
        )
    if "<" in name:
        raise UserError(f"A saved run cannot import {name}. Define it, with a name, outside any function.")
    return f"{code.__module__}.{name}"


def quote(text: str, interpolate: bool = False) -> str:
    """Quote a string for Hydra. Interpolations are escaped, unless ``interpolate`` is set."""
    return str(QuotedString(text if interpolate else escape(text), Quote.single).with_quotes())


def escape(text: str) -> str:
    """Escape a string so that OmegaConf finds no interpolation in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def format_value(value: object) -> str:
    """Return a value as it is written on the command line."""
    return yaml.safe_dump([value], default_flow_style=True).strip()[1:-1].replace(", ", ",")


def escape_all(values: Tree) -> Tree:
    """Escape every string in resolved values, so that OmegaConf does not interpolate them again."""
    return map_leaves(values, lambda _, value: escape(value) if isinstance(value, str) else value)


@contextlib.contextmanager
def explain_errors(schema: type[BaseModel] = Config) -> Iterator[None]:
    """Turn the errors of Hydra, OmegaConf and YAML into a ``UserError``."""
    try:
        yield
    except _CONFIG_ERRORS as error:
        raise UserError(_explain(error, schema)) from error
    except (OSError, ValueError) as error:
        if not _is_from_hydra(error):
            raise
        raise UserError(f"Cannot use this configuration: {error}") from error


def _is_from_hydra(error: BaseException) -> bool:
    """Return whether the innermost frame outside the standard library is Hydra's or OmegaConf's."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    packages = [module.partition(".")[0] for module in reversed(modules)]
    innermost = next((name for name in packages if name not in sys.stdlib_module_names), None)
    return innermost in ("hydra", "omegaconf")


def _explain(error: BaseException, schema: type[BaseModel]) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        listed = ", ".join(error.options)
        return f"There is no {group}={name}.{suggest(name, error.options)} Choose from: {listed}."
    if isinstance(error, OverrideParseException):
        return f"Cannot read the argument {error.override!r}. Write KEY=VALUE, and quote unusual values."
    if match := re.match(r"Could not override '([^']+)'", text):
        return _explain_key(match[1], schema)
    if match := re.match(r"Ambiguous value for argument '(.*)'", text):
        return f"{match[1]} has several values. Add -m to sweep over them, or write a list as [a,b]."
    if isinstance(error, UnicodeDecodeError):
        return "A config file is not UTF-8 text. Save it as UTF-8."
    lines = [line.strip() for line in text.partition("Config search path:")[0].splitlines()]
    relevant = [line for line in lines if line and not line.startswith(("object_type", "reference_type"))]
    if text.startswith("Error merging") and error.__cause__:
        relevant.append(f"({str(error.__cause__).splitlines()[0]})")
    return " ".join(relevant)


def _explain_key(key: str, schema: type[BaseModel]) -> str:
    """Return the message for a key that Hydra could not override."""
    known = [option for option, _ in fields(schema)]
    if schema is Tune:
        known += _KEYS
    if schema is Enjoy:
        known += [option for option in _KEYS if option.startswith("env.")]
    if is_under(key, tuple(known)):
        return f"The chosen configs have no {key}. If it applies to them, add it with +{key}=VALUE."
    return f"There is no option {key}.{suggest(key, [*known, *GROUPS])}"
