"""Construction of an SB3 model from a config, and the checks that come before it."""

import contextlib
import inspect
import sys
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

from ..config import resources
from ..config.code import import_class, load_factory
from ..config.fields import Code, Tree
from ..config.resolve import autoscale, pick_lambda, set_options
from ..config.schema import Config, to_dict
from ..config.validation import rollout_problems
from ..errors import UserError, refuse, suggest
from ..wrappers import AgentSpec, Scene, SceneVecEnv
from .base import AlgorithmMixin
from .layers import SensorEncoder, get_buffers, get_encoder_kwargs
from .noise import BatchNoise, ColoredNoise
from .normalize import Normalizer
from .off_policy import DDPG, SAC, TD3, OffPolicyMixin
from .on_policy import A2C, PPO, OnPolicyMixin
from .policies import ACTIVATIONS, POLICIES, MaskedPolicy, NetOptions, is_user_defined, takes_masks
from .recurrent import InputLayout, PolicyInputWrapper, get_memory_kwargs
from .replay_buffer import SceneReplayBuffer
from .rollout_buffer import AsyncRolloutBuffer

SUBCLASSES: dict[type, type] = {sb3.DDPG: DDPG, sb3.TD3: TD3, sb3.SAC: SAC, sb3.PPO: PPO, sb3.A2C: A2C}
"""Our subclass of each of SB3's algorithms."""
UNBOUNDED = 1e18
"""Action bound that counts as infinite, since much larger kwargs overflow float32 when squared."""


def get_algorithm_class(config: Config) -> type[BaseAlgorithm]:
    """Return the class that ``algo._target_`` names, after checking that it fits the ``algo`` section."""
    algo = config.algo
    algorithm = import_class(algo.target, "algo._target_")
    if not issubclass(algorithm, OffPolicyAlgorithm | OnPolicyAlgorithm):
        raise UserError(f"algo._target_={algo.target} is no on- or off-policy algorithm of SB3's kind.")
    if issubclass(algorithm, OffPolicyAlgorithm) != algo.off_policy:
        raise UserError(f"{algorithm.__name__} {'has no' if algo.off_policy else 'needs'} algo.buffer_size.")
    if algo.policy not in algorithm.policy_aliases:
        raise UserError(f"{algorithm.__name__} has no {algo.policy}.")
    return algorithm


def is_discrete_sac(config: Config, spec: AgentSpec) -> bool:
    """Return whether ``DiscreteSAC`` replaces SAC, which supports no discrete actions in SB3."""
    return bool(spec.branches) and get_algorithm_class(config) in (sb3.SAC, SAC)


def select_algorithm(config: Config, spec: AgentSpec) -> type[BaseAlgorithm]:
    """Return the algorithm class to use for this action space."""
    if not is_discrete_sac(config, spec):
        return get_algorithm_class(config)
    from .discrete_sac import DiscreteSAC

    return DiscreteSAC


def _uses_our_updates(algorithm: type[BaseAlgorithm]) -> bool:
    """Return whether the algorithm is DDPG, TD3 or SAC, and does not override ``train``."""
    return getattr(algorithm, "train", None) in (sb3.TD3.train, sb3.SAC.train, TD3.train, SAC.train)


def supports_async(config: Config) -> bool:
    """Return whether the algorithm can learn from agents that act asynchronously."""
    if config.algo.off_policy:
        return True
    algorithm = _extend_algorithm(get_algorithm_class(config))
    takes_buffer = "rollout_buffer_class" in _get_parameters(get_algorithm_class(config))
    return takes_buffer and getattr(algorithm, "collect_rollouts", None) is OnPolicyMixin.collect_rollouts


def _extend_algorithm(algorithm: type[BaseAlgorithm]) -> type[AlgorithmMixin]:
    """Return a subclass of ``algorithm`` that supports our options.

    The methods of a user's subclass take precedence, and its ``super()`` calls reach ours.
    """
    if issubclass(algorithm, AlgorithmMixin):
        return algorithm
    subclasses = _get_subclasses()
    if algorithm in subclasses:
        return subclasses[algorithm]
    for ancestor in algorithm.__mro__:
        if ancestor in subclasses:
            return _make_class(algorithm, (algorithm, subclasses[ancestor]))
    base = OnPolicyAlgorithm if issubclass(algorithm, OnPolicyAlgorithm) else OffPolicyAlgorithm
    return _make_class(algorithm, (algorithm, _make_class(base, (AlgorithmMixin, base))))


