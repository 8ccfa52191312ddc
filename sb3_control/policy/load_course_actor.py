"""Loader for an actor that a course project saved as a ``state_dict``.

Such a file holds neither the activations nor the order of the layers. The actor and its order are inferred
from the layer sizes, and from the names where the sizes are not enough.
"""

import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice, pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from ..agents.policies import ACTIVATIONS
from ..config.commands import PolicyFile
from ..errors import UserError, suggest
from ..runs.directory import CHECKPOINTS, CONFIG
from ..runs.storage import MAX_STATE_BYTES, check_archive
from ..utils import files
from ..utils.terminal import say, shell_argument
from ..wrappers import BUILTIN_ENVS, AgentSpec, Flags, Floats
from .inference import InferenceModel
from .policy import Memory, Output, Policy

HALF = "first_half"
"""Step that keeps the means of a layer that outputs means followed by standard deviations."""
HIDDEN_ACTIVATIONS = ("relu", "leaky_relu", "tanh", "elu", "selu")
_ACTIVATIONS = ACTIVATIONS | {"selu": nn.SELU, "sigmoid": nn.Sigmoid}
_STEPS = (*_ACTIVATIONS, HALF)
_NOT_THE_ACTOR = re.compile(r"critic|value|target|(^|[._])(log)?(std|sigma|(q|qf|v|vf|var)\d*($|[._]))", re.I)
_MAX_LAYERS, _MAX_CHAINS, _MAX_ENTRIES = 100, 5000, 100_000

Chain = tuple[str, ...]
"""Names of linear layers in the order in which they run."""


@dataclass(frozen=True)
class Layer:
    """Tensors of a linear layer, a batch norm or a layer norm."""

    tensors: Mapping[str, Tensor]

    @property
    def _shape(self) -> torch.Size:
        return self.tensors["running_mean" if self.is_batch_norm else "weight"].shape

    @property
    def is_batch_norm(self) -> bool:
        return {"running_mean", "running_var"} <= set(self.tensors)

    @property
    def is_linear(self) -> bool:
        return len(self._shape) == 2

    @property
    def inputs(self) -> int:
        return self._shape[-1]

    @property
    def outputs(self) -> int:
        return self._shape[0]

    @property
    def is_valid(self) -> bool:
        """Whether the tensors have the names and shapes of a supported layer."""
        if not (self.is_batch_norm or "weight" in self.tensors) or len(self._shape) not in (1, 2):
            return False
        others = [tensor for name, tensor in self.tensors.items() if name != "weight" or not self.is_linear]
        return 0 not in self._shape and all(tensor.shape == (self.outputs,) for tensor in others)

    @property
    def is_unused(self) -> bool:
        """Whether a norm still has its initial values, and so was never called.

        A batch norm's weights are ignored, since old versions of torch initialized them randomly.
        """
        initial = {"running_mean": 0, "running_var": 1} if self.is_batch_norm else {"weight": 1, "bias": 0}
        names = initial.keys() & self.tensors
        return all(bool((self.tensors[name] == initial[name]).all()) for name in names)

    @property
    def follows_relu(self) -> bool:
        """Whether the layer is a wide batch norm whose running means are all non-negative."""
        return self.is_batch_norm and self.inputs >= 16 and bool((self.tensors["running_mean"] >= 0).all())

    def to_module(self) -> nn.Module:
        module: nn.Module
        if self.is_linear:  # skip_init leaves the random generator untouched.
            module = nn.utils.skip_init(nn.Linear, self.inputs, self.outputs, bias="bias" in self.tensors)
        else:
            module = nn.BatchNorm1d(self.inputs) if self.is_batch_norm else nn.LayerNorm(self.inputs)
        module.load_state_dict(self.tensors, strict=False)
        return module

    def __str__(self) -> str:
        if self.is_linear:
            return f"{self.inputs} to {self.outputs}"
        return f"{'batch' if self.is_batch_norm else 'layer'} norm of {self.inputs}"


def find_layers(tensors: Mapping[str, Tensor]) -> dict[str, Layer]:
    """Group the tensors of a ``state_dict`` into layers."""
    grouped: dict[str, dict[str, Tensor]] = {}
    for name, tensor in tensors.items():
        owner, _, part = name.rpartition(".")
        if part in ("weight", "bias", "running_mean", "running_var"):
            grouped.setdefault(owner or "linear", {})[part] = tensor
    return {name: layer for name, parts in grouped.items() if (layer := Layer(parts)).is_valid}


Layers = Mapping[str, Layer]


class AmbiguousLayers(Exception):
    """Failure to infer the actor. Its message completes "the file does not show ..."."""


