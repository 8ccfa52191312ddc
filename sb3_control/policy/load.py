"""This module tells what a source holds, and gives it to the loader for that kind."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from .. import envs, wrappers
from ..config.code import bound, check_trust
from ..config.commands import Export, PolicyFile
from ..config.env import Env
from ..config.fields import Tree
from ..config.schema import Config
from ..errors import UserError
from ..runs.directory import Run
from ..utils import files, terminal
from ..wrappers import AgentSpec
from .load_onnx import onnx_policy
from .policy import Policy, RunWrappers, scene_for
from .wrapper_chain import WrapperChain, refusal

# MERGED: This loader reads the policy that a run has saved.


def run_policy(path: Path, options: PolicyFile) -> Policy:
    run = Run(path).of_behavior(options.behavior)
    return saved_policy(
        _with_company(trusted_config(run, options.trust), run), run.policy(options.checkpoint)
    )


def _with_company(config: Config, run: Run) -> Config:
    """The behaviours that have learnt together play together."""
    if not (parent := run.parent()):
        return config
    others = {name: str(path) for name, path in parent.behaviors().items() if name != config.env.behavior}
    given = config.env.others
    others |= {wrappers.ANY_OTHER: given} if isinstance(given, str) else given or {}
    return config.model_copy(update={"env": config.env.model_copy(update={"others": others})})


def trusted_config(run: Run, trust: bool = False) -> Config:
    """Return the run's config, unless it names code that the user has not vouched for."""
    config = run.checked_config()
    check_trust(config, trust)
    return config


def saved_policy(config: Config, saved: Tree) -> Policy:
    from ..policy.sb3_model import load_model
    from .inference import actor_of
    from .sb3_model import model_policy

    model = load_model(config, saved)
    policy = model_policy(model)
    policy = replace(policy, features=config.features, config=config, saved=saved, actor=actor_of(model))
    return replace(policy, wrappers=cache(partial(_wrappers_of, policy, config.env)))


def playable_env(env: Env) -> Env | None:
    """Return the run's task with one agent, if it can be opened without a player or the user's function."""
    if env.id is None or (env.is_function and env.id not in gymnasium.registry):
        return None
    return env.without_player().model_copy(update={"num_agents": 1})


def _wrappers_of(policy: Policy, env: Env) -> RunWrappers | None:
    assert policy.spec
    factories = [bound(code, "env.wrappers") for code in env.wrappers]
    kinds = [wrappers.class_of(factory) or object for factory in factories]
    if all(
        issubclass(kind, gymnasium.RewardWrapper | gymnasium.vector.VectorRewardWrapper) for kind in kinds
    ):
        return None
    sample = policy.saved["raw_sample"] or _new_sample(policy, env)
    task = AgentSpec.from_state(sample["layout"]) if sample else _players_spec(policy.spec, env)
    states = [copies[0] for copies in policy.saved["wrappers"]] or [{} for _ in factories]
    try:
        chain = WrapperChain(factories, states, task, policy.spec, around_copies=env.backend == "gymnasium")
        changes_anything, has_memory = chain.inspect(sample)
    except UserError:
        raise
    except Exception as error:  # The user's code raises whatever it does.
        raise refusal(f"fail without the task ({type(error).__name__}: {error!s:.100})") from error
    return RunWrappers(chain, has_memory) if changes_anything else None


def _new_sample(policy: Policy, env: Env) -> Tree | None:
    """Take a step of the task, for a policy that was saved without one."""
    from ..agents.checkpoint import generators_kept, raw_sample

    if not (playable := playable_env(env)):
        return None
    envs.check_scene(playable)
    with generators_kept(), scene_for(playable, policy, seed=0) as scene:
        scene.reset(0)
        scene.action_space.seed(0)
        actions = np.array([scene.action_space.sample()], np.float32)
        return raw_sample(scene, scene.step(actions).obs, actions)


def _players_spec(network: AgentSpec, env: Env) -> AgentSpec:
    """Work out a Unity agent's spec from that behind its wrappers, where the run has not saved it."""
    if env.backend != "Unity":
        raise refusal("stand between spaces that are not known")
    observed = Box(-np.inf, np.inf, (network.frame_size,), np.float32)
    acted = network.acted if network.branches else Box(-1, 1, (network.action_size,), np.float32)
    return network.stacked(1).reshaped(observed, acted, "The player")


# MERGED: This module tells what a source holds, and gives it to the loader for that kind.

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
    from .load_course_actor import actor_policy

    return actor_policy(path, options.layers)


def _zip_policy(path: Path, options: PolicyFile) -> Policy:
    if not options.trust:
        raise UserError(f"An SB3 zip runs code when it is opened. If you trust {path}, add trust=true.")
    from .load_sb3 import zip_policy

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

    from .sb3_model import model_policy

    if isinstance(actor, Policy):
        return actor
    if isinstance(actor, BaseAlgorithm):
        return model_policy(actor)
    if predict := getattr(actor, "predict", None):
        return Policy.of_function(lambda obs: predict(obs, deterministic=True)[0])
    if callable(actor):
        return Policy.of_function(actor)
    raise UserError(f"Cannot evaluate {actor!r:.80}. Give load_policy(path), an SB3 model or a function.")


def check_export(source: Path, out: Path, options: Export) -> None:
    suffix, kind, for_unity = out.suffix.lower(), kind_of(source), options.format == "mlagents"
    if suffix != ".onnx" and (suffix != ".zip" or for_unity):
        raise UserError(f"out={out} must end in .onnx{'' if for_unity else ' or .zip'}.")
    for name in ("sensors", "engine"):
        if getattr(options, name) and not for_unity:
            raise UserError(f"{name}= is for format=mlagents.")
    if suffix == ".zip" and kind != "run":
        raise UserError(f"Only a run becomes a .zip. Give {source} an out=FILE.onnx.")
    if suffix == ".onnx":
        terminal.require_extra("onnx", "ONNX")
    files.check_output_path(out, AgentSpec.KEY.encode())
