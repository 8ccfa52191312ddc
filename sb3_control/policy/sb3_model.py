"""Policies backed by an SB3 model, and the rebuilding of a model from a run's saved policy.

Exported zips pickle ``Preprocess`` and ``PreprocessThen``, so their module, names, constructor keywords and
submodule names must not change.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch.utils._pytree import tree_map

from .. import wrappers
from ..agents.build import (
    get_action_space,
    get_algorithm_kwargs,
    get_input_layout,
    report_bad_settings,
    resolve_net_arch,
)
from ..agents.checkpoint import get_saved_spec, load_weights, preserve_rng
from ..agents.classes import is_discrete_sac, select_algorithm
from ..agents.fast_inference import Sampler, can_sample
from ..agents.layers import AffineMap, ClippedAffine
from ..agents.normalize import EPSILON
from ..agents.policies import ActorCriticPolicy
from ..agents.recurrent import InputLayout, get_memory_kwargs
from ..config import resources
from ..config.fields import Tree
from ..config.schema import Config
from ..errors import UserError
from ..wrappers import AgentSpec, Array, Flags, Floats, SceneError, SceneVecEnv
from .inference import InferenceModel, get_lstm_shape
from .policy import Memory, Output, Policy

if TYPE_CHECKING:
    from .wrapper_chain import WrapperChain


class Preprocess(BaseFeaturesExtractor):
    """Features extractor that applies the folded wrappers, the derived features and the frozen normalizer."""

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
        scale = [(value + EPSILON) ** -0.5 for value in var]
        self.register_buffer("scale", torch.tensor(scale), persistent=False)

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        if self.mapping:
            obs = self.mapping(obs)
        if self.derived:
            newest = obs.split(1, dim=1)[-wrappers.ReacherFeatures.frame_size :]
            obs = torch.cat([obs, *wrappers.ReacherFeatures.derive(newest)], dim=1)
        return ((obs - self.mean) * self.scale).clamp(-self.clip, self.clip) if len(self.mean) else obs


class PreprocessThen(Preprocess):
    """``Preprocess`` followed by another extractor: the one for images, or the user's own."""

    def __init__(
        self, space: Box, preprocess: Tree, kind: type[BaseFeaturesExtractor], arguments: Tree
    ) -> None:
        super().__init__(space, **preprocess)
        self.inner = kind(Box(-np.inf, np.inf, (self.features_dim,), np.float32), **arguments)
        self._features_dim = self.inner.features_dim

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        features: torch.Tensor = self.inner(super().forward(obs))
        return features


class _SpacesEnv(gymnasium.Env[Array, Array]):
    """Env that only gives SB3 the spaces. It is never stepped."""

    def __init__(self, config: Config, spec: AgentSpec, observed: gymnasium.Space[Any]) -> None:
        acted = get_action_space(config, spec)
        self.observation_space = observed
        if isinstance(acted, Box):
            # With this shape, predict gives a matrix where the env takes one.
            shape = spec.acted.shape or (1,)
            acted = Box(acted.low.reshape(shape), acted.high.reshape(shape))
        self.action_space: gymnasium.Space[Any] = acted


