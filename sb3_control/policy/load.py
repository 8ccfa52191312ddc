"""Policy loading: detection of a source's kind, and the loader for runs."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Literal

from .. import wrappers
from ..config.code import check_trust
from ..config.commands import PolicyFile
from ..config.fields import Tree
from ..config.schema import Config
from ..errors import UserError
from ..runs.directory import Run
from ..utils import files
from .policy import FunctionPolicy, Policy

Kind = Literal["run", "ONNX", "SB3 zip", "actor"]
_BY_SUFFIX: dict[str, Kind] = {".onnx": "ONNX", ".zip": "SB3 zip", ".pth": "actor", ".pt": "actor"}
LOADERS: dict[Kind, str] = {
    "run": "load:load_run_policy",
    "ONNX": "load_onnx:load_onnx",
    "SB3 zip": "load_sb3:load_zip",
    "actor": "load_course_actor:load_actor",
}
"""Name of the loader for each kind of source. Its module is imported only when it is used."""
_TORCH_MAGIC = (b"PK", b"\x80\x02")
"""First bytes of a file from ``torch.save``, in the zip format and the legacy one."""


def load_run_policy(path: Path, options: PolicyFile) -> Policy:
    """Load the policy that a run has saved."""
    run = Run(path).of_behavior(options.behavior)
    config = load_trusted_config(run, options.trust)
    if parent := run.parent():  # Behaviors that were trained together play together.
        env = config.env
        others = {name: str(folder) for name, folder in parent.behaviors().items() if name != env.behavior}
        others |= {wrappers.ANY_OTHER: env.others} if isinstance(env.others, str) else env.others or {}
        config = config.model_copy(update={"env": env.model_copy(update={"others": others})})
    return build_saved_policy(config, run.policy(options.checkpoint))


def load_trusted_config(run: Run, trust: bool = False) -> Config:
    """Return the run's config. Raise if it names code that the user has not trusted."""
    config = run.checked_config()
    check_trust(config, trust)
    return config


def build_saved_policy(config: Config, saved: Tree) -> Policy:
    """Build a policy from a run's config and saved policy state. Torch is imported only here."""
    from .sb3_model import RunPolicy

    return RunPolicy(config, saved)


def get_source_kind(path: Path) -> Kind:
    """Return the kind of a source, from its suffix or else its first bytes."""
    by_suffix = _BY_SUFFIX.get(path.suffix.lower())
    if path.is_dir() or not (by_suffix or path.is_file()):
        return "run"
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    if path.suffix.lower() == ".nn":
        raise UserError(f"{path} is in Barracuda's format, which only Unity runs. Give the .onnx of its run.")
    with files.convert_os_error(files.cannot_read, path), path.open("rb") as file:
        return by_suffix or ("actor" if file.read(2) in _TORCH_MAGIC else "ONNX")


def read_policy(path: Path, options: PolicyFile) -> Policy:
    """Load a policy from any source, after checking that the options apply to its kind."""
    kind = get_source_kind(path)
    for option, owner in (("layers", "an actor"), ("normalizer", "an SB3 zip"), ("behavior", "a run")):
        if getattr(options, option) and not owner.endswith(kind):
            raise UserError(f"{option}= is for {owner}, which {path} is not.")
    if options.checkpoint != "best" and kind != "run":
        raise UserError(f"checkpoint= is for a run, which {path} is not.")
    if kind == "SB3 zip" and not options.trust:
        raise UserError(f"An SB3 zip runs code when it is opened. If you trust {path}, add trust=true.")
    policy: Policy = resolve_name(f"{__package__}.{LOADERS[kind]}")(path, options)
    return policy


def as_policy(actor: object) -> Policy:
    """Convert anything that ``evaluate`` accepts to a ``Policy``."""
    from stable_baselines3.common.base_class import BaseAlgorithm

    from .sb3_model import wrap_model

    if isinstance(actor, Policy):
        return actor
    if isinstance(actor, BaseAlgorithm):
        return wrap_model(actor)
    if predict := getattr(actor, "predict", None):
        return FunctionPolicy(lambda obs: predict(obs, deterministic=True)[0])
    if callable(actor):
        return FunctionPolicy(actor)
    raise UserError(f"Cannot evaluate {actor!r:.80}. Give load_policy(path), an SB3 model or a function.")
