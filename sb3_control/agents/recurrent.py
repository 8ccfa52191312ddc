"""An agent's memory travels in its row, after the observation, so SB3's updates need not know of it.

One more column follows. It is 1 in a batch for training where a row continues the life of the row before.
"""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import Tensor, nn
from torch.nn import functional

from ..config.fields import Tree
from ..wrappers import Array, Flags


def with_memory(space: Box, size: int) -> Box:
    return Box(-np.inf, np.inf, (space.shape[0] + size + 1,), np.float32)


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


class MemoryVecEnv(VecEnvWrapper):
    """This adds each agent's memory to its row, and clears it when a life ends.

    Unity clears it too, but then runs the model on a raw observation of zeros, and keeps the result unless
    the agent is new or decides again in that same step. So with ``has_leftovers`` half of the episodes begin
    that way, and a policy learns to do well from both.
    """

    network: Memory

    def __init__(self, venv: VecEnv, size: int, has_leftovers: bool) -> None:
        assert isinstance(venv.observation_space, Box)
        super().__init__(venv, with_memory(venv.observation_space, size))
        self.has_leftovers = has_leftovers
        self._columns = np.zeros((venv.num_envs, size + 1), np.float32)
        self.memory = self._columns[:, :size]

    def reset(self) -> Array:
        self.memory[:] = 0
        return np.hstack([np.asarray(self.venv.reset()), self._columns])

    def step_wait(self) -> VecEnvStepReturn:
        obs, reward, done, infos = self.venv.step_wait()
        if done.any():
            self._end_lives(done, infos)
        return np.hstack([np.asarray(obs), self._columns]), reward, done, infos

    def _end_lives(self, done: Flags, infos: list[Tree]) -> None:
        agents = np.flatnonzero(done)
        last = np.stack([infos[agent]["terminal_observation"] for agent in agents])
        for agent, row in zip(agents, np.hstack([last, self._columns[agents]]), strict=True):
            infos[agent]["terminal_observation"] = row
        self.memory[agents] = 0
        if self.has_leftovers and (chosen := np.random.random(len(agents)) < 0.5).any():
            self.memory[agents[chosen]] = self._leftover()

    @torch.inference_mode()
    def _leftover(self) -> Array:
        env: Any = self.unwrapped
        zeros = env.features(np.zeros((1, *env.scene.observation_space.shape), np.float32))
        normalizer = unwrap_vec_normalize(self.venv)
        seen = normalizer.normalize_obs(zeros) if normalizer else zeros
        obs = torch.as_tensor(seen, device=next(self.network.parameters()).device)
        return self.network.step(obs, obs.new_zeros(1, self.network.size))[1].cpu().numpy()
