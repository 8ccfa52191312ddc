"""An SB3 model, or its policy alone, as a ``Policy``."""

import inspect
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.td3.policies import TD3Policy

from ..agents.masked import MaskedPolicy
from ..config.tree import Tree
from ..errors import UserError
from ..wrappers import Array, Layout, SceneError, SceneVecEnv
from .policy import Act, Policy, mask_input


def model_policy(model: BaseAlgorithm) -> Policy:
    """The model sees observations as its own env would give them: with its features, and normalised."""
    env, normalizer = model.env and model.env.unwrapped, model.get_vec_normalize_env()
    if isinstance(env, SceneVecEnv):
        return predicting(model, normalizer, env.scene.layout, env.features)
    saved = getattr(model, Layout.KEY, None)
    return predicting(model, normalizer, Layout.from_state(saved) if saved else spaces_of(model))


def spaces_of(model: BaseAlgorithm | BasePolicy) -> Layout:
    try:
        return Layout(model.observation_space, model.action_space, owner="The policy")
    except SceneError as error:
        raise UserError(str(error)) from error


def predicting(
    model: BaseAlgorithm | BasePolicy,
    normalizer: VecNormalize | None,
    task: Layout,
    features: Act = np.asarray,
) -> Policy:
    own = spaces_of(model)
    is_flat = len(own.observed.shape or ()) == 1 and own.observed.shape == own.observation_space.shape
    masks_within = task.masked and isinstance(getattr(model, "policy", model), MaskedPolicy)
    masks_apart = task.masked and "action_masks" in inspect.signature(model.predict).parameters
    is_deterministic = isinstance(getattr(model, "policy", model), TD3Policy)

    def act(obs: Array, allowed: Array | None = None, *, deterministic: bool) -> Array:
        seen: Any = features(obs) if is_flat else own.task_observations(obs)
        seen = normalizer.normalize_obs(seen) if normalizer else seen
        seen = np.hstack([seen, mask_input(allowed, obs, task)]) if masks_within else seen
        masks: Tree = {"action_masks": allowed} if masks_apart else {}
        return task.task_actions(model.predict(seen, deterministic=deterministic, **masks)[0])

    return Policy(
        partial(act, deterministic=True),
        task.observation_space.shape[0],
        task.action_size,
        sample=None if is_deterministic else partial(act, deterministic=False),
        features="raw" if features is np.asarray else "derived",
        layout=task,
        takes_masks=masks_within or masks_apart,
    )