def _extend_policy(policy: type[BasePolicy]) -> type[BasePolicy]:
    """Return a subclass of ``policy`` that applies the ``net`` options to the networks that it builds."""
    if issubclass(policy, NetOptions):
        return policy
    if not (hasattr(policy, "make_critic") or hasattr(policy, "_build_mlp_extractor")):
        raise UserError(f"{policy.__name__} has no actor and critic of the kind that SB3's algorithms have.")
    return _get_subclasses().get(policy) or _make_class(policy, (NetOptions, policy))


def _get_subclasses() -> dict[type, type]:
    """Return our predefined subclass of each known algorithm and policy."""
    subclasses = SUBCLASSES | POLICIES
    if "sb3_contrib" in sys.modules:  # Otherwise none of its classes can be in use.
        from . import contrib

        subclasses |= contrib.OURS
    return subclasses


@cache
def _make_class(original: type, bases: tuple[type, ...]) -> type:
    """Create a class named after ``original``. Only classes without a predefined subclass need this."""
    return type(original.__name__, bases, {"__module__": original.__module__})


def _load_extractor(code: Code) -> Tree:
    """Import the class that ``net.extractor`` names, and return the policy arguments that select it."""
    extractor = load_factory(code, "net.extractor")
    if not (isinstance(extractor.func, type) and issubclass(extractor.func, BaseFeaturesExtractor)):
        raise UserError(
            f"net.extractor names {code.target}, which is no subclass of SB3's BaseFeaturesExtractor."
        )
    return {"features_extractor_class": extractor.func, "features_extractor_kwargs": extractor.keywords}


def _get_parameters(owner: type) -> set[str]:
    """Return the parameter names of a constructor, including those that it forwards with ``**kwargs``."""
    names: set[str] = set()
    for ancestor in (ancestor for ancestor in owner.__mro__ if "__init__" in ancestor.__dict__):
        parameters = inspect.signature(ancestor.__dict__["__init__"]).parameters
        names |= set(parameters)
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return names


def check_algorithm(config: Config) -> None:
    """Raise a ``UserError`` for settings that the algorithm would reject or ignore. No env is needed."""
    algorithm, algo = get_algorithm_class(config), config.algo
    name, given = algorithm.__name__, to_dict(config)["algo"]
    handled = {"_target_", "target_update_interval"} if algo.off_policy else {"_target_"}
    _check_arguments(name, "algo", algorithm, set(given) - handled)
    policy = algorithm.policy_aliases[algo.policy]
    _check_arguments(name, "algo.policy_kwargs", policy, set(given.get("policy_kwargs", ())))
    if algo.off_policy and not _uses_our_updates(algorithm):
        _check_custom_train(config, algorithm)
    if not supports_async(config):
        requested = [key for key in ("time_horizon", "normalize_rollout") if getattr(config.optim, key)]
        refuse(f"{name} cannot honor optim.{key}, since it collects its own rollouts." for key in requested)
    if config.net.memory and not _is_ppo_or_a2c(config):
        raise UserError(f"{name} cannot train a memory. algo=ppo and algo=a2c can, or try env.frame_stack=4.")
    if config.net.memory and given.get("policy_kwargs", {}).get("share_features_extractor") is False:
        raise UserError("Actor and critic share net.memory, so it needs share_features_extractor.")

    # These lookups are made only for the errors that they raise.
    if config.net.extractor:
        _load_extractor(config.net.extractor)
    for source in filter(None, (config.imitation.demos, config.imitation.gail_demos)):
        from .imitation import find_demo_files

        find_demo_files(source)
    _get_device(config)


