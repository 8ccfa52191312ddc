"""This module says what can be known to fail before a model is built."""

import inspect

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.base_class import BaseAlgorithm

from ..config import resources
from ..config.schema import Config, plain
from ..errors import UserError, refuse, suggest
from ..wrappers import AgentSpec
from .branch_sac import BranchSAC
from .classes import (
    algorithm_class,
    algorithm_for,
    extractor_class,
    follows_lives,
    parameters_of,
    uses_our_updates,
)
from .demos import demo_files
from .networks import is_foreign

UNBOUNDED = 1e18
"""The square of a larger action is no longer finite in float32."""


def check_algorithm(config: Config) -> None:
    """Refuse what the algorithm would not take, or would take and ignore."""
    algorithm, algo = algorithm_class(config), config.algo
    name, given = algorithm.__name__, plain(config)["algo"]
    ours = {"_target_", "target_update_interval"} if algo.off_policy else {"_target_"}
    _check_arguments(name, "algo", algorithm, set(given) - ours)
    policy = algorithm.policy_aliases[algo.policy]
    _check_arguments(name, "algo.policy_kwargs", policy, set(given.get("policy_kwargs", ())))
    if algo.off_policy and not uses_our_updates(algorithm):
        _check_own_updates(config, algorithm)
    if not follows_lives(config):
        asked = [key for key in ("time_horizon", "normalize_rollout") if getattr(config.optim, key)]
        refuse(f"{name} cannot honour optim.{key}, since it collects its own rollouts." for key in asked)
    if config.net.memory and not _is_ppo_or_a2c(config):
        raise UserError(f"{name} cannot train a memory. algo=ppo and algo=a2c can, or try env.frame_stack=4.")
    if config.net.memory and given.get("policy_kwargs", {}).get("share_features_extractor") is False:
        raise UserError("Actor and critic share net.memory, so it needs share_features_extractor.")
    if config.net.extractor:
        extractor_class(config.net.extractor)
    for source in filter(None, (config.imitation.demos, config.imitation.gail_demos)):
        demo_files(source)
    device(config)


def _is_ppo_or_a2c(config: Config) -> bool:
    return issubclass(algorithm_class(config), PPO | A2C) and follows_lives(config)


def _check_arguments(name: str, section: str, owner: type, keys: set[str]) -> None:
    parameters, known = inspect.signature(owner).parameters.values(), parameters_of(owner)
    if not is_foreign(owner) or all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
        refuse(f"{name} has no option {section}.{key}.{suggest(key, known)}" for key in sorted(keys - known))


def _check_own_updates(config: Config, algorithm: type[BaseAlgorithm]) -> None:
    name, period = algorithm.__name__, config.algo.target_update_interval or 1
    if config.replay.prioritized is True:  # With auto, priorities that nothing updates stay equal.
        raise UserError(f"{name} cannot honour replay.prioritized, since it has a train() of its own.")
    if period > 1 and "target_update_interval" not in parameters_of(algorithm):
        raise UserError(
            f"{name} cannot honour algo.target_update_interval, since it has a train() of its own."
        )
    if (config.algo.gradient_steps or 1) % period:
        raise UserError(f"{name} honours algo.target_update_interval only if it divides algo.gradient_steps.")


def check_actions(config: Config, spec: AgentSpec) -> None:
    name, space = config.algo.name.upper(), spec.action_space
    algo = config.algo
    if algorithm_for(config, spec) is BranchSAC:
        asked = {
            "algo.use_sde": algo.use_sde,
            "noise.kind": config.noise.kind != "none",
            "replay.prioritized": config.replay.prioritized is True,
            "net.norm=batch": config.net.norm == "batch",
            "net.action_layer": config.net.action_layer != 1,
        }
        return refuse(f"With discrete actions, SAC cannot honour {key}." for key in asked if asked[key])
    if spec.choices and not (_is_ppo_or_a2c(config) and not algo.use_sde):
        raise UserError(
            f"{name}{' with gSDE' if algo.use_sde else ''} cannot take hybrid actions: "
            f"{spec.continuous} continuous ones and the branches {spec.choices}. algo=ppo and algo=sac can."
        )
    if not algo.off_policy:
        return
    if not isinstance(space, Box):
        raise UserError(
            f"{name} needs continuous actions, but {config.env.name} has {spec.acted}. "
            "Use algo=ppo, algo=a2c, algo=trpo or algo=sac."
        )
    if max(np.abs(space.low).max(), np.abs(space.high).max()) >= UNBOUNDED:
        raise UserError(
            f"{name} spreads its actions over their whole range, but {config.env.name} has unbounded ones. "
            "Give the Box the low and high that the task can use, or use algo=ppo."
        )
    if (space.low == space.high).any():
        raise UserError(
            f"{name} cannot scale an action whose low equals its high. Widen it, or use algo=ppo."
        )


def device(config: Config) -> str:
    if config.device == "auto":
        return "cuda" if resources.wants_gpu(config) and torch.cuda.is_available() else "cpu"
    wanted = torch.device(config.device)
    count = {"cpu": lambda: 1, "cuda": torch.cuda.device_count, "mps": torch.mps.device_count}[wanted.type]()
    if (wanted.index or 0) >= count:
        raise UserError(f"Torch finds no device {config.device}. Use device=cpu.")
    return config.device
