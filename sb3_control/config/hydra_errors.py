"""This module turns the errors of Hydra, OmegaConf and YAML into short messages."""

import contextlib
import re
import sys
from collections.abc import Iterator

import yaml
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel

from ..errors import UserError, suggest
from .commands import Enjoy, Tune
from .overrides import GROUPS
from .schema import Config
from .tree import fields, within

_CONFIG_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError)


@contextlib.contextmanager
def explained(schema: type[BaseModel] = Config) -> Iterator[None]:
    """Turn the errors of Hydra, OmegaConf and YAML into a ``UserError``."""
    try:
        yield
    except _CONFIG_ERRORS as error:
        raise UserError(_explain(error, schema)) from error
    except (OSError, ValueError) as error:
        if not _raised_in(error, ("hydra", "omegaconf")):
            raise
        raise UserError(f"Cannot use this configuration: {error}") from error


def _raised_in(error: BaseException, packages: tuple[str, ...]) -> bool:
    """Return whether the innermost frame outside the standard library is in one of these packages."""
    inside, frame = False, error.__traceback__
    while frame:
        package = frame.tb_frame.f_globals.get("__name__", "").partition(".")[0]
        inside = inside if package in sys.stdlib_module_names else package in packages
        frame = frame.tb_next
    return inside


def _explain(error: BaseException, schema: type[BaseModel]) -> str:
    text = str(error)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        listed = ", ".join(error.options)
        return f"There is no {group}={name}.{suggest(name, error.options)} Choose from: {listed}."
    if isinstance(error, OverrideParseException):
        return f"Cannot read the argument {error.override!r}. Write KEY=VALUE, and quote unusual values."
    if match := re.match(r"Could not override '([^']+)'", text):
        return _unknown(match[1], schema)
    if match := re.match(r"Ambiguous value for argument '(.*)'", text):
        return f"{match[1]} has several values. Add -m to sweep over them, or write a list as [a,b]."
    if isinstance(error, UnicodeDecodeError):
        return "A config file is not UTF-8 text. Save it as UTF-8."
    lines = [line.strip() for line in text.partition("Config search path:")[0].splitlines()]
    telling = [line for line in lines if line and not line.startswith(("object_type", "reference_type"))]
    if text.startswith("Error merging") and error.__cause__:
        telling.append(f"({str(error.__cause__).splitlines()[0]})")
    return " ".join(telling)


def _unknown(key: str, schema: type[BaseModel]) -> str:
    known = [option for option, _ in fields(schema)]
    training = [option for option, _ in fields(Config)]
    if schema is Tune:
        known += training
    if schema is Enjoy:
        known += [option for option in training if option.startswith("env.")]
    if within(key, tuple(known)):
        return f"The chosen configs have no {key}. If it applies to them, add it with +{key}=VALUE."
    return f"There is no option {key}.{suggest(key, [*known, *GROUPS])}"
