"""This module puts an SB3 model together."""

import contextlib
import inspect
import sys
import types
import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, flatdim
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv

from .. import wrappers
from ..config import resources
from ..config.code import bound, class_named
from ..config.fields import Code, Tree
from ..config.resolve import changed, for_actions, scaled
from ..config.schema import Config, plain
from ..config.validation import rollout_problems
from ..errors import UserError, refuse, suggest
from ..wrappers import AgentSpec
from . import policies
from .base import AlgorithmMixin
from .layers import SensorEncoder, encoder_arguments
from .noise import BatchNoise, ColoredNoise
from .normalize import Normalizer
from .off_policy import DDPG, SAC, TD3, OffPolicyMixin
from .on_policy import A2C, PPO, OnPolicyMixin
from .policies import ACTIVATIONS, MaskedPolicy, NetOptions, is_foreign, takes_masks
from .recurrent import InputLayout, PolicyInputWrapper, remembering
from .replay_buffer import SceneReplayBuffer
from .rollout_buffer import AsyncRolloutBuffer

# MERGED: This module holds the classes that a config's ``algo._target_`` stands for, with our options ad


ALGORITHMS: dict[type, type] = {sb3.DDPG: DDPG, sb3.TD3: TD3, sb3.SAC: SAC, sb3.PPO: PPO, sb3.A2C: A2C}
"""Our subclass of each of SB3's algorithms."""


def algorithm_class(config: Config) -> type[BaseAlgorithm]:
    """Return the class that ``algo._target_`` names."""
    algo = config.algo
    algorithm = class_named(algo.target, "algo._target_")
    if not issubclass(algorithm, OffPolicyAlgorithm | OnPolicyAlgorithm):
        raise UserError(f"algo._target_={algo.target} is no on- or off-policy algorithm of SB3's kind.")
    if issubclass(algorithm, OffPolicyAlgorithm) != algo.off_policy:
        raise UserError(f"{algorithm.__name__} {'has no' if algo.off_policy else 'needs'} algo.buffer_size.")
    if algo.policy not in algorithm.policy_aliases:
        raise UserError(f"{algorithm.__name__} has no {algo.policy}.")
    return algorithm


def is_discrete_sac(config: Config, spec: AgentSpec) -> bool:
    """Return whether ``DiscreteSAC`` takes the place of SAC, which has no discrete actions in SB3."""
    return bool(spec.branches) and algorithm_class(config) in (sb3.SAC, SAC)


def algorithm_for(config: Config, spec: AgentSpec) -> type[BaseAlgorithm]:
    """Return the class that trains these actions."""
    if not is_discrete_sac(config, spec):
        return algorithm_class(config)
    from .discrete_sac import DiscreteSAC

    return DiscreteSAC


def uses_our_updates(algorithm: type[BaseAlgorithm]) -> bool:
    """Return whether it is DDPG, TD3 or SAC, and has not written a ``train`` of its own."""
    return getattr(algorithm, "train", None) in (sb3.TD3.train, sb3.SAC.train, TD3.train, SAC.train)


def supports_async(config: Config) -> bool:
    """Return whether the algorithm can learn from agents that decide apart."""
    if config.algo.off_policy:
        return True
    algorithm = with_options(algorithm_class(config))
    takes_buffer = "rollout_buffer_class" in parameters_of(algorithm_class(config))
    return takes_buffer and getattr(algorithm, "collect_rollouts", None) is OnPolicyMixin.collect_rollouts


def with_options(algorithm: type[BaseAlgorithm]) -> type[AlgorithmMixin]:
    """Return our class for it.

    A user's subclass has its own methods first, and its ``super()`` reaches ours.
    """
    if issubclass(algorithm, AlgorithmMixin):
        return algorithm
    named = _named()
    if algorithm in named:
        return named[algorithm]
    for ancestor in algorithm.__mro__:
        if ancestor in named:
            return _joined(algorithm, (algorithm, named[ancestor]))
    base = OnPolicyAlgorithm if issubclass(algorithm, OnPolicyAlgorithm) else OffPolicyAlgorithm
    return _joined(algorithm, (algorithm, _joined(base, (AlgorithmMixin, base))))


