"""Loading of ML-Agents demonstrations, and behavioral cloning from them."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor

from ..config import resources
from ..config.schema import Config
from ..errors import UserError
from ..utils import files
from ..wrappers import AgentSpec, Array, Demonstrations, SceneError, Stateful, read_demonstration
from .base import split_actor_critic
from .checkpoint import get_scene_env
from .layers import centers_and_scales
from .recurrent import InputLayout
from .storage import ObservationTable

MAX_FILE_BYTES = 2**31
BATCH_VALUES = 2**22
"""Number of observation values that are decoded at a time."""
OFF_POLICY_PERIOD = 1024
"""Env steps between two cloning updates of an off-policy algorithm."""


def find_demo_files(source: str) -> list[Path]:
    """Return the ``.demo`` files in a folder, or the single file that ``source`` names."""
    path = Path(source).expanduser()
    found = sorted(path.glob("*.demo")) if path.is_dir() else [path]
    if not (found and found[0].is_file()):
        raise UserError(f"There is no demonstration at {path}.")
    return found


class Demos:
    """Transitions from a ``.demo`` file, or from a folder of them. Images are stored as bytes."""

    def __init__(self, source: str, spec: AgentSpec) -> None:
        parts = {path: _read_demo(path, spec) for path in find_demo_files(source)}
        self.actions = np.concatenate([part.actions for part in parts.values()])
        if isinstance(space := spec.action_space, Box):
            self.actions = self.actions.clip(space.low, space.high)
        self.is_first = np.concatenate([part.is_first for part in parts.values()])
        self.batch_size = max(BATCH_VALUES // spec.frame_size, 1)

        # A pixel takes one byte, and any other value four.
        resources.require(len(self) * int(np.where(spec.pixel_max(), 1, 4).sum()), source)
        self.obs = ObservationTable(len(self), spec.pixel_max(), source)
        end = 0
        for path, part in parts.items():
            for start in range(0, len(part.actions), self.batch_size):
                with _report_errors(path):
                    obs = part.observations(slice(start, start + self.batch_size))
                    _check_values(np.isfinite(obs).all())
                end += len(obs)
                self.obs.put(np.arange(end - len(obs), end), obs)

    def __len__(self) -> int:
        return len(self.actions)


@contextlib.contextmanager
def _report_errors(path: Path) -> Iterator[None]:
    """Convert a ``SceneError`` into a ``UserError`` that names the file."""
    try:
        yield
    except SceneError as error:
        raise UserError(f"Cannot learn from {path}. {error}") from None


def _check_values(are_valid: object) -> None:
    if not are_valid:
        raise SceneError("It has values that no agent can have had.")


def _read_demo(path: Path, spec: AgentSpec) -> Demonstrations:
    """Read a ``.demo`` file, and check that it fits the agent's observations and actions."""
    with _report_errors(path):
        demos = read_demonstration(files.read_bytes(path, MAX_FILE_BYTES), spec)
        recorded, expected = _describe_spec(demos.spec, like=spec), _describe_spec(spec, like=spec)
        if recorded != expected:
            raise UserError(f"{path} was recorded with {recorded}, but the agent has {expected}.")
        discrete = demos.actions[:, spec.continuous :]
        in_range = (discrete >= 0) & (discrete < spec.branches)
        _check_values(np.isfinite(demos.actions).all() and in_range.all())
    return demos


def _describe_spec(spec: AgentSpec, like: AgentSpec) -> str:
    """Describe the observations and actions of ``spec``, for comparison and for messages.

    :param like: the agent's spec. Outside Unity it has one vector and no sensors, so only the size counts.
    """
    shapes = [list(sensor.shape) for sensor in spec.sensors if sensor.size]
    observed = f"the sensors {shapes}" if like.sensor_shapes else f"{spec.frame_size} observations"
    return f"{observed}, {spec.continuous} continuous actions and the branches {spec.branches}"


