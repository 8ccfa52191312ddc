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
from ..config.scaling import scaled
from ..config.schema import Config, plain
from ..config.tree import Tree
from ..errors import UserError, refuse
from .checks import check_actions, device
from .classes import algorithm_class, extractor_class, parameters_of, policy_with_options, with_options
from .masked import MaskedPolicy, MaskedVecEnv, takes_masks
from .networks import ACTIVATIONS
from .noise import BatchNoise
from .normalize import Normalizer
from .replay import SceneReplayBuffer
from .replay_apart import ApartReplayBuffer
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


def with_scale(config: Config, num_agents: int) -> Config:
    """Return ``config`` with the settings that waited for a player to tell its number of agents."""
    settings = scaled(config.algo, num_agents)
    return changed(config, settings) if settings else config


def arguments(config: Config) -> Tree:
    """Return arguments of the algorithm's constructor, made afresh: SB3 writes into ``policy_kwargs``."""
    algorithm, values = algorithm_class(config), plain(config)["algo"]
    del values["_target_"]
    if "target_update_interval" not in parameters_of(algorithm):
        values.pop("target_update_interval", None)
    if isinstance(values.get("train_freq"), list):
        values["train_freq"] = tuple(values["train_freq"])
    policy = policy_with_options(algorithm.policy_aliases[config.algo.policy])
    return {**values, "policy": policy, "policy_kwargs": _policy_arguments(config)}


def _policy_arguments(config: Config) -> Tree:
    given = plain(config)["algo"].get("policy_kwargs", {})
    values = {key: value for key, value in given.items() if value is not None}
    actor, critic = config.widths
    values["net_arch"] = {"pi": list(actor), "qf" if config.algo.off_policy else "vf": list(critic)}
    values["options"] = config.net.model_dump(exclude={"extractor"})
    if config.net.activation:
        values["activation_fn"] = ACTIVATIONS[config.net.activation]
    if config.net.extractor:
        values["features_extractor_class"], values["features_extractor_kwargs"] = extractor_class(
            config.net.extractor
        )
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
    config = with_widths(with_scale(config, scene.num_agents))
    refuse(rollout_problems(config, scene.num_agents))
    check_actions(config, scene.agent_spec)
    gamma = 0.99 if config.algo.gamma is None else config.algo.gamma
    env, values = _vec_env(config, scene, gamma), arguments(config)
    if takes_masks(values["policy"], scene.agent_spec):
        env, values["policy"] = MaskedVecEnv(env, scene), MaskedPolicy
    if config.algo.off_policy:
        n_steps = values.pop("n_steps", 1)
        values["replay_buffer_class"] = ApartReplayBuffer if _may_be_apart(config) else SceneReplayBuffer
        values["replay_buffer_kwargs"] = {"n_steps": n_steps, "gamma": gamma, "settings": config.replay}
        if config.noise.kind != "none":
            values["action_noise"] = BatchNoise(config.noise, env.num_envs, scene.agent_spec.action_size)
    algorithm = with_options(algorithm_class(config))
    # The constructor makes the optimizers, and that of a user's subclass takes no argument of ours.
    model = algorithm.__new__(algorithm)
    model.optim = config.optim
    with refusals(config):
        algorithm.__init__(model, env=env, seed=config.seed, device=device(config), **values)
    if isinstance(model, TD3Updates):
        model.target_update_interval = config.algo.target_update_interval or 1
    return model


def _vec_env(config: Config, scene: wrappers.Scene, gamma: float) -> VecEnv:
    task = config.env.task
    features = task.features() if task and config.features == "derived" else None
    env = wrappers.SceneVecEnv(scene, features, config.reward_scale)
    resources.check_memory(config, env.num_envs, flatdim(env.observation_space), scene.agent_spec.action_size)
    if not (config.normalize.obs or config.normalize.reward):
        return env
    return Normalizer(env, config.normalize, gamma)


def _may_be_apart(config: Config) -> bool:
    return config.env.id is None and config.algo.off_policy
