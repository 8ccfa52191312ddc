"""Adapters that give SB3's stock classes, and the user's, an env's own spaces in place of our flat rows.

``net.observations`` says where the rows are unflattened. With ``model``, the whole model sees the env as it
would in SB3. With ``extractor``, only its features extractor does, so that masks, memory and agents that act
asynchronously still work.
"""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Space, Tuple, flatdim
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import StackedObservations, VecEnv, VecEnvWrapper, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import Tensor, nn

from ..config.fields import Tree
from ..config.schema import Normalize
from ..errors import UserError
from ..wrappers import AgentSpec, Array, State
from .encoders import concat
from .layers import BUFFER_SCALE
from .replay_buffer import SceneReplayBuffer

Observations = Tensor | dict[str, Tensor]


def _get_parts(spec: AgentSpec) -> dict[str, Space[Any]]:
    """Return the parts of one observation by name. A Unity camera is declared as one of SB3's images."""
    if not spec.sensor_shapes:
        return spec.parts
    return {
        sensor.name: Box(0, 255, sensor.shape, np.uint8)
        if sensor.is_image
        else Box(-np.inf, np.inf, sensor.shape)
        for sensor in spec.sensors
    }


def _is_channels_last(part: Any) -> bool:
    return is_image_space(part) and not is_image_space_channels_first(part)


def get_own_space(spec: AgentSpec) -> Space[Any]:
    """Return the observation space that SB3 would give a policy, with frames stacked and channels first."""
    parts = {}
    for name, part in _get_parts(spec).items():
        if _is_channels_last(part):
            height, width, channels = part.shape or ()
            part = Box(0, 255, (channels, height, width), np.uint8)
        if spec.frames > 1:
            if not isinstance(part, Box):
                raise UserError(f"SB3's policies cannot take a stack of {part}. Add net.observations=flat.")
            order = "first" if is_image_space(part) else "last"
            part = StackedObservations(1, spec.frames, part, order).stacked_observation_space
        parts[name] = part
    is_dict = len(parts) > 1 or isinstance(spec.observed, Dict | Tuple)
    return Dict(list(parts.items())) if is_dict else next(iter(parts.values()))


class Unflatten(nn.Module):
    """Conversion of flat observations to tensors of ``space``. ONNX can trace it.

    :param space: the result of ``get_own_space``, or the spec's own space
    :param keep_one_hot: leave discrete parts one-hot, as SB3 hands them to an extractor
    """

    def __init__(self, spec: AgentSpec, space: Space[Any], keep_one_hot: bool = False) -> None:
        super().__init__()
        self.space = space
        self._frame_starts = range(0, spec.frames * spec.frame_size, spec.frame_size)
        self._keep_one_hot = keep_one_hot
        self._parts = list(zip(_get_parts(spec).items(), spec.sensors, strict=True))

    def forward(self, rows: Tensor) -> Observations:
        tensors = {}
        for (name, part), sensor in self._parts:
            target = self.space[name] if isinstance(self.space, Dict) else self.space
            starts = [frame + sensor.start for frame in self._frame_starts]
            frames = [self._reshape(rows[:, start : start + flatdim(part)], part, target) for start in starts]
            tensors[name] = (
                concat(frames) if is_image_space(part) or not frames[1:] else torch.cat(frames, -1)
            )
        return tensors if isinstance(self.space, Dict) else tensors[name]

    def _reshape(self, flat: Tensor, part: Any, target: Any) -> Tensor:
        if isinstance(part, Discrete | MultiDiscrete) and self._keep_one_hot:
            return flat
        if isinstance(part, Discrete):
            return flat.argmax(dim=1)
        if isinstance(part, MultiDiscrete):
            return torch.stack([each.argmax(dim=1) for each in flat.split(part.nvec.tolist(), dim=1)], dim=1)
        values = flat.reshape(-1, *part.shape)
        return (
            values.permute(0, 3, 1, 2)
            if _is_channels_last(part) and not _is_channels_last(target)
            else values
        )

    def on_arrays(self, rows: Array) -> Any:
        """Return a new batch of arrays that ``space`` contains."""
        tensors = self(torch.tensor(rows))
        if isinstance(self.space, Dict):
            return {name: tensors[name].numpy().astype(part.dtype, "C") for name, part in self.space.items()}
        return tensors.numpy().astype(self.space.dtype, "C")


class OwnSpacesExtractor(BaseFeaturesExtractor):
    """Features extractor that runs another on the env's own spaces, preprocessed as by SB3.

    :param spec: state of the ``AgentSpec``
    :param is_normalized: whether our normalizer has scaled the images, and the parts that it leaves alone
    """

    scale: Tensor

    def __init__(
        self, space: Box, spec: State, is_normalized: bool, kind: type[BaseFeaturesExtractor], arguments: Tree
    ) -> None:
        agent_spec = AgentSpec.from_state(spec)
        own_space = get_own_space(agent_spec)
        extractor = kind(own_space, **arguments)
        super().__init__(space, extractor.features_dim)
        self.extractor = extractor
        self.unflatten = Unflatten(agent_spec, own_space, keep_one_hot=True)
        scale = np.ones(agent_spec.frame_size, np.float32)
        for sensor, part in zip(agent_spec.sensors, _get_parts(agent_spec).values(), strict=True):
            if is_image_space(part) and not is_normalized:
                scale[sensor.columns] = 1 / sensor.pixel_max
            elif sensor in agent_spec.categorical_sensors and is_normalized:
                scale[sensor.columns] = BUFFER_SCALE
        self.register_buffer("scale", torch.tensor(np.tile(scale, agent_spec.frames)[None]), persistent=False)

    def forward(self, obs: Tensor) -> Tensor:
        features: Tensor = self.extractor(self.unflatten(obs * self.scale))
        return features


