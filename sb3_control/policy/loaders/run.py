"""This loader reads the policy that a run has saved."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from ... import scenes, wrappers
from ...config.code import bound, check_trust
from ...config.commands import PolicyFile
from ...config.env import Env
from ...config.schema import Config
from ...config.tree import Tree
from ...errors import UserError
from ...runs.directory import Run
from ...wrappers import AgentSpec
from ..controller import scene_for
from ..policy import Policy, RunWrappers
from ..wrapper_chain import WrapperChain, refusal


def run_policy(path: Path, options: PolicyFile) -> Policy:
    run = Run(path).of_behavior(options.behavior)
    return saved_policy(
        _with_company(trusted_config(run, options.trust), run), run.policy(options.checkpoint)
    )


def _with_company(config: Config, run: Run) -> Config:
    """The behaviours that have learnt together play together."""
    if not (parent := run.parent()):
        return config
    others = {name: str(path) for name, path in parent.behaviors().items() if name != config.env.behavior}
    given = config.env.others
    others |= {wrappers.ANY_OTHER: given} if isinstance(given, str) else given or {}
    return config.model_copy(update={"env": config.env.model_copy(update={"others": others})})


def trusted_config(run: Run, trust: bool = False) -> Config:
    """Return the run's config, unless it names code that the user has not vouched for."""
    config = run.checked_config()
    check_trust(config, trust)
    return config


def saved_policy(config: Config, saved: Tree) -> Policy:
    from ...agents import load_model
    from ...agents.onnx import actor_of
    from .sb3_model import model_policy

    model = load_model(config, saved)
    policy = model_policy(model)
    policy = replace(policy, features=config.features, config=config, saved=saved, actor=actor_of(model))
    return replace(policy, wrappers=cache(partial(_wrappers_of, policy, config.env)))


def playable_env(env: Env) -> Env | None:
    """Return the run's task with one agent, if it can be opened without a player or the user's function."""
    if env.id is None or (env.is_function and env.id not in gymnasium.registry):
        return None
    return env.without_player().model_copy(update={"num_agents": 1})


def _wrappers_of(policy: Policy, env: Env) -> RunWrappers | None:
    assert policy.spec
    factories = [bound(code, "env.wrappers") for code in env.wrappers]
    kinds = [wrappers.class_of(factory) or object for factory in factories]
    if all(
        issubclass(kind, gymnasium.RewardWrapper | gymnasium.vector.VectorRewardWrapper) for kind in kinds
    ):
        return None
    sample = policy.saved["task"] or _new_sample(policy, env)
    task = AgentSpec.from_state(sample["layout"]) if sample else _players_spec(policy.spec, env)
    states = [copies[0] for copies in policy.saved["wrappers"]] or [{} for _ in factories]
    try:
        chain = WrapperChain(factories, states, task, policy.spec, around_copies=env.backend == "gymnasium")
        changes_anything, has_memory = chain.inspect(sample)
    except UserError:
        raise
    except Exception as error:  # The user's code raises whatever it does.
        raise refusal(f"fail without the task ({type(error).__name__}: {error!s:.100})") from error
    return RunWrappers(chain, has_memory) if changes_anything else None


def _new_sample(policy: Policy, env: Env) -> Tree | None:
    """Take a step of the task, for a policy that was saved without one."""
    from ...agents.process import generators_kept
    from ...agents.state import task_sample

    if not (playable := playable_env(env)):
        return None
    scenes.check_scene(playable)
    with generators_kept(), scene_for(playable, policy, seed=0) as scene:
        scene.reset(0)
        scene.action_space.seed(0)
        actions = np.array([scene.action_space.sample()], np.float32)
        return task_sample(scene, scene.step(actions).obs, actions)


def _players_spec(network: AgentSpec, env: Env) -> AgentSpec:
    """Work out a Unity agent's spec from that behind its wrappers, where the run has not saved it."""
    if env.backend != "Unity":
        raise refusal("stand between spaces that are not known")
    observed = Box(-np.inf, np.inf, (network.frame_size,), np.float32)
    acted = network.acted if network.branches else Box(-1, 1, (network.action_size,), np.float32)
    return network.stacked(1).reshaped(observed, acted, "The player")