class Cloning(Stateful):
    """Behavioral cloning, which trains the actor on demonstrations between the algorithm's own updates.

    For continuous actions only the mean is fitted, which leaves the policy's exploration unchanged.
    """

    state_fields = ("_optimizer", "_due")

    def __init__(self, model: BaseAlgorithm, config: Config) -> None:
        self._model = model
        self._settings = config.imitation
        self._env = get_scene_env(model)
        self._spec = self._env.scene.agent_spec
        self._demos = Demos(str(config.imitation.demos), self._spec)
        self._learning_rate = config.imitation.cloning * (config.algo.learning_rate or 3e-4)
        self._period = OFF_POLICY_PERIOD if config.algo.off_policy else 1
        self._due = 1
        policy: Any = model.policy
        is_actor_critic = isinstance(policy, ActorCriticPolicy)
        weights = split_actor_critic(policy)[0] if is_actor_critic else list(policy.actor.parameters())
        self._optimizer = torch.optim.Adam(weights, self._learning_rate, fused=True)

        # Split the episodes into sequences. Each starts from an empty memory, since the
        # demonstrator's memory is unknown.
        length = config.net.sequence_length if config.net.memory else 1
        positions = np.arange(len(self._demos))
        steps = positions - np.maximum.accumulate(np.where(self._demos.is_first, positions, 0))
        self._continues = steps % length > 0
        self._sequence = np.cumsum(~self._continues) - 1

    def update(self) -> None:
        """Train the actor if an update is due. The learning rate decays to 0 over ``cloning_steps``."""
        settings, env_steps = self._settings, self._model.num_timesteps
        remaining = 1 - env_steps / (settings.cloning_steps or np.inf)
        if env_steps < self._due or remaining <= 0:
            return
        self._due = env_steps + self._period
        self._optimizer.param_groups[0]["lr"] = self._learning_rate * remaining
        self._model.policy.set_training_mode(True)
        for _ in range(settings.cloning_epochs):
            # Shuffle whole sequences, and keep the order within each.
            shuffled = np.random.permutation(self._sequence[-1] + 1)[self._sequence]
            order = np.argsort(shuffled, kind="stable")[: settings.cloning_samples]
            for indices in np.array_split(order, max(len(order) // settings.batch_size, 1)):
                loss = self._compute_loss(self._get_inputs(indices), self._demos.actions[indices])
                self._optimizer.zero_grad()
                loss.backward()
                self._optimizer.step()
        self._model.policy.set_training_mode(False)
        self._model.logger.record("train/cloning_loss", loss.item())

    def _get_inputs(self, indices: Array) -> Tensor:
        """Return the demonstrated observations at ``indices``, preprocessed for the policy."""
        policy, normalizer = self._model.policy, self._model.get_vec_normalize_env()
        obs: Any = self._env.features(self._demos.obs.take(indices))
        obs = normalizer.normalize_obs(obs) if normalizer else obs
        inputs = InputLayout.of(policy).pack(obs, continues=np.append(False, self._continues[indices[1:]]))
        return torch.as_tensor(inputs, dtype=torch.float32, device=policy.device)

    def _compute_loss(self, obs: Tensor, taken: Array) -> Tensor:
        """Return the MSE of the scaled continuous actions plus the cross-entropy of the discrete ones."""
        policy: Any = self._model.policy
        count, actions = self._spec.continuous, obs.new_tensor(taken)
        if not isinstance(policy, ActorCriticPolicy):
            scaled = obs.new_tensor(policy.scale_action(taken))
            return (policy._predict(obs, deterministic=True) - scaled).square().mean()  # type: ignore[no-any-return]
        distribution, loss = policy.get_distribution(obs), obs.new_zeros(())
        if count:
            space: Any = policy.action_space
            centers, scales = (obs.new_tensor(each[:count]) for each in centers_and_scales(space))
            means = distribution.mode()[:, :count]
            means = means * scales + centers if policy.squash_output else means
            loss = loss + ((means - actions[:, :count]) / scales).square().mean()
        if self._spec.branches:
            discrete = actions[:, count:] if policy.action_space.shape else actions[:, 0]
            loss = loss - getattr(distribution, "choices", distribution).log_prob(discrete).mean()
        return loss