def policy_with_options(policy: type[BasePolicy]) -> type[BasePolicy]:
    """Return our class for an algorithm's policy.

    It reshapes the networks that the policy's own methods make.
    """
    if issubclass(policy, NetOptions):
        return policy
    if not (hasattr(policy, "make_critic") or hasattr(policy, "_build_mlp_extractor")):
        raise UserError(f"{policy.__name__} has no actor and critic of the kind that SB3's algorithms have.")
    return _named().get(policy) or _joined(policy, (NetOptions, policy))


def _named() -> dict[type, type]:
    named = ALGORITHMS | policies.OURS
    if "sb3_contrib" in sys.modules:
        from . import contrib

        named |= contrib.OURS
    return named


@cache
def _joined(theirs: type, bases: tuple[type, ...]) -> type:
    """Only a class that we have never seen needs one made for it at run time."""
    return types.new_class(
        theirs.__name__, bases, exec_body=lambda body: body.update(__module__=theirs.__module__)
    )


def extractor_class(code: Code) -> tuple[type[BaseFeaturesExtractor], Tree]:
    """Return the class that ``net.extractor`` names, and its arguments."""
    extractor = bound(code, "net.extractor")
    if not (isinstance(extractor.func, type) and issubclass(extractor.func, BaseFeaturesExtractor)):
        raise UserError(
            f"net.extractor names {code.target}, which is no subclass of SB3's BaseFeaturesExtractor."
        )
    return extractor.func, extractor.keywords


def parameters_of(owner: type) -> set[str]:
    """Return the names that a constructor takes, and those that it passes on with ``**``."""
    names: set[str] = set()
    for ancestor in (ancestor for ancestor in owner.__mro__ if "__init__" in ancestor.__dict__):
        parameters = inspect.signature(ancestor.__dict__["__init__"]).parameters
        names |= set(parameters)
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return names


# MERGED: This module says what can be known to fail before a model is built.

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
    if not supports_async(config):
        asked = [key for key in ("time_horizon", "normalize_rollout") if getattr(config.optim, key)]
        refuse(f"{name} cannot honour optim.{key}, since it collects its own rollouts." for key in asked)
    if config.net.memory and not _is_ppo_or_a2c(config):
        raise UserError(f"{name} cannot train a memory. algo=ppo and algo=a2c can, or try env.frame_stack=4.")
    if config.net.memory and given.get("policy_kwargs", {}).get("share_features_extractor") is False:
        raise UserError("Actor and critic share net.memory, so it needs share_features_extractor.")
    if config.net.extractor:
        extractor_class(config.net.extractor)
    for source in filter(None, (config.imitation.demos, config.imitation.gail_demos)):
        from .imitation import demo_files

        demo_files(source)
    device(config)


def _is_ppo_or_a2c(config: Config) -> bool:
    return issubclass(algorithm_class(config), sb3.PPO | sb3.A2C) and supports_async(config)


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
    if is_discrete_sac(config, spec):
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


# MERGED: This module puts an SB3 model together.


def with_widths(config: Config, saved: Mapping[str, Any] | None = None) -> Config:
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
    if is_discrete_sac(config, spec):
        policy_arguments["net_arch"]["vf"] = policy_arguments["net_arch"]["qf"]
    if issubclass(policy, MaskedPolicy):
        policy_arguments["branches"] = spec.choices
    return {**values, "policy": policy, "policy_kwargs": policy_arguments}