def load_model(
    config: Config, policy: Mapping[str, Any], spec: AgentSpec | None = None, wrapped: AffineMap | None = None
) -> BaseAlgorithm:
    """Build a model from what ``policy_state`` returned.

    The model's input is the observation, then any memory, then any action masks.

    :param spec: spaces for the model, if not those of the wrapped env
    :param wrapped: map from observations of those spaces to the ones that the network was trained on
    """
    try:
        spec, weights = spec or get_saved_spec(policy), dict(policy["weights"])
        preprocess = _get_preprocess_kwargs(config, policy, wrapped) if holds_preprocess(config) else {}
    except (KeyError, TypeError, ValueError, SceneError) as error:
        raise UserError(f"The saved policy does not fit the run's config ({error!r}).") from None
    config = resolve_net_arch(config, policy)
    resources.check_network(config)
    values = get_algorithm_kwargs(config, get_saved_spec(policy))
    observed: gymnasium.Space[Any] = spec.observation_space
    if preprocess:
        values["policy_kwargs"] |= _get_extractor_kwargs(values["policy_kwargs"], preprocess)
        # The saved extractor is now the ``inner`` module of ``PreprocessThen``.
        encoder = "features_extractor.encoder." if config.net.memory else "features_extractor."
        weights = {name.replace(encoder, f"{encoder}inner.", 1): weight for name, weight in weights.items()}
    else:
        observed = _make_preprocess(config, policy)[1]
    if is_discrete_sac(config, spec):
        weights = {name.replace("value_target.0.", "value_target.0.inner."): w for name, w in weights.items()}
    if config.net.memory:
        values["policy_kwargs"] |= get_memory_kwargs(values["policy_kwargs"], config.net.memory)
    layout = get_input_layout(config, spec, values["policy"])
    spaces = _SpacesEnv(config, spec, layout.extend(observed) if layout.size else observed)
    # The model does not train here, so keep its buffers small.
    if config.algo.off_policy:
        values["buffer_size"] = min(values["buffer_size"], 100_000)
        values.pop("n_steps", None)  # SB3 would warn of it at every load.
    else:
        values["n_steps"] = min(max(values.get("n_steps", 2), 2), 100_000)
    with report_bad_settings(config), preserve_rng():
        model: BaseAlgorithm = select_algorithm(config, spec)(env=spaces, device="cpu", **values)
    load_weights(model, weights)
    model.policy.eval()
    setattr(model, AgentSpec.KEY, spec.get_state())
    return model


def holds_preprocess(config: Config) -> bool:
    """Return whether a loaded model normalizes within its extractor. Other models need that done for them."""
    return not config.algo.has_own_policy and config.net.observations != "model"


def _get_preprocess_kwargs(
    config: Config, policy: Mapping[str, Any], wrapped: AffineMap | None = None
) -> Tree:
    moments = policy["normalizer"]["obs"] if config.normalize.obs else {"mean": [], "var": []}
    return {
        "derived": config.features == "derived",
        "mean": [float(value) for value in moments["mean"]],
        "var": [float(value) for value in moments["var"]],
        "clip": config.normalize.clip,
        "wrapped": wrapped,
    }


def _make_preprocess(
    config: Config, policy: Mapping[str, Any]
) -> tuple[torch.nn.Module, gymnasium.Space[Any]]:
    """Return the module that leads from flat observations to the model's, and the space of those."""
    spec = get_saved_spec(policy)
    if config.net.observations != "model":
        preprocess = Preprocess(spec.observation_space, **_get_preprocess_kwargs(config, policy))
        return preprocess, Box(-np.inf, np.inf, (preprocess.features_dim,), np.float32)
    from ..agents.spaces import FrozenNormalizer, Unflatten, get_own_space

    space, moments = get_own_space(spec), policy["normalizer"]["obs"] if config.normalize.obs else {}
    return torch.nn.Sequential(
        Unflatten(spec, space), FrozenNormalizer(moments, config.normalize.clip)
    ), space


def _get_extractor_kwargs(policy_arguments: Tree, preprocess: Tree) -> Tree:
    """Return the policy kwargs that put ``Preprocess`` before any other extractor."""
    if "features_extractor_class" not in policy_arguments:
        return {"features_extractor_class": Preprocess, "features_extractor_kwargs": preprocess}
    chain = {
        "preprocess": preprocess,
        "kind": policy_arguments["features_extractor_class"],
        "arguments": policy_arguments["features_extractor_kwargs"],
    }
    return {"features_extractor_class": PreprocessThen, "features_extractor_kwargs": chain}


def wrap_model(model: BaseAlgorithm) -> Policy:
    """Wrap an SB3 model as a policy that applies its env's derived features and ``VecNormalize``."""
    env, normalizer = model.env and model.env.unwrapped, model.get_vec_normalize_env()
    if isinstance(env, SceneVecEnv):
        own_spaces = getattr(model.env, "unflatten", None)
        return SB3Policy(model, normalizer, env.scene.agent_spec, env.features, own_spaces)
    saved = getattr(model, AgentSpec.KEY, None)
    return SB3Policy(model, normalizer, AgentSpec.from_state(saved) if saved else get_model_spec(model))


def get_model_spec(model: BaseAlgorithm | BasePolicy) -> AgentSpec:
    try:
        return AgentSpec(model.observation_space, model.action_space, owner="The policy")
    except SceneError as error:
        raise UserError(str(error)) from error


