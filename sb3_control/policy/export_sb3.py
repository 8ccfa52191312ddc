"""Exporter that writes a run's policy as an SB3 zip."""

import base64
import contextlib
import json
import sys
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.base_class import BaseAlgorithm

from ..agents.classes import is_discrete_sac
from ..agents.layers import ClippedAffine, centers_and_scales
from ..agents.policies import is_user_defined
from ..config.fields import map_leaves
from ..config.resolve import set_options
from ..config.schema import to_dict
from ..config.secrets import find_secrets, is_secret
from ..errors import UserError
from ..wrappers import AgentSpec
from .exporter import Exporter, ExportJob, cannot_fold_error, plain_usage
from .policy import Policy
from .sb3_model import holds_preprocess, load_model, wrap_model

_MIN_LENGTH = 4
"""Length of the shortest text to redact. Shorter text might match a pickle's own bytes."""


def write_zip(job: ExportJob, path: Path) -> Policy:
    """Write the zip without secrets or local paths, and load it back."""
    assert job.policy.config
    if job.policy.memory_size:
        raise UserError("SB3's predict would not carry this policy's memory. Export an .onnx file.")
    config = job.policy.config
    if not holds_preprocess(config) and (config.normalize.obs or config.features == "derived" or job.folded):
        raise UserError(
            "A zip of this policy could not hold its normalizer or wrappers. Export an .onnx file."
        )
    model = _build_model(job)
    if job.spec and is_discrete_sac(job.policy.config, job.spec):
        raise UserError("SB3's SAC has no discrete actions, so it could not load this. Export an .onnx file.")
    with _pickle_user_code(model) as folders:
        model.save(path)
    # The extractor's arguments are the only user arguments in the file. It may need any that is not a secret.
    secrets = map_leaves(
        {"net": to_dict(job.policy.config)["net"]}, lambda key, value: is_secret(key) and value
    )
    redact(path, [*find_secrets(secrets), *folders, str(Path.home())])
    return wrap_model(type(model).load(path, device="cpu"))


def zip_usage(job: ExportJob, path: Path) -> Iterator[str]:
    """Yield notes on how to use the zip."""
    yield from plain_usage(job, path)
    if (spec := job.spec) and spec.has_integer_actions and spec.acted != spec.action_space:
        yield f"SB3's predict gives actions of {spec.action_space}. load_policy makes them {spec.acted}."


def _build_model(job: ExportJob) -> BaseAlgorithm:
    """Build the SB3 model, with the run's wrappers folded in.

    SB3's ``predict`` cannot map actions, so the action map goes into the bounds and the last layer.
    """
    policy, folded = job.policy, job.folded
    assert policy.config
    assert policy.spec
    if not folded:
        return load_model(policy.config, policy.saved)
    if not folded.actions:
        return load_model(policy.config, policy.saved, folded.env_spec, folded.observations)
    mapping, inner = ClippedAffine(folded.actions), policy.spec.action_space
    assert isinstance(inner, Box)
    if mapping.ranges != [range(len(inner.low))] or (mapping.scale <= 0).any():
        raise cannot_fold_error(policy, "a zip cannot reorder or mirror actions, though an .onnx file can")
    bounds = mapping(torch.tensor(np.stack([inner.low, inner.high])))
    low, high = bounds.reshape(2, *folded.env_spec.acted.shape or ())
    acted = Box(low.numpy(), high.numpy(), dtype=folded.env_spec.acted.dtype)  # type: ignore[arg-type]
    env_spec = AgentSpec(folded.env_spec.observed, acted, folded.env_spec.frames)
    unscaled = set_options(policy.config, {"net.scale_actions": False})
    model = load_model(unscaled, policy.saved, env_spec, folded.observations)
    if not model.policy.squash_output:  # SB3 rescales a squashed output to the new bounds itself.
        if policy.config.net.scale_actions:
            _fold_scale(model.policy.action_net, *map(torch.tensor, centers_and_scales(inner)))
        _fold_action_map(model.policy, mapping)
    return model


@torch.no_grad()
def _fold_scale(layer: Any, centers: torch.Tensor, scales: torch.Tensor) -> None:
    """Fold the scaling of ``net.scale_actions`` into the output layer."""
    layer.weight *= scales[:, None]
    layer.bias.copy_(layer.bias * scales + centers)


@torch.no_grad()
def _fold_action_map(network: Any, mapping: ClippedAffine) -> None:
    """Fold the wrappers' action map into the mean and std of a Gaussian policy."""
    scale = mapping.scale[0]
    network.action_net.weight *= scale[:, None]
    network.action_net.bias.copy_((network.action_net.bias - mapping.center[0]) * scale + mapping.offset[0])
    network.log_std += scale.log()


@contextlib.contextmanager
def _pickle_user_code(model: BaseAlgorithm) -> Iterator[list[str]]:
    """Pickle the user's network classes by value, so that the file loads without their modules.

    Yield the folders of those modules, whose paths appear in the pickled code.
    """
    names = {type(layer).__module__ for layer in model.policy.modules() if is_user_defined(layer)}
    modules = [sys.modules[name] for name in names - cloudpickle.list_registry_pickle_by_value()]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    files = [getattr(sys.modules[name], "__file__", "") for name in names]
    try:
        yield [str(Path(file).parent) for file in files if file]
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def redact(path: Path, private: Iterable[str]) -> None:
    """Overwrite private text in the zip's ``data`` with underscores.

    The length stays the same, since a pickle stores the length of each string.
    """
    texts = sorted((text.encode() for text in private if len(text) >= _MIN_LENGTH), key=len, reverse=True)

    def redact_bytes(content: bytes) -> bytes:
        for text in texts:
            content = content.replace(text, b"_" * len(text))
        return content

    def redact_entry(key: str, value: object) -> object:
        if not isinstance(value, str):
            return value
        if key.endswith(":serialized:"):
            return base64.b64encode(redact_bytes(base64.b64decode(value))).decode()
        return redact_bytes(value.encode()).decode()

    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["data"] = json.dumps(map_leaves(json.loads(members["data"]), redact_entry), indent=4).encode()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


ZIP = Exporter(write_zip, zip_usage)
