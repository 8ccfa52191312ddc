"""Choice of the classes of algorithm, policy and extractor that a config names, and checks of them."""

import inspect
import sys
from functools import cache

import numpy as np
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, Dict
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    FlattenExtractor,
    NatureCNN,
)

from ..config import resources
from ..config.code import get_parameters, import_argument, import_class, load_factory, make_arguments
from ..config.fields import Tree
from ..config.schema import Config, to_dict
from ..errors import UserError, refuse, suggest
from ..wrappers import AgentSpec, Scene
from .base import AlgorithmMixin
from .off_policy import DDPG, SAC, TD3
from .on_policy import A2C, PPO, OnPolicyMixin
from .policies import POLICIES, NetOptions, is_user_defined

SUBCLASSES: dict[type, type] = {sb3.DDPG: DDPG, sb3.TD3: TD3, sb3.SAC: SAC, sb3.PPO: PPO, sb3.A2C: A2C}
"""Our subclass of each of SB3's algorithms."""


def get_algorithm_class(config: Config) -> type[BaseAlgorithm]:
    """Return the class that ``algo._target_`` names, after checking that it fits the ``algo`` section."""
    algo = config.algo
    algorithm = import_class(algo.target, "algo._target_")
    if not issubclass(algorithm, OffPolicyAlgorithm | OnPolicyAlgorithm):
        raise UserError(f"algo._target_={algo.target} is no on- or off-policy algorithm of SB3's kind.")
    if issubclass(algorithm, OffPolicyAlgorithm) != algo.off_policy:
        raise UserError(f"{algorithm.__name__} {'has no' if algo.off_policy else 'needs'} algo.buffer_size.")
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


def supports_async(config: Config) -> bool:
    """Return whether the algorithm can learn from agents that act asynchronously."""
    if config.algo.off_policy:
        return True
    algorithm = extend_algorithm(get_algorithm_class(config))
    takes_buffer = "rollout_buffer_class" in get_parameters(get_algorithm_class(config))
    return takes_buffer and getattr(algorithm, "collect_rollouts", None) is OnPolicyMixin.collect_rollouts


def extend_algorithm(algorithm: type[BaseAlgorithm]) -> type[AlgorithmMixin]:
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
    if "exploration_final_eps" in get_parameters(algorithm):
        from .q_learning import QLearningMixin

        return _make_class(algorithm, (algorithm, QLearningMixin))
    base = OnPolicyAlgorithm if issubclass(algorithm, OnPolicyAlgorithm) else OffPolicyAlgorithm
    return _make_class(algorithm, (algorithm, _make_class(base, (AlgorithmMixin, base))))


def get_policy_class(config: Config, algorithm: type[BaseAlgorithm]) -> type[BasePolicy]:
    """Return the class that ``algo.policy`` names. A standard one is extended with the ``net`` options.

    ``CnnPolicy`` and ``MultiInputPolicy`` are ``MlpPolicy`` with another extractor; see ``get_extractor``.
    """
    name, aliases = config.algo.policy, algorithm.policy_aliases
    if "." in name:
        return import_argument("algo.policy", name)
    policy = aliases.get(name if config.algo.has_own_policy else "MlpPolicy")
    if policy is None:
        raise UserError(
            f"{algorithm.__name__} has no {name}. It has {', '.join(aliases)}, or give MODULE.CLASS."
        )
    if config.algo.has_own_policy or issubclass(policy, NetOptions):
        return policy
    if config.algo.info.q_network:
        from .q_learning import QOptions

        return _make_class(policy, (QOptions, policy))
    if not (hasattr(policy, "make_critic") or hasattr(policy, "_build_mlp_extractor")):
        raise UserError(
            f"{policy.__name__} has no actor and critic like SB3's. Name it as algo.policy=MODULE.CLASS."
        )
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


