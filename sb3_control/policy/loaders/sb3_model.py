"""This loader takes an SB3 model, or its policy alone."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecNormalize

from ...agents.masked import MaskedPolicy
from ...agents.memory import memory_of
from ...agents.policies import ActorCriticPolicy
from ...agents.sampler import Sampler, can_sample
from ...config.tree import Tree
from ...errors import UserError
from ...wrappers import AgentSpec, Array, SceneError, SceneVecEnv
from ..policy import Policy, Request


def model_policy(model: BaseAlgorithm) -> Policy:
    """The model sees observations as its own env would give them: with its features, and normalised."""
    env, normalizer = model.env and model.env.unwrapped, model.get_vec_normalize_env()
    if isinstance(env, SceneVecEnv):
        return predicting(model, normalizer, env.scene.agent_spec, env.features)
    saved = getattr(model, AgentSpec.KEY, None)
    return predicting(model, normalizer, AgentSpec.from_state(saved) if saved else spaces_of(model))


def spaces_of(model: BaseAlgorithm | BasePolicy) -> AgentSpec:
    try:
        return AgentSpec(model.observation_space, model.action_space, owner="The policy")
    except SceneError as error:
        raise UserError(str(error)) from error


def predicting(
    model: BaseAlgorithm | BasePolicy,
    normalizer: VecNormalize | None,
    task: AgentSpec,
    features: Callable[[Array], Array] = np.asarray,
) -> Policy:
    own = spaces_of(model)
    is_flat = len(own.observed.shape or ()) == 1 and own.observed.shape == own.observation_space.shape
    ours = getattr(model, "policy", model)
    masks_within = isinstance(ours, MaskedPolicy) and task.observation_space.shape != own.observed.shape
    masks_apart = "action_masks" in inspect.signature(model.predict).parameters
    if masks_apart and not task.masked:  # sb3-contrib's model does not say so in its spaces.
        task = AgentSpec(task.observed, task.acted, task.frames, masked=True)
    memory = memory_of(ours)
    sampler = Sampler(ours) if isinstance(ours, ActorCriticPolicy) and can_sample(ours) else None

    def network(request: Request) -> Array:
        seen: Any = features(request.obs) if is_flat else own.task_observations(features(request.obs))
        seen = normalizer.normalize_obs(seen) if normalizer else seen
        if memory:
            seen = np.hstack([seen, request.memory, np.zeros((len(seen), 1), np.float32)])  # type: ignore[list-item]
        seen = np.hstack([seen, request.mask_input(task)]) if masks_within else seen
        masks: Tree = {"action_masks": request.masks} if masks_apart else {}
        if sampler and not request.deterministic:
            actions = sampler(seen)
        else:
            actions = model.predict(seen, deterministic=request.deterministic, **masks)[0]
        if memory and request.memory is not None:
            request.memory[:] = memory.next_memory.cpu().numpy()
        return task.task_actions(actions)

    return Policy(
        network,
        task.observation_space.shape[0],
        task.action_size,
        can_sample=hasattr(getattr(ours, "actor", ours), "action_dist"),
        features="raw" if features is np.asarray else "derived",
        spec=task,
        takes_masks=task.masked and (masks_within or masks_apart),
        memory_size=memory.size if memory else 0,
    )
