"""This module puts an SB3 model together."""

import contextlib
import warnings
from collections.abc import Iterator

import numpy as np
from gymnasium.spaces import Box, flatdim
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from .. import wrappers
from ..config import resources
from ..config.checks import rollout_problems
from ..config.resolve import changed
from ..config.scaling import for_actions, scaled
from ..config.schema import Config, plain
from ..config.tree import Tree
from ..errors import UserError, refuse
from . import mlagents
from .batched_values import BatchedValues
from .branch_sac import BranchSAC
from .checks import check_actions, device
from .classes import (
    algorithm_class,
    algorithm_for,
    extractor_class,
    follows_lives,
    parameters_of,
    policy_with_options,
    with_options,
)
from .encoder import SensorEncoder, encoder_arguments
from .life_buffer import LifeRolloutBuffer
from .masked import MaskedPolicy, MaskedVecEnv, takes_masks
from .memory import MemoryVecEnv, remembering
from .networks import ACTIVATIONS
from .noise import BatchNoise, ColoredNoise
from .normalize import Normalizer
from .replay import SceneReplayBuffer
from .replay_apart import ApartReplayBuffer
from .rollouts import DirectActions
from .signals.scene import with_signals
from .updates import TD3Updates


def with_widths(config: Config, saved: Tree | None = None) -> Config:
    """Return ``config`` with a ``net_arch``: its own, else that of a saved policy, else the algorithm's
    default.
    """
    if config.algo.policy_kwargs.net_arch is not None:
        return config
    if saved is not None:
        widths = saved["net_arch"]
    else:
        space = Box(-1, 1, (1,), np.float32)
        policy = algorithm_class(config).policy_aliases[config.algo.policy]
        widths = policy(space, space, lambda _: 0.0).net_arch
    return changed(config, {"algo.policy_kwargs.net_arch": widths})


def with_scale(config: Config, scene: wrappers.Scene) -> Config:
    """Return ``config`` with the settings that waited for the scene to tell its agents and actions."""
    settings = scaled(config, scene.num_agents) | for_actions(config, bool(scene.agent_spec.continuous))
    return changed(config, settings) if settings else config


def arguments(config: Config, spec: wrappers.AgentSpec) -> Tree:
    """Return arguments of the algorithm's constructor, made afresh: SB3 writes into ``policy_kwargs``."""
    algorithm, values = algorithm_for(config, spec), plain(config)["algo"]
    del values["_target_"]
    if "target_update_interval" not in parameters_of(algorithm):
        values.pop("target_update_interval", None)
    if isinstance(values.get("train_freq"), list):
        values["train_freq"] = tuple(values["train_freq"])
    policy = policy_with_options(algorithm.policy_aliases[config.algo.policy])
    policy_arguments = _policy_arguments(config, spec)
    policy = MaskedPolicy if takes_masks(policy, spec) else policy
    if algorithm is BranchSAC:
        policy_arguments["net_arch"]["vf"] = policy_arguments["net_arch"]["qf"]
    if issubclass(policy, MaskedPolicy):
        policy_arguments["branches"] = spec.choices
    return {**values, "policy": policy, "policy_kwargs": policy_arguments}


def _policy_arguments(config: Config, spec: wrappers.AgentSpec) -> Tree:
    given = plain(config)["algo"].get("policy_kwargs", {})
    values = {key: value for key, value in given.items() if value is not None}
    actor, critic = config.widths
    values["net_arch"] = {"pi": list(actor), "qf" if config.algo.off_policy else "vf": list(critic)}
    values["options"] = config.net.model_dump(exclude={"extractor", "memory", "sequence_length"})
    if config.net.activation:
        values["activation_fn"] = ACTIVATIONS[config.net.activation]
    if config.net.extractor:
        values["features_extractor_class"], values["features_extractor_kwargs"] = extractor_class(
            config.net.extractor
        )
    elif spec.pictures:
        values["features_extractor_class"] = SensorEncoder
        values["features_extractor_kwargs"] = encoder_arguments(spec, config.normalize.obs)
    return values


