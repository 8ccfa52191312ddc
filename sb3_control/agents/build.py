"""Construction of an SB3 model from a config, and the checks that come before it."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space, flatdim
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.her import HerReplayBuffer

from ..config import resources
from ..config.code import get_parameters, import_argument, make_arguments
from ..config.fields import Tree
from ..config.resolve import autoscale, derive_from_spec, set_options
from ..config.schema import CLASS_BASES, Config, to_dict
from ..config.validation import rollout_problems
from ..errors import UserError, refuse
from ..wrappers import AgentSpec, Scene, SceneVecEnv
from .classes import (
    check_actions,
    choose_observations,
    extend_algorithm,
    get_algorithm_class,
    get_device,
    get_extractor,
    get_policy_class,
    is_discrete_sac,
    select_algorithm,
    supports_async,
)
from .layers import SensorEncoder, get_buffers, get_encoder_kwargs
from .noise import BatchNoise, ColoredNoise
from .normalize import Normalizer
from .off_policy import SAC, TD3, OffPolicyMixin
from .on_policy import OnPolicyMixin
from .policies import ACTIVATIONS, MaskedPolicy, NetOptions, takes_masks
from .recurrent import InputLayout, PolicyInputWrapper, get_memory_kwargs
from .replay_buffer import SceneReplayBuffer
from .rollout_buffer import AsyncRolloutBuffer

_EXTRACTOR_OPTIONS = {"extractor", "observations", "memory", "sequence_length", "attention", "image_encoder"}


def resolve_net_arch(config: Config, saved: Mapping[str, Any] | None = None) -> Config:
    """Return ``config`` with ``net_arch`` set.

    If the config has none, it comes from the ``saved`` policy, or else from the algorithm's default.
    """
    if config.algo.policy_kwargs.net_arch is not None or config.algo.has_own_policy:
        return config
    if saved is not None:
        widths = saved["net_arch"]
    else:
        space = Box(-1, 1, (1,), np.float32)
        policy = get_algorithm_class(config).policy_aliases["MlpPolicy"]
        widths = policy(space, Discrete(2) if config.algo.info.q_network else space, lambda _: 0.0).net_arch
    return set_options(config, {"algo.policy_kwargs.net_arch": widths})


def resolve_for_env(config: Config, scene: Scene) -> Config:
    """Return ``config`` with the settings that depend on the env's number of agents and its actions."""
    settings = autoscale(config, scene.num_agents) | derive_from_spec(config, scene.agent_spec)
    settings["net.observations"] = observations = choose_observations(config, scene)
    if config.normalize.obs is None:  # The user's network may read flags and ids in the parts that it knows.
        settings["normalize.obs"] = observations == "flat"
    return set_options(config, settings)


def get_algorithm_kwargs(config: Config, spec: AgentSpec) -> Tree:
    """Return the keyword arguments of the algorithm's constructor.

    They are built anew on each call, since SB3 modifies ``policy_kwargs``.
    """
    algorithm, kwargs = select_algorithm(config, spec), to_dict(config)["algo"]
    del kwargs["_target_"]
    for key in {"target_update_interval", "policy_delay"} - set(get_parameters(algorithm)):
        kwargs.pop(key, None)  # ``build_model`` sets it as an attribute.
    if isinstance(kwargs.get("train_freq"), list):
        kwargs["train_freq"] = tuple(kwargs["train_freq"])
    for key in ("replay_buffer_class", "replay_buffer_kwargs"):  # Only training needs them.
        kwargs.pop(key, None)
    policy = get_policy_class(config, algorithm)
    policy = MaskedPolicy if takes_masks(policy, spec) else policy
    policy_kwargs = _get_policy_kwargs(config, spec)
    if is_discrete_sac(config, spec):  # Its policy is an ActorCriticPolicy, which reads "vf".
        policy_kwargs["net_arch"]["vf"] = policy_kwargs["net_arch"]["qf"]
    if issubclass(policy, MaskedPolicy):
        policy_kwargs["branches"] = spec.choices
    if config.algo.info.q_network and issubclass(policy, NetOptions):
        own = {"net_arch": config.widths[0], "q_network": config.algo.info.q_network}
        policy_kwargs |= own | {"mask_size": sum(spec.branches) * spec.masked}
    return {**kwargs, "policy": policy, "policy_kwargs": policy_kwargs}


def get_input_layout(config: Config, spec: AgentSpec, policy: type) -> InputLayout:
    """Return the layout of the memory and mask columns that ``policy`` expects after the observation."""
    has_masks = issubclass(policy, MaskedPolicy) or (config.algo.info.q_network and spec.masked)
    return InputLayout(config.net.memory or 0, sum(spec.branches) if has_masks else 0)


def get_action_space(config: Config, spec: AgentSpec) -> Space[Any]:
    """Return the model's action space. Q-learning takes a single branch as ``Discrete``."""
    return Discrete(spec.branches[0]) if config.algo.info.q_network else spec.action_space