def guess_order(layers: Layers) -> list[str]:
    """Return the most likely order of layers and activations, as the ``layers`` option names them."""
    kept = _keep_actor_layers(layers)
    chain = _find_chain({name: layer for name, layer in kept.items() if layer.is_linear})
    norms = _place_norms(kept, chain)
    is_sb3 = "mlp_extractor." in chain[0]  # The policy.pth of SB3's PPO or A2C.
    order = norms.get(0, [])
    for position, name in enumerate(chain[:-1], 1):
        norm, activation = norms.get(position, []), "tanh" if is_sb3 else "relu"
        is_norm_last = norm and kept[norm[0]].follows_relu
        order += [name, activation, *norm] if is_norm_last else [name, *norm, activation]
    order += [chain[-1], *norms.get(len(chain), [])]
    if _outputs_per_action(kept, chain) == 2:
        order.append(HALF)
    return order if is_sb3 else [*order, "tanh"]


def _keep_actor_layers(layers: Layers) -> Layers:
    """Drop critics, targets and standard deviations, judging by the names without their common prefix."""
    split = [name.split(".") for name in layers]
    shared = next((index for index, parts in enumerate(zip(*split, strict=False)) if len(set(parts)) > 1), 0)
    own = {name: ".".join(parts[shared:]) for name, parts in zip(layers, split, strict=True)}
    return {name: layer for name, layer in layers.items() if not _NOT_THE_ACTOR.search(own[name])}


def _find_chain(linears: Layers) -> Chain:
    """Return the actor's linear layers in order."""
    chains = list(islice(_iter_chains(linears, ()), _MAX_CHAINS)) if len(linears) <= _MAX_LAYERS else []
    if not 0 < len(chains) < _MAX_CHAINS:
        raise AmbiguousLayers("which of its layers make an actor")
    chains = [chain for chain in chains if _outputs_per_action(linears, chain)] or chains
    # The longest chain is the actor only if all other chains are parts of it.
    longest = max(map(set, chains), key=len)
    if not all(longest.issuperset(chain) for chain in chains):
        raise AmbiguousLayers("which of its layers make an actor")
    orders = [chain for chain in chains if len(chain) == len(longest)]
    # A square layer also fits elsewhere in the chain, so only the names can give the order.
    if any(linears[name].inputs == linears[name].outputs for name in longest):
        orders = list(filter(_is_in_name_order, orders))
    if len(orders) != 1:
        raise AmbiguousLayers("in what order its layers of equal width run, or whether all do")
    return orders[0]


def _iter_chains(linears: Layers, start: Chain) -> Iterator[Chain]:
    """Yield every chain that extends ``start``, with each layer's input size matching the previous output."""
    for name, layer in linears.items():
        if name not in start and (not start or linears[start[-1]].outputs == layer.inputs):
            yield (*start, name)
            yield from _iter_chains(linears, (*start, name))


def _outputs_per_action(layers: Layers, chain: Chain) -> int:
    """Return 1 if the chain has the sizes of a course env, 2 if it has twice the outputs, and else 0."""
    sizes = layers[chain[0]].inputs, layers[chain[-1]].outputs
    if len(chain) == 1 < len(layers):  # Only the first layer of a larger network.
        return 0
    known = {(env.observation_size, n * env.action_size): n for env in BUILTIN_ENVS.values() for n in (1, 2)}
    return known.get(sizes, 0)


def _is_in_name_order(chain: Chain) -> bool:
    """Return whether layers whose names differ only in a number are adjacent and in ascending order."""
    groups = [list(names) for _, names in groupby(chain, _name_pattern)]
    together = len(groups) == len(set(map(_name_pattern, chain)))
    return together and all(_numbers(a) < _numbers(b) for names in groups for a, b in pairwise(names))


def _name_pattern(name: str) -> str:
    return re.sub(r"\d+", "", name)


def _numbers(name: str) -> list[int]:
    return [int(digits[:9]) for digits in re.findall(r"\d+", name)]


def _place_norms(layers: Layers, chain: Chain) -> dict[int, list[str]]:
    """Return the norms in use, keyed by the number of linear layers that run before each."""
    widths = [layers[chain[0]].inputs, *(layers[name].outputs for name in chain)]
    used = (name for name, layer in layers.items() if not (layer.is_linear or layer.is_unused))
    norms = sorted(used, key=lambda name: (_name_pattern(name), _numbers(name)))
    placed: dict[int, list[str]] = {}
    for width in sorted({layers[name].inputs for name in norms} & set(widths)):
        names = [name for name in norms if layers[name].inputs == width]
        places = [position for position, there in enumerate(widths) if there == width]
        if len(places) > 1 and (len(names) != len(places) or len(set(map(_name_pattern, names))) > 1):
            places = [_place_by_name(name, chain, placed.get(0, [])) for name in names]
        if len(set(places)) != len(names) or any(widths[position] != width for position in places):
            raise AmbiguousLayers(f"where {names[-1]} runs")
        placed |= {position: [name] for position, name in zip(places, names, strict=True)}
    return placed


