"""This loader takes an SB3 model, or its policy alone."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize

from .. import wrappers
from ..agents.build import algorithm_for, arguments, input_layout, is_discrete_sac, refusals, with_widths
from ..agents.checkpoint import generators_kept, load_weights, spec_of
from ..agents.fast_inference import Sampler, can_sample
from ..agents.layers import AffineMap, ClippedAffine
from ..agents.normalize import EPSILON
from ..agents.policies import ActorCriticPolicy, MaskedPolicy
from ..agents.recurrent import InputLayout, memory_of, remembering
from ..config import resources
from ..config.fields import Tree
from ..config.schema import Config
from ..errors import UserError
from ..wrappers import AgentSpec, Array, SceneError, SceneVecEnv
from .policy import Policy, Request

# MERGED: This module loads a saved policy as a plain SB3 model, with its features and normaliser inside.


class Preprocess(BaseFeaturesExtractor):
    """This first layer holds the work of the wrappers, the derived features and the frozen normaliser."""

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(
        self,
        space: Box,
        derived: bool,
        mean: list[float],
        var: list[float],
        clip: float,
        wrapped: AffineMap | None = None,
    ) -> None:
        mapping = ClippedAffine(wrapped, space.shape[0] // wrapped["inputs"]) if wrapped else None
        size = mapping.size if mapping else space.shape[0]
        super().__init__(space, size + (wrappers.ReacherFeatures.count if derived else 0))
        self.mapping = mapping
        self.derived = derived
        self.clip = clip
        self.register_buffer("mean", torch.tensor(mean), persistent=False)
        self.register_buffer(
            "scale", torch.tensor([(value + EPSILON) ** -0.5 for value in var]), persistent=False
        )

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        if self.mapping:
            obs = self.mapping(obs)
        if self.derived:
            newest = obs.split(1, dim=1)[-wrappers.ReacherFeatures.frame_size :]
            obs = torch.cat([obs, *wrappers.ReacherFeatures.derive(newest)], dim=1)
        return ((obs - self.mean) * self.scale).clamp(-self.clip, self.clip) if len(self.mean) else obs


class PreprocessThen(Preprocess):
    """This does the same, and then runs the extractor for pictures, or the user's own."""

    def __init__(
        self, space: Box, preprocess: Tree, kind: type[BaseFeaturesExtractor], arguments: Tree
    ) -> None:
        super().__init__(space, **preprocess)
        self.inner = kind(Box(-np.inf, np.inf, (self.features_dim,), np.float32), **arguments)
        self._features_dim = self.inner.features_dim

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        features: torch.Tensor = self.inner(super().forward(obs))
        return features


class _Spaces(gymnasium.Env[wrappers.Array, wrappers.Array]):
    """This tells SB3 the sizes. It is never stepped."""

    def __init__(self, spec: wrappers.AgentSpec, layout: InputLayout) -> None:
        observed: Box = spec.observation_space
        acted = spec.action_space
        self.observation_space = layout.extend(observed) if layout.size else observed
        if isinstance(acted, Box):
            # With this shape, predict gives a matrix where the task takes one.
            shape = spec.acted.shape or (1,)
            acted = Box(acted.low.reshape(shape), acted.high.reshape(shape))
        self.action_space: gymnasium.Space[Any] = acted


def load_model(
    config: Config, policy: Tree, task: wrappers.AgentSpec | None = None, wrapped: AffineMap | None = None
) -> BaseAlgorithm:
    """Load what ``policy_state`` gave. The model takes observations, any memory, and then any masks.

    :param task: other spaces for the model than those behind the run's wrappers
    :param wrapped: maps the observations of those spaces to the ones that the network knows
    """
    try:
        spec, weights = task or spec_of(policy), dict(policy["weights"])
        moments = policy["normalizer"]["obs"] if config.normalize.obs else {"mean": [], "var": []}
    except (KeyError, TypeError, ValueError, wrappers.SceneError) as error:
        raise UserError(f"The saved policy does not fit the run's config ({error!r}).") from None
    config = with_widths(config, policy)
    resources.check_network(config)
    values = arguments(config, spec_of(policy))
    preprocess = {
        "derived": config.features == "derived",
        "mean": [float(value) for value in moments["mean"]],
        "var": [float(value) for value in moments["var"]],
        "clip": config.normalize.clip,
        "wrapped": wrapped,
    }
    values["policy_kwargs"] |= _first_layer(values["policy_kwargs"], preprocess)
    encoder = "features_extractor.encoder." if config.net.memory else "features_extractor."
    weights = {name.replace(encoder, f"{encoder}inner.", 1): weight for name, weight in weights.items()}
    if is_discrete_sac(config, spec):
        weights = {name.replace("value_target.0.", "value_target.0.inner."): w for name, w in weights.items()}
    if config.net.memory:
        values["policy_kwargs"] |= remembering(values["policy_kwargs"], config.net.memory)
    spaces = _Spaces(spec, input_layout(config, spec, values["policy"]))
    if config.algo.off_policy:
        values["buffer_size"] = min(values["buffer_size"], 100_000)
        values.pop("n_steps", None)  # SB3 would warn of it at every load
    else:
        values["n_steps"] = min(max(values.get("n_steps", 2), 2), 100_000)
    with refusals(config), generators_kept():
        model: BaseAlgorithm = algorithm_for(config, spec)(env=spaces, device="cpu", **values)
    load_weights(model, weights)
    model.policy.eval()
    setattr(model, wrappers.AgentSpec.KEY, spec.get_state())
    return model


def _first_layer(policy_arguments: Tree, preprocess: Tree) -> Tree:
    if "features_extractor_class" not in policy_arguments:
        return {"features_extractor_class": Preprocess, "features_extractor_kwargs": preprocess}
    chain = {
        "preprocess": preprocess,
        "kind": policy_arguments["features_extractor_class"],
        "arguments": policy_arguments["features_extractor_kwargs"],
    }
    return {"features_extractor_class": PreprocessThen, "features_extractor_kwargs": chain}


# MERGED: This loader takes an SB3 model, or its policy alone.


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
        seen: Any = features(request.obs) if is_flat else own.to_env_observations(features(request.obs))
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
        return task.to_env_actions(actions)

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