def _is_ppo_or_a2c(config: Config) -> bool:
    return issubclass(get_algorithm_class(config), sb3.PPO | sb3.A2C) and supports_async(config)


def _check_arguments(name: str, section: str, owner: type, keys: set[str]) -> None:
    """Reject ``keys`` that the constructor of ``owner`` does not take.

    A user's class that has ``**kwargs`` may take any key, so it is not checked.
    """
    parameters, known = inspect.signature(owner).parameters.values(), _get_parameters(owner)
    if not is_user_defined(owner) or all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
        refuse(f"{name} has no option {section}.{key}.{suggest(key, known)}" for key in sorted(keys - known))


def _check_custom_train(config: Config, algorithm: type[BaseAlgorithm]) -> None:
    """Reject options that an off-policy algorithm cannot honor if it overrides ``train``."""
    name, period = algorithm.__name__, config.algo.target_update_interval or 1
    if config.replay.prioritized is True:  # With auto, priorities that nothing updates stay equal.
        raise UserError(f"{name} cannot honor replay.prioritized, since it overrides train().")
    if period > 1 and "target_update_interval" not in _get_parameters(algorithm):
        raise UserError(f"{name} cannot honor algo.target_update_interval, since it overrides train().")
    if (config.algo.gradient_steps or 1) % period:
        raise UserError(f"{name} honors algo.target_update_interval only if it divides algo.gradient_steps.")


def check_actions(config: Config, spec: AgentSpec) -> None:
    """Raise a ``UserError`` if the algorithm, as configured, does not support the action space."""
    algo, space = config.algo, spec.action_space
    name = algo.name.upper()
    if is_discrete_sac(config, spec):
        is_set = {
            "algo.use_sde": algo.use_sde,
            "noise.kind": config.noise.kind != "none",
            "replay.prioritized": config.replay.prioritized is True,
            "net.norm=batch": config.net.norm == "batch",
            "net.action_layer": config.net.action_layer != 1,
        }
        return refuse(f"With discrete actions, SAC cannot honor {key}." for key in is_set if is_set[key])
    if spec.choices and (algo.use_sde or not _is_ppo_or_a2c(config)):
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
            f"{name} scales its actions to their whole range, but {config.env.name} has unbounded ones. "
            "Give the Box the low and high that the env can use, or use algo=ppo."
        )
    if (space.low == space.high).any():
        raise UserError(
            f"{name} cannot scale an action whose low equals its high. Widen it, or use algo=ppo."
        )


def _get_device(config: Config) -> str:
    """Resolve ``device=auto``, or check that the requested device exists."""
    if config.device == "auto":
        return "cuda" if resources.wants_gpu(config) and torch.cuda.is_available() else "cpu"
    wanted = torch.device(config.device)
    count = {"cpu": lambda: 1, "cuda": torch.cuda.device_count, "mps": torch.mps.device_count}[wanted.type]()
    if (wanted.index or 0) >= count:
        raise UserError(f"Torch finds no device {config.device}. Use device=cpu.")
    return config.device


def resolve_net_arch(config: Config, saved: Mapping[str, Any] | None = None) -> Config:
    """Return ``config`` with ``net_arch`` set.

    If the config has none, it comes from the ``saved`` policy, or else from the algorithm's default.
    """
    if config.algo.policy_kwargs.net_arch is not None:
        return config
    if saved is not None:
        widths = saved["net_arch"]
    else:
        space = Box(-1, 1, (1,), np.float32)
        policy = get_algorithm_class(config).policy_aliases[config.algo.policy]
        widths = policy(space, space, lambda _: 0.0).net_arch
    return set_options(config, {"algo.policy_kwargs.net_arch": widths})


def resolve_for_env(config: Config, scene: Scene) -> Config:
    """Return ``config`` with the settings that depend on the env's number of agents and its actions."""
    settings = autoscale(config, scene.num_agents) | pick_lambda(config, scene.agent_spec)
    return set_options(config, settings) if settings else config


