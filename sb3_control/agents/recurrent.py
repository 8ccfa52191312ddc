"""Memory and action masks, which travel as further columns of an observation.

That way they reach SB3's buffers and updates, which need not know of them.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from gymnasium.spaces import Box, Space, flatdim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import Tensor, nn
from torch.nn import functional

from ..config.fields import Tree
from ..wrappers import Array
from .policies import MaskedPolicy


class InputLayout(NamedTuple):
    """Columns of a policy's input: the observation, then any memory and its flag, then any action masks.

    The flag is 1 where a row of a training batch continues the episode of the row before it.
    """

    memory: int = 0
    masks: int = 0

    @classmethod
    def of(cls, policy: object) -> Self:
        memory = memory_of(policy)
        return cls(memory.size if memory else 0, policy.choices if isinstance(policy, MaskedPolicy) else 0)

    @property
    def size(self) -> int:
        """Number of columns after the observation."""
        return self.memory + bool(self.memory) + self.masks

    def extend(self, space: Space[Any]) -> Box:
        return Box(-np.inf, np.inf, (flatdim(space) + self.size,), np.float32)

    def pack(self, obs: Any, memory: Any = None, masks: Any = None, continues: Any = False) -> Any:
        """Return the policy's input. By default the memory is empty, and every action is allowed."""
        if not self.size:
            return obs
        rows = np.empty((len(obs), obs.shape[1] + self.size), np.float32)
        rows[:, obs.shape[1] :] = np.reshape(continues, (-1, 1))
        parts = (obs, 0 if memory is None else memory, 1 if masks is None else masks)
        for columns, values in zip(self.unpack(rows), parts, strict=True):
            columns[:] = values
        return rows

    def unpack(self, rows: Any) -> tuple[Any, Any, Any]:
        """Return views of the observations, the memory and the masks, of an array or a tensor."""
        end = rows.shape[1] - self.size
        return rows[:, :end], rows[:, end : end + self.memory], rows[:, rows.shape[1] - self.masks :]


def remembering(policy_arguments: Tree, size: int) -> Tree:
    """Return the arguments that put a ``Memory`` around a policy's extractor."""
    inner = {
        "kind": policy_arguments.get("features_extractor_class", FlattenExtractor),
        "arguments": policy_arguments.get("features_extractor_kwargs", {}),
    }
    return {"features_extractor_class": Memory, "features_extractor_kwargs": {"size": size, **inner}}


class Memory(BaseFeaturesExtractor):
    """This gives the encoder's features, and beside them an LSTM's output. Actor and critic share it.

    :param size: as Unity's ``memory_size``, it counts the LSTM's outputs and then its cells
    """

    next_memory: Tensor
    """This is the memory after the latest single step."""

    def __init__(self, space: Box, size: int, kind: type[BaseFeaturesExtractor], arguments: Tree) -> None:
        seen = space.shape[0] - size - 1
        encoder = kind(Box(-np.inf, np.inf, (seen,), np.float32), **arguments)
        super().__init__(space, encoder.features_dim + size // 2)
        self.size = size
        self.columns = slice(seen, seen + size)
        self.encoder = encoder
        self.lstm = nn.LSTM(encoder.features_dim, size // 2)
        # Torch scales these by the units, so that a cue among few inputs would barely reach the cells.
        nn.init.kaiming_normal_(self.lstm.weight_ih_l0, nonlinearity="linear")  # type: ignore[arg-type]
        # A forget gate that begins open lets the first gradients reach back.
        nn.init.constant_(self.lstm.bias_hh_l0[size // 2 : size], 2.0)  # type: ignore[index]

    def forward(self, rows: Tensor) -> Tensor:
        obs, memory, continues = rows[:, : self.columns.start], rows[:, self.columns], rows[:, -1] > 0
        if continues.any():
            features = self.encoder(obs)
            return torch.cat([features, self._of_sequences(features, memory, continues)], dim=1)
        features, memory = self.step(obs, memory)
        self.next_memory = memory.detach()
        return features

    def step(self, obs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features and the next memory. Every engine of Unity's has these operators."""
        lstm: Any = self.lstm
        units, features = self.size // 2, self.encoder(obs)
        gates = functional.linear(features, lstm.weight_ih_l0, lstm.bias_ih_l0)
        gates = gates + functional.linear(memory[:, :units], lstm.weight_hh_l0, lstm.bias_hh_l0)
        enter, keep, new, show = (gates[:, k * units : (k + 1) * units] for k in range(4))
        cells = keep.sigmoid() * memory[:, units : self.size] + enter.sigmoid() * new.tanh()
        output = show.sigmoid() * cells.tanh()
        return torch.cat([features, output], dim=1), torch.cat([output, cells], dim=1)

    def _of_sequences(self, features: Tensor, memory: Tensor, continues: Tensor) -> Tensor:
        """Each sequence starts from the memory that its first row had in the rollout."""
        starts = (~continues).nonzero()[:, 0]
        sequence = (~continues).cumsum(0) - 1
        place = torch.arange(len(features), device=features.device) - starts[sequence]
        padded = features.new_zeros(int(place.max()) + 1, len(starts), features.shape[1])
        padded[place, sequence] = features
        first = tuple(half.contiguous() for half in memory[starts][None].chunk(2, dim=2))
        outputs: Tensor = self.lstm(padded, first)[0]
        return outputs[place, sequence]


def memory_of(policy: object) -> Memory | None:
    extractor = getattr(policy, "features_extractor", None)
    return extractor if isinstance(extractor, Memory) else None


class PolicyInputWrapper(VecEnvWrapper):
    """Append each agent's memory and action masks to its observation. Apply it after ``VecNormalize``.

    The memory is cleared when an episode ends. Unity clears it too, but then runs the model on a raw
    observation of zeros, and keeps the result unless the agent is new or decides again in that same step.
    So with ``is_unity``, half of the episodes begin that way, and a policy learns to do well from both.
    """

    network: Memory

    def __init__(self, venv: VecEnv, layout: InputLayout, is_unity: bool) -> None:
        super().__init__(venv, layout.extend(venv.observation_space))
        self.layout = layout
        self.is_unity = is_unity
        self.memory = np.zeros((venv.num_envs, layout.memory), np.float32)

    def reset(self) -> Any:
        self.memory[:] = 0
        return self._pack(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        agents = np.flatnonzero(dones)
        for agent in agents:
            last = infos[agent]["terminal_observation"]
            infos[agent]["terminal_observation"] = self.layout.pack(last[None], self.memory[agent])[0]
        self.memory[agents] = 0
        if self.layout.memory and self.is_unity and (chosen := np.random.random(len(agents)) < 0.5).any():
            self.memory[agents[chosen]] = self._step_on_zeros()
        return self._pack(obs), rewards, dones, infos

    def _pack(self, obs: Any) -> Any:
        env: Any = self.unwrapped
        return self.layout.pack(obs, self.memory, env.last_step.masks if self.layout.masks else None)

    @torch.inference_mode()
    def _step_on_zeros(self) -> Array:
        env: Any = self.unwrapped
        zeros = env.features(np.zeros((1, *env.scene.observation_space.shape), np.float32))
        normalizer = unwrap_vec_normalize(self.venv)
        seen = normalizer.normalize_obs(zeros) if normalizer else zeros
        obs = torch.as_tensor(seen, device=next(self.network.parameters()).device)
        return self.network.step(obs, obs.new_zeros(1, self.network.size))[1].cpu().numpy()