class OwnSpacesWrapper(VecEnvWrapper):
    """Present a ``SceneVecEnv`` with the observations that SB3 would get from the env."""

    def __init__(self, venv: VecEnv, spec: AgentSpec) -> None:
        super().__init__(venv, get_own_space(spec))
        self.unflatten = Unflatten(spec, self.observation_space)

    def reset(self) -> Any:
        return self.unflatten.on_arrays(np.asarray(self.venv.reset()))

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        for info in (infos[agent] for agent in np.flatnonzero(dones)):
            final = self.unflatten.on_arrays(info["terminal_observation"][None])
            info["terminal_observation"] = (
                {k: v[0] for k, v in final.items()} if isinstance(final, dict) else final[0]
            )
        return self.unflatten.on_arrays(np.asarray(obs)), rewards, dones, infos


def _is_normalized(part: Space[Any]) -> bool:
    return isinstance(part, Box) and not is_image_space(part)


class OwnSpacesNormalizer(VecNormalize):
    """SB3's ``VecNormalize`` on the parts of an observation that are neither images nor discrete."""

    def __init__(self, venv: VecEnv, settings: Normalize, gamma: float) -> None:
        space = venv.observation_space
        keys = (
            [key for key, part in space.items() if _is_normalized(part)] if isinstance(space, Dict) else None
        )
        norm_obs = bool(settings.obs) and (bool(keys) or _is_normalized(space))
        super().__init__(
            venv, True, norm_obs, settings.reward, settings.clip, settings.clip, gamma, 1e-8, keys
        )
        self.return_spread = settings.return_spread if settings.reward else 1.0

    def normalize_reward(self, reward: Array) -> Array:
        return np.asarray(super().normalize_reward(reward) * self.return_spread)

    def get_state(self) -> State:
        return get_normalizer_state(self)

    def set_state(self, state: State) -> None:
        known = _get_moments(self)
        if isinstance(self.observation_space, Dict) and self.norm_obs:  # A zip may have normalized fewer.
            self.norm_obs_keys = list(state["obs"])
            self.obs_rms = {name: known[name] for name in state["obs"]}
        for name, moments in _get_moments(self).items():
            vars(moments).update(state["obs"][name])
        vars(self.ret_rms).update(state["returns"])


def _get_moments(normalizer: VecNormalize) -> dict[str, Any]:
    if not normalizer.norm_obs:
        return {}
    return normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {"": normalizer.obs_rms}


def get_normalizer_state(normalizer: VecNormalize) -> State:
    """Return the statistics of any ``VecNormalize``, with those of observations by key."""

    def save(moments: Any) -> State:
        return copy.deepcopy(dict(vars(moments)))

    observed = {name: save(moments) for name, moments in _get_moments(normalizer).items()}
    return {"obs": observed, "returns": save(normalizer.ret_rms)}


class FrozenNormalizer(nn.Module):
    """``OwnSpacesNormalizer.normalize_obs`` in torch, with the statistics of its state."""

    def __init__(self, moments: Mapping[str, State], clip: float) -> None:
        super().__init__()
        self.clip = clip
        self.moments = {
            name: [
                torch.tensor(values, dtype=torch.float32)
                for values in (each["mean"], (each["var"] + 1e-8) ** 0.5)
            ]
            for name, each in moments.items()
        }

    def forward(self, obs: Observations) -> Observations:
        parts = dict(obs) if isinstance(obs, dict) else {"": obs}
        for name, (mean, std) in self.moments.items():
            parts[name] = ((parts[name] - mean) / std).clamp(-self.clip, self.clip)
        return parts if isinstance(obs, dict) else parts[""]


class OwnSpacesReplayBuffer(SceneReplayBuffer):
    """Our replay buffer behind an ``OwnSpacesWrapper``. It stores flat rows, and samples the env's spaces."""

    def __init__(self, buffer_size: int, space: Space[Any], action_space: Space[Any], **kwargs: Any) -> None:
        self._spec = spec = AgentSpec(space, action_space)
        self._unflatten = Unflatten(spec, space)
        kwargs["pixel_max"] = spec.pixel_max()
        super().__init__(buffer_size, spec.observation_space, action_space, **kwargs)

    def add(self, obs: Any, next_obs: Any, *others: Any) -> None:
        super().add(self._spec.vectors(obs), self._spec.vectors(next_obs), *others)

    def _to_batch(self, rows: Array, env: VecNormalize | None) -> Any:
        obs = self._normalize_obs(self._unflatten.on_arrays(rows), env)
        return (
            {key: self._to_tensor(part) for key, part in obs.items()}
            if isinstance(obs, dict)
            else self._to_tensor(obs)
        )
