"""This module tells what a source holds, and gives it to the loader for that kind."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from .. import files
from ..config.commands import PolicyFile
from ..errors import UserError
from .loaders.onnx_file import onnx_policy
from .loaders.run import run_policy
from .policy import Policy

Kind = Literal["run", "ONNX", "SB3 zip", "actor"]
_BY_SUFFIX: dict[str, Kind] = {".onnx": "ONNX", ".zip": "SB3 zip", ".pth": "actor", ".pt": "actor"}
_TORCH_STARTS = (b"PK", b"\x80\x02")


def kind_of(path: Path) -> Kind:
    by_suffix = _BY_SUFFIX.get(path.suffix.lower())
    if path.is_dir() or not (by_suffix or path.is_file()):
        return "run"
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    if path.suffix.lower() == ".nn":
        raise UserError(
            f"{path} is in Barracuda's own format, which only Unity runs. Give the .onnx of its run."
        )
    try:
        with path.open("rb") as file:
            return by_suffix or ("actor" if file.read(2) in _TORCH_STARTS else "ONNX")
    except OSError as error:
        raise files.cannot_read(path, error) from None


def _actor_policy(path: Path, options: PolicyFile) -> Policy:
    from .loaders.course_actor import actor_policy

    return actor_policy(path, options.layers)


def _zip_policy(path: Path, options: PolicyFile) -> Policy:
    if not options.trust:
        raise UserError(f"An SB3 zip runs code when it is opened. If you trust {path}, add trust=true.")
    from .loaders.sb3_zip import zip_policy

    return zip_policy(path, options.normalizer)


LOADERS: dict[Kind, Callable[[Path, PolicyFile], Policy]] = {
    "run": run_policy,
    "ONNX": lambda path, _: onnx_policy(path),
    "SB3 zip": _zip_policy,
    "actor": _actor_policy,
}


def read_policy(path: Path, options: PolicyFile) -> Policy:
    kind = kind_of(path)
    for option, owner in (("layers", "an actor"), ("normalizer", "an SB3 zip"), ("behavior", "a run")):
        if getattr(options, option) and not owner.endswith(kind):
            raise UserError(f"{option}= is for {owner}, which {path} is not.")
    if options.checkpoint != "best" and kind != "run":
        raise UserError(f"checkpoint= is for a run, which {path} is not.")
    return LOADERS[kind](path, options)


def as_policy(actor: object) -> Policy:
    """Make a policy of whatever ``evaluate`` takes."""
    from stable_baselines3.common.base_class import BaseAlgorithm

    from .loaders.sb3_model import model_policy

    if isinstance(actor, Policy):
        return actor
    if isinstance(actor, BaseAlgorithm):
        return model_policy(actor)
    if predict := getattr(actor, "predict", None):
        return Policy.of_function(lambda obs: predict(obs, deterministic=True)[0])
    if callable(actor):
        return Policy.of_function(actor)
    raise UserError(f"Cannot evaluate {actor!r:.80}. Give load_policy(path), an SB3 model or a function.")
