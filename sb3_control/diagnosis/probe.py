"""This module measures what a model's networks make of a sample of its own steps."""

import contextlib
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor, nn

from ..agents.networks import ACTIVATIONS
from ..agents.process import generators_kept
from ..config.schema import Config
from ..wrappers import Array
from .reading import Reading
from .trace import Sample

AT_BOUND = 0.98
STILL = 1e-4
"""A unit whose output varies less than this over the sample is dead."""


def probe(model: BaseAlgorithm, config: Config, sample: Sample) -> Reading:
    """It changes neither the model, which must be in its acting mode, nor any generator."""
    obs, actions = (torch.as_tensor(each, device=model.device) for each in (sample.obs, sample.actions))
    with torch.no_grad(), generators_kept():
        with _watched(model, config) as reading:
            usual = model.policy._predict(obs, deterministic=True)
            values = _values(model, obs, actions)
        drawn, entropy = _draw(model, obs)
    reading |= _of_actions(model, config, usual.cpu().numpy(), drawn.cpu().numpy())
    reading |= {} if entropy is None else {"actions/entropy": entropy.mean().item()}
    return reading | _of_values(values.cpu().numpy().astype(float), sample)


def _networks(model: BaseAlgorithm) -> dict[str, nn.Module]:
    policy = model.policy
    if isinstance(policy, ActorCriticPolicy):
        return {"actor": policy.mlp_extractor.policy_net, "critic": policy.mlp_extractor.value_net}
    return {"actor": policy.get_submodule("actor"), "critic": policy.get_submodule("critic.qf0")}


@contextlib.contextmanager
def _watched(model: BaseAlgorithm, config: Config) -> Iterator[Reading]:
    """Take the figures of the actor's input and of each hidden layer, as the block runs the networks."""
    reading: Reading = {}

    def count_dead(name: str, _: nn.Module, __: object, output: Tensor) -> None:
        reading[name] = ((output.amax(0) - output.amin(0)) < STILL).float().mean().item()

    def measure_input(_: nn.Module, __: object, output: Tensor) -> None:
        reading["obs/largest"] = output.square().mean(0).sqrt().max().item()

    with contextlib.ExitStack() as hooks:
        for (role, network), widths in zip(_networks(model).items(), config.widths, strict=True):
            for number, layer in enumerate(_activations(network)[: len(widths)], start=1):
                hooks.enter_context(layer.register_forward_hook(partial(count_dead, f"dead/{role}_{number}")))
        actor: nn.Module = getattr(model.policy, "actor", model.policy)
        hooks.enter_context(actor.get_submodule("features_extractor").register_forward_hook(measure_input))
        yield reading


def _activations(network: nn.Module) -> list[nn.Module]:
    own = (module for name, module in network.named_modules() if "features_extractor" not in name)
    return [module for module in own if type(module) in ACTIVATIONS.values()]


def _values(model: BaseAlgorithm, obs: Tensor, actions: Tensor) -> Tensor:
    if isinstance(model.policy, ActorCriticPolicy):
        return model.policy.predict_values(obs).flatten()
    values = model.policy.get_submodule("critic")(obs, actions)  # This is a tuple, or a tensor of quantiles.
    means: Tensor = (torch.cat(values, dim=1) if isinstance(values, tuple) else values).flatten(1).mean(1)
    return means


def _draw(model: BaseAlgorithm, obs: Tensor) -> tuple[Tensor, Tensor | None]:
    """Return actions as the policy itself explores, and an estimate of its entropy."""
    if isinstance(model.policy, ActorCriticPolicy):
        actions, _, log_prob = model.policy(obs)
        return actions, -log_prob
    if draw := getattr(model.policy.actor, "action_log_prob", None):
        actions, log_prob = draw(obs)
        return actions, -log_prob
    return model.policy._predict(obs, deterministic=False), None


def _of_actions(model: BaseAlgorithm, config: Config, usual: Array, drawn: Array) -> Reading:
    """Measure actions on a scale from -1 to 1. Of choices, the noise is the share that it changes."""
    space = model.action_space
    if not isinstance(space, Box):
        return {"actions/noise": float(np.mean(usual != drawn))}
    if branches := len(getattr(model.policy, "branches", ())):
        space = Box(space.low[:-branches], space.high[:-branches])
        usual, drawn = usual[:, :-branches], drawn[:, :-branches]
    usual, drawn = usual.reshape(len(usual), -1), drawn.reshape(len(drawn), -1)
    if not model.policy.squash_output:
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        half = np.where(high - low < 1e6, (high - low) / 2, np.nan)  # The others are unbounded.
        usual, drawn = ((each - low)[:, half > 0] / half[half > 0] - 1 for each in (usual, drawn))
    if not usual.size:
        return {}
    return {
        "actions/at_bounds": float(np.mean(np.abs(usual) >= AT_BOUND)),
        "actions/size": float(np.abs(usual).mean()),
        "actions/spread": float(usual.clip(-1, 1).std(axis=0).mean()),
        "actions/noise": float(np.hypot(np.sqrt(np.mean((drawn - usual) ** 2)), _added_noise(model, config))),
    }


def _added_noise(model: BaseAlgorithm, config: Config) -> float:
    """Return the standard deviation at which the added noise settles."""
    noise = config.noise
    memory = {"none": 0, "gaussian": 0, "ou": min(1 - noise.theta, 0.999)}[noise.kind]
    std = noise.sigma * noise.schedule.factor(model.num_timesteps) / np.sqrt(1 - memory**2)
    return 0.0 if noise.kind == "none" else float(std)


def _of_values(values: Array, sample: Sample) -> Reading:
    known = np.isfinite(sample.returns)
    values, returns = (values[known], sample.returns[known]) if known.sum() > 1 else (values, None)
    reading = {
        "value/predicted": float(values.mean()),
        "value/predicted_spread": float(values.std()),
        "value/rewarded": sample.rewarded,
        "value/largest_reward": sample.largest_reward,
    }
    if returns is not None:
        reading |= {"value/returned": float(returns.mean()), "value/returned_spread": float(returns.std())}
    if returns is not None and returns.var() > 0:
        reading["value/explained_variance"] = float(1 - (returns - values).var() / returns.var())
    return reading
