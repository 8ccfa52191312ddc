"""Loader for a zip from SB3's ``model.save``, of any algorithm, and for its ``VecNormalize`` file.

Both hold pickles, so loading them runs their code. Files from when SB3 used ``gym`` load too.
"""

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
from gymnasium.spaces import Box, Space, flatdim, flatten_space
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from ..agents.checkpoint import preserve_rng
from ..agents.policies import MaskedPolicy
from ..agents.spaces import Unflatten
from ..config.commands import PolicyFile
from ..config.fields import Tree
from ..errors import UserError
from ..runs.storage import MAX_STATE_BYTES
from ..utils import files
from ..utils.terminal import require_extra, say
from ..wrappers import AgentSpec, Array
from .inference import InferenceModel
from .policy import Policy
from .sb3_model import SB3Policy, get_model_spec

_NEEDED = ("policy_class", "policy_kwargs", "observation_space", "action_space", "use_sde", AgentSpec.KEY)
"""Entries to load. Others, such as schedules, often load only in the Python version that saved them."""
_PICKLED = ":serialized:"
_REMEDY = "Give normalizer=FILE, or normalizer=none if it saw raw observations."


class _Placeholder:
    """Placeholder for pickled random generators, which a policy does not need."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _GymUnpickler(pickle.Unpickler):
    """Unpickler that maps ``gym`` spaces to Gymnasium's, and skips random generators."""

    def find_class(self, module: str, name: str) -> object:
        if module.startswith(("gym.utils", "numpy.random")):
            return _Placeholder
        if module.startswith("gym.spaces"):
            module = module.replace("gym", "gymnasium", 1)
        return super().find_class(module, name)


def unpickle(data: bytes) -> object:
    return _GymUnpickler(io.BytesIO(data)).load()