def get_extractor(config: Config, spec: AgentSpec | None) -> tuple[type[BaseFeaturesExtractor], Tree] | None:
    """Return the class and the arguments of the features extractor that the user has chosen, if any."""
    given = config.algo.policy_kwargs.model_extra or {}
    arguments = make_arguments(given.get("features_extractor_kwargs") or {}, "the features extractor")
    if code := config.net.extractor:
        factory = load_factory(code, "net.extractor")
        if not (isinstance(factory.func, type) and issubclass(factory.func, BaseFeaturesExtractor)):
            raise UserError(
                f"net.extractor names {code.target}, which is no subclass of SB3's BaseFeaturesExtractor."
            )
        return factory.func, arguments | factory.keywords
    if name := given.get("features_extractor_class"):
        return import_argument("algo.policy_kwargs.features_extractor_class", name), arguments
    if kind := _EXTRACTORS.get(config.algo.policy):
        return kind, arguments
    if spec is None or config.algo.has_own_policy or config.net.observations != "model":
        return None
    space = spec.observed
    if isinstance(space, Dict):
        return CombinedExtractor, arguments
    return NatureCNN if is_image_space(space) else FlattenExtractor, arguments


def choose_observations(config: Config, scene: Scene) -> str:
    """Return the value of ``net.observations``, or raise if the scene rules out the one that is needed."""
    spec, algo = scene.agent_spec, config.algo
    is_vector = isinstance(spec.observed, Box) and len(spec.observed.shape) == 1
    is_vector &= len(spec.sensors) == 1 and len(spec.sensors[0].shape) == 1
    is_async = config.env.id is None or scene.is_asynchronous
    needs_rows = {
        "action masks": spec.masked,
        "net.memory": config.net.memory,
        "agents that may act asynchronously": is_async,
        "optim.time_horizon and optim.normalize_rollout": config.optim.time_horizon
        or config.optim.normalize_rollout,
        algo.name.upper(): hasattr(get_algorithm_class(config), "clips_each_part"),
        "SAC's discrete actions": is_discrete_sac(config, spec),
        "imitation.demos": config.imitation.demos,
    }
    obstacle = next(filter(needs_rows.get, needs_rows), None)
    if config.replay.her and _GOAL_KEYS - spec.parts.keys():
        raise UserError(
            f"replay.her needs a goal env, whose Dict observations have {' and '.join(sorted(_GOAL_KEYS))}."
        )
    if config.has_own_buffer and is_async:
        raise UserError("SB3's replay buffers cannot take agents that may act asynchronously.")
    has_no_masks = "action_masks" not in inspect.signature(get_algorithm_class(config).predict).parameters
    if algo.has_own_policy and spec.masked and has_no_masks:
        raise UserError(
            f"algo.policy={algo.policy} would ignore the env's action masks. Give net.extractor instead."
        )
    if is_vector:
        return "flat"
    if not (chosen := config.net.observations):
        needs_model = config.has_own_buffer or (
            algo.has_own_policy and (spec.images or not spec.sensor_shapes)
        )
        chosen = "model" if needs_model else "flat"
        if get_extractor(config, None) and not needs_model:
            chosen = "extractor" if obstacle else "model"
    if chosen == "model" and obstacle and (has_no_masks or obstacle != "action masks"):
        raise UserError(
            f"A model on the env's own spaces cannot go with {obstacle}. A net.extractor alone can."
        )
    if config.replay.her and chosen != "model":
        raise UserError("replay.her needs net.observations=model.")
    return chosen


def _uses_our_updates(algorithm: type[BaseAlgorithm]) -> bool:
    """Return whether the algorithm is DDPG, TD3 or SAC, and does not override ``train``."""
    return getattr(algorithm, "train", None) in (sb3.TD3.train, sb3.SAC.train, TD3.train, SAC.train)