def get_algorithm_kwargs(config: Config, spec: AgentSpec) -> Tree:
    """Return the keyword arguments of the algorithm's constructor.

    They are built anew on each call, since SB3 modifies ``policy_kwargs``.
    """
    algorithm, kwargs = select_algorithm(config, spec), to_dict(config)["algo"]
    del kwargs["_target_"]
    if "target_update_interval" not in _get_parameters(algorithm):
        kwargs.pop("target_update_interval", None)
    if isinstance(kwargs.get("train_freq"), list):
        kwargs["train_freq"] = tuple(kwargs["train_freq"])
    policy = _extend_policy(algorithm.policy_aliases[config.algo.policy])
    policy = MaskedPolicy if takes_masks(policy, spec) else policy
    policy_kwargs = _get_policy_kwargs(config, spec)
    if is_discrete_sac(config, spec):  # Its policy is an ActorCriticPolicy, which reads "vf".
        policy_kwargs["net_arch"]["vf"] = policy_kwargs["net_arch"]["qf"]
    if issubclass(policy, MaskedPolicy):
        policy_kwargs["branches"] = spec.choices
    return {**kwargs, "policy": policy, "policy_kwargs": policy_kwargs}


def get_input_layout(config: Config, spec: AgentSpec, policy: type) -> InputLayout:
    """Return the layout of the memory and mask columns that ``policy`` expects after the observation."""
    return InputLayout(config.net.memory or 0, sum(spec.branches) if issubclass(policy, MaskedPolicy) else 0)


def _get_policy_kwargs(config: Config, spec: AgentSpec) -> Tree:
    given = to_dict(config)["algo"].get("policy_kwargs", {})
    kwargs = {key: value for key, value in given.items() if value is not None}
    actor, critic = config.widths
    kwargs["net_arch"] = {"pi": list(actor), "qf" if config.algo.off_policy else "vf": list(critic)}
    kwargs["options"] = config.net.model_dump(
        exclude={"extractor", "memory", "sequence_length", "attention", "image_encoder"}
    )
    if config.net.activation:
        kwargs["activation_fn"] = ACTIVATIONS[config.net.activation]
    if config.net.extractor:
        kwargs |= _load_extractor(config.net.extractor)
    elif spec.images or get_buffers(config, spec):
        kwargs["features_extractor_class"] = SensorEncoder
        kwargs["features_extractor_kwargs"] = get_encoder_kwargs(spec, config.normalize.obs, config)
    return kwargs


