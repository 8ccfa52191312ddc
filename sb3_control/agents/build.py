"""Puts an SB3 model together."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from .. import sizing, wrappers
from ..config import plain, rollout_problems
from ..errors import UserError, suggest
from ..schema import Config
from .networks import ACTIVATIONS, policy_class
from .noise import BatchNoise
from .normalize import Normalizer
from .optim import SeparateRates
from .replay import SceneReplayBuffer
from .rollouts import DirectActions, OptionalUpdates
from .updates import updates_for


def algorithm_class(config: Config) -> Any:
    module, _, name = config.algo.target.rpartition(".")
    try:
        algorithm = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        hint = ' Run `pip install ".[contrib]"` in the checkout.' if module == "sb3_contrib" else ""
        raise UserError(f"Cannot import algo._target_={config.algo.target}: {error}.{hint}") from None
    if not (isinstance(algorithm, type) and issubclass(algorithm, OffPolicyAlgorithm | OnPolicyAlgorithm)):
        raise UserError(
            f"algo._target_={config.algo.target} is no on- or off-policy algorithm of SB3's kind."
        )
    if issubclass(algorithm, OffPolicyAlgorithm) != config.algo.off_policy:
        raise UserError(f"{name} {'has no' if config.algo.off_policy else 'needs'} algo.buffer_size.")
    if config.algo.policy not in algorithm.policy_aliases:
        raise UserError(f"{name} has no {config.algo.policy}.")
    return algorithm


def check_algorithm(config: Config) -> None:
    """Refuse what the algorithm would not take, or would take and ignore."""
    algorithm, algo = algorithm_class(config), config.algo
    name, given = algorithm.__name__, plain(config)["algo"]
    ours = {"_target_", "target_update_interval"} if updates_for(algorithm) else {"_target_"}
    for prefix, owner, keys in (
        ("algo", algorithm, set(given) - ours),
        ("algo.policy_kwargs", algorithm.policy_aliases[algo.policy], set(given.get("policy_kwargs", ()))),
    ):
        known = inspect.signature(owner).parameters
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in known.values()):
            for key in sorted(keys - set(known)):
                raise UserError(f"{name} has no option {prefix}.{key}.{suggest(key, known)}")
    if algo.off_policy and not updates_for(algorithm):
        if config.replay.prioritized:
            raise UserError(f"{name} cannot honour replay.prioritized: DDPG, TD3 and SAC can.")
        if (algo.gradient_steps or 1) % (algo.target_update_interval or 1):
            raise UserError(
                f"{name} honours algo.target_update_interval only if it divides algo.gradient_steps."
            )
    device(config)


def device(config: Config) -> str:
    if config.device == "auto":
        return "cuda" if sizing.wants_gpu(config) and torch.cuda.is_available() else "cpu"
    wanted = torch.device(config.device)
    count = {"cpu": lambda: 1, "cuda": torch.cuda.device_count, "mps": torch.mps.device_count}[wanted.type]()
    if (wanted.index or 0) >= count:
        raise UserError(f"Torch finds no device {config.device}. Use device=cpu.")
    return config.device


def arguments(config: Config) -> dict[str, Any]:
    """Arguments of the algorithm's constructor, made afresh: SB3 writes into ``policy_kwargs``."""
    algorithm, values = algorithm_class(config), plain(config)["algo"]
    del values["_target_"]
    if "target_update_interval" not in inspect.signature(algorithm).parameters:
        values.pop("target_update_interval", None)
    if isinstance(values.get("train_freq"), list):
        values["train_freq"] = tuple(values["train_freq"])
    policy_kwargs = {
        key: value for key, value in values.get("policy_kwargs", {}).items() if value is not None
    }
    actor, critic = config.widths
    policy_kwargs["net_arch"] = {"pi": list(actor), "qf" if config.algo.off_policy else "vf": list(critic)}
    if config.net.activation:
        policy_kwargs["activation_fn"] = ACTIVATIONS[config.net.activation]
    policy = policy_class(algorithm.policy_aliases[config.algo.policy], config.net)
    return {**values, "policy": policy, "policy_kwargs": policy_kwargs}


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
    for problem in rollout_problems(config, scene.num_agents):
        raise UserError(problem)
    features = wrappers.ReacherFeatures() if config.features == "derived" else None
    env: VecEnv = wrappers.SceneVecEnv(scene, features, config.reward_scale)
    sizing.check_memory(config, env.num_envs, *env.observation_space.shape or (), *scene.action_space.shape)
    gamma = 0.99 if config.algo.gamma is None else config.algo.gamma
    if config.normalize.obs or config.normalize.reward:
        env = Normalizer(env, config.normalize, gamma)
    algorithm, values = algorithm_class(config), arguments(config)
    if config.algo.off_policy:
        n_steps = values.pop("n_steps", 1)
        values["replay_buffer_class"] = SceneReplayBuffer
        values["replay_buffer_kwargs"] = {"n_steps": n_steps, "gamma": gamma, "settings": config.replay}
        if config.noise.kind != "none":
            values["action_noise"] = BatchNoise(config.noise, env.num_envs, *scene.action_space.shape)
    updates = updates_for(algorithm)
    own = (DirectActions, updates) if updates else () if config.algo.off_policy else (OptionalUpdates,)
    with refusals(config):
        extended = type(algorithm.__name__, (SeparateRates, *own, algorithm), {"__module__": __name__})
        model: Any = extended(
            env=env, seed=config.seed, device=device(config), _init_setup_model=False, **values
        )
        model.optim = config.optim
        if updates:
            model.target_update_interval = config.algo.target_update_interval or 1
        model._setup_model()
    assert isinstance(model, BaseAlgorithm)
    return model


@contextlib.contextmanager
def torch_settings(threads: int, seed: int = 0) -> Iterator[None]:
    """Set torch up for small networks. We check for non-finite values ourselves."""
    distribution = torch.distributions.Distribution
    before = torch.get_num_threads(), distribution._validate_args
    torch.set_num_threads(threads)
    torch.manual_seed(seed)
    distribution.set_default_validate_args(False)
    torch.set_flush_denormal(True)  # weight decay drives weights there, where arithmetic is many times slower
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before[0])
        distribution.set_default_validate_args(before[1])
