"""What the commands share: Hydra's composition, and short messages in place of tracebacks."""

import argparse
import contextlib
import os
import re
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import BaseModel

from .command_schema import Enjoy, Tune
from .errors import UserError, suggest
from .options import S, Tree, fields, flatten, validate, within
from .schema import Config

CONF = "sb3_control.conf"
_TEXT_KEYS = (
    *(
        "resume",
        "init_from",
        "run_dir",
        "policy",
        "video",
        "report",
        "runs",
        "out",
        "study",
        "entity",
        "project",
    ),
    *("env.executable", "env.behavior", "env.name", "wandb.name", "wandb.group", "wandb.project"),
    *("hydra.run.dir", "hydra.sweep.dir"),
)
_NO_HEADER = "An experiment's file needs '# @package _global_' as its very first line, before any '---'."
_CONFIG_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError, UnicodeDecodeError)


def choices(group: str) -> list[str]:
    return sorted(file.name[:-5] for file in (files(CONF) / group).iterdir() if file.name.endswith(".yaml"))


def groups_of(config: Tree) -> dict[str, str]:
    """The ``algo`` and ``env`` files that have the keys of this resolved config."""
    values = flatten(config)
    algo, env = str(values.get("algo._target_")).rpartition(".")[2].lower(), values.get("env.name")
    if env not in choices("env"):
        env = "gym" if values.get("env.id") else "unity"
    return {group: name for group, name in (("algo", algo), ("env", env)) if name in choices(group)}


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def prepare(arguments: Sequence[str]) -> list[str]:
    """Keep paths and names as the text that was typed, and read ``env=Foo-v0`` as a Gymnasium id."""
    sweeping, prepared = bool({"-m", "--multirun"} & set(arguments)), []
    for argument in arguments:
        head, equals, value = argument.partition("=")
        key = key_of(head)
        grammar = re.fullmatch(r"""'.*'|".*"|null|""", value) or (
            key == "runs" and re.fullmatch(r"\[.*\]", value)
        )
        if (
            equals
            and key in _TEXT_KEYS
            and not grammar
            and not (sweeping and "," in value and key[:5] != "hydra")
        ):
            directory = key.startswith("hydra.")
            text = os.path.expanduser(value) if directory else value  # noqa: PTH111
            prepared.append(f"{head}={quoted(text, interpolate=directory)}")
        elif key == "env" and re.fullmatch(r"[^,]+-v\d+", value):
            prepared += ["env=gym", f"env.id={quoted(value)}"]
        else:
            prepared.append(argument)
    return prepared


def quoted(text: str, interpolate: bool = False) -> str:
    return str(QuotedString(text if interpolate else literal(text), Quote.single).with_quotes())


def literal(text: str) -> str:
    """``text`` such that OmegaConf finds no interpolation in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def spelt(value: object) -> str:
    """A value as it is written on the command line."""
    return yaml.safe_dump([value], default_flow_style=True).strip()[1:-1].replace(", ", ",")


def to_tree(composed: DictConfig) -> Tree:
    tree: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    if "experiment" in tree:
        raise UserError(_NO_HEADER)
    return dict(tree)


def given(overrides: Sequence[str], values: Tree) -> Tree:
    """The values that the command line set, by dotted key."""
    keys = tuple(key_of(override) for override in overrides)
    return {key: value for key, value in flatten(values).items() if within(key, keys)}


def compose(name: str, overrides: Sequence[str]) -> Tree:
    """Compose ``conf/NAME.yaml``. Unlike ``hydra.main``, this makes no directory."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config-dir", "-cd")
    try:
        flags, overrides = parser.parse_known_args(overrides)
    except argparse.ArgumentError as error:
        raise UserError(str(error)) from None
    if flags.config_dir:
        overrides.append(f"hydra.searchpath=[{quoted(f'file://{Path(flags.config_dir).absolute()}')}]")
    with hydra.initialize_config_module(CONF, version_base="1.3"):
        return to_tree(hydra.compose(name, overrides))


def run(
    work: Callable[[list[str]], object], schema: type[BaseModel] = Config, usage: str | None = None
) -> None:
    """Call ``work`` with the prepared command line, and exit with a message if it fails."""
    if usage and {"-h", "--help"} & set(sys.argv):
        print(usage.strip(), end="\n\n")
        for key, field in fields(schema):
            setting = f"{key}={spelt(field.default)}"
            print(textwrap.fill(f"  {setting:24} {field.description}", 100, subsequent_indent=" " * 27))
        return
    try:
        with explained(schema):
            work(prepare(sys.argv[1:]))
    except UserError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt as interrupt:
        sys.exit(128 + getattr(interrupt, "signum", 2))


def options(name: str, schema: type[S], arguments: Sequence[str]) -> S:
    return validate(schema, compose(name, arguments))


@contextlib.contextmanager
def explained(schema: type[BaseModel] = Config) -> Iterator[None]:
    """Turn the complaints of Hydra, OmegaConf and YAML into a ``UserError``."""
    try:
        yield
    except _CONFIG_ERRORS as error:
        raise UserError(_explain(error, schema)) from error
    except (OSError, ValueError) as error:
        if not _raised_in(error, ("hydra", "omegaconf")):
            raise
        raise UserError(f"Cannot use this configuration: {error}") from error


def _raised_in(error: BaseException, packages: tuple[str, ...]) -> bool:
    """Whether the innermost frame outside the standard library is in one of these packages."""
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
    if "@experiment" in text:
        return _NO_HEADER
    if match := re.match(r"Could not override '([^']+)'", text):
        key, known = match[1], [key for key, _ in fields(schema)]
        known += [
            key for key, _ in fields(Config) if schema is Tune or (schema is Enjoy and key.startswith("env."))
        ]
        if within(key, tuple(known)):
            return f"The chosen configs have no {key}. If it applies to them, add it with +{key}=VALUE."
        return f"There is no option {key}.{suggest(key, [*known, 'experiment', 'algo', 'env'])}"
    if match := re.match(r"Ambiguous value for argument '(.*)'", text):
        return f"{match[1]} has several values. Add -m to sweep over them, or write a list as [a,b]."
    if isinstance(error, UnicodeDecodeError):
        return "A config file is not UTF-8 text. Save it as UTF-8."
    lines = [line.strip() for line in text.partition("Config search path:")[0].splitlines()]
    cause = (
        f" ({str(error.__cause__).splitlines()[0]})"
        if text.startswith("Error merging") and error.__cause__
        else ""
    )
    return (
        " ".join(line for line in lines if line and not line.startswith(("object_type", "reference_type")))
        + cause
    )