def _get_policy_kwargs(config: Config, spec: AgentSpec) -> Tree:
    given = {
        key: value
        for key, value in to_dict(config)["algo"].get("policy_kwargs", {}).items()
        if value is not None
    }
    kwargs: Tree = {"activation_fn": ACTIVATIONS[config.net.activation]} if config.net.activation else {}
    kwargs |= make_arguments(given, "algo.policy_kwargs")
    for key, value in given.items():
        if (option := f"algo.policy_kwargs.{key}") in CLASS_BASES:
            kwargs[key] = import_argument(option, value)
    if isinstance(arch := given.get("net_arch"), dict):
        kwargs["net_arch"] = {name: widths for name, widths in arch.items() if widths is not None}
    if not config.algo.has_own_policy:
        actor, critic = config.widths
        kwargs["net_arch"] = {"pi": list(actor), "qf" if config.algo.off_policy else "vf": list(critic)}
        kwargs["options"] = config.net.model_dump(exclude=_EXTRACTOR_OPTIONS)
    extractor = get_extractor(config, spec)
    if extractor and config.net.observations == "extractor":
        from .spaces import OwnSpacesExtractor

        inner = {"kind": extractor[0], "arguments": extractor[1], "is_normalized": config.normalize.obs}
        extractor = OwnSpacesExtractor, inner | {"spec": spec.get_state()}
    if not (extractor or config.algo.has_own_policy) and (spec.images or get_buffers(config, spec)):
        extractor = SensorEncoder, get_encoder_kwargs(spec, bool(config.normalize.obs), config)
    if extractor:
        kwargs["features_extractor_class"], kwargs["features_extractor_kwargs"] = extractor
    return kwargs


@contextlib.contextmanager
def report_bad_settings(config: Config) -> Iterator[None]:
    """Convert a constructor's rejection of its arguments into a ``UserError``."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "You have specified a mini-batch size")
            yield
    except (AssertionError, AttributeError, TypeError, ValueError) as error:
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
    algorithm = extend_algorithm(select_algorithm(config, spec))
    model = algorithm.__new__(algorithm)
    model.optim = config.optim
    if config.algo.has_own_policy:
        model.keeps_optimizers = True
    if config.noise.epsilon_steps:
        model.epsilon_steps = config.noise.epsilon_steps  # type: ignore[attr-defined]
    device = get_device(config, int(np.count_nonzero(spec.pixel_max())))
    with report_bad_settings(config):
        algorithm.__init__(model, env=env, seed=config.seed, device=device, **kwargs)

    # Colored noise needs our own action sampling.
    uses_our_sampler = isinstance(model, OnPolicyMixin | OffPolicyMixin) or is_discrete_sac(config, spec)
    if config.noise.color and not config.algo.use_sde and uses_our_sampler:
        size = spec.continuous + sum(spec.branches)
        model.colored_noise = ColoredNoise(config.noise, env.num_envs, size, lambda: model.num_timesteps)
        if isinstance(model.action_noise, BatchNoise):
            model.action_noise.colored_noise = model.colored_noise
    if isinstance(model, TD3):
        model.target_update_interval = config.algo.target_update_interval or 1
    if isinstance(model, SAC):
        model.policy_delay = config.algo.policy_delay or 1
    return model


def _make_vec_env(config: Config, scene: Scene, gamma: float) -> VecEnv:
    """Adapt ``scene`` to SB3's ``VecEnv``, with any derived features and normalization."""
    builtin = config.env.builtin
    features = builtin.features() if builtin and config.features == "derived" else None
    env = SceneVecEnv(scene, features, config.reward_scale)
    spec, size = scene.agent_spec, flatdim(env.observation_space)
    env.action_space = get_action_space(config, spec)
    num_pixels = int(np.count_nonzero(spec.pixel_max()))
    resources.check_memory(config, env.num_envs, size, spec.action_size, num_pixels)
    is_normalized = config.normalize.obs or config.normalize.reward
    if config.net.observations == "model":
        from .spaces import OwnSpacesNormalizer, OwnSpacesWrapper

        wrapped = OwnSpacesWrapper(env, spec)
        return OwnSpacesNormalizer(wrapped, config.normalize, gamma) if is_normalized else wrapped
    return Normalizer(env, config.normalize, gamma, get_buffers(config, spec)) if is_normalized else env


def _get_replay_kwargs(config: Config, scene: Scene, n_steps: int, gamma: float) -> Tree:
    """Return the arguments that set an off-policy algorithm's replay buffer and action noise."""
    spec = scene.agent_spec
    settings = {"n_steps": n_steps, "gamma": gamma, "settings": config.replay, "pixel_max": spec.pixel_max()}
    kwargs: Tree = {"replay_buffer_class": SceneReplayBuffer, "replay_buffer_kwargs": settings}
    if config.has_own_buffer:
        name = config.algo.replay_buffer_class
        given = to_dict(config)["algo"].get("replay_buffer_kwargs") or {}
        kwargs["replay_buffer_class"] = (
            import_argument("algo.replay_buffer_class", name) if name else HerReplayBuffer
        )
        kwargs["replay_buffer_kwargs"] = make_arguments(given, "algo.replay_buffer_kwargs")
    elif config.net.observations == "model":
        from .spaces import OwnSpacesReplayBuffer

        kwargs["replay_buffer_class"] = OwnSpacesReplayBuffer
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
    has_images = spec.images and config.net.observations != "model"
    needs_episodes = config.net.memory or config.optim.time_horizon or config.optim.normalize_rollout
    if not (clips_each_part or may_be_async or needs_episodes or has_images) or not supports_async(config):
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
