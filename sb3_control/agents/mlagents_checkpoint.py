"""Loading of a PPO or POCA checkpoint of ``mlagents-learn`` into our networks, which then act as it did."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..config.fields import Tree, flatten
from ..config.resolve import set_options
from ..config.schema import Config, to_dict
from ..errors import UserError, refuse
from ..runs.storage import load_state
from ..wrappers import AgentSpec
from .layers import SensorEncoder
from .mlagents import ACTION_SCALE
from .normalize import EPSILON

_LAYERS, _SENSORS = "network_body._body_endoder.seq_layers.", "network_body.processors."
_ENCODER = "network_body.observation_encoder."
_GAUSSIAN, _BRANCHES = "action_model._continuous_distribution.", "action_model._discrete_distribution."
_UNSUPPORTED = {
    "network_body.lstm.": "a memory, whose LSTM follows the hidden layers while ours precedes them",
    "network_body._body_endoder.layers.": "a hypernetwork for its goals (goal_conditioning_type: hyper)",
}
"""What our networks cannot hold, by the start of its weights' names."""
_ENCODERS = {16: "simple", 32: "nature_cnn", 35: "match3"}
"""Image encoders by the filters of their first convolution."""
_FILE_KEYS = {"algo.policy_kwargs.net_arch": "hidden_units and num_layers", "normalize.obs": "normalize"}
_FILE_KEYS |= {"net.image_encoder": "vis_encode_type", "net.memory": "memory"}


def _select(weights: Tree, *prefixes: str) -> list[Tensor]:
    """Return the weights whose names start with each of the prefixes in turn."""
    return [weight for prefix in prefixes for name, weight in weights.items() if name.startswith(prefix)]


