"""Writes a policy as one file that takes raw observations, and checks that it acts as the policy does."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import extras, files
from ..config.tree import Tree
from ..errors import UserError
from ..runs.directory import Run
from ..wrappers import Array
from .onnx_file import onnx_policy
from .policies import trusted_config

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

TOLERANCE = 1e-5
PROBES = 1000


def export(run: Run, out: Path, checkpoint: str = "best", trust: bool = False) -> float:
    """Write ``out`` only if it acts as the policy does. Return the largest difference found."""
    write = {".onnx": _as_onnx, ".zip": _as_zip}.get(out.suffix.lower())
    if write is None:
        raise UserError(f"out={out} must end in .onnx or .zip.")
    if write is _as_onnx:
        extras.require("onnx", "ONNX")
    files.check_writable(out)
    config, saved = trusted_config(run, trust), run.policy(checkpoint)
    from .. import agents

    model, obs = agents.load_model(config, saved), _probes(saved)
    with files.replacing(out) as partial:
        actions = write(model, partial, obs)
        error = float(np.abs(actions - model.predict(obs, deterministic=True)[0]).max())
        if not error <= agents.rounding_error(model, obs) * 4 + TOLERANCE:
            raise UserError(
                f"The exported actions differ from the policy's by {error:.2g}, so {out} was not written."
            )
    return error


def _as_onnx(model: "BaseAlgorithm", path: Path, obs: Array) -> Array:
    """Write the file, and return its actions for ``obs``."""
    from ..agents import write_onnx

    write_onnx(model, path)
    exported = onnx_policy(path)
    return np.concatenate([exported(obs[:1]), exported(obs[1:])])


def _as_zip(model: "BaseAlgorithm", path: Path, obs: Array) -> Array:
    with _own_code_included(model):
        model.save(path)
    return type(model).load(path, device="cpu").predict(obs, deterministic=True)[0]


@contextlib.contextmanager
def _own_code_included(model: "BaseAlgorithm") -> Iterator[None]:
    """Pickle the classes of the user's networks whole, so that the file loads without their modules."""
    import cloudpickle

    from ..agents.networks import is_foreign

    names = {type(layer).__module__ for layer in model.policy.modules() if is_foreign(layer)}
    modules = [sys.modules[name] for name in names - cloudpickle.list_registry_pickle_by_value()]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _probes(saved: Tree) -> Array:
    """Observations of the usual size, and a tenth of them far beyond it."""
    size, rng = saved["observation_size"], np.random.default_rng(0)
    moments = (
        saved["normalizer"]["obs"] if saved["normalizer"] else {"mean": np.zeros(size), "var": np.ones(size)}
    )
    obs = moments["mean"][:size] + np.sqrt(moments["var"][:size]) * rng.normal(size=(PROBES, size))
    obs[::10] *= 10 ** rng.uniform(0, 4, (PROBES // 10, 1))
    obs[-1] = 0
    return np.asarray(obs, np.float32)
