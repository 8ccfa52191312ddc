"""An export is checked on these made-up observations and masks."""

import copy
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from ...errors import UserError
from ...wrappers import AgentSpec, Array, Flags
from ..policy import Policy

PROBES = 1000
BATCH_VALUES = 2**21
"""Images are probed in batches of about so many values, so that memory stays small."""


def observations(policy: Policy, seen: Array | None) -> Iterator[Array]:
    """Yield batches of observations of the usual size, and a tenth of them far beyond it.

    :param seen: raw observations of the task, if the policy runs wrappers
    """
    rng, size = np.random.default_rng(0), policy.observation_size if seen is None else seen.shape[1]
    if size is None:
        raise UserError(
            "The model does not say how many observations it takes, so its export cannot be checked."
        )
    count = next((count for count in (PROBES, 100) if count * size <= BATCH_VALUES), 10)
    for _ in range(PROBES // count):
        obs = rng.normal(size=(count, size))
        if seen is not None:
            obs = seen[rng.integers(len(seen), size=count)] + obs * seen.std(axis=0)
        elif normalizer := policy.saved.get("normalizer"):
            obs = normalizer["obs"]["mean"][:size] + np.sqrt(normalizer["obs"]["var"][:size]) * obs
        obs[::10] *= 10 ** rng.uniform(0, 4, (count // 10, 1))
        obs[-1] = 0
        spec = policy.task_spec
        if spec and (whites := spec.whites()[:size]).any():
            obs = np.where(whites > 0, whites * rng.random(obs.shape), obs)
        yield with_own_values(obs, spec, rng) if spec else obs.astype(np.float32)


def with_own_values(obs: Array, spec: AgentSpec, rng: np.random.Generator) -> Array:
    """Fill the parts that are not floats with samples of their spaces. Other values have no meaning there."""
    obs, start = obs.astype(np.float32), 0
    for part in copy.deepcopy(spec.parts).values():
        columns = slice(start, start + spaces.flatdim(part))
        start = columns.stop
        if np.dtype(part.dtype).kind != "f":
            part.seed(int(rng.integers(2**31)))
            obs[:, columns] = np.array([spaces.flatten(part, part.sample()) for _ in obs])
    return obs


def masks(spec: AgentSpec, count: int) -> Flags:
    """Allow about half of the choices, and at least one in each branch."""
    rng = np.random.default_rng(1)
    draws = [rng.random((count, size)) for size in spec.branches]
    return np.hstack([(draw > 0.5) | (draw == draw.max(axis=1, keepdims=True)) for draw in draws])