def input_layout(config: Config, spec: AgentSpec, policy: type) -> InputLayout:
    return InputLayout(config.net.memory or 0, sum(spec.branches) if issubclass(policy, MaskedPolicy) else 0)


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
    elif spec.images:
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
    """Return a new model that trains on ``scene``."""
    config, spec = with_widths(with_scale(config, scene)), scene.agent_spec
    refuse(rollout_problems(config, scene.num_agents))
    check_actions(config, spec)
    gamma = 0.99 if config.algo.gamma is None else config.algo.gamma

    # The env: intrinsic rewards, then features and normalization, then memory and masks.
    if config.curiosity.icm or config.curiosity.rnd or config.imitation.gail or config.task_reward != 1:
        from .intrinsic_rewards import IntrinsicRewardWrapper

        scene = IntrinsicRewardWrapper(scene, config)
    env, values = _vec_env(config, scene, gamma), arguments(config, spec)
    layout = input_layout(config, spec, values["policy"])
    if layout.size:
        env = PolicyInputWrapper(env, layout, is_unity=config.env.backend == "Unity")
    if layout.memory:
        values["policy_kwargs"] |= remembering(values["policy_kwargs"], layout.memory)

    if config.algo.off_policy:
        values |= _replay_arguments(config, scene, values.pop("n_steps", 1), gamma)
    else:
        values |= _rollout_arguments(config, scene, flatdim(env.observation_space))

    # The constructor makes the optimizers, and that of a user's subclass takes no argument of ours.
    algorithm = with_options(algorithm_for(config, spec))
    model = algorithm.__new__(algorithm)
    model.optim = config.optim
    with refusals(config):
        algorithm.__init__(model, env=env, seed=config.seed, device=device(config), **values)

    samples_itself = isinstance(model, OnPolicyMixin | OffPolicyMixin) or is_discrete_sac(config, spec)
    if config.noise.color and not config.algo.use_sde and samples_itself:
        size = spec.continuous + sum(spec.branches)
        model.colored_noise = ColoredNoise(config.noise, env.num_envs, size, lambda: model.num_timesteps)
        if isinstance(model.action_noise, BatchNoise):
            model.action_noise.colored_noise = model.colored_noise
    if isinstance(model, TD3):
        model.target_update_interval = config.algo.target_update_interval or 1
    return model


def _vec_env(config: Config, scene: wrappers.Scene, gamma: float) -> VecEnv:
    task = config.env.builtin
    features = task.features() if task and config.features == "derived" else None
    env = wrappers.SceneVecEnv(scene, features, config.reward_scale)
    spec, size = scene.agent_spec, flatdim(env.observation_space)
    resources.check_memory(
        config, env.num_envs, size, spec.action_size, int(np.count_nonzero(spec.pixel_max()))
    )
    if not (config.normalize.obs or config.normalize.reward):
        return env
    return Normalizer(env, config.normalize, gamma)


def _replay_arguments(config: Config, scene: wrappers.Scene, n_steps: int, gamma: float) -> Tree:
    spec = scene.agent_spec
    settings = {"n_steps": n_steps, "gamma": gamma, "settings": config.replay, "pixel_max": spec.pixel_max()}
    values: Tree = {"replay_buffer_class": SceneReplayBuffer, "replay_buffer_kwargs": settings}
    if config.noise.kind != "none":
        values["action_noise"] = BatchNoise(config.noise, scene.num_agents, spec.action_size)
    return values


def _rollout_arguments(config: Config, scene: wrappers.Scene, size: int) -> Tree:
    """SB3's own buffer serves where all agents step together and see plain vectors."""
    spec = scene.agent_spec
    if scene.is_asynchronous and not supports_async(config):
        raise UserError(f"{config.algo.name.upper()} needs a vector env whose autoreset_mode is SameStep.")
    by_part = getattr(algorithm_class(config), "clips_each_part", False)
    may_be_async = config.env.id is None or scene.is_asynchronous
    needs_episodes = config.net.memory or config.optim.time_horizon or config.optim.normalize_rollout
    if not (by_part or may_be_async or needs_episodes or spec.images) or not supports_async(config):
        return {}
    pixel_max = np.sign(spec.pixel_max()) if config.normalize.obs else spec.pixel_max()
    settings = {
        "pixel_max": pixel_max if spec.images else np.zeros(size),
        "sequence_length": config.net.sequence_length,
        "time_horizon": config.optim.time_horizon,
        "count_padding": config.optim.count_padding,
        "normalize": config.optim.normalize_rollout,
        "parts": spec.action_size if by_part else 0,
    }
    return {"rollout_buffer_class": AsyncRolloutBuffer, "rollout_buffer_kwargs": settings}
