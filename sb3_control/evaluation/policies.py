"""Policies from a run directory that may be someone else's, from an SB3 model or from a function."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import wrappers
from ..config.code import check_trust
from ..config.schema import Config
from ..config.tree import Tree
from ..errors import UserError
from ..runs.directory import Run
from .onnx_file import onnx_policy
from .policy import Policy

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm


def read_policy(path: Path, checkpoint: str, trust: bool) -> Policy:
    if path.is_file() or (path.suffix.lower() == ".onnx" and not path.is_dir()):
        return onnx_policy(path)
    run = Run(path)
    return saved_policy(trusted_config(run, trust), run.policy(checkpoint))


def trusted_config(run: Run, trust: bool = False) -> Config:
    """The run's config, unless it names code that the user has not vouched for."""
    config = run.checked_config()
    check_trust(config, trust)
    return config


def saved_policy(config: Config, saved: Tree) -> Policy:
    from ..agents import load_model

    policy = model_policy(load_model(config, saved))
    return replace(policy, features=config.features, config=config, wrapper_state=saved.get("wrappers", ()))


def model_policy(model: "BaseAlgorithm") -> Policy:
    """The model sees observations as its own env would give them: with its features, and normalised."""
    env, normalizer = model.env and model.env.unwrapped, model.get_vec_normalize_env()
    scene_env = env if isinstance(env, wrappers.SceneVecEnv) else None
    features = scene_env.features if scene_env else np.asarray

    def act(obs: wrappers.Array, deterministic: bool) -> wrappers.Array:
        seen = normalizer.normalize_obs(features(obs)) if normalizer else features(obs)
        return model.predict(seen, deterministic=deterministic)[0]

    shapes = ((scene_env.scene if scene_env else model).observation_space.shape, model.action_space.shape)
    observation_size, action_size = (shape[0] if shape else None for shape in shapes)
    label = "raw" if features is np.asarray else "derived"
    sample = partial(act, deterministic=False)
    return Policy(partial(act, deterministic=True), observation_size, action_size, sample, label)


def as_policy(actor: object) -> Policy:
    """Whatever ``evaluate`` takes."""
    from stable_baselines3.common.base_class import BaseAlgorithm

    if isinstance(actor, Policy):
        return actor
    if isinstance(actor, BaseAlgorithm):
        return model_policy(actor)
    if predict := getattr(actor, "predict", None):
        return Policy(lambda obs: predict(obs, deterministic=True)[0])
    if callable(actor):
        return Policy(actor)
    raise UserError(f"Cannot evaluate {actor!r:.80}. Give load_policy(path), an SB3 model or a function.")
