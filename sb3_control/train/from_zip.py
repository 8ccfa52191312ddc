"""Training on from a zip of SB3's ``model.save``, with its hyperparameters and its ``VecNormalize``."""

import io
import zipfile
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from gymnasium.spaces import Box, flatdim, flatten_space

from ..agents.checkpoint import load_weights
from ..agents.normalize import Normalizer
from ..agents.policies import is_user_defined
from ..agents.recurrent import InputLayout
from ..agents.spaces import get_normalizer_state
from ..config.fields import Tree, flatten, map_leaves
from ..config.overrides import get_class_name
from ..config.schema import CLASS_BASES, get_algo_info
from ..errors import UserError
from ..policy.load_sb3 import SavedModel, read_archive, read_zip


def get_algorithm(path: Path) -> str:
    """Return the name of the zip's algorithm. This runs none of its code."""
    data = read_archive(path)[0]
    keys = {*data, *(f"policy_kwargs.{key}" for key in data["policy_kwargs"])}
    module = str(data["policy_class"].get("__module__"))
    name = next((name for name in ("qrdqn", "crossq") if f".{name}." in module), get_algo_info("", keys).name)
    is_ddpg = name == "td3" and data["policy_delay"] == 1 and not data.get("target_noise_clip")
    return "ddpg" if is_ddpg else name or "a2c"


def _read(path: Path) -> SavedModel:
    try:
        saved = read_zip(path, None)
    except UserError as error:  # Training has no option normalizer.
        raise UserError(str(error).partition(" Give normalizer=")[0]) from error
    if saved.is_ours:
        raise UserError(f"{path} is an export of one of our runs. Give init_from= the run itself.")
    return saved


def get_settings(path: Path, values: Tree) -> Tree:
    """Return the options, by dotted key, with which a run has the zip's networks and hyperparameters.

    :param values: the composed config, whose ``algo`` says which hyperparameters there are
    """
    data, network, normalizer, _ = _read(path)
    # Schedules and other objects cannot be stored, so the algorithm's defaults take their place.
    numbers = {key: data[key] for key in values["algo"] if isinstance(data.get(key), int | float | str)}
    settings = {f"algo.{key}": value for key, value in numbers.items() if key != "policy"}
    arguments = {
        key: value for key, value in data["policy_kwargs"].items() if key not in ("use_sde", "sde_net_arch")
    }
    settings |= {key: None for key in flatten(values) if key.startswith("algo.policy_kwargs.")}
    if is_user_defined(type(network)) or hasattr(network, "lstm_actor"):
        settings["algo.policy"] = get_class_name(type(network))
    else:
        actor = getattr(network, "actor", None) or getattr(network, "q_net", None) or network
        extractor = type(getattr(network, "quantile_net", actor).features_extractor)
        arguments |= {"net_arch": network.net_arch}
        arguments |= (
            {}
            if extractor.__name__ == "FlattenExtractor" and _is_vector(network)
            else {"features_extractor_class": extractor}
        )
    settings |= {
        f"algo.policy_kwargs.{key}": value for key, value in map_leaves(arguments, _to_plain).items()
    }
    settings |= {
        "net.scale_actions": False,
        "net.observations": None if _is_vector(network) else "model",
        "features": "raw",
    }
    if "buffer_size" in numbers:
        settings["algo.learning_starts"] = 0
        settings["replay.her"] = "her" in str(data["replay_buffer_class"].get("__module__")).split(".")
    if "exploration_rate" in data:
        settings |= {"algo.exploration_initial_eps": data["exploration_rate"], "noise.epsilon_steps": 10_000}
    settings |= {
        "normalize.obs": bool(normalizer and normalizer.norm_obs),
        "normalize.reward": bool(normalizer and normalizer.norm_reward),
    }
    return settings | ({"normalize.clip": float(normalizer.clip_obs)} if normalizer else {})


def _is_vector(network: Any) -> bool:
    return isinstance(network.observation_space, Box) and len(network.observation_space.shape) == 1


def _to_plain(key: str, value: object) -> object:
    """Return one of the policy's arguments as a config can hold it."""
    if isinstance(value, type):
        name = get_class_name(value)
        return (
            name
            if f"algo.policy_kwargs.{key}" in CLASS_BASES
            else {"_target_": "hydra.utils.get_class", "path": name}
        )
    if isinstance(value, tuple):
        return list(value)
    if not isinstance(value, int | float | str | None):
        raise UserError(
            f"A run's config cannot hold the zip's policy_kwargs.{key}, a {type(value).__name__}."
        )
    return value


def load_into(model: Any, path: Path) -> None:
    """Load the zip's weights, entropy coefficient and normalizer into a model."""
    _, network, normalizer, _ = _read(path)
    _check_spaces(model, network, path)
    load_weights(model, network.state_dict())
    with zipfile.ZipFile(path) as archive:
        variables = torch.load(io.BytesIO(archive.read("pytorch_variables.pth")), "cpu", weights_only=True)
    if "log_ent_coef" in (variables or {}) and getattr(model, "log_ent_coef", None) is not None:
        model.log_ent_coef.data.copy_(variables["log_ent_coef"])
    if not (normalizer and (own := model.get_vec_normalize_env())):
        return
    if normalizer.norm_obs and flatdim(normalizer.observation_space) != flatdim(network.observation_space):
        raise UserError(f"{path} stacks frames after normalizing them, which a run cannot. enjoy plays it.")
    state = get_normalizer_state(normalizer)
    for moments in state["obs"].values():
        moments["var"] += normalizer.epsilon - own.epsilon
    if isinstance(own, Normalizer):
        state["obs"] = state["obs"].get("", own.get_state()["obs"])
    own.set_state(state)


def _check_spaces(model: Any, network: Any, path: Path) -> None:
    """Raise unless the env has the observation size and the actions that the zip was trained with."""
    size = flatdim(model.observation_space) - InputLayout.of(model.policy).size
    theirs, ours = (cast(Box, flatten_space(each.action_space)) for each in (network, model))
    if flatdim(network.observation_space) != size or not np.array_equal(theirs.high, ours.high):
        raise UserError(
            f"{path} takes {network.observation_space} and gives {network.action_space}, but the env has "
            f"{model.observation_space} and {model.action_space}. "
            "Give the env.wrappers and the env.frame_stack that it was trained with."
        )
