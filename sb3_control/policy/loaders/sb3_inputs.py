"""This module turns flat observations into those that an SB3 model was trained on, for an export."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Space, flatdim
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from ...wrappers import AgentSpec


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


def _unflattened(flat: Tensor, space: Space[Any]) -> Tensor:
    if isinstance(space, Discrete):
        return flat.argmax(dim=1)
    if isinstance(space, MultiDiscrete):
        return torch.stack(
            [one_hot.argmax(dim=1) for one_hot in flat.split(space.nvec.tolist(), dim=1)], dim=1
        )
    return flat.reshape(-1, *space.shape or ())
