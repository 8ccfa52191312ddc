"""Writes a policy as one file that takes raw observations, and checks that it acts as the policy does."""

import contextlib
import copy
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from gymnasium import spaces

from .. import extras, outputs
from ..config.commands import Export, PolicyFile
from ..config.schema import plain
from ..config.secrets import is_secret, secrets_of
from ..config.tree import Tree, mapped
from ..errors import UserError
from ..runs.directory import Run
from ..wrappers import Array, Layout
from .onnx_file import onnx_policy
from .policies import Kind, kind_of, read_policy, trusted_config
from .policy import Policy
from .unity_export import Sensors, check_for_unity, sensors_of
from .zip_text import blank_out

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

TOLERANCE = 1e-5
PROBES = 1000
TIES = 0.005
"""The share of whole-number actions that rounding may tip the other way."""
_MARK = Layout.KEY.encode()

Write = Callable[[Path], Policy]
"""Writes a file, and reads it back."""


class Exported(NamedTuple):
    policy: Policy
    error: float
    """The largest difference from the file's actions; for whole numbers, the share that differs."""


def export_policy(source: Path, out: Path, options: PolicyFile) -> Exported:
    """Write ``out`` only if it acts as the policy in ``source`` does."""
    suffix, kind = out.suffix.lower(), kind_of(source)
    _check_request(source, kind, out, options)
    if kind != "run" or options.layers or options.normalizer:
        policy, moments = read_policy(source, options), None
        write: Write = partial(_as_onnx, policy) if policy.actor else partial(_copied, source)
    else:
        policy, model, moments = _run_policy(Run(source), options)
        write = partial(_as_zip, model, policy) if suffix == ".zip" else partial(_as_onnx, policy)
    if isinstance(options, Export) and options.format == "mlagents":
        check_for_unity(policy)
        write = partial(_for_unity, policy, sensors_of(policy, options.sensors))
    return _checked(policy, write, out, _probes(policy, moments))


def _check_request(source: Path, kind: Kind, out: Path, options: PolicyFile) -> None:
    suffix, for_unity = out.suffix.lower(), getattr(options, "format", None) == "mlagents"
    if suffix != ".onnx" and (suffix != ".zip" or for_unity):
        raise UserError(f"out={out} must end in .onnx{'' if for_unity else ' or .zip'}.")
    if getattr(options, "sensors", None) and not for_unity:
        raise UserError("sensors= is for format=mlagents.")
    if suffix == ".zip" and kind != "run":
        raise UserError(f"Only a run becomes a .zip. Give {source} an out=FILE.onnx.")
    if suffix == ".onnx":
        extras.require("onnx", "ONNX")
    outputs.check(out, _MARK)


def _run_policy(run: Run, options: PolicyFile) -> tuple[Policy, "BaseAlgorithm", Tree | None]:
    """With its model, and the moments of its observations."""
    config, saved = trusted_config(run, options.trust), run.policy(options.checkpoint)
    from ..agents import load_model
    from ..agents.onnx import actor_of
    from .sb3_model import model_policy

    model = load_model(config, saved)
    policy = replace(model_policy(model), config=config, actor=actor_of(model))
    return policy, model, saved["normalizer"] and saved["normalizer"]["obs"]


def _checked(policy: Policy, write: Write, out: Path, obs: Array) -> Exported:
    from ..agents import rounding_error

    with outputs.writing(out, _MARK) as unfinished:
        written = write(unfinished)
        inputs = [obs, _masks(policy.layout)] if policy.takes_masks and policy.layout else [obs]
        batches = (slice(1), slice(1, None))
        theirs = np.concatenate([written.act(*(values[rows] for values in inputs)) for rows in batches])
        ours = policy.act(*inputs)
        if policy.layout and policy.layout.whole_actions:
            error, allowed = float((ours != theirs).mean()), TIES
        else:
            error = float(np.abs(ours - theirs).max())
            allowed = TOLERANCE + (4 * rounding_error(policy.actor, obs) if policy.actor else 0)
        if not error <= allowed:
            raise UserError(
                f"The exported actions differ from the policy's by {error:.2g}, so {out} was not written."
            )
    return Exported(policy, error)


def _as_onnx(policy: Policy, path: Path) -> Policy:
    from ..agents import write_onnx

    assert policy.actor
    write_onnx(policy.actor, path)
    return onnx_policy(path)


def _for_unity(policy: Policy, sensors: Sensors, path: Path) -> Policy:
    from ..agents.unity_onnx import write_unity_onnx

    assert policy.actor
    try:
        write_unity_onnx(policy.actor, sensors, path)
    except (RuntimeError, AttributeError) as error:  # torch's, for an operator that opset 9 lacks
        reason = " ".join(str(error).split())
        raise UserError(f"This network cannot be written for Unity: {reason:.300}") from error
    return onnx_policy(path)


def _copied(source: Path, path: Path) -> Policy:
    """As one file, though the source may keep its weights in a second."""
    import onnx

    onnx.save(onnx.load(source, format="protobuf"), path, format="protobuf")
    return onnx_policy(path)


def _as_zip(model: "BaseAlgorithm", policy: Policy, path: Path) -> Policy:
    from .sb3_model import model_policy

    assert policy.config
    with _own_code_included(model) as folders:
        model.save(path)
    # Of the user's arguments, only the extractor's are in the file, and it may need any that is no secret.
    secrets = mapped({"net": plain(policy.config)["net"]}, lambda key, value: is_secret(key) and value)
    blank_out(path, [*secrets_of(secrets), *folders, str(Path.home())])
    return model_policy(type(model).load(path, device="cpu"))


@contextlib.contextmanager
def _own_code_included(model: "BaseAlgorithm") -> Iterator[list[str]]:
    """Pickle the classes of the user's networks whole, so that the file loads without their modules.

    Yield the folders of those, which the pickled code names.
    """
    import cloudpickle

    from ..agents.networks import is_foreign

    names = {type(layer).__module__ for layer in model.policy.modules() if is_foreign(layer)}
    modules = [sys.modules[name] for name in names - cloudpickle.list_registry_pickle_by_value()]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield [
            str(Path(file).parent) for name in names if (file := getattr(sys.modules[name], "__file__", ""))
        ]
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _probes(policy: Policy, moments: Tree | None) -> Array:
    """Observations of the usual size, and a tenth of them far beyond it."""
    size, rng = policy.observation_size, np.random.default_rng(0)
    if size is None:
        raise UserError(
            "The model does not say how many observations it takes, so its export cannot be checked."
        )
    obs = rng.normal(size=(PROBES, size))
    if moments:
        obs = moments["mean"][:size] + np.sqrt(moments["var"][:size]) * obs
    obs[::10] *= 10 ** rng.uniform(0, 4, (PROBES // 10, 1))
    obs[-1] = 0
    start = 0
    for part in copy.deepcopy(policy.layout.parts).values() if policy.layout else ():
        start, columns = start + spaces.flatdim(part), slice(start, start + spaces.flatdim(part))
        if np.dtype(part.dtype).kind != "f":  # only its own values have a meaning
            part.seed(0)
            obs[:, columns] = np.array([spaces.flatten(part, part.sample()) for _ in range(PROBES)])
    return np.asarray(obs, np.float32)


def _masks(layout: Layout) -> Array:
    """For each probe. About half of the choices are allowed, and at least one in each branch."""
    rng = np.random.default_rng(1)
    draws = [rng.random((PROBES, size)) for size in layout.branches]
    return np.hstack([(draw > 0.5) | (draw == draw.max(axis=1, keepdims=True)) for draw in draws])