@contextlib.contextmanager
def report_bad_settings(config: Config) -> Iterator[None]:
    """Convert a constructor's rejection of its arguments into a ``UserError``."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You have specified a mini-batch size")
            yield
    except (AssertionError, TypeError, ValueError) as error:
        raise UserError(f"{config.algo.name.upper()} refuses these settings: {error}") from error


def build_model(config: Config, scene: Scene) -> BaseAlgorithm:
    """Return a new model that trains on ``scene``."""
    config, spec = resolve_net_arch(resolve_for_env(config, scene)), scene.agent_spec
    refuse(rollout_problems(config, scene.num_agents))
    check_actions(config, spec)
    gamma = 0.99 if config.algo.gamma is None else config.algo.gamma

    # Wrap the env: the algorithm's and intrinsic rewards, features and normalization, memory and masks.
    if wrapper := getattr(get_algorithm_class(config), "scene_wrapper", None):
        scene = wrapper(scene)
    if config.curiosity.icm or config.curiosity.rnd or config.imitation.gail or config.task_reward != 1:
        from .intrinsic_rewards import IntrinsicRewardWrapper

        scene = IntrinsicRewardWrapper(scene, config)
    env, kwargs = _make_vec_env(config, scene, gamma), get_algorithm_kwargs(config, spec)
    layout = get_input_layout(config, spec, kwargs["policy"])
    if layout.size:
        env = PolicyInputWrapper(env, layout, is_unity=config.env.backend == "Unity")
    if layout.memory:
        kwargs["policy_kwargs"] |= get_memory_kwargs(kwargs["policy_kwargs"], layout.memory)

    if config.algo.off_policy:
        kwargs |= _get_replay_kwargs(config, scene, kwargs.pop("n_steps", 1), gamma)
    else:
        kwargs |= _get_rollout_kwargs(config, scene, flatdim(env.observation_space))

    # The constructor builds the optimizers from model.optim. Set it first, since the constructor of a
    # user's subclass would not accept it as an argument.
    algorithm = _extend_algorithm(select_algorithm(config, spec))
    model = algorithm.__new__(algorithm)
    model.optim = config.optim
    with report_bad_settings(config):
        algorithm.__init__(model, env=env, seed=config.seed, device=_get_device(config), **kwargs)

    # Colored noise needs our own action sampling.
    uses_our_sampler = isinstance(model, OnPolicyMixin | OffPolicyMixin) or is_discrete_sac(config, spec)
    if config.noise.color and not config.algo.use_sde and uses_our_sampler:
        size = spec.continuous + sum(spec.branches)
        model.colored_noise = ColoredNoise(config.noise, env.num_envs, size, lambda: model.num_timesteps)
        if isinstance(model.action_noise, BatchNoise):
            model.action_noise.colored_noise = model.colored_noise
    if isinstance(model, TD3):
        model.target_update_interval = config.algo.target_update_interval or 1
    return model


def _make_vec_env(config: Config, scene: Scene, gamma: float) -> VecEnv:
    """Adapt ``scene`` to SB3's ``VecEnv``, with any derived features and normalization."""
    builtin = config.env.builtin
    features = builtin.features() if builtin and config.features == "derived" else None
    env = SceneVecEnv(scene, features, config.reward_scale)
    spec, size = scene.agent_spec, flatdim(env.observation_space)
    num_pixels = int(np.count_nonzero(spec.pixel_max()))
    resources.check_memory(config, env.num_envs, size, spec.action_size, num_pixels)
    if config.normalize.obs or config.normalize.reward:
        return Normalizer(env, config.normalize, gamma, get_buffers(config, spec))
    return env


def _get_replay_kwargs(config: Config, scene: Scene, n_steps: int, gamma: float) -> Tree:
    """Return the arguments that set an off-policy algorithm's replay buffer and action noise."""
    spec = scene.agent_spec
    settings = {"n_steps": n_steps, "gamma": gamma, "settings": config.replay, "pixel_max": spec.pixel_max()}
    kwargs: Tree = {"replay_buffer_class": SceneReplayBuffer, "replay_buffer_kwargs": settings}
    if config.noise.kind != "none":
        kwargs["action_noise"] = BatchNoise(config.noise, scene.num_agents, spec.action_size)
    return kwargs


def _get_rollout_kwargs(config: Config, scene: Scene, obs_size: int) -> Tree:
    """Return the arguments that select ``AsyncRolloutBuffer``, where it is needed.

    SB3's own buffer is enough if all agents step together and observe plain vectors.
    """
    spec = scene.agent_spec
    if scene.is_asynchronous and not supports_async(config):
        raise UserError(f"{config.algo.name.upper()} needs a vector env whose autoreset_mode is SameStep.")
    clips_each_part = getattr(get_algorithm_class(config), "clips_each_part", False)
    may_be_async = config.env.id is None or scene.is_asynchronous
    needs_episodes = config.net.memory or config.optim.time_horizon or config.optim.normalize_rollout
    if not (clips_each_part or may_be_async or needs_episodes or spec.images) or not supports_async(config):
        return {}
    # Normalized images are already scaled to a maximum of 1.
    pixel_max = np.sign(spec.pixel_max()) if config.normalize.obs else spec.pixel_max()
    settings = {
        "pixel_max": pixel_max if spec.images else np.zeros(obs_size),
        "sequence_length": config.net.sequence_length,
        "time_horizon": config.optim.time_horizon,
        "count_padding": config.optim.count_padding,
        "normalize": config.optim.normalize_rollout,
        "parts": spec.action_size if clips_each_part else 0,
    }
    buffer_class = getattr(get_algorithm_class(config), "async_buffer_class", AsyncRolloutBuffer)
    return {"rollout_buffer_class": buffer_class, "rollout_buffer_kwargs": settings}
