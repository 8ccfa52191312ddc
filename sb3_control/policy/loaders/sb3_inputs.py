"""This module turns flat observations into those that an SB3 model was trained on, for an export."""

from typing import Any, Self

import numpy as np
import torch
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Space, flatdim
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from ...wrappers import AgentSpec, Array


class AsTrained(nn.Module):
    """This does ``gymnasium.spaces.unflatten`` and then ``VecNormalize.normalize_obs`` in torch."""

    def __init__(self, spec: AgentSpec, normalizer: VecNormalize | None) -> None:
        super().__init__()
        self.space = spec.observed
        self.normalizer = normalizer if normalizer and normalizer.norm_obs else None

    def forward(self, obs: Tensor) -> Tensor | dict[str, Tensor]:
        if not isinstance(self.space, Dict):
            return self._normalised(_unflattened(obs, self.space), None)
        members = self.space.spaces
        columns = obs.split(list(map(flatdim, members.values())), dim=1)
        return {
            name: self._normalised(_unflattened(flat, member), name)
            for (name, member), flat in zip(members.items(), columns, strict=True)
        }

    def _normalised(self, values: Tensor, name: str | None) -> Tensor:
        if self.normalizer is None:
            return values
        known = self.normalizer.obs_rms
        moments = known.get(name or "") if isinstance(known, dict) else known
        if moments is None:
            return values
        mean = torch.tensor(moments.mean, dtype=torch.float32)
        std = torch.tensor(np.sqrt(moments.var + self.normalizer.epsilon), dtype=torch.float32)
        return ((values - mean) / std).clamp(-self.normalizer.clip_obs, self.normalizer.clip_obs)


class FrameNormalizer(nn.Module):
    """This is a ``VecNormalize`` beneath a ``VecFrameStack``, as RL Zoo has it. It maps flat rows.

    The frames from before a life began stay zero.
    """

    def __init__(self, normalizer: VecNormalize, stacked: AgentSpec, frames: int) -> None:
        super().__init__()
        one = AgentSpec(normalizer.observation_space, stacked.acted)
        columns = one.stacked(frames).columns_for(stacked)
        known = normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {"": normalizer.obs_rms}
        mean, std, bound = [], [], []
        for name, part in one.parts.items():
            moments, size = known.get(name), flatdim(part)
            mean.append(moments.mean.ravel() if moments else np.zeros(size))
            std.append(np.sqrt(moments.var.ravel() + normalizer.epsilon) if moments else np.ones(size))
            bound.append(np.full(size, normalizer.clip_obs if moments else 1e30))
        self.mean, self.std, self.bound = (
            torch.tensor(np.tile(np.concatenate(parts), frames)[None, columns], dtype=torch.float32)
            for parts in (mean, std, bound)
        )
        self.frame_of = torch.eye(frames)[columns // one.frame_size]
        self.is_newest = torch.eye(frames)[-1:]

    @classmethod
    def beneath_a_stack(cls, normalizer: VecNormalize, own: AgentSpec) -> Self | None:
        frames = own.frame_size // flatdim(normalizer.observation_space)
        return cls(normalizer, own, frames) if normalizer.norm_obs and frames > 1 else None

    def forward(self, rows: Tensor) -> Tensor:
        is_lived = ((rows.abs() @ self.frame_of + self.is_newest) > 0).float()
        standard = torch.minimum(torch.maximum((rows - self.mean) / self.std, -self.bound), self.bound)
        return standard * (is_lived @ self.frame_of.T)

    def on_arrays(self, rows: Array) -> Array:
        return np.asarray(self(torch.tensor(rows, dtype=torch.float32)))


def _unflattened(flat: Tensor, space: Space[Any]) -> Tensor:
    if isinstance(space, Discrete):
        return flat.argmax(dim=1)
    if isinstance(space, MultiDiscrete):
        return torch.stack(
            [one_hot.argmax(dim=1) for one_hot in flat.split(space.nvec.tolist(), dim=1)], dim=1
        )
    return flat.reshape(-1, *space.shape or ())
