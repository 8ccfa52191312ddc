"""This loader reads the policy in a zip that SB3's ``model.save`` wrote, whatever the algorithm."""

import base64
import contextlib
import io
import json
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from torch import nn

from ... import extras, files
from ...agents.masked import MaskedPolicy
from ...agents.onnx import Actor, Predict
from ...agents.process import generators_kept
from ...config.tree import Tree
from ...errors import UserError
from ...runs.state import MAX_BYTES
from ...wrappers import AgentSpec
from ..policy import Policy
from .sb3_inputs import AsTrained, FrameNormalizer
from .sb3_model import predicting, spaces_of
from .sb3_normalizer import LastSeen, read_normalizer
from .sb3_pickles import unpickle

_NEEDED = ("policy_class", "policy_kwargs", "observation_space", "action_space", "use_sde", AgentSpec.KEY)
"""The rest, such as its schedules, often loads only in the Python that saved it."""
_PICKLED = ":serialized:"


def zip_policy(path: Path, normalizer_file: str | None) -> Policy:
    with _opening(path):
        data, weights = _contents(path)
        saved: Tree = {key: _value(data[key]) for key in _NEEDED if key in data}
        network = _network(saved, weights)
        is_ours = AgentSpec.KEY in saved or "sb3_control" in str(
            data["policy_kwargs"].get("features_extractor_class")
        )
        own = spaces_of(network)
        task = AgentSpec.from_state(saved[AgentSpec.KEY]) if AgentSpec.KEY in saved else own
        seen = LastSeen(
            _last(data, "_last_obs"), _last(data, "_last_original_obs"), "replay_buffer_class" in data
        )
    normalizer = read_normalizer(path, normalizer_file, seen, is_ours, own)
    frames = FrameNormalizer.beneath_a_stack(normalizer, own) if normalizer else None
    normalizer = None if frames else normalizer
    inputs = None if isinstance(network, MaskedPolicy) else AsTrained(own, normalizer)
    policy = predicting(network, normalizer, task, frames.on_arrays if frames else np.asarray)
    predict = Predict(network, nn.Sequential(frames, inputs) if frames and inputs else inputs)
    label = "inside the file" if is_ours else "raw"
    return replace(policy, actor=Actor(predict, policy.spec or task), features=label)


@contextlib.contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # A pickle raises whatever its code does.
        if isinstance(error, ModuleNotFoundError) and str(error.name).startswith("sb3_contrib"):
            extras.require("contrib", str(path))
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise UserError(f"Cannot rebuild the policy in {path}. {reason:.300}") from error


def _contents(path: Path) -> tuple[Tree, dict[str, torch.Tensor]]:
    if not zipfile.is_zipfile(path):
        raise files.Damaged(f"{path} is damaged, or no zip.")
    with zipfile.ZipFile(path) as archive:
        if not {"data", "policy.pth"} <= set(archive.namelist()):
            raise UserError(f"{path} is no model of Stable-Baselines3: it lacks data or policy.pth.")
        if max(archive.getinfo(name).file_size for name in ("data", "policy.pth")) > MAX_BYTES:
            raise files.Damaged(f"{path} would unpack to more than the limit of {MAX_BYTES >> 30} GB.")
        weights = torch.load(io.BytesIO(archive.read("policy.pth")), map_location="cpu", weights_only=True)
        return json.loads(archive.read("data")), weights


def _last(data: Tree, key: str) -> object:
    """Return None if the model has not learnt, or if its arrays do not load in this NumPy."""
    with contextlib.suppress(Exception):
        return _value(data.get(key))
    return None


def _value(saved: object) -> object:
    is_pickled = isinstance(saved, dict) and _PICKLED in saved
    return unpickle(base64.b64decode(saved[_PICKLED])) if is_pickled else saved  # type: ignore[index]


def _network(saved: Tree, weights: dict[str, torch.Tensor]) -> BasePolicy:
    kind = saved["policy_class"]
    if "Recurrent" in kind.__name__:
        raise UserError(
            f"{kind.__name__} is recurrent. Of SB3's policies, only those without a memory play here."
        )
    arguments = {
        key: value for key, value in saved["policy_kwargs"].items() if key not in ("device", "sde_net_arch")
    }
    if issubclass(kind, ActorCriticPolicy):
        arguments["use_sde"] = saved.get("use_sde", False)
    if not kind.__name__.startswith("ARS"):  # It alone has no optimizer.
        arguments["lr_schedule"] = lambda _: 0.0
    saved["observation_space"].seed(0)  # Its own generator is not loaded, and NatureCNN draws a sample.
    with generators_kept():
        network: BasePolicy = kind(saved["observation_space"], saved["action_space"], **arguments)
    missing, unknown = network.load_state_dict(weights, strict=False)
    if misfits := [name for name in (*missing, *unknown) if not name.startswith("critic")]:
        raise ValueError(f"This version of SB3 builds the network otherwise: {misfits[0]} does not match.")
    return network.eval()
