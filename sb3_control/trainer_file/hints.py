"""Rewording of our messages for ``learn``, which takes other flags than the main command."""

import contextlib
import logging
import re
from collections.abc import Iterator, Sequence

from ..config.fields import fields
from ..config.schema import Config
from ..errors import UserError
from ..utils.terminal import log, shell_argument

_FLAGS = {
    "env.players": "--num-envs",
    "env.num_areas": "--num-areas",
    "env.timeout": "--timeout-wait",
    "env.max_restarts": "--max-lifetime-restarts",
    "env.executable": "--env",
    "env.port": "--base-port",
    "init_from": "--initialize-from",
    "device": "--torch-device",
    "seed": "--seed",
}
"""Options that have a flag of their own."""
_KEYS = {key for key, _ in fields(Config)}
_MENTION = re.compile(r"(?<![^\s(])(?<!--set )([Ss]et )?([a-z_]+(?:\.[a-z_]+)+|[a-z_]+(?==))(=?)")


def _reword_mention(match: re.Match[str]) -> str:
    verb, key, equals = match[1] or "", match[2], match[3]
    if key == "algo":
        return f"{verb}trainer_type: "
    if key in _FLAGS:
        return f"{verb}{_FLAGS[key]}{equals}"
    if key in _KEYS and (verb or equals):
        return f"{verb.replace('Set', 'Use').replace('set', 'use')}--set {key}{equals}"
    return match[0]


def reword(message: str, overrides: Sequence[str] = ()) -> str:
    """Return a message with each option in the form that ``learn`` takes. Commands to paste stay as they are.

    :param overrides: the values of ``--set``, which a command that resumes the run needs again
    """
    prose, *command = re.split(r"(?= -m sb3_control)", message, maxsplit=1)
    repeated = "".join(f" --set {shell_argument(override)}" for override in overrides)
    return _MENTION.sub(_reword_mention, prose) + "".join(command).replace(
        " --resume", f" --resume{repeated}"
    )


@contextlib.contextmanager
def reworded(overrides: Sequence[str]) -> Iterator[None]:
    """Reword the log and any ``UserError`` within the block."""

    def reword_record(record: logging.LogRecord) -> bool:
        record.msg, record.args = reword(record.getMessage(), overrides), None
        return True

    log.addFilter(reword_record)
    try:
        yield
    except UserError as error:
        error.args = (reword(str(error), overrides),)
        raise
    finally:
        log.removeFilter(reword_record)
