"""Saving and restoring the state of a model and of the process-wide random generators.

The dict keys in this module are the checkpoint format.
"""

import contextlib
import copy
import math
import random
import sys
from collections.abc import Iterator, Mapping
from operator import attrgetter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import StateDependentNoiseDistribution

from .. import wrappers
from ..config.code import get_parameters
from ..errors import Diverged, UserError
from ..utils.terminal import log
from ..wrappers import Array, SceneVecEnv, State, restore_members, save_wrapper
from .noise import BatchNoise
from .replay_buffer import SceneReplayBuffer

if TYPE_CHECKING:
    from .other_buffers import OtherBuffer

_ATTRIBUTES = ["num_timesteps", "_n_updates", "_episode_num", "kl_factor"]
_ATTRIBUTES += ["_last_obs", "_last_original_obs", "_last_episode_starts"]
_SESSION_ATTRIBUTES = ("n_envs", "start_time", "_total_timesteps", "_initial_lr", "evaluates_each_step")
"""Attributes of a model that a resume sets anew."""


@contextlib.contextmanager
def torch_settings(threads: int, seed: int = 0) -> Iterator[None]:
    """Seed the global random generators, and tune torch for small networks within the block."""
    distribution = torch.distributions.Distribution
    old_threads, old_validate = torch.get_num_threads(), distribution._validate_args
    old_flush = sys.float_info.min / 2 == 0  # Torch has no getter for this.
    torch.set_num_threads(threads)
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    distribution.set_default_validate_args(False)  # We check for non-finite values ourselves.
    # Weight decay produces denormal weights, on which arithmetic is many times slower.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(old_flush)
        torch.set_num_threads(old_threads)
        distribution.set_default_validate_args(old_validate)


def _get_rng_state(device: torch.device) -> State:
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
    }


