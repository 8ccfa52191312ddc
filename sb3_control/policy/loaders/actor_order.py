"""This module finds a file's actor and the order of its layers. Sizes tell most, and names the rest."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice, pairwise, product

from ...wrappers import TASKS
from .actor_layers import HALF, Layer

Layers = Mapping[str, Layer]
Chain = tuple[str, ...]
_NOT_THE_ACTOR = re.compile(r"critic|value|target|(^|[._])(log)?(std|sigma|(q|qf|v|vf|var)\d*($|[._]))", re.I)
HIDDEN_ACTIVATIONS = ("relu", "leaky_relu", "tanh", "elu", "selu")
_MOST_LAYERS, _MOST_CHAINS = 100, 5000


class Ambiguous(Exception):
    """Its message completes "the file does not show ..."."""


def assumed_order(layers: Layers) -> list[str]:
    """Return layers and activations, as the option ``layers`` names them."""
    kept = _without_others(layers)
    chain = _chain({name: layer for name, layer in kept.items() if layer.is_linear})
    norms = _placed_norms(kept, chain)
    is_sb3s = "mlp_extractor." in chain[0]  # This is the policy.pth of PPO or A2C.
    order = norms.get(0, [])
    for position, name in enumerate(chain[:-1], 1):
        norm, activation = norms.get(position, []), "tanh" if is_sb3s else "relu"
        order += (
            [name, activation, *norm] if norm and kept[norm[0]].follows_relu else [name, *norm, activation]
        )
    order += [chain[-1], *norms.get(len(chain), [])]
    if _course_outputs(kept, chain) == 2:
        order.append(HALF)
    return order if is_sb3s else [*order, "tanh"]


def _without_others(layers: Layers) -> Layers:
    """Drop critics, targets and standard deviations, by the part of their names that not all layers share."""
    split = [name.split(".") for name in layers]
    shared = next((index for index, parts in enumerate(zip(*split, strict=False)) if len(set(parts)) > 1), 0)
    own = {name: ".".join(parts[shared:]) for name, parts in zip(layers, split, strict=True)}
    return {name: layer for name, layer in layers.items() if not _NOT_THE_ACTOR.search(own[name])}


def _chain(linears: Layers) -> Chain:
    chains = list(islice(_chains(linears, ()), _MOST_CHAINS)) if len(linears) <= _MOST_LAYERS else []
    if not 0 < len(chains) < _MOST_CHAINS:
        raise Ambiguous("which of its layers make an actor")
    chains = [chain for chain in chains if _course_outputs(linears, chain)] or chains
    longest = max(map(set, chains), key=len)
    if not all(longest.issuperset(chain) for chain in chains):
        raise Ambiguous("which of its layers make an actor")
    orders = [chain for chain in chains if len(chain) == len(longest)]
    if any(linears[name].inputs == linears[name].outputs for name in longest):  # It would fit elsewhere too.
        orders = list(filter(_reads_in_order, orders))
    if len(orders) != 1:
        raise Ambiguous("in what order its layers of equal width run, or whether all do")
    return orders[0]


def _chains(linears: Layers, start: Chain) -> Iterator[Chain]:
    """Every run of layers in which each takes what the one before gives."""
    for name, layer in linears.items():
        if name not in start and (not start or linears[start[-1]].outputs == layer.inputs):
            yield (*start, name)
            yield from _chains(linears, (*start, name))


def _course_outputs(layers: Layers, chain: Chain) -> int:
    """Return 1 if the chain has the sizes of a course task, 2 if it gives twice its actions, else 0."""
    sizes = layers[chain[0]].inputs, layers[chain[-1]].outputs
    if len(chain) == 1 < len(layers):  # It is only the first layer of something else.
        return 0
    known = {(task.observation_size, n * task.action_size): n for task in TASKS.values() for n in (1, 2)}
    return known.get(sizes, 0)


def _reads_in_order(chain: Chain) -> bool:
    """Return whether the layers whose names differ only in a number are together, and count up."""
    families = [list(names) for _, names in groupby(chain, _family)]
    together = len(families) == len(set(map(_family, chain)))
    return together and all(_numbers(a) < _numbers(b) for names in families for a, b in pairwise(names))


def _family(name: str) -> str:
    return re.sub(r"\d+", "", name)


def _numbers(name: str) -> list[int]:
    return [int(digits[:9]) for digits in re.findall(r"\d+", name)]


def _placed_norms(layers: Layers, chain: Chain) -> dict[int, list[str]]:
    """Return the norm after so many linear layers, for those that have one."""
    widths = [layers[chain[0]].inputs, *(layers[name].outputs for name in chain)]
    used = (name for name, layer in layers.items() if not (layer.is_linear or layer.was_never_called))
    norms = sorted(used, key=lambda name: (_family(name), _numbers(name)))
    placed: dict[int, list[str]] = {}
    for width in sorted({layers[name].inputs for name in norms} & set(widths)):
        names = [name for name in norms if layers[name].inputs == width]
        places = [position for position, there in enumerate(widths) if there == width]
        if len(places) > 1 and (len(names) != len(places) or len(set(map(_family, names))) > 1):
            places = [_place_by_name(name, chain, placed.get(0, [])) for name in names]
        if len(set(places)) != len(names) or any(widths[position] != width for position in places):
            raise Ambiguous(f"where {names[-1]} runs")
        placed |= {position: [name] for position, name in zip(places, names, strict=True)}
    return placed


def _place_by_name(norm: str, chain: Chain, on_input: Sequence[str]) -> int:
    """``net.1`` follows ``net.0``, and ``bn1`` follows ``fc1`` unless the input's norm has that number."""
    kin = [index for index, name in enumerate(chain, 1) if _family(name) == _family(norm)]
    if earlier := [index for index in kin if _numbers(chain[index - 1]) < _numbers(norm)]:
        return earlier[-1]
    numbers = [_numbers(name)[-1:] for name in chain]
    number = _numbers(norm)[-1:]
    if (
        number
        and number in numbers
        and not any(_numbers(name)[-1:] in numbers for name in on_input if _numbers(name))
    ):
        return numbers.index(number) + 1
    raise Ambiguous(f"where {norm} runs")


def other_orders(order: list[str], layers: Layers) -> Iterator[list[str]]:
    """Yield what else the file may mean: other activations, a norm elsewhere or unused, no tanh."""
    norms = [name for name in order if name in layers and not layers[name].is_linear]
    is_squashed = order[-1] == "tanh"
    body = order[:-1] if is_squashed else order
    bodies = [body, _norms_moved(body, norms), [name for name in body if name not in norms]]
    # An activation on both sides of each norm. One that takes the observations may have one after it.
    around = [step for name in body[1:] for step in (["relu", name, "relu"] if name in norms else [name])]
    for first in (body[:1], [body[0], "relu"]) if body[0] in norms else (body[:1],):
        bodies.append([step for step, _ in groupby([*first, *around])])
    for activation, each, ending in product(HIDDEN_ACTIVATIONS, bodies, (["tanh"], [])):
        yield [*(activation if name in HIDDEN_ACTIVATIONS else name for name in each), *ending]


def _norms_moved(order: list[str], norms: list[str]) -> list[str]:
    moved = list(order)
    for index in (order.index(name) for name in norms):
        beside = [k for k in (index + 1, index - 1) if 0 <= k < len(order) and order[k] in HIDDEN_ACTIVATIONS]
        for other in beside[:1]:
            moved[index], moved[other] = order[other], order[index]
    return moved
