"""Memory and action masks, which are appended to the observation as extra columns.

That way they pass through SB3's buffers and updates, which need not know about them.
"""

from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from gymnasium.spaces import Box, Space, flatdim
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import Tensor, nn
from torch.nn import functional

from ..config.fields import Tree
from ..wrappers import Array, Info, resize_rows
from .base import AlgorithmMixin


class InputLayout(NamedTuple):
    """Columns of a policy's input: the observation, then any memory and its flag, then any action masks.

    The flag is 1 where a row of a training batch continues the episode of the row before it.
    """

    memory: int = 0
    masks: int = 0

    @classmethod
    def of(cls, policy: object) -> Self:
        """Return the layout that a policy expects."""
        memory = get_memory(policy)
        return cls(memory.size if memory else 0, getattr(policy, "mask_size", 0))

    @property
    def size(self) -> int:
        """Number of columns after the observation."""
        return self.memory + bool(self.memory) + self.masks

    def extend(self, space: Space[Any]) -> Box:
        """Return the observation space with the extra columns."""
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


def get_memory_kwargs(policy_kwargs: Tree, size: int) -> Tree:
    """Return the policy arguments that wrap its features extractor in a ``Memory``."""
    inner = {
        "kind": policy_kwargs.get("features_extractor_class", FlattenExtractor),
        "arguments": policy_kwargs.get("features_extractor_kwargs", {}),
    }
    return {"features_extractor_class": Memory, "features_extractor_kwargs": {"size": size, **inner}}


class Memory(BaseFeaturesExtractor):
    """Features extractor that appends an LSTM's output to an encoder's features. Actor and critic share it.

    :param size: size of the hidden state plus that of the cell state, like Unity's ``memory_size``
    :param kind: class of the encoder
    :param arguments: keyword arguments of the encoder
    """

    next_memory: Tensor
    """Memory after the latest single-step forward pass."""

    def __init__(self, space: Box, size: int, kind: type[BaseFeaturesExtractor], arguments: Tree) -> None:
        obs_size = space.shape[0] - size - 1
        encoder = kind(Box(-np.inf, np.inf, (obs_size,), np.float32), **arguments)
        super().__init__(space, encoder.features_dim + size // 2)
        self.size = size
        self.columns = slice(obs_size, obs_size + size)
        self.encoder = encoder
        self.lstm = nn.LSTM(encoder.features_dim, size // 2)
        # Torch scales the input weights by the hidden size, so with few inputs little would reach the cells.
        nn.init.kaiming_normal_(self.lstm.weight_ih_l0, nonlinearity="linear")  # type: ignore[arg-type]
        # Start with the forget gate open, so that early gradients flow back through time.
        nn.init.constant_(self.lstm.bias_hh_l0[size // 2 : size], 2.0)  # type: ignore[index]

    def forward(self, inputs: Tensor) -> Tensor:
        obs, memory, continues = inputs[:, : self.columns.start], inputs[:, self.columns], inputs[:, -1] > 0
        if continues.any():  # A training batch of sequences.
            features = self.encoder(obs)
            return torch.cat([features, self._forward_sequences(features, memory, continues)], dim=1)
        features, memory = self.step(obs, memory)
        self.next_memory = memory.detach()
        return features

    def step(self, obs: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Run one step, and return the features and the next memory.

        The LSTM cell is written out in operators that all of Unity's inference engines support.
        """
        lstm: Any = self.lstm
        units, features = self.size // 2, self.encoder(obs)
        gates = functional.linear(features, lstm.weight_ih_l0, lstm.bias_ih_l0)
        gates = gates + functional.linear(memory[:, :units], lstm.weight_hh_l0, lstm.bias_hh_l0)
        # Input, forget, cell and output gates, in torch's order.
        i, f, g, o = (gates[:, k * units : (k + 1) * units] for k in range(4))
        cells = f.sigmoid() * memory[:, units : self.size] + i.sigmoid() * g.tanh()
        output = o.sigmoid() * cells.tanh()
        return torch.cat([features, output], dim=1), torch.cat([output, cells], dim=1)

    def _forward_sequences(self, features: Tensor, memory: Tensor, continues: Tensor) -> Tensor:
        """Run the LSTM over consecutive sequences, each from the memory that it began with in the rollout."""
        begins = ~continues
        starts, sequence = begins.nonzero()[:, 0], begins.cumsum(0) - 1
        position = torch.arange(len(features), device=features.device) - starts[sequence]
        padded = features.new_zeros(int(position.max()) + 1, len(starts), features.shape[1])
        padded[position, sequence] = features
        initial = tuple(half.contiguous() for half in memory[starts][None].chunk(2, dim=2))
        outputs: Tensor = self.lstm(padded, initial)[0]
        return outputs[position, sequence]


def get_memory(policy: object) -> Memory | None:
    """Return the policy's features extractor if it is a ``Memory``."""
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

    def resize(self, num_agents: int) -> None:
        self.memory = resize_rows(self.memory, num_agents)

    def reset(self) -> Any:
        self.memory[:] = 0
        return self._pack(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        agents = np.flatnonzero(dones)
        for agent in agents:
            final = infos[agent]["terminal_observation"]
            infos[agent]["terminal_observation"] = self.layout.pack(final[None], self.memory[agent])[0]
        self.memory[agents] = 0
        if self.layout.memory and self.is_unity and (warm := np.random.random(len(agents)) < 0.5).any():
            self.memory[agents[warm]] = self._step_on_zeros()
        return self._pack(obs), rewards, dones, infos

    def _pack(self, obs: Any) -> Any:
        env: Any = self.unwrapped
        return self.layout.pack(obs, self.memory, env.last_step.masks if self.layout.masks else None)

    @torch.inference_mode()
    def _step_on_zeros(self) -> Array:
        """Return the memory after one step from an empty memory, on a raw observation of zeros."""
        env: Any = self.unwrapped
        zeros = env.features(np.zeros((1, *env.scene.observation_space.shape), np.float32))
        normalizer = unwrap_vec_normalize(self.venv)
        zeros = normalizer.normalize_obs(zeros) if normalizer else zeros
        obs = torch.as_tensor(zeros, device=next(self.network.parameters()).device)
        return self.network.step(obs, obs.new_zeros(1, self.network.size))[1].cpu().numpy()


class MaskedReplayMixin(AlgorithmMixin, OffPolicyAlgorithm):
    """Off-policy algorithm that stores raw observations with their masks, which its normalizer lacks."""

    def _store_transition(
        self, replay_buffer: Any, action: Array, new_obs: Any, reward: Array, dones: Array, infos: list[Info]
    ) -> None:
        layout, env = InputLayout.of(self.policy), cast(Any, self.env).unwrapped
        if not layout.masks:
            return super()._store_transition(replay_buffer, action, new_obs, reward, dones, infos)
        obs, _, masks = layout.unpack(self._last_obs)
        if normalizer := self._vec_normalize_env:
            obs, reward = self._last_original_obs, normalizer.get_original_reward()
        # The masks that come with the end of an episode are those of the next one.
        next_obs = layout.pack(
            env.last_step.final_obs, masks=np.maximum(layout.unpack(new_obs)[2], dones[:, None])
        )
        replay_buffer.add(layout.pack(obs, masks=masks), next_obs, action, reward, dones, infos)
        self._last_obs = new_obs
        self._last_original_obs = normalizer.get_original_obs() if normalizer else None
