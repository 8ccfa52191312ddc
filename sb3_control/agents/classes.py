"""This module holds the classes that a config's ``algo._target_`` stands for, with our options added."""

import inspect
import sys
import types
from functools import cache

import stable_baselines3 as sb3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from ..config.code import bound, class_named
from ..config.fields import Code
from ..config.schema import Config
from ..config.tree import Tree
from ..errors import UserError
from ..wrappers import AgentSpec
from . import algorithms, policies
from .branch_sac import BranchSAC
from .life_rollouts import LifeRollouts
from .networks import NetOptions
from .optim import SeparateRates
from .rollouts import OptionalUpdates
from .updates import SACUpdates, TD3Updates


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


def algorithm_for(config: Config, spec: AgentSpec) -> type[BaseAlgorithm]:
    """Return the class that trains these actions. SB3's own SAC has no discrete ones."""
    algorithm = algorithm_class(config)
    return BranchSAC if spec.branches and algorithm in (sb3.SAC, algorithms.SAC) else algorithm


def uses_our_updates(algorithm: type[BaseAlgorithm]) -> bool:
    """Return whether it is DDPG, TD3 or SAC, and has not written a ``train`` of its own."""
    return getattr(algorithm, "train", None) in (
        sb3.TD3.train,
        sb3.SAC.train,
        TD3Updates.train,
        SACUpdates.train,
    )


def follows_lives(config: Config) -> bool:
    """Return whether the algorithm can learn from agents that decide apart."""
    if config.algo.off_policy:
        return True
    algorithm = with_options(algorithm_class(config))
    takes_buffer = "rollout_buffer_class" in parameters_of(algorithm_class(config))
    return takes_buffer and getattr(algorithm, "collect_rollouts", None) is LifeRollouts.collect_rollouts


def with_options(algorithm: type[BaseAlgorithm]) -> type[SeparateRates]:
    """Return our class for it.

    A user's subclass has its own methods first, and its ``super()`` reaches ours.
    """
    if issubclass(algorithm, SeparateRates):
        return algorithm
    named = _named()
    if algorithm in named:
        return named[algorithm]
    for ancestor in algorithm.__mro__:
        if ancestor in named:
            return _joined(algorithm, (algorithm, named[ancestor]))
    if issubclass(algorithm, OnPolicyAlgorithm):
        return _joined(algorithm, (OptionalUpdates, algorithm, _OnPolicyRates))
    return _joined(algorithm, (algorithm, _OffPolicyRates))


class _OnPolicyRates(SeparateRates, OnPolicyAlgorithm):
    pass


class _OffPolicyRates(SeparateRates, OffPolicyAlgorithm):
    pass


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
    named = algorithms.OURS | policies.OURS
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