class SB3Policy(Policy):
    """An SB3 model, or its policy alone.

    :param spec: the spaces of the env
    :param features: maps flat observations to those of the model, before ``normalizer``
    :param preprocess: leads from flat observations to those of the model's space, if they differ in more
        than their shape
    """

    spec: AgentSpec

    def __init__(
        self,
        model: BaseAlgorithm | BasePolicy,
        normalizer: VecNormalize | None,
        spec: AgentSpec,
        features: Callable[[Array], Array] = np.asarray,
        preprocess: torch.nn.Module | None = None,
    ) -> None:
        self._preprocess = preprocess
        self._model = model
        self._normalizer = normalizer
        self._features = features
        self._model_spec = model_spec = get_model_spec(model)
        network: Any = getattr(model, "policy", model)
        self._network = network
        shape = model_spec.observed.shape
        self._is_flat = len(shape or ()) == 1 and shape == model_spec.observation_space.shape
        self._layout = InputLayout.of(network)
        if spec.observation_space.shape == shape:  # The caller's observations hold the masks.
            self._layout = self._layout._replace(masks=0)
        has_sampler = isinstance(network, ActorCriticPolicy) and can_sample(network)
        self._sampler = Sampler(network) if has_sampler else None
        # sb3-contrib's MaskablePPO takes masks as an argument, and its spaces do not show them.
        self._has_mask_argument = "action_masks" in inspect.signature(model.predict).parameters
        if self._has_mask_argument and not spec.masked:
            spec = AgentSpec(spec.observed, spec.acted, spec.frames, masked=True)

        self.spec = spec
        self.observation_size, self.action_size = spec.observation_space.shape[0], spec.action_size
        self.features = "raw" if features is np.asarray else "derived"
        self.can_sample = hasattr(getattr(network, "actor", network), "action_dist")
        self.takes_masks = spec.masked and bool(self._layout.masks or self._has_mask_argument)
        self._lstm_shape = get_lstm_shape(network)
        self.memory_size = math.prod(self._lstm_shape) if self._lstm_shape else self._layout.memory

    def forward(self, obs: Floats, masks: Flags | None, memory: Memory, deterministic: bool) -> Output:
        inputs: Any = self._features(obs)
        if self._preprocess:
            tensors = self._preprocess(torch.tensor(inputs, dtype=torch.float32))
            inputs = tree_map(torch.Tensor.numpy, tensors)
        elif not self._is_flat:
            inputs = self._model_spec.to_env_observations(inputs)
        inputs = self._normalizer.normalize_obs(inputs) if self._normalizer else inputs
        if self._lstm_shape:
            return self._forward_recurrent(inputs, memory, deterministic)
        inputs = self._layout.pack(inputs, memory, masks if self._layout.masks else None)
        if self._sampler and not deterministic:
            actions = self._sampler(inputs)
        else:
            keywords: Tree = {"action_masks": masks} if self._has_mask_argument else {}
            actions = self._model.predict(inputs, deterministic=deterministic, **keywords)[0]
        memory = self._network.features_extractor.next_memory.cpu().numpy() if self.memory_size else None
        return self.spec.to_env_actions(actions), memory

    def _forward_recurrent(self, inputs: Any, memory: Memory, deterministic: bool) -> Output:
        """Run a policy of sb3-contrib's ``RecurrentPPO``, which takes its state as an argument."""
        state = None if memory is None else tuple(memory.reshape(-1, *self._lstm_shape).transpose(1, 2, 0, 3))
        actions, state = self._model.predict(inputs, state, deterministic=deterministic)
        return self.spec.to_env_actions(actions), np.array(state).transpose(2, 0, 1, 3).reshape(
            len(actions), -1
        )


class RunPolicy(SB3Policy):
    """Policy that a run has saved."""

    config: Config

    def __init__(self, config: Config, saved: Tree) -> None:
        model = load_model(config, saved)
        preprocess = None if holds_preprocess(config) else _make_preprocess(config, saved)[0]
        super().__init__(model, None, get_saved_spec(saved), preprocess=preprocess)
        self.config = config
        self.saved = saved
        self.features = config.features
        self.inference_model = InferenceModel(model.policy, get_saved_spec(saved), preprocess)

    @cached_property
    def wrapper_chain(self) -> "WrapperChain | None":
        if not self.config.env.wrappers:
            return None
        from .wrapper_chain import make_wrapper_chain

        return make_wrapper_chain(self, self.config.env)