def _set_rng_state(state: State, device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and device.type == "cuda":
        torch.cuda.set_rng_state(state["cuda"], device)


@contextlib.contextmanager
def preserve_rng() -> Iterator[None]:
    """Restore the global random generators on exit, so that the block does not affect a run in progress."""
    device = torch.device("cuda" if torch.cuda.is_initialized() else "cpu")
    before = _get_rng_state(device)
    try:
        yield
    finally:
        _set_rng_state(before, device)


def get_scene_env(model: BaseAlgorithm) -> SceneVecEnv:
    """Return the ``SceneVecEnv`` beneath the model's ``VecEnv`` wrappers."""
    env = model.env and model.env.unwrapped
    assert isinstance(env, SceneVecEnv)
    return env


def get_remote(model: BaseAlgorithm) -> wrappers.Remote | None:
    """Return the innermost env if it is connected to a Unity player."""
    *_, innermost = wrappers.layers(get_scene_env(model).scene)
    return innermost if isinstance(innermost, wrappers.Remote) and innermost.backend == "Unity" else None


def get_replay_buffer(model: BaseAlgorithm) -> "SceneReplayBuffer | OtherBuffer | None":
    buffer = getattr(model, "replay_buffer", None)
    if buffer is None or isinstance(buffer, SceneReplayBuffer):
        return buffer
    from .other_buffers import OtherBuffer

    return OtherBuffer(buffer)


def get_intrinsic_rewards(model: BaseAlgorithm) -> Any:
    return getattr(get_scene_env(model).scene, "intrinsic_rewards", None)


def _get_normalizer(model: BaseAlgorithm) -> Any:
    """Return the model's ``VecNormalize`` if it is one of ours, which can save its state."""
    normalizer = model.get_vec_normalize_env()
    return normalizer if hasattr(type(normalizer), "get_state") else None


def _get_own_attributes(model: BaseAlgorithm) -> State:
    """Return the counters and other plain state that an algorithm keeps, such as DQN's epsilon."""
    fixed = {*get_parameters(type(model)), *_ATTRIBUTES, *_SESSION_ATTRIBUTES}
    own = {name: value for name, value in vars(model).items() if isinstance(value, int | float | tuple)}
    return save_wrapper(SimpleNamespace(**{name: value for name, value in own.items() if name not in fixed}))


def _get_components(model: Any) -> dict[str, Any]:
    """Return the parts of a model that save and restore themselves, by checkpoint key."""
    components = {
        "custom": model,  # A user's subclass may define get_state and set_state.
        "normalizer": _get_normalizer(model),
        "action_noise": model.action_noise,
        "colored_noise": model.colored_noise,
        "vec_env": get_scene_env(model),
        "intrinsic_rewards": get_intrinsic_rewards(model),
    }
    methods = ("get_state", "set_state")
    return {name: part for name, part in components.items() if all(hasattr(part, m) for m in methods)}


def _get_gsde(model: BaseAlgorithm) -> StateDependentNoiseDistribution | None:
    """Return the action distribution if it is gSDE's."""
    distribution = getattr(getattr(model, "actor", model.policy), "action_dist", None)
    return distribution if isinstance(distribution, StateDependentNoiseDistribution) else None


@contextlib.contextmanager
def preserve_gsde(model: BaseAlgorithm) -> Iterator[None]:
    """Restore gSDE's noise on exit, since an update resamples it as a single matrix for all agents."""
    gsde = _get_gsde(model)
    noise = gsde and (gsde.exploration_mat, gsde.exploration_matrices)
    yield
    if gsde and noise:
        gsde.exploration_mat, gsde.exploration_matrices = noise


def count_transitions(model: BaseAlgorithm, step: wrappers.Step) -> None:
    """Correct ``num_timesteps``, in which SB3 also counts the agents that completed no transition."""
    if skipped := model.n_envs - step.transitions:
        model.num_timesteps -= skipped
        if isinstance(model.action_noise, BatchNoise):
            model.action_noise.env_steps = model.num_timesteps


def check_losses(model: BaseAlgorithm) -> None:
    """Raise ``Diverged`` if a logged loss is not finite."""
    for name, value in model.logger.name_to_value.items():
        if name.startswith("train/") and name.endswith("loss") and not math.isfinite(value):
            raise Diverged(f"{name} is {value}.")


def policy_state(model: BaseAlgorithm) -> State:
    """Return what is needed to act: a copy of the weights, and the matching normalizer and wrapper state.

    :raises Diverged: if a weight is not finite
    """
    weights = {name: weight.to("cpu", copy=True) for name, weight in model.policy.state_dict().items()}
    if not all(np.isfinite(weight.numpy(force=True)).all() for weight in weights.values()):
        raise Diverged("The weights are no longer finite.")
    normalizer, env = _get_normalizer(model), get_scene_env(model)
    return {
        "weights": weights,
        "net_arch": model.policy_kwargs.get("net_arch"),
        "normalizer": normalizer and normalizer.get_state(),
        "wrappers": wrappers.get_wrapper_state(env.scene),
        "raw_sample": raw_sample(env.scene, env.last_step.obs, env.last_actions),
        "layout": env.scene.agent_spec.get_state(),
        "env_steps": model.num_timesteps,
    }


def raw_sample(scene: wrappers.Scene, obs: Array, actions: Array | None) -> State | None:
    """Return the first agent's latest observation and action, both inside and outside the wrappers.

    A policy that runs the wrappers without the env is checked against this sample.
    """
    view = wrappers.raw_view(scene)
    if view is None or actions is None:
        return None
    return {
        "layout": view.spec.get_state(),
        "obs": view.obs,
        "action": np.array(view.action),
        "is_in_step": view.is_in_step,
        "wrapped_obs": obs[0, -scene.agent_spec.frame_size :].copy(),
        "wrapped_action": np.array(actions[0]).ravel(),
    }


def get_saved_spec(policy: Mapping[str, Any]) -> wrappers.AgentSpec:
    """Return the spec that a saved policy's network sees, which is that of the wrapped env."""
    return wrappers.AgentSpec.from_state(policy["layout"])


def load_weights(model: BaseAlgorithm, weights: Mapping[str, torch.Tensor]) -> None:
    """Load weights into the model's policy, or raise a ``UserError`` that names the first mismatch."""
    current = model.policy.state_dict()
    for name in sorted({*current, *weights}):
        shapes = [tuple(side[name].shape) if name in side else "absent" for side in (weights, current)]
        if shapes[0] != shapes[1]:
            raise UserError(
                f"The saved weights do not fit this network: {name} is {shapes[0]}, not {shapes[1]}. "
                "The algorithm, the env's sizes, features and net.* must be those of the saved run."
            )
    model.policy.load_state_dict(weights)


def warm_start(model: BaseAlgorithm, policy: State) -> None:
    """Initialize a new model with the weights and normalizer statistics of a saved policy."""
    load_weights(model, policy["weights"])
    if (normalizer := _get_normalizer(model)) and policy["normalizer"]:
        normalizer.set_state(policy["normalizer"])


def snapshot(model: BaseAlgorithm, with_scene: bool = True) -> State:
    """Return the training state without the replay buffer.

    Call it between two rollouts, or from ``between_steps``.
    """
    env, normalizer, gsde = get_scene_env(model), _get_normalizer(model), _get_gsde(model)
    rollout, buffer = getattr(model, "rollout", None), get_replay_buffer(model)
    return {
        **{name: part.get_state() for name, part in _get_components(model).items()},
        "parameters": model.get_parameters(),
        "tensors": {name: getattr(model, name).detach() for name in model._get_torch_save_params()[1]},
        "attributes": {name: getattr(model, name) for name in _ATTRIBUTES},
        "own_attributes": _get_own_attributes(model),
        "buffer": buffer.get_attributes() if buffer and hasattr(buffer, "get_attributes") else None,
        "running_returns": normalizer and normalizer.returns,
        "rollout": rollout and rollout.get_state(),
        "scene": env.scene.get_state() if with_scene else None,
        "wrappers": wrappers.get_wrapper_state(env.scene),
        "raw_sample": raw_sample(env.scene, env.last_step.obs, env.last_actions),
        "user_attributes": wrappers.summarize_attributes(env.scene),
        "random": _get_rng_state(model.device),
        "action_space_rng": model.action_space.np_random.bit_generator.state,
        "gsde": gsde and [gsde.exploration_mat.detach(), gsde.exploration_matrices.detach()],
    }


def restore(model: Any, state: State, replay: Mapping[str, Array] | None) -> bool:
    """Load a ``snapshot``, except for the random generators.

    :return: whether the episodes in progress continue, rather than restart
    """
    base_lrs = [group.get("base_lr") for group in _get_param_groups(model)]
    model.set_parameters(copy.deepcopy(state["parameters"]), device=model.device)
    for group, base_lr in zip(_get_param_groups(model), base_lrs, strict=True):
        if base_lr and "base_lr" in group:  # A trainer file may give a resumed run another learning rate.
            group["base_lr"] = base_lr

    for name, value in state["tensors"].items():
        getattr(model, name).data.copy_(value)
    for name in _ATTRIBUTES:
        setattr(model, name, state["attributes"][name])
    restore_members(vars(model), state.get("own_attributes", {}))
    model._update_current_progress_remaining(model.num_timesteps, model._total_timesteps)
    for name, part in _get_components(model).items():
        if state.get(name) is not None:
            part.set_state(state[name])
    if normalizer := _get_normalizer(model):
        normalizer.returns = state["running_returns"]
    if buffer := get_replay_buffer(model):
        buffer.env_steps = model.num_timesteps
        if replay is not None and hasattr(buffer, "set_attributes"):
            buffer.set_attributes(state["buffer"])
        if replay is not None:
            buffer.set_state(replay)

    episodes_continue = _restore_scene(get_scene_env(model), state)
    if state.get("rollout"):
        model.resume_rollout(state["rollout"], is_reset=not episodes_continue)
    if not episodes_continue:
        _restart_episodes(model)
    return episodes_continue


def _get_param_groups(model: BaseAlgorithm) -> list[State]:
    parts = [attrgetter(name)(model) for name in model._get_torch_save_params()[0]]
    return [group for part in parts for group in getattr(part, "param_groups", ())]


def restore_rng(model: BaseAlgorithm, state: State) -> None:
    """Restore the random generators. Call it last, since anything else in a resume may draw from them."""
    _set_rng_state(state["random"], model.device)
    model.action_space.np_random.bit_generator.state = state["action_space_rng"]
    if gsde := _get_gsde(model):
        gsde.exploration_mat, gsde.exploration_matrices = (value.to(model.device) for value in state["gsde"])


def _restore_scene(env: SceneVecEnv, state: State) -> bool:
    """Restore the env and its wrappers, and return whether the episodes in progress continue."""
    episodes_continue = state["scene"] is not None and len(state["vec_env"]["returns"]) == env.num_envs
    try:
        if episodes_continue:
            env.scene.set_state(state["scene"])
            env.last_step = env.scene.with_requests(env.last_step)
    except wrappers.NotRepeatable as error:
        log.warning("%s So resuming cannot be exact: episodes restart.", error)
        episodes_continue = False
    wrappers.set_wrapper_state(env.scene, state["wrappers"])
    current = wrappers.summarize_attributes(env.scene)
    changed = [name for name, saved in state["user_attributes"].items() if current.get(name) != saved]
    if episodes_continue and changed:
        log.info(
            "The checkpoint does not restore %s, so resuming may not be exact. "
            "get_state and set_state would restore it.",
            ", ".join(changed[:3]),
        )
    return episodes_continue


def _restart_episodes(model: BaseAlgorithm) -> None:
    """Reset an env whose state was not restored, with a seed that the run has not used."""
    assert model.env is not None
    model.env.seed(((model.seed or 0) + model.num_timesteps) % 2**31)
    model._last_obs = model.env.reset()  # type: ignore[assignment]
    model._last_episode_starts = np.ones(model.n_envs, bool)
    if normalizer := _get_normalizer(model):
        model._last_original_obs = normalizer.get_original_obs()
    if model.action_noise:
        model.action_noise.reset()
    if buffer := get_replay_buffer(model):
        buffer.truncate()
