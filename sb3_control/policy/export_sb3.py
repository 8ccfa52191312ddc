"""This exporter writes a run's policy as an SB3 model."""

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

from ..agents.build import is_discrete_sac
from ..agents.layers import ClippedAffine, centers_and_scales
from ..agents.policies import is_foreign
from ..config.fields import mapped
from ..config.resolve import changed
from ..config.schema import plain
from ..config.secrets import is_secret, secrets_of
from ..errors import UserError
from ..wrappers import AgentSpec
from .exporter import Exporter, Job, cannot_hold, plain_usage
from .policy import Policy
from .sb3_model import load_model, model_policy

_SHORTEST = 4
"""Shorter text might match a pickle's own bytes."""


def write(job: Job, path: Path) -> Policy:
    assert job.policy.config
    if job.policy.memory_size:
        raise UserError("SB3's predict would not carry this policy's memory. Export an .onnx file.")
    model = _model(job)
    if job.spec and is_discrete_sac(job.policy.config, job.spec):
        raise UserError("SB3's SAC has no discrete actions, so it could not load this. Export an .onnx file.")
    with _own_code_included(model) as folders:
        model.save(path)
    # Of the user's arguments, only the extractor's are in the file, and it may need any that is no secret.
    secrets = mapped({"net": plain(job.policy.config)["net"]}, lambda key, value: is_secret(key) and value)
    blank_out(path, [*secrets_of(secrets), *folders, str(Path.home())])
    return model_policy(type(model).load(path, device="cpu"))


def usage(job: Job, path: Path) -> Iterator[str]:
    yield from plain_usage(job, path)
    if (spec := job.spec) and spec.whole_actions and spec.acted != spec.action_space:
        yield f"SB3's predict gives actions of {spec.action_space}. load_policy makes them {spec.acted}."


def _model(job: Job) -> BaseAlgorithm:
    """SB3's ``predict`` cannot map actions, so that map goes into the bounds and the last layer."""
    policy, folded = job.policy, job.folded
    assert policy.config and policy.spec
    if not folded:
        return load_model(policy.config, policy.saved)
    if not folded.actions:
        return load_model(policy.config, policy.saved, folded.task, folded.observations)
    mapping, inner = ClippedAffine(folded.actions), policy.spec.action_space
    assert isinstance(inner, Box)
    if mapping.runs != [range(len(inner.low))] or (mapping.scale <= 0).any():
        raise cannot_hold(policy, "a zip cannot reorder or mirror actions, though an .onnx file can")
    bounds = mapping(torch.tensor(np.stack([inner.low, inner.high])))
    low, high = bounds.reshape(2, *folded.task.acted.shape or ())
    acted = Box(low.numpy(), high.numpy(), dtype=folded.task.acted.dtype)  # type: ignore[arg-type]
    task = AgentSpec(folded.task.observed, acted, folded.task.frames)
    unscaled = changed(policy.config, {"net.scale_actions": False})
    model = load_model(unscaled, policy.saved, task, folded.observations)
    if not model.policy.squash_output:
        if policy.config.net.scale_actions:
            _fold_scale(model.policy.action_net, *map(torch.tensor, centers_and_scales(inner)))
        _fold(model.policy, mapping)
    return model


@torch.no_grad()
def _fold_scale(layer: Any, centers: torch.Tensor, scales: torch.Tensor) -> None:
    layer.weight *= scales[:, None]
    layer.bias.copy_(layer.bias * scales + centers)


@torch.no_grad()
def _fold(network: Any, mapping: ClippedAffine) -> None:
    scale = mapping.scale[0]
    network.action_net.weight *= scale[:, None]
    network.action_net.bias.copy_((network.action_net.bias - mapping.center[0]) * scale + mapping.offset[0])
    network.log_std += scale.log()


@contextlib.contextmanager
def _own_code_included(model: BaseAlgorithm) -> Iterator[list[str]]:
    """Pickle the classes of the user's networks whole, so that the file loads without their modules.

    Yield the folders of those, which the pickled code names.
    """
    names = {type(layer).__module__ for layer in model.policy.modules() if is_foreign(layer)}
    modules = [sys.modules[name] for name in names - cloudpickle.list_registry_pickle_by_value()]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    files = [getattr(sys.modules[name], "__file__", "") for name in names]
    try:
        yield [str(Path(file).parent) for file in files if file]
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def blank_out(path: Path, private: Iterable[str]) -> None:
    """A pickle states the length of each string, so as many underscores take the place of the text."""
    texts = sorted((text.encode() for text in private if len(text) >= _SHORTEST), key=len, reverse=True)

    def blanked(content: bytes) -> bytes:
        for text in texts:
            content = content.replace(text, b"_" * len(text))
        return content

    def entry(key: str, value: object) -> object:
        if not isinstance(value, str):
            return value
        if key.endswith(":serialized:"):
            return base64.b64encode(blanked(base64.b64decode(value))).decode()
        return blanked(value.encode()).decode()

    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["data"] = json.dumps(mapped(json.loads(members["data"]), entry), indent=4).encode()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


ZIP = Exporter(write, usage)