def check_algorithm(config: Config) -> None:
    """Raise a ``UserError`` for settings that the algorithm would reject or ignore. No env is needed."""
    algorithm, algo = get_algorithm_class(config), config.algo
    name, given = algorithm.__name__, to_dict(config)["algo"]
    handled = {"_target_", "target_update_interval"} if algo.off_policy else {"_target_"}
    handled |= {"policy_delay"} if issubclass(algorithm, sb3.SAC) else set()
    _check_arguments(name, "algo", algorithm, set(given) - handled)
    _check_arguments(
        name,
        "algo.policy_kwargs",
        get_policy_class(config, algorithm),
        {key for key, value in given.get("policy_kwargs", {}).items() if value is not None},
    )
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
    get_extractor(config, None)
    for source in filter(None, (config.imitation.demos, config.imitation.gail_demos)):
        from .imitation import find_demo_files

        find_demo_files(source)
    get_device(config)


def _is_ppo_or_a2c(config: Config) -> bool:
    return issubclass(get_algorithm_class(config), sb3.PPO | sb3.A2C) and supports_async(config)


def _check_arguments(name: str, section: str, owner: type, keys: set[str]) -> None:
    """Reject ``keys`` that the constructor of ``owner`` does not take.

    A user's class that has ``**kwargs`` may take any key, so it is not checked.
    """
    parameters, known = inspect.signature(owner).parameters.values(), get_parameters(owner)
    if not is_user_defined(owner) or all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
        refuse(f"{name} has no option {section}.{key}.{suggest(key, known)}" for key in sorted(keys - known))


def _check_custom_train(config: Config, algorithm: type[BaseAlgorithm]) -> None:
    """Reject options that an off-policy algorithm cannot honor if it overrides ``train``."""
    name, period = algorithm.__name__, config.algo.target_update_interval or 1
    if config.replay.prioritized is True:  # With auto, priorities that nothing updates stay equal.
        raise UserError(f"{name} cannot honor replay.prioritized, since it overrides train().")
    if period > 1 and "target_update_interval" not in get_parameters(algorithm):
        raise UserError(f"{name} cannot honor algo.target_update_interval, since it overrides train().")
    if (config.algo.gradient_steps or 1) % period and not config.algo.info.q_network:
        raise UserError(f"{name} honors algo.target_update_interval only if it divides algo.gradient_steps.")


_EXTRACTORS = {"CnnPolicy": NatureCNN, "MultiInputPolicy": CombinedExtractor}
_GOAL_KEYS = {"achieved_goal", "desired_goal"}
UNBOUNDED = 1e18
"""Action bound that counts as infinite, since much larger values overflow float32 when squared."""


def check_actions(config: Config, spec: AgentSpec) -> None:
    """Raise a ``UserError`` if the algorithm, as configured, does not support the action space."""
    algo, space = config.algo, spec.action_space
    name = algo.name.upper()
    if is_discrete_sac(config, spec):
        is_set = {
            "algo.use_sde": algo.use_sde,
            "algo.policy": algo.has_own_policy,
            "another replay buffer": config.has_own_buffer,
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
    if algo.info.q_network:
        if spec.continuous or len(spec.branches) != 1:
            raise UserError(
                f"{name} needs one discrete action, but {config.env.name} has {spec.acted}. "
                "Use algo=ppo or algo=sac."
            )
        return
    if not isinstance(space, Box):
        raise UserError(
            f"{name} needs continuous actions, but {config.env.name} has {spec.acted}. "
            "Use algo=ppo, algo=a2c, algo=trpo, algo=sac or algo=dqn."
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


def get_device(config: Config, pixels: int = 0) -> str:
    """Resolve ``device=auto``, or check that the requested device exists."""
    if config.device == "auto":
        return "cuda" if resources.wants_gpu(config, pixels) and torch.cuda.is_available() else "cpu"
    wanted = torch.device(config.device)
    count = {"cpu": lambda: 1, "cuda": torch.cuda.device_count, "mps": torch.mps.device_count}[wanted.type]()
    if (wanted.index or 0) >= count:
        raise UserError(f"Torch finds no device {config.device}. Use device=cpu.")
    return config.device
