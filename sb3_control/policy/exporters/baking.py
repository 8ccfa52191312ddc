"""Baking puts the work of a run's wrappers into its network.

The wrappers are judged by what they do, and not by their classes. Each value that they give is fitted as
one of their inputs, shifted, scaled and clipped. The export's check then tells whether that was all.
"""

from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from ...agents.affine import AffineMap
from ...errors import UserError
from ...wrappers import AgentSpec, Array
from ..policy import Policy
from .probes import with_own_values

SAMPLES = 600


class Baked(NamedTuple):
    task: AgentSpec
    observations: AffineMap
    actions: AffineMap | None
    """This is None if the actions are choices, which must pass unchanged."""


def bake(policy: Policy, seen: Array) -> Baked | None:
    """Return None if no wrapper changes anything. ``seen`` holds raw observations of the task."""
    wrappers = policy.wrappers()
    if wrappers is None:
        return None
    assert policy.spec
    chain, rng = wrappers.chain, np.random.default_rng(0)
    if wrappers.has_memory:
        raise cannot_hold(policy, "they remember a life's earlier steps, or draw random numbers")
    if policy.spec.pictures and policy.spec.frame_size != chain.task.frame_size:
        raise cannot_hold(policy, "they change the size of a picture")
    task = chain.task.stacked(policy.frames)
    obs = with_own_values(_around(seen, rng), chain.task, rng)
    with np.errstate(all="ignore"):
        observations = _fit(obs, np.array([chain.observe_afresh(row) for row in obs]))
    space = policy.spec.action_space
    if not isinstance(space, Box) and space == task.action_space:
        return Baked(task, observations, None)
    if not (isinstance(space, Box) and isinstance(task.action_space, Box)):
        raise cannot_hold(policy, f"they turn actions of {policy.spec.acted} into {task.acted}")
    margin = (space.high - space.low) / 4  # The network's actions are clipped before the wrappers get them.
    actions = rng.uniform(space.low - margin, space.high + margin, (SAMPLES, len(margin))).astype(np.float32)
    return Baked(
        task, observations, _fit(actions, np.array([chain.act_afresh(row, seen[0]) for row in actions]))
    )


def cannot_hold(policy: Policy, reason: str) -> UserError:
    assert policy.config
    names = ", ".join(code.target for code in policy.config.env.wrappers)
    return UserError(
        f"An export cannot hold the work of the wrappers {names}: {reason}. It can hold wrappers that shift, "
        "scale, clip, flatten or select values. Do the rest in the task itself, or use load_policy."
    )


def _around(seen: Array, rng: np.random.Generator) -> Array:
    """Return observations near those that were seen, at distances from tiny to huge."""
    centers = seen[rng.integers(len(seen), size=SAMPLES)]
    distances = (1 + np.abs(centers)) * 10 ** rng.uniform(-7, 5, centers.shape)
    return np.asarray(centers + distances * rng.choice([-1, 1], centers.shape), np.float32)


def _fit(inputs: Array, outputs: Array) -> AffineMap:
    inputs, outputs = inputs.astype(float), np.nan_to_num(outputs.astype(float))
    fits = [_fit_one(inputs, output, guess % inputs.shape[1]) for guess, output in enumerate(outputs.T)]
    columns, center, scale, offset, low, high = map(list, zip(*fits, strict=True))
    return AffineMap(
        inputs=inputs.shape[1], columns=columns, center=center, scale=scale, offset=offset, low=low, high=high
    )


def _fit_one(inputs: Array, output: Array, guess: int) -> tuple[int, float, float, float, float, float]:
    # An extreme that several samples share is a bound.
    lowest, highest = output == output.min(), output == output.max()
    low = output.min() if lowest.sum() > 1 else -np.inf
    high = output.max() if highest.sum() > 1 else np.inf
    inside = ~(lowest | highest)
    if len(np.unique(output[inside])) > 1:
        inputs, output = inputs[inside], output[inside]
    anchor = np.abs(output).argmin()  # Rounding is least there.
    y = output - output[anchor]
    for columns in ([guess], list(range(inputs.shape[1]))):
        x = inputs[:, columns] - inputs[anchor, columns]
        scales = y @ x / np.maximum((x * x).sum(axis=0), 1e-300)
        errors = np.abs(x * scales - y[:, None]).max(axis=0)
        if errors.min() <= 1e-6 * np.abs(y).max():
            break
    best = errors.argmin()
    center = inputs[anchor, columns[best]]
    return columns[best], float(center), float(scales[best]), float(output[anchor]), float(low), float(high)