def _place_by_name(norm: str, chain: Chain, on_input: Sequence[str]) -> int:
    """Return a norm's position in the chain, judging by its name.

    ``net.1`` follows ``net.0``, and ``bn1`` follows ``fc1`` unless the input's norm has such a number.
    """
    siblings = [index for index, name in enumerate(chain, 1) if _name_pattern(name) == _name_pattern(norm)]
    if earlier := [index for index in siblings if _numbers(chain[index - 1]) < _numbers(norm)]:
        return earlier[-1]
    numbers = [_numbers(name)[-1:] for name in chain]
    number = _numbers(norm)[-1:]
    input_has_number = any(_numbers(name)[-1:] in numbers for name in on_input if _numbers(name))
    if number and number in numbers and not input_has_number:
        return numbers.index(number) + 1
    raise AmbiguousLayers(f"where {norm} runs")


def alternative_orders(order: list[str], layers: Layers) -> Iterator[list[str]]:
    """Yield other plausible orders: other activations, norms moved or unused, and no final tanh."""
    norms = [name for name in order if name in layers and not layers[name].is_linear]
    is_squashed = order[-1] == "tanh"
    body = order[:-1] if is_squashed else order
    bodies = [body, _swap_norms(body, norms), [name for name in body if name not in norms]]
    # An activation on both sides of each norm. One that takes the observations may have one after it.
    around = [step for name in body[1:] for step in (["relu", name, "relu"] if name in norms else [name])]
    for first in (body[:1], [body[0], "relu"]) if body[0] in norms else (body[:1],):
        bodies.append([step for step, _ in groupby([*first, *around])])
    for activation, each, ending in product(HIDDEN_ACTIVATIONS, bodies, (["tanh"], [])):
        yield [*(activation if name in HIDDEN_ACTIVATIONS else name for name in each), *ending]


def _swap_norms(order: list[str], norms: list[str]) -> list[str]:
    """Swap each norm with the activation next to it."""
    moved = list(order)
    for index in (order.index(name) for name in norms):
        beside = [k for k in (index + 1, index - 1) if 0 <= k < len(order) and order[k] in HIDDEN_ACTIVATIONS]
        for other in beside[:1]:
            moved[index], moved[other] = order[other], order[index]
    return moved


def load_actor(path: Path, options: PolicyFile) -> Policy:
    """Load an actor in the order of ``options.layers``. Without that option, a trial must choose one."""
    tensors = dict(_iter_tensors(_load_weights(path), "", set()))
    if any(name.startswith(("Policy.", "Optimizer:")) and "network_body." in name for name in tensors):
        raise UserError(f"{path} is a checkpoint of mlagents-learn. Give the .onnx file written beside it.")
    # A view can be larger than the file that stores it.
    if sum(tensor.nbytes for tensor in tensors.values()) > MAX_STATE_BYTES:
        raise UserError(f"{path} holds more than the limit of {MAX_STATE_BYTES >> 30} GB of tensors.")
    layers = find_layers(tensors)
    if not any(layer.is_linear for layer in layers.values()):
        raise UserError(f"{path} has no linear layer. Save the actor: torch.save(actor.state_dict(), FILE).")
    try:
        order = _parse_order(options.layers, layers) if options.layers else guess_order(layers)
    except AmbiguousLayers as error:
        raise UserError(
            f"{path} does not show {error}. It holds {_format_layers(layers)}. "
            "Say what runs, in order, as in layers=fc1,relu,fc2,tanh."
        ) from None
    if options.layers:
        return CourseActor(order, layers)
    if left_out := {name: layer for name, layer in layers.items() if name not in order}:
        say(f"Leaving out {_format_layers(left_out)}.")
    return _UnresolvedActor(path, order, layers)


class CourseActor(Policy):
    """Actor network built from saved layers in a given order."""

    features = "raw"
    inference_model: InferenceModel

    def __init__(self, order: Sequence[str], layers: Mapping[str, Layer]) -> None:
        network, spec = _build_network(order, layers)
        self.inference_model = InferenceModel(network, spec).eval()
        self.observation_size, self.action_size = spec.frame_size, spec.action_size

    @torch.inference_mode()
    def forward(self, obs: Floats, masks: Flags | None, memory: Memory, deterministic: bool) -> Output:
        return self.inference_model(torch.tensor(obs, dtype=torch.float32))[0].numpy(), None