class MlagentsCheckpoint:
    """One behavior's ``checkpoint.pt``. Reading it runs no code.

    :param spec: the agents that it is loaded for, since it does not store the shapes of its sensors
    """

    def __init__(self, path: Path, spec: AgentSpec) -> None:
        self.path = path
        self.spec = spec
        self._state = load_state(path)
        self._actor: Tree = self._state.get("Policy", {})
        refuse(f"{path} cannot start a run: {reason}." for reason in self._find_problems())

    def _find_problems(self) -> Iterator[str]:
        actor, spec = self._actor, self.spec
        problems = [f"it has {what}" for prefix, what in _UNSUPPORTED.items() if _select(actor, prefix)]
        if "Optimizer:q_network" in self._state:
            problems.append("it is SAC's, and only those of ppo and poca can")
        if problems or not _select(actor, _LAYERS):
            yield from problems or ["its network is not that of ML-Agents 0.27 to 1.1"]
        elif not spec.sensor_shapes or spec.frames > 1:
            yield "it needs the sensors of its Unity scene, with env=unity and no env.frame_stack"
        else:
            continuous = sum(map(len, _select(actor, f"{_GAUSSIAN}mu.bias")))
            branches = [len(bias) for bias in _select(actor, _BRANCHES)[1::2]]
            if (continuous, branches) != (spec.continuous, spec.branches or [1] * spec.idle_branches):
                yield (
                    f"it has {continuous} continuous actions and the branches {branches}, "
                    f"but the scene has {spec.continuous} and {spec.branches}"
                )

    def adapt(self, config: Config) -> Config:
        """Return ``config`` with the checkpoint's networks. A trainer file must describe them already."""
        if config.algo.off_policy or config.algo.use_sde:
            raise UserError(f"{self.path} holds a policy for algo=ppo or algo=poca, without gSDE.")
        widths = [len(bias) for bias in _select(self._actor, _LAYERS)[1::2]]
        network: Tree = {
            "algo.policy_kwargs.net_arch": widths,
            "normalize.obs": any("normalizer" in name for name in self._actor),
            "normalize.clip": 5,
            **{"net.activation": "silu", "net.norm": "none"},
            **dict.fromkeys(("net.critic_arch", "net.memory", "net.extractor")),
        }
        if self.spec.images:
            network["net.image_encoder"] = self._find_image_encoder()
        if attention := _select(self._actor, f"{_ENCODER}rsa."):
            network["net.attention"] = len(attention[0])
        if attention or self.spec.images:  # The critic has encoders of its own.
            network["algo.policy_kwargs.share_features_extractor"] = False
        if all(len(shape) > 1 for shape in self.spec.sensor_shapes):  # Only vectors are normalized.
            network["normalize.obs"] = config.normalize.obs
        given = flatten(to_dict(config))
        for key, name in _FILE_KEYS.items() if config.is_from_trainer_file else ():
            if given[key] != network.get(key, given[key]):
                raise UserError(
                    f"{self.path} has {network[key]} for {name}, but the trainer file has {given[key]}."
                )
        return set_options(config, network)

    def _find_image_encoder(self) -> str:
        if any(".sequential." in name for name in self._actor):
            return "resnet"
        filters = [len(weight) for name, weight in self._actor.items() if ".conv_layers.0." in name]
        return _ENCODERS.get(filters[0], "simple") if filters else "fully_connected"

    @torch.no_grad()
    def load_into(self, model: Any, with_step: bool) -> None:
        """Load the actor, the normalizer and PPO's critic into a model that was built with ``adapt``."""
        policy, critic = model.policy, self._state.get("Optimizer:critic", {})
        try:
            self._load_body(self._actor, policy.pi_features_extractor, policy.mlp_extractor.policy_net)
            self._load_actions(policy)
            # POCA's critic is a different network, and a run may have had no extrinsic reward.
            head = _select(critic, "value_heads.value_heads.extrinsic.")
            if head and _select(critic, _LAYERS):
                self._load_body(critic, policy.vf_features_extractor, policy.mlp_extractor.value_net)
                _copy(head, policy.value_net)
            if normalizer := model.get_vec_normalize_env():
                self._load_normalizer(normalizer.obs_rms)
        except (ValueError, IndexError) as error:
            shapes = ", ".join("x".join(map(str, shape)) for shape in self.spec.sensor_shapes)
            raise UserError(
                f"{self.path} was not trained on this scene's sensors, of {shapes} values."
            ) from error
        if with_step:
            model.num_timesteps = int(self._state["global_step"]["_GlobalSteps__global_step"])

    def _load_body(self, weights: Tree, extractor: nn.Module, layers: nn.Module) -> None:
        """Load the encoders and the hidden layers."""
        sensors, hidden = self.spec.sensors, _select(weights, _LAYERS)
        # Their features follow the order of the sensors. Ours have the vectors before the images.
        sizes = [{1: sensor.size, 2: 0, 3: len(hidden[0])}[len(sensor.shape)] for sensor in sensors]
        order = np.argsort(np.repeat([sensor.is_image for sensor in sensors], sizes), kind="stable")

        def reorder(first: Tensor, *others: Tensor) -> list[Tensor]:
            return [torch.cat([first[:, order], first[:, len(order) :]], dim=1), *others]

        _copy(reorder(*hidden), layers)
        if not isinstance(extractor, SensorEncoder):
            return
        prefixes = {sensor.name: f"{_SENSORS}{index}." for index, sensor in enumerate(sensors)}
        for image, network in zip(extractor.images, extractor.networks, strict=True):
            parts = (prefixes[image.name] + part for part in ("conv_layers", "sequential", "dense"))
            _copy(_select(weights, *parts), network)
        if extractor.buffer_encoder:
            own = _select(weights, f"{_ENCODER}x_self_encoder.")
            others = _select(
                weights, *(prefixes[each.name] for each in extractor.buffer_sensors), f"{_ENCODER}rsa."
            )
            _copy((own and reorder(*own)) + others, extractor.buffer_encoder)

    def _load_actions(self, policy: Any) -> None:
        """Load the last layer. Their Gaussian is on a scale from -3 to 3, and ours from -1 to 1."""
        parts = [weight / ACTION_SCALE for weight in _select(self._actor, f"{_GAUSSIAN}mu.")]
        parts += _select(self._actor, _BRANCHES) if self.spec.branches else []
        _copy([torch.cat(parts[0::2]), torch.cat(parts[1::2])], policy.action_net)
        if self.spec.continuous:
            policy.log_std.copy_(self._actor[f"{_GAUSSIAN}log_sigma"][0] - math.log(ACTION_SCALE))

    def _load_normalizer(self, moments: Any) -> None:
        for index, sensor in enumerate(self.spec.sensors):
            prefix = f"{_SENSORS}{index}.normalizer."
            if f"{prefix}running_mean" in self._actor:
                # Their variance is a sum of squares, and gets no epsilon.
                moments.count = float(self._actor[f"{prefix}normalization_steps"])
                moments.mean[sensor.columns] = self._actor[f"{prefix}running_mean"].numpy()
                squares = self._actor[f"{prefix}running_variance"].double().numpy()
                moments.var[sensor.columns] = squares / moments.count - EPSILON


def _copy(weights: list[Tensor], module: nn.Module) -> None:
    """Copy weights into a module's parameters, in order. Raise ``ValueError`` unless all of them fit."""
    for weight, parameter in zip(weights, module.parameters(), strict=True):
        if weight.shape != parameter.shape:
            raise ValueError(f"{weight.shape} is not {parameter.shape}")
        parameter.copy_(weight)
