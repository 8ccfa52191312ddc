"""An export is checked on these made-up observations and masks."""

import copy

import numpy as np
from gymnasium import spaces

from ...errors import UserError
from ...wrappers import AgentSpec, Array, Flags
from ..policy import Policy

PROBES = 1000


def observations(policy: Policy, seen: Array | None) -> Array:
    """Return observations of the usual size, and a tenth of them far beyond it.

    :param seen: raw observations of the task, if the policy runs wrappers
    """
    rng, size = np.random.default_rng(0), policy.observation_size if seen is None else seen.shape[1]
    if size is None:
        raise UserError(
            "The model does not say how many observations it takes, so its export cannot be checked."
        )
    obs = rng.normal(size=(PROBES, size))
    if seen is not None:
        obs = seen[rng.integers(len(seen), size=PROBES)] + obs * seen.std(axis=0)
    elif normalizer := policy.saved.get("normalizer"):
        obs = normalizer["obs"]["mean"][:size] + np.sqrt(normalizer["obs"]["var"][:size]) * obs
    obs[::10] *= 10 ** rng.uniform(0, 4, (PROBES // 10, 1))
    obs[-1] = 0
    spec = policy.task_spec
    if spec and (whites := spec.whites()[:size]).any():
        obs = np.where(whites > 0, whites * rng.random(obs.shape), obs)
    return with_own_values(obs, spec) if spec else obs.astype(np.float32)


def with_own_values(obs: Array, spec: AgentSpec) -> Array:
    """Fill the parts that are not floats with samples of their spaces. Other values have no meaning there."""
    obs, start = obs.astype(np.float32), 0
    for seed, part in enumerate(copy.deepcopy(spec.parts).values()):
        columns = slice(start, start + spaces.flatdim(part))
        start = columns.stop
        if np.dtype(part.dtype).kind != "f":
            part.seed(seed)
            obs[:, columns] = np.array([spaces.flatten(part, part.sample()) for _ in obs])
    return obs


def masks(spec: AgentSpec) -> Flags:
    """Allow about half of the choices, and at least one in each branch."""
    rng = np.random.default_rng(1)
    draws = [rng.random((PROBES, size)) for size in spec.branches]
    return np.hstack([(draw > 0.5) | (draw == draw.max(axis=1, keepdims=True)) for draw in draws])