@contextlib.contextmanager
def refusals(config: Config) -> Iterator[None]:
    """Report a constructor's refusal of its arguments as the user's mistake."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You have specified a mini-batch size")
            yield
    except (AssertionError, TypeError, ValueError) as error:
        raise UserError(f"{config.algo.name.upper()} refuses these settings: {error}") from error


def build_model(config: Config, scene: wrappers.Scene) -> BaseAlgorithm:
    config = with_widths(with_scale(config, scene))
    refuse(rollout_problems(config, scene.num_agents))
    check_actions(config, scene.agent_spec)
    gamma = 0.99 if config.algo.gamma is None else config.algo.gamma
    scene = with_signals(scene, config)
    env, values = _vec_env(config, scene, gamma), arguments(config, scene.agent_spec)
    if config.net.memory:
        env = MemoryVecEnv(env, config.net.memory, has_leftovers=config.env.backend == "Unity")
        values["policy_kwargs"] |= remembering(values["policy_kwargs"], config.net.memory)
    if issubclass(values["policy"], MaskedPolicy):
        env = MaskedVecEnv(env, scene)
    if config.algo.off_policy:
        values |= _replay_arguments(config, scene, values.pop("n_steps", 1), gamma)
    else:
        values |= _rollout_arguments(config, scene, flatdim(env.observation_space))
    algorithm = with_options(algorithm_for(config, scene.agent_spec))
    # The constructor makes the optimizers, and that of a user's subclass takes no argument of ours.
    model = algorithm.__new__(algorithm)
    model.optim = config.optim
    with refusals(config):
        algorithm.__init__(model, env=env, seed=config.seed, device=device(config), **values)
    if (
        config.noise.color
        and not config.algo.use_sde
        and isinstance(model, BatchedValues | DirectActions | BranchSAC)
    ):
        spec = scene.agent_spec
        model.colored = ColoredNoise(
            config.noise, env.num_envs, spec.continuous + sum(spec.branches), lambda: model.num_timesteps
        )
        if isinstance(model.action_noise, BatchNoise):
            model.action_noise.colored = model.colored
    if isinstance(model, TD3Updates):
        model.target_update_interval = config.algo.target_update_interval or 1
    return model


def _vec_env(config: Config, scene: wrappers.Scene, gamma: float) -> VecEnv:
    task = config.env.task
    features = task.features() if task and config.features == "derived" else None
    env = wrappers.SceneVecEnv(scene, features, config.reward_scale)
    spec, size = scene.agent_spec, flatdim(env.observation_space)
    resources.check_memory(config, env.num_envs, size, spec.action_size, int(np.count_nonzero(spec.whites())))
    if not (config.normalize.obs or config.normalize.reward):
        return env
    return Normalizer(env, config.normalize, gamma)


def _may_be_apart(config: Config, scene: wrappers.Scene) -> bool:
    return config.env.id is None or scene.decides_apart


def _replay_arguments(config: Config, scene: wrappers.Scene, n_steps: int, gamma: float) -> Tree:
    spec = scene.agent_spec
    settings = {"n_steps": n_steps, "gamma": gamma, "settings": config.replay, "whites": spec.whites()}
    values: Tree = {
        "replay_buffer_class": ApartReplayBuffer if _may_be_apart(config, scene) else SceneReplayBuffer,
        "replay_buffer_kwargs": settings,
    }
    if config.noise.kind != "none":
        values["action_noise"] = BatchNoise(config.noise, scene.num_agents, spec.action_size)
    return values


def _rollout_arguments(config: Config, scene: wrappers.Scene, size: int) -> Tree:
    """SB3's own buffer serves where all agents step together and see plain vectors."""
    spec = scene.agent_spec
    if scene.decides_apart and not follows_lives(config):
        raise UserError(f"{config.algo.name.upper()} needs a vector env whose autoreset_mode is SameStep.")
    by_part = issubclass(algorithm_class(config), mlagents.PPO)
    is_plain = not (by_part or _may_be_apart(config, scene)) and not (
        config.net.memory or spec.pictures or config.optim.time_horizon or config.optim.normalize_rollout
    )
    if is_plain or not follows_lives(config):
        return {}
    whites = np.sign(spec.whites()) if config.normalize.obs else spec.whites()
    settings = {
        "whites": whites if spec.pictures else np.zeros(size),
        "sequence_length": config.net.sequence_length,
        "time_horizon": config.optim.time_horizon,
        "count_padding": config.optim.count_padding,
        "normalize": config.optim.normalize_rollout,
        "parts": spec.action_size if by_part else 0,
    }
    return {"rollout_buffer_class": LifeRolloutBuffer, "rollout_buffer_kwargs": settings}
