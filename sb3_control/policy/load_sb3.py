"""This loader reads the policy in a zip that SB3's ``model.save`` wrote, whatever the algorithm."""

import base64
import contextlib
import io
import json
import pickle
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Space, flatdim, flatten_space
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from ..agents.checkpoint import generators_kept
from ..agents.policies import MaskedPolicy
from ..config.commands import PolicyFile
from ..config.fields import Tree
from ..errors import UserError
from ..runs.storage import MAX_STATE_BYTES
from ..utils import files
from ..utils.terminal import require_extra, say
from ..wrappers import AgentSpec, Array
from .inference import InferenceModel
from .policy import Policy
from .sb3_model import SB3Policy, spaces_of

# MERGED: This module reads SB3's pickles, also those from when it used ``gym``. That runs their code.


class _Gone:
    """This stands in for gym's random generators, which a policy does not need."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if module.startswith(("gym.utils", "numpy.random")):
            return _Gone
        if module.startswith("gym.spaces"):
            module = module.replace("gym", "gymnasium", 1)
        return super().find_class(module, name)


def unpickle(data: bytes) -> object:
    return _Reader(io.BytesIO(data)).load()


# MERGED: This module turns flat observations into those that an SB3 model was trained on, for an export.


class Unflatten(nn.Module):
    """``gymnasium.spaces.unflatten`` in torch."""

    def __init__(self, space: Space[Any]) -> None:
        super().__init__()
        self.space = space

    def forward(self, obs: Tensor) -> Tensor | dict[str, Tensor]:
        if not isinstance(self.space, Dict):
            return _unflattened(obs, self.space)
        members = self.space.spaces
        columns = obs.split(list(map(flatdim, members.values())), dim=1)
        return {name: _unflattened(flat, members[name]) for name, flat in zip(members, columns, strict=True)}


class FlatNormalizer(nn.Module):
    """``VecNormalize.normalize_obs`` in torch, on flat observations.

    :param own: the model's spaces. They may hold several frames, as in RL Zoo, whose ``VecNormalize`` lies
        beneath a ``VecFrameStack``. The frames from before an episode began then stay zero.
    """

    def __init__(self, normalizer: VecNormalize, own: AgentSpec) -> None:
        super().__init__()
        one = AgentSpec(normalizer.observation_space, own.acted)
        self.frames = own.frame_size // one.frame_size
        columns = one.stacked(self.frames).columns_for(own)
        known = normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {"": normalizer.obs_rms}
        mean, std, bound = [], [], []
        for name, part in one.parts.items():
            moments, size = known.get(name), flatdim(part)
            mean.append(moments.mean.ravel() if moments else np.zeros(size))
            std.append(np.sqrt(moments.var.ravel() + normalizer.epsilon) if moments else np.ones(size))
            bound.append(np.full(size, normalizer.clip_obs if moments else 1e30))
        self.mean, self.std, self.bound = (
            torch.tensor(np.tile(np.concatenate(parts), self.frames)[None, columns], dtype=torch.float32)
            for parts in (mean, std, bound)
        )
        self.frame_of = torch.eye(self.frames)[columns // one.frame_size]
        self.is_newest = torch.eye(self.frames)[-1:]

    def forward(self, rows: Tensor) -> Tensor:
        normalized = torch.minimum(torch.maximum((rows - self.mean) / self.std, -self.bound), self.bound)
        if self.frames == 1:
            return normalized
        is_filled = ((rows.abs() @ self.frame_of + self.is_newest) > 0).float()
        return normalized * (is_filled @ self.frame_of.T)

    def on_arrays(self, rows: Array) -> Array:
        return np.asarray(self(torch.tensor(rows, dtype=torch.float32)))


def _unflattened(flat: Tensor, space: Space[Any]) -> Tensor:
    if isinstance(space, Discrete):
        return flat.argmax(dim=1)
    if isinstance(space, MultiDiscrete):
        one_hots = flat.split(space.nvec.tolist(), dim=1)
        return torch.stack([one_hot.argmax(dim=1) for one_hot in one_hots], dim=1)
    return flat.reshape(-1, *space.shape or ())


# MERGED: This module finds and reads the file of ``VecNormalize.save`` that goes with a model.

_WAYS_OUT = "Give normalizer=FILE, or normalizer=none if it saw raw observations."


class LastSeen(NamedTuple):
    """A zip holds its model's last observations, which tell whether it had a ``VecNormalize``."""

    obs: Any
    original: Any
    """With one, these are the raw ones. Without, they are None, or off-policy those of the step before."""
    is_off_policy: bool

    def were_normalized(self, space: Space[Any]) -> bool | None:
        """Return None if the zip does not tell."""
        if self.obs is None or self.original is None:
            return None if self.obs is None else False
        obs, original = _rows(self.obs), _rows(self.original)
        if np.array_equal(obs, original):
            return False
        if not self.is_off_policy or obs.shape != original.shape or obs.dtype != original.dtype:
            return True
        box = flatten_space(space)
        if isinstance(space, Box) and isinstance(box, Box):
            inside = [bool(((box.low <= rows) & (rows <= box.high)).all()) for rows in (obs, original)]
            if inside == [False, True]:
                return True
        return True if _are_in_line(obs, original) else None

    def come_from(self, normalizer: VecNormalize) -> bool:
        if self.obs is None or not normalizer.norm_obs:
            return True
        obs, original = _rows(self.obs), _rows(self.original)
        error = np.abs(_rows(normalizer.normalize_obs(self.original)) - obs).mean()
        return bool(error < min(np.abs(original - obs).mean(), np.abs(obs).mean()) / 2)