class FlatNormalizer(nn.Module):
    """``VecNormalize.normalize_obs`` in torch, on flat observations.

    :param spec: the model's spaces. They may hold several frames, as in RL Zoo, where ``VecFrameStack`` wraps
        ``VecNormalize``. The frames from before an episode began then stay zero.
    """

    def __init__(self, normalizer: VecNormalize, spec: AgentSpec) -> None:
        super().__init__()
        frame_spec = AgentSpec(normalizer.observation_space, spec.acted)
        self.frames = spec.frame_size // frame_spec.frame_size
        columns = frame_spec.stacked(self.frames).columns_for(spec)
        known = normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {"": normalizer.obs_rms}
        mean, std, bound = [], [], []
        for name, part in frame_spec.parts.items():
            moments, size = known.get(name), flatdim(part)
            mean.append(moments.mean.ravel() if moments else np.zeros(size))
            std.append(np.sqrt(moments.var.ravel() + normalizer.epsilon) if moments else np.ones(size))
            bound.append(np.full(size, normalizer.clip_obs if moments else 1e30))
        self.mean, self.std, self.bound = (
            torch.tensor(np.tile(np.concatenate(parts), self.frames)[None, columns], dtype=torch.float32)
            for parts in (mean, std, bound)
        )
        self.frame_of = torch.eye(self.frames)[columns // frame_spec.frame_size]
        self.is_newest = torch.eye(self.frames)[-1:]

    def forward(self, rows: Tensor) -> Tensor:
        normalized = torch.minimum(torch.maximum((rows - self.mean) / self.std, -self.bound), self.bound)
        if self.frames == 1:
            return normalized
        is_filled = ((rows.abs() @ self.frame_of + self.is_newest) > 0).float()
        return normalized * (is_filled @ self.frame_of.T)

    def on_arrays(self, rows: Array) -> Array:
        return np.asarray(self(torch.tensor(rows, dtype=torch.float32)))


class LastObservations(NamedTuple):
    """Last observations stored in a zip, which show whether the model had a ``VecNormalize``."""

    obs: Any
    original: Any
    """Raw observations if it had one. Otherwise None, or off-policy those of the previous step."""
    is_off_policy: bool

    def were_normalized(self, space: Space[Any]) -> bool | None:
        """Return whether the observations were normalized, or None if the zip does not tell."""
        if self.obs is None or self.original is None:
            return None if self.obs is None else False
        obs, original = _flatten_batch(self.obs), _flatten_batch(self.original)
        if np.array_equal(obs, original):
            return False
        if not self.is_off_policy or obs.shape != original.shape or obs.dtype != original.dtype:
            return True
        # Off-policy, ``original`` may just be the previous step, so look for signs of normalization.
        box = flatten_space(space)
        if isinstance(space, Box) and isinstance(box, Box):
            inside = [bool(((box.low <= rows) & (rows <= box.high)).all()) for rows in (obs, original)]
            if inside == [False, True]:
                return True
        return True if _is_affine(obs, original) else None

    def match(self, normalizer: VecNormalize) -> bool:
        """Return whether the normalizer roughly maps the raw observations to the stored ones."""
        if self.obs is None or not normalizer.norm_obs:
            return True
        obs, original = _flatten_batch(self.obs), _flatten_batch(self.original)
        error = np.abs(_flatten_batch(normalizer.normalize_obs(self.original)) - obs).mean()
        return bool(error < min(np.abs(original - obs).mean(), np.abs(obs).mean()) / 2)


def _flatten_batch(batch: Any) -> Array:
    parts = [batch[key] for key in sorted(batch)] if isinstance(batch, dict) else [batch]
    return np.hstack([np.reshape(part, (len(part), -1)) for part in parts])


def _is_affine(obs: Array, original: Array) -> bool:
    """Return whether each value is affine in its original across parallel envs, as after normalization."""
    if len(obs) < 3:
        return False
    y, x = (rows - rows.mean(axis=0) for rows in (obs.astype(float), original.astype(float)))
    slopes = (x * y).sum(axis=0) / np.maximum((x * x).sum(axis=0), 1e-30)
    return bool(np.abs(y - slopes * x).max() < 1e-4 and not np.allclose(slopes, 1, atol=0.05))


def read_normalizer(
    model: Path, given: str | None, last: LastObservations, is_ours: bool, spec: AgentSpec
) -> VecNormalize | None:
    """Return the model's ``VecNormalize``, or None if it takes raw observations.

    :param given: the ``normalizer`` option: a path, ``"none"``, or None to look beside the model
    :param is_ours: whether this package exported the zip, which then normalizes its own inputs
    """
    was_used = False if is_ours and last.obs is None else last.were_normalized(spec.observed)
    if given == "none" or (given is None and was_used is False):
        return None
    path = Path(given).expanduser() if given else _find_normalizer(model)
    if path is None and was_used:
        raise UserError(f"{model} was trained with VecNormalize, whose file is not beside it. {_REMEDY}")
    normalizer = _load_normalizer(path) if path else None
    size = flatdim(normalizer.observation_space) if normalizer and normalizer.norm_obs else spec.frame_size
    # If the zip does not tell, use a file found beside it only if that reproduces the last observations.
    is_in_doubt = not given and was_used is None and last.obs is not None
    if is_in_doubt and not (normalizer and size == spec.frame_size and last.match(normalizer)):
        unrelated = f" {path} does not fit its last observations." if path else ""
        say(f"{model} gets raw observations.{unrelated} If it had a VecNormalize, give normalizer=FILE.")
        return None
    if spec.frame_size % size:
        raise UserError(f"{path} is for {size} observations, but {model} takes {spec.frame_size}. {_REMEDY}")
    if normalizer:
        say(f"Observations are normalized as {path} says.")
    return normalizer


def _find_normalizer(model: Path) -> Path | None:
    """Look in the model's folder, or one below as in RL Zoo. Prefer the file with the model's name."""
    for depth in ("*", "*/*"):
        found = [path for path in sorted(model.parent.glob(depth)) if _is_normalizer_file(path)]
        named = [path for path in found if _bare_name(path) == _bare_name(model)]
        unnamed = [path for path in found if not _bare_name(path)]
        for candidates in (named, unnamed, found):
            if len(candidates) == 1:
                return candidates[0]
        if found:
            listed = ", ".join(map(str, found[:5]))
            raise UserError(f"Several files beside {model} may be its VecNormalize: {listed}. {_REMEDY}")
    return None


def _bare_name(path: Path) -> str:
    return re.sub(r"vec_?norm(ali[sz]e)?|[\W_]", "", path.stem.lower())


def _is_normalizer_file(path: Path) -> bool:
    """Check only a file's first bytes, so that no other pickle is loaded."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(120)
            return start[:1] == b"\x80" and b"VecNormalize" in start
    return False


def _load_normalizer(path: Path) -> VecNormalize:
    data = files.read_bytes(path, MAX_STATE_BYTES)
    try:
        normalizer = unpickle(data)
    except Exception as error:  # A pickle's code can raise anything.
        raise UserError(f"Cannot read {path}: {type(error).__name__}: {error!s:.200}.") from error
    if not isinstance(normalizer, VecNormalize):
        raise UserError(f"{path} was not written by VecNormalize.save.")
    return normalizer


class SavedModel(NamedTuple):
    """Content of an SB3 zip."""

    data: Tree
    """The algorithm's attributes. Only those in ``_NEEDED`` are unpickled."""
    network: BasePolicy
    normalizer: VecNormalize | None
    is_ours: bool


def read_zip(path: Path, normalizer_file: str | None) -> SavedModel:
    """Rebuild the policy in a zip, and find its normalizer. This runs the code in both files."""
    with _as_user_error(path):
        data, weights = read_archive(path)
        extractor = data["policy_kwargs"].get("features_extractor_class")
        data |= {key: _decode(data[key]) for key in _NEEDED if key in data}
        network = _build_network(data, weights)
        is_ours = AgentSpec.KEY in data or "sb3_control" in str(extractor)
        obs, original = _try_decode(data, "_last_obs"), _try_decode(data, "_last_original_obs")
        last = LastObservations(obs, original, is_off_policy="replay_buffer_class" in data)
    return SavedModel(
        data, network, read_normalizer(path, normalizer_file, last, is_ours, get_model_spec(network)), is_ours
    )


def load_zip(path: Path, options: PolicyFile) -> Policy:
    """Load the policy in an SB3 zip, with its normalizer."""
    data, network, normalizer, is_ours = read_zip(path, options.normalizer)
    spec = get_model_spec(network)
    with _as_user_error(path):
        env_spec = AgentSpec.from_state(data[AgentSpec.KEY]) if AgentSpec.KEY in data else spec
    layers: list[nn.Module] = []
    policy = SB3Policy(network, normalizer, env_spec)
    if normalizer and normalizer.norm_obs:
        layers.append(flat := FlatNormalizer(normalizer, spec))
        policy = SB3Policy(network, None, env_spec, flat.on_arrays) if flat.frames > 1 else policy
    layers.append(Unflatten(spec, spec.observed))
    preprocess = None if isinstance(network, MaskedPolicy) else nn.Sequential(*layers)
    policy.inference_model = InferenceModel(network, policy.spec, preprocess)
    policy.features = "inside the file" if is_ours else "raw"
    return policy


@contextlib.contextmanager
def _as_user_error(path: Path) -> Iterator[None]:
    """Turn any failure to rebuild the policy into a ``UserError``."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # A pickle's code can raise anything.
        if isinstance(error, ModuleNotFoundError) and str(error.name).startswith("sb3_contrib"):
            require_extra("contrib", str(path))
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise UserError(f"Cannot rebuild the policy in {path}. {reason:.300}") from error


def read_archive(path: Path) -> tuple[Tree, dict[str, torch.Tensor]]:
    """Return the zip's data and the policy's weights."""
    if not zipfile.is_zipfile(path):
        raise files.Damaged(f"{path} is damaged, or is not a zip.")
    with zipfile.ZipFile(path) as archive:
        if not {"data", "policy.pth"} <= set(archive.namelist()):
            raise UserError(f"{path} is not a Stable-Baselines3 model: it lacks data or policy.pth.")
        if max(archive.getinfo(name).file_size for name in ("data", "policy.pth")) > MAX_STATE_BYTES:
            raise files.Damaged(f"{path} would unpack to more than the limit of {MAX_STATE_BYTES >> 30} GB.")
        weights = torch.load(io.BytesIO(archive.read("policy.pth")), map_location="cpu", weights_only=True)
        return json.loads(archive.read("data")), weights


def _try_decode(data: Tree, key: str) -> object:
    """Decode an entry. Return None if the model is untrained, or its arrays do not load in this NumPy."""
    with contextlib.suppress(Exception):
        return _decode(data.get(key))
    return None


def _decode(saved: object) -> object:
    """Unpickle an entry of the zip's data, unless it is plain JSON."""
    is_pickled = isinstance(saved, dict) and _PICKLED in saved
    return unpickle(base64.b64decode(saved[_PICKLED])) if is_pickled else saved  # type: ignore[index]


def _build_network(saved: Tree, weights: dict[str, torch.Tensor]) -> BasePolicy:
    kind = saved["policy_class"]
    dropped = ("device", "sde_net_arch")
    arguments = {key: value for key, value in saved["policy_kwargs"].items() if key not in dropped}
    if issubclass(kind, ActorCriticPolicy):
        arguments["use_sde"] = saved.get("use_sde", False)
    if not kind.__name__.startswith("ARS"):  # Only ARS has no optimizer.
        arguments["lr_schedule"] = lambda _: 0.0
    saved["observation_space"].seed(0)  # Its own generator is not loaded, and NatureCNN draws a sample.
    with preserve_rng():
        network: BasePolicy = kind(saved["observation_space"], saved["action_space"], **arguments)
    missing, unknown = network.load_state_dict(weights, strict=False)
    if wrong := [name for name in (*missing, *unknown) if not name.startswith("critic")]:
        raise ValueError(f"This version of SB3 builds the network differently: {wrong[0]} does not match.")
    return network.eval()
