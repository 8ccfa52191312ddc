"""A saved policy as a plain SB3 model that takes the scene's raw observations."""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from .. import wrappers
from ..config import resources
from ..config.schema import Config
from ..config.tree import Tree
from ..errors import UserError
from .build import arguments, refusals, with_widths
from .classes import algorithm_class
from .masked import MaskedPolicy, takes_masks, with_masks
from .normalize import EPSILON
from .process import generators_kept
from .state import layout_of, load_weights


class Preprocess(BaseFeaturesExtractor):
    """The derived features and the frozen normaliser, as the policy's first layer."""

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, space: Box, derived: bool, mean: list[float], var: list[float], clip: float) -> None:
        super().__init__(space, space.shape[0] + derived * wrappers.ReacherFeatures.count)
        self.derived, self.clip = derived, clip
        self.register_buffer("mean", torch.tensor(mean), persistent=False)
        self.register_buffer(
            "scale", torch.tensor([(value + EPSILON) ** -0.5 for value in var]), persistent=False
        )

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        if self.derived:
            newest = obs.unbind(1)[-wrappers.ReacherFeatures.frame_size :]
            obs = torch.cat([obs, torch.stack(wrappers.ReacherFeatures.derive(newest), dim=1)], dim=1)
        return ((obs - self.mean) * self.scale).clamp(-self.clip, self.clip) if len(self.mean) else obs


class PreprocessThen(Preprocess):
    """The same, followed by the user's own extractor."""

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
    """Tells SB3 the sizes. It is never stepped."""

    def __init__(self, layout: wrappers.Layout, masks: bool) -> None:
        observed, acted = layout.observation_space, layout.action_space
        self.observation_space = with_masks(observed, layout) if masks else observed
        if isinstance(acted, Box):
            shape = layout.acted.shape or (1,)  # so that predict gives a matrix where the task takes one
            acted = Box(acted.low.reshape(shape), acted.high.reshape(shape))
        self.action_space: gymnasium.Space[Any] = acted


def load_model(config: Config, policy: Tree) -> BaseAlgorithm:
    """``policy`` is what ``policy_state`` gave. ``model.predict`` takes raw observations, then any masks."""
    try:
        layout, weights = layout_of(policy), dict(policy["weights"])
        moments = policy["normalizer"]["obs"] if config.normalize.obs else {"mean": [], "var": []}
    except (KeyError, TypeError, ValueError, wrappers.SceneError) as error:
        raise UserError(f"The saved policy does not fit the run's config ({error!r}).") from None
    config = with_widths(config, policy)
    resources.check_network(config)
    values = arguments(config)
    preprocess = {
        "derived": config.features == "derived",
        "mean": [float(value) for value in moments["mean"]],
        "var": [float(value) for value in moments["var"]],
        "clip": config.normalize.clip,
    }
    values["policy_kwargs"] |= _first_layer(values["policy_kwargs"], preprocess)
    if masks := takes_masks(values["policy"], layout):
        values["policy"] = MaskedPolicy
    if config.net.extractor:
        weights = {
            name.replace("features_extractor.", "features_extractor.inner.", 1): w
            for name, w in weights.items()
        }
    if config.algo.off_policy:
        values["buffer_size"] = min(values["buffer_size"], 100_000)
        values.pop("n_steps", None)  # SB3 would warn of it at every load
    else:
        values["n_steps"] = min(max(values.get("n_steps", 2), 2), 100_000)
    with refusals(config), generators_kept():
        model: BaseAlgorithm = algorithm_class(config)(env=_Spaces(layout, masks), device="cpu", **values)
    load_weights(model, weights)
    model.policy.eval()
    setattr(model, wrappers.Layout.KEY, layout.get_state())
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
