"""A model's state as tensors, arrays and plain values."""

import copy
import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.distributions import StateDependentNoiseDistribution

from ..errors import Diverged, UserError
from ..options import Tree

_COUNTERS = ("num_timesteps", "_n_updates", "_episode_num")
_LAST_STEP = ("_last_obs", "_last_original_obs", "_last_episode_starts")


def check_finite(model: Any) -> None:
    if not all(weight.isfinite().all() for weight in model.policy.state_dict().values()):
        raise Diverged("The weights are no longer finite.")


def policy_state(model: Any) -> Tree:
    """What it takes to act: a copy of the weights, and the normaliser that goes with them."""
    check_finite(model)
    normalizer, scene = model.get_vec_normalize_env(), model.env.unwrapped.scene
    return {
        "weights": {name: weight.to("cpu", copy=True) for name, weight in model.policy.state_dict().items()},
        "normalizer": normalizer.get_state() if normalizer else None,
        "observation_size": scene.observation_space.shape[0],
        "action_low": scene.action_space.low,
        "action_high": scene.action_space.high,
        "env_steps": model.num_timesteps,
    }


def load_weights(model: Any, weights: Mapping[str, torch.Tensor]) -> None:
    ours = model.policy.state_dict()
    for name in sorted({*ours, *weights}):
        shapes = [tuple(side[name].shape) if name in side else "absent" for side in (weights, ours)]
        if shapes[0] != shapes[1]:
            raise UserError(
                f"The saved weights do not fit this network: {name} is {shapes[0]}, not {shapes[1]}. "
                "The algorithm, the task's sizes, features and net.* must be those of the saved run."
            )
    model.policy.load_state_dict(weights)


def start_from(model: Any, policy: Tree) -> None:
    load_weights(model, policy["weights"])
    if (normalizer := model.get_vec_normalize_env()) and policy["normalizer"]:
        normalizer.set_state(policy["normalizer"])


def _gsde(model: Any) -> StateDependentNoiseDistribution | None:
    distribution = getattr(getattr(model, "actor", model.policy), "action_dist", None)
    return distribution if isinstance(distribution, StateDependentNoiseDistribution) else None


def snapshot(model: Any) -> Tree:
    """Everything but the replay buffer. It is exact only at the start of a rollout."""
    env, normalizer, gsde = model.env.unwrapped, model.get_vec_normalize_env(), _gsde(model)
    return {
        "parameters": model.get_parameters(),
        "tensors": {name: getattr(model, name).detach() for name in model._get_torch_save_params()[1]},
        "attributes": {name: getattr(model, name) for name in _COUNTERS + _LAST_STEP},
        "normalizer": normalizer and {**normalizer.get_state(), "running_returns": normalizer.returns},
        "noise": model.action_noise and model.action_noise.state,
        "gsde": gsde and [gsde.exploration_mat.detach(), gsde.exploration_matrices.detach()],
        "scene": env.scene.get_state(),
        "guard": dict(vars(env.guard)),
        "random": {
            "python": random.getstate(),
            "numpy": np.random.get_state(legacy=False),
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state(model.device) if model.device.type == "cuda" else None,
            "warm_up": model.action_space.np_random.bit_generator.state,
        },
    }


def restore(model: Any, state: Tree, replay: Mapping[str, Any] | None) -> bool:
    """Undo ``snapshot``, at the start of a rollout. Return whether the lives under way go on."""
    env, normalizer, gsde = model.env.unwrapped, model.get_vec_normalize_env(), _gsde(model)
    model.set_parameters(copy.deepcopy(state["parameters"]), device=model.device)
    for name, value in state["tensors"].items():
        getattr(model, name).data.copy_(value)
    for name in _COUNTERS + _LAST_STEP:
        setattr(model, name, state["attributes"][name])
    if normalizer:
        normalizer.set_state(state["normalizer"])
        normalizer.returns = state["normalizer"]["running_returns"]
    if model.action_noise:
        model.action_noise.state, model.action_noise.env_steps = state["noise"], model.num_timesteps
    if gsde:
        gsde.exploration_mat, gsde.exploration_matrices = (value.to(model.device) for value in state["gsde"])
    if buffer := getattr(model, "replay_buffer", None):
        buffer.env_steps = model.num_timesteps
        if replay is not None:
            buffer.set_state(replay)
    vars(env.guard).update(state["guard"])
    _restore_random(model, state["random"])
    if state["scene"] is None:
        _begin_anew(model)
        return False
    env.scene.set_state(state["scene"])
    return True


def _restore_random(model: Any, state: Tree) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and model.device.type == "cuda":
        torch.cuda.set_rng_state(state["cuda"], model.device)
    model.action_space.np_random.bit_generator.state = state["warm_up"]


def _begin_anew(model: Any) -> None:
    """Start new lives in a scene that keeps no state, on a seed that the run has not seen."""
    model.env.seed((model.seed + model.num_timesteps) % 2**31)
    model._last_obs = model.env.reset()
    model._last_episode_starts = np.ones(model.n_envs, bool)
    if normalizer := model.get_vec_normalize_env():
        model._last_original_obs = normalizer.get_original_obs()
    if model.action_noise:
        model.action_noise.reset()
    if buffer := getattr(model, "replay_buffer", None):
        buffer.cut()