class _UnresolvedActor(CourseActor):
    """Actor whose activations are unknown. It lists ``candidates`` for a trial, and cannot act itself."""

    def __init__(self, path: Path, order: list[str], layers: Mapping[str, Layer]) -> None:
        super().__init__(order, layers)
        orders = (order, *alternative_orders(order, layers))
        self.candidates = {",".join(each): partial(CourseActor, each, layers) for each in orders}
        self._path = path

    def forward(self, obs: Floats, masks: Flags | None, memory: Memory, deterministic: bool) -> Output:
        raise UserError(
            f"{self._path} does not hold its activations, and there is no env to try them on. "
            f"Say what runs, as in {shell_argument('layers=' + next(iter(self.candidates)))}."
        )


def _load_weights(path: Path) -> object:
    """Load a file of ``torch.save`` without running any code in it."""
    run_dir = path.parent.parent
    if path.parent.name == CHECKPOINTS and (run_dir / CONFIG).exists() and path.stem in ("best", "last"):
        raise UserError(f"{path} is part of a run. Give its directory: run_dir={run_dir}.")
    files.check_size(path, MAX_STATE_BYTES)
    if zipfile.is_zipfile(path):
        check_archive(path)
    try:
        # Torch warns of old pickle protocols.
        with torch.serialization.safe_globals(_get_safe_globals()), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch.load can raise any exception on a damaged file.
        has_globals = isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)
        if has_globals or "TorchScript" in str(error):
            raise UserError(
                f"{path} holds code as well as weights, so it is not loaded. "
                "Save the weights alone: torch.save(actor.state_dict(), FILE)."
            ) from None
        raise UserError(f"{path} is damaged, or was not written by torch.save.") from None


def _get_safe_globals() -> list[Any]:
    """Return the globals that scores and counters saved beside the weights need, in NumPy 1 and 2."""
    makers: list[Any] = [np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0]]
    older = [(maker, f"numpy.core.multiarray.{maker.__name__}") for maker in makers]
    kinds = [type(np.dtype(code)) for code in "?bBhiqlefd"]
    return [*makers, *older, *kinds, np.dtype, np.ndarray, (lambda *_: [], "collections.deque")]


def _iter_tensors(value: object, name: str, seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    """Yield nested tensors with their dotted names."""
    if isinstance(value, Tensor):
        yield name, value.detach()
    elif isinstance(value, Mapping | list | tuple) and id(value) not in seen and name.count(".") < 30:
        seen.add(id(value))
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value[:_MAX_ENTRIES]):
            yield from _iter_tensors(item, f"{name}.{key}".removeprefix("."), seen)


def _parse_order(given: str | Sequence[str], layers: Mapping[str, Layer]) -> list[str]:
    """Parse the ``layers`` option. A layer may be given by a unique suffix of its name."""
    words = re.findall(r"""[^\s,\[\]'"]+""", given if isinstance(given, str) else ",".join(given))
    order: list[str] = []
    for word in words:
        by_suffix = [name for name in layers if name.endswith(f".{word}")]
        matches = [word] if word in (*layers, *_STEPS) else by_suffix
        if len(matches) != 1:
            raise UserError(
                f"layers= has {word}, which {'several layers end in' if matches else 'the file lacks'}."
                f"{suggest(word, [*layers, *_STEPS])} It holds {_format_layers(layers)}. "
                f"Between those you can put {', '.join(_STEPS)}."
            )
        order += matches
    return order


def _build_network(order: Sequence[str], layers: Mapping[str, Layer]) -> tuple[nn.Module, AgentSpec]:
    if not any(name in layers and layers[name].is_linear for name in order):
        raise UserError(f"layers= names no linear layer. The file holds {_format_layers(layers)}.")
    inputs = width = next(layers[name].inputs for name in order if name in layers)
    modules: list[nn.Module] = []
    for name in order:
        if name in layers:
            if layers[name].inputs != width:
                raise UserError(f"In layers=, {name} takes {layers[name].inputs} values, but gets {width}.")
            modules.append(layers[name].to_module())
            width = layers[name].outputs
        elif name == HALF:
            width = max(width // 2, 1)
            modules.append(_FirstColumns(width))
        else:
            modules.append(_ACTIVATIONS[name]())
    return nn.Sequential(*modules), AgentSpec(Box(-np.inf, np.inf, (inputs,)), Box(-1, 1, (width,)))


class _FirstColumns(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, values: Tensor) -> Tensor:
        return values[:, : self.count]


def _format_layers(layers: Mapping[str, Layer]) -> str:
    shown = [f"{name} ({layer})" for name, layer in layers.items()]
    return ", ".join(shown[:20]) + (f" and {len(shown) - 20} more" if len(shown) > 20 else "")