def _rows(batch: Any) -> Array:
    parts = [batch[key] for key in sorted(batch)] if isinstance(batch, dict) else [batch]
    return np.hstack([np.reshape(part, (len(part), -1)) for part in parts])


def _are_in_line(obs: Array, original: Array) -> bool:
    """Among several copies of a task, a normaliser makes each value a line of its original."""
    if len(obs) < 3:
        return False
    y, x = (rows - rows.mean(axis=0) for rows in (obs.astype(float), original.astype(float)))
    slopes = (x * y).sum(axis=0) / np.maximum((x * x).sum(axis=0), 1e-30)
    return bool(np.abs(y - slopes * x).max() < 1e-4 and not np.allclose(slopes, 1, atol=0.05))


def read_normalizer(
    model: Path, given: str | None, seen: LastSeen, is_ours: bool, own: AgentSpec
) -> VecNormalize | None:
    was_used = False if is_ours and seen.obs is None else seen.were_normalized(own.observed)
    if given == "none" or (given is None and was_used is False):
        return None
    path = Path(given).expanduser() if given else _beside(model)
    if path is None and was_used:
        raise UserError(f"{model} was trained with VecNormalize, whose file is not beside it. {_WAYS_OUT}")
    normalizer = _read(path) if path else None
    size = flatdim(normalizer.observation_space) if normalizer and normalizer.norm_obs else own.frame_size
    is_in_doubt = not given and was_used is None and seen.obs is not None
    if is_in_doubt and not (normalizer and size == own.frame_size and seen.come_from(normalizer)):
        unrelated = f" {path} does not fit its last observations." if path else ""
        say(f"{model} gets raw observations.{unrelated} If it had a VecNormalize, give normalizer=FILE.")
        return None
    if own.frame_size % size:
        raise UserError(f"{path} is for {size} observations, but {model} takes {own.frame_size}. {_WAYS_OUT}")
    if normalizer:
        say(f"Observations are normalised as {path} says.")
    return normalizer


def _beside(model: Path) -> Path | None:
    """Look in the model's folder, or one below as in RL Zoo. Of several files, take that with its name."""
    for depth in ("*", "*/*"):
        found = [path for path in sorted(model.parent.glob(depth)) if _is_one(path)]
        named = [path for path in found if _bare(path) == _bare(model)]
        unnamed = [path for path in found if not _bare(path)]
        for candidates in (named, unnamed, found):
            if len(candidates) == 1:
                return candidates[0]
        if found:
            listed = ", ".join(map(str, found[:5]))
            raise UserError(f"Several files beside {model} may be its VecNormalize: {listed}. {_WAYS_OUT}")
    return None


