"""Policies from a run directory or a file that may be someone else's, from an SB3 model or a function."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from .. import files
from ..config.code import check_trust
from ..config.commands import PolicyFile
from ..config.schema import Config
from ..config.tree import Tree
from ..errors import UserError
from ..runs.directory import Run
from .onnx_file import onnx_policy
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
    try:
        with path.open("rb") as file:
            return by_suffix or ("actor" if file.read(2) in _TORCH_STARTS else "ONNX")
    except OSError as error:
        raise files.cannot_read(path, error) from None


def read_policy(path: Path, options: PolicyFile) -> Policy:
    kind = kind_of(path)
    for option, owner in (("layers", "actor"), ("normalizer", "SB3 zip")):
        if getattr(options, option) and kind != owner:
            raise UserError(f"{option}= is for an {owner}, which {path} is not.")
    if options.checkpoint != "best" and kind != "run":
        raise UserError(f"checkpoint= is for a run, which {path} is not.")
    if kind == "ONNX":
        return onnx_policy(path)
    if kind == "actor":
        from .foreign.actor_file import actor_policy

        return actor_policy(path, options.layers)
    if kind == "SB3 zip":
        if not options.trust:
            raise UserError(f"An SB3 zip runs code when it is opened. If you trust {path}, add trust=true.")
        from .foreign.sb3_file import zip_policy

        return zip_policy(path, options.normalizer)
    run = Run(path)
    return saved_policy(trusted_config(run, options.trust), run.policy(options.checkpoint))


def trusted_config(run: Run, trust: bool = False) -> Config:
    """The run's config, unless it names code that the user has not vouched for."""
    config = run.checked_config()
    check_trust(config, trust)
    return config


def saved_policy(config: Config, saved: Tree) -> Policy:
    from ..agents import load_model
    from .sb3_model import model_policy

    policy = model_policy(load_model(config, saved))
    return replace(policy, features=config.features, config=config, wrapper_state=saved.get("wrappers", ()))


def as_policy(actor: object) -> Policy:
    """Whatever ``evaluate`` takes."""
    from stable_baselines3.common.base_class import BaseAlgorithm

    from .sb3_model import model_policy

    if isinstance(actor, Policy):
        return actor
    if isinstance(actor, BaseAlgorithm):
        return model_policy(actor)
    if predict := getattr(actor, "predict", None):
        return Policy(lambda obs: predict(obs, deterministic=True)[0])
    if callable(actor):
        return Policy(actor)
    raise UserError(f"Cannot evaluate {actor!r:.80}. Give load_policy(path), an SB3 model or a function.")
