"""This loader reads an actor that a course project saved as its ``state_dict``."""

import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from ... import files
from ...agents.networks import ACTIVATIONS
from ...agents.onnx import Actor
from ...errors import UserError, suggest
from ...runs.directory import CHECKPOINTS, CONFIG
from ...runs.state import MAX_BYTES, check_archive
from ...terminal import say, shell_argument
from ...wrappers import AgentSpec, Array
from ..policy import Policy, Request
from .actor_layers import HALF, Layer, layers_in
from .actor_order import Ambiguous, assumed_order, other_orders

_MOST_ENTRIES = 100_000
_ACTIVATIONS = ACTIVATIONS | {"selu": nn.SELU, "sigmoid": nn.Sigmoid}
_STEPS = (*_ACTIVATIONS, HALF)


def actor_policy(path: Path, given: str | Sequence[str] | None) -> Policy:
    """The file holds neither activations nor the order of its layers: ``given`` says, or a trial will."""
    tensors = dict(_tensors(_load(path), "", set()))
    if any(name.startswith(("Policy.", "Optimizer:")) and "network_body." in name for name in tensors):
        raise UserError(
            f"{path} is a checkpoint of mlagents-learn. Give the .onnx file that it wrote beside it."
        )
    if sum(tensor.nbytes for tensor in tensors.values()) > MAX_BYTES:  # A view can be larger than its file.
        raise UserError(f"{path} holds more than the limit of {MAX_BYTES >> 30} GB of tensors.")
    layers = layers_in(tensors)
    if not any(layer.is_linear for layer in layers.values()):
        raise UserError(
            f"{path} holds no linear layer. Save the actor with torch.save(actor.state_dict(), FILE)."
        )
    try:
        order = _named(given, layers) if given else assumed_order(layers)
    except Ambiguous as doubt:
        raise UserError(
            f"{path} does not show {doubt}. It holds {_listed(layers)}. "
            "Say what runs, in order, as in layers=fc1,relu,fc2,tanh."
        ) from None
    if given:
        return _policy(order, layers)
    if left_out := {name: layer for name, layer in layers.items() if name not in order}:
        say(f"Leaving out {_listed(left_out)}.")
    readings = {
        ",".join(each): partial(_policy, each, layers) for each in (order, *other_orders(order, layers))
    }

    def ask(_: Request) -> Array:
        raise UserError(
            f"{path} does not hold its activations, and there is no task to try them on. "
            f"Say what runs, as in {shell_argument('layers=' + ','.join(order))}."
        )

    return replace(_policy(order, layers), network=ask, readings=readings)


def _policy(order: Sequence[str], layers: Mapping[str, Layer]) -> Policy:
    network, spec = _network(order, layers)
    actor = Actor(network, spec).eval()

    def act(request: Request) -> Array:
        with torch.inference_mode():
            actions: Array = actor(torch.tensor(request.obs, dtype=torch.float32))[0].numpy()
        return actions

    return Policy(act, spec.frame_size, spec.action_size, features="raw", actor=actor)


def _load(path: Path) -> object:
    if (
        path.parent.name == CHECKPOINTS
        and (path.parent.parent / CONFIG).exists()
        and path.stem in ("best", "last")
    ):
        raise UserError(f"{path} is part of a run. Give its directory: run_dir={path.parent.parent}.")
    files.check_size(path, MAX_BYTES)
    if zipfile.is_zipfile(path):
        check_archive(path)
    try:
        with torch.serialization.safe_globals(_plain_data()), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Torch warns of old pickle protocols.
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Torch raises whatever its reader runs into.
        if (isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)) or "TorchScript" in str(
            error
        ):
            raise UserError(
                f"{path} holds code as well as weights, so it stays shut. "
                "Save the weights alone: torch.save(actor.state_dict(), FILE)."
            ) from None
        raise UserError(f"{path} is damaged, or no file of torch.save.") from None


def _plain_data() -> list[Any]:
    """Return what scores and counters beside the weights are made of, under NumPy 2's names and NumPy 1's."""
    makers: list[Any] = [np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0]]
    older = [(maker, f"numpy.core.multiarray.{maker.__name__}") for maker in makers]
    kinds = [type(np.dtype(code)) for code in "?bBhiqlefd"]
    return [*makers, *older, *kinds, np.dtype, np.ndarray, (lambda *_: [], "collections.deque")]


def _tensors(value: object, name: str, seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors by dotted name, wherever they are nested."""
    if isinstance(value, Tensor):
        yield name, value.detach()
    elif isinstance(value, Mapping | list | tuple) and id(value) not in seen and name.count(".") < 30:
        seen.add(id(value))
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value[:_MOST_ENTRIES]):
            yield from _tensors(item, f"{name}.{key}".removeprefix("."), seen)


def _named(given: str | Sequence[str], layers: Mapping[str, Layer]) -> list[str]:
    """A layer may be named by the end of its name, if no other ends so."""
    words = re.findall(r"""[^\s,\[\]'"]+""", given if isinstance(given, str) else ",".join(given))
    order = []
    for word in words:
        matches = (
            [word] if word in (*layers, *_STEPS) else [name for name in layers if name.endswith(f".{word}")]
        )
        if len(matches) != 1:
            raise UserError(
                f"layers= has {word}, which {'several layers end in' if matches else 'the file lacks'}."
                f"{suggest(word, [*layers, *_STEPS])} It holds {_listed(layers)}. "
                f"Between those may stand {', '.join(_STEPS)}."
            )
        order += matches
    return order


def _network(order: Sequence[str], layers: Mapping[str, Layer]) -> tuple[nn.Module, AgentSpec]:
    if not any(name in layers and layers[name].is_linear for name in order):
        raise UserError(f"layers= names no linear layer. The file holds {_listed(layers)}.")
    inputs = width = next(layers[name].inputs for name in order if name in layers)
    modules: list[nn.Module] = []
    for name in order:
        if name in layers:
            if layers[name].inputs != width:
                raise UserError(f"In layers=, {name} takes {layers[name].inputs} values, but gets {width}.")
            modules.append(layers[name].module())
            width = layers[name].outputs
        elif name == HALF:
            width = max(width // 2, 1)
            modules.append(_First(width))
        else:
            modules.append(_ACTIVATIONS[name]())
    return nn.Sequential(*modules), AgentSpec(Box(-np.inf, np.inf, (inputs,)), Box(-1, 1, (width,)))


class _First(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, values: Tensor) -> Tensor:
        return values[:, : self.count]


def _listed(layers: Mapping[str, Layer]) -> str:
    shown = [f"{name} ({layer})" for name, layer in layers.items()]
    return ", ".join(shown[:20]) + (f" and {len(shown) - 20} more" if len(shown) > 20 else "")