def _bare(path: Path) -> str:
    return re.sub(r"vec_?norm(ali[sz]e)?|[\W_]", "", path.stem.lower())


def _is_one(path: Path) -> bool:
    """Judge a file by its first bytes, so that no other pickle is opened."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(120)
            return start[:1] == b"\x80" and b"VecNormalize" in start
    return False


def _read(path: Path) -> VecNormalize:
    data = files.read_bytes(path, MAX_STATE_BYTES)
    try:
        normalizer = unpickle(data)
    except Exception as error:  # A pickle raises whatever its code does.
        raise UserError(f"Cannot read {path}: {type(error).__name__}: {error!s:.200}.") from error
    if not isinstance(normalizer, VecNormalize):
        raise UserError(f"{path} is no file of VecNormalize.save.")
    return normalizer


# MERGED: This loader reads the policy in a zip that SB3's ``model.save`` wrote, whatever the algorithm.

_NEEDED = ("policy_class", "policy_kwargs", "observation_space", "action_space", "use_sde", AgentSpec.KEY)
"""The rest, such as its schedules, often loads only in the Python that saved it."""
_PICKLED = ":serialized:"


def zip_policy(path: Path, options: PolicyFile) -> Policy:
    with _opening(path):
        data, weights = _contents(path)
        saved: Tree = {key: _value(data[key]) for key in _NEEDED if key in data}
        network = _network(saved, weights)
        extractor = data["policy_kwargs"].get("features_extractor_class")
        is_ours = AgentSpec.KEY in saved or "sb3_control" in str(extractor)
        own = spaces_of(network)
        task = AgentSpec.from_state(saved[AgentSpec.KEY]) if AgentSpec.KEY in saved else own
        is_off_policy = "replay_buffer_class" in data
        seen = LastSeen(_last(data, "_last_obs"), _last(data, "_last_original_obs"), is_off_policy)
    normalizer = read_normalizer(path, options.normalizer, seen, is_ours, own)
    layers: list[nn.Module] = []
    policy = SB3Policy(network, normalizer, task)
    if normalizer and normalizer.norm_obs:
        layers.append(flat := FlatNormalizer(normalizer, own))
        policy = SB3Policy(network, None, task, flat.on_arrays) if flat.frames > 1 else policy
    layers.append(Unflatten(own.observed))
    preprocess = None if isinstance(network, MaskedPolicy) else nn.Sequential(*layers)
    policy.inference_model = InferenceModel(network, policy.spec, preprocess)
    policy.features = "inside the file" if is_ours else "raw"
    return policy


@contextlib.contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # A pickle raises whatever its code does.
        if isinstance(error, ModuleNotFoundError) and str(error.name).startswith("sb3_contrib"):
            require_extra("contrib", str(path))
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise UserError(f"Cannot rebuild the policy in {path}. {reason:.300}") from error


def _contents(path: Path) -> tuple[Tree, dict[str, torch.Tensor]]:
    if not zipfile.is_zipfile(path):
        raise files.Damaged(f"{path} is damaged, or no zip.")
    with zipfile.ZipFile(path) as archive:
        if not {"data", "policy.pth"} <= set(archive.namelist()):
            raise UserError(f"{path} is no model of Stable-Baselines3: it lacks data or policy.pth.")
        if max(archive.getinfo(name).file_size for name in ("data", "policy.pth")) > MAX_STATE_BYTES:
            raise files.Damaged(f"{path} would unpack to more than the limit of {MAX_STATE_BYTES >> 30} GB.")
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
    dropped = ("device", "sde_net_arch")
    arguments = {key: value for key, value in saved["policy_kwargs"].items() if key not in dropped}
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
