"""An exporter is given a job, and is itself an entry of the table in ``policy.export``."""

import copy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box

from .. import envs, wrappers
from ..agents.checkpoint import generators_kept
from ..agents.layers import AffineMap, ClippedAffine
from ..config.commands import Export
from ..errors import UserError
from ..wrappers import AgentSpec, Array, Flags
from .inference import Actor, Predict
from .load import playable_env
from .policy import Controller, Policy, scene_for

# MERGED: An export is checked on these made-up observations and masks.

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
        spec = policy.env_spec
        if spec and (pixel_max := spec.pixel_max()[:size]).any():
            obs = np.where(pixel_max > 0, pixel_max * rng.random(obs.shape), obs)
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


# MERGED: Baking puts the work of a run's wrappers into its network.
# MERGED:
# MERGED: The wrappers are judged by what they do, and not by their classes. Each value that they give is
# MERGED: one of their inputs, shifted, scaled and clipped. The export's check then tells whether that wa

SAMPLES = 600


class FoldedWrappers(NamedTuple):
    task: AgentSpec
    observations: AffineMap
    actions: AffineMap | None
    """This is None if the actions are choices, which must pass unchanged."""


def fold_wrappers(policy: Policy, seen: Array) -> FoldedWrappers | None:
    """Return None if no wrapper changes anything. ``seen`` holds raw observations of the task."""
    wrappers = policy.wrappers()
    if wrappers is None:
        return None
    assert policy.spec
    chain, rng = wrappers.chain, np.random.default_rng(0)
    if wrappers.has_memory:
        raise cannot_hold(policy, "they remember a life's earlier steps, or draw random numbers")
    if policy.spec.images and policy.spec.frame_size != chain.task.frame_size:
        raise cannot_hold(policy, "they change the size of a picture")
    task = chain.task.stacked(policy.frames)
    obs = with_own_values(_around(seen, rng), chain.task, rng)
    with np.errstate(all="ignore"):
        observations = _fit(obs, np.array([chain.observe_afresh(row) for row in obs]))
    space = policy.spec.action_space
    if not isinstance(space, Box) and space == task.action_space:
        return FoldedWrappers(task, observations, None)
    if not (isinstance(space, Box) and isinstance(task.action_space, Box)):
        raise cannot_hold(policy, f"they turn actions of {policy.spec.acted} into {task.acted}")
    margin = (space.high - space.low) / 4  # The network's actions are clipped before the wrappers get them.
    actions = rng.uniform(space.low - margin, space.high + margin, (SAMPLES, len(margin))).astype(np.float32)
    return FoldedWrappers(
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


# MERGED: A recording holds what the task gave and got while a run's policy played it behind its wrappers

STEPS = 300


class Recording(NamedTuple):
    obs: Array
    is_first: Flags
    """These observations are the first of a life."""
    actions: Array
    """The task got these, as a scene's rows."""
    masks: Flags

    @classmethod
    def of(cls, policy: Policy) -> Self | None:
        """Return None if the policy has no wrappers, or if its task cannot be opened here."""
        env = playable_env(policy.config.env) if policy.config and policy.config.env.wrappers else None
        if env is None:
            return None
        envs.check_scene(env)
        steps: list[tuple[Array, bool, Array, Flags]] = []
        with generators_kept(), scene_for(env, policy, seed=0) as scene:
            controller, step, is_first = Controller(policy, scene), scene.begin(0), True
            while len(steps) < STEPS and (before := wrappers.raw_view(scene)):
                if not np.isfinite(step.obs).all():
                    break
                masks = scene.agent_spec.masks_of(step)[0]
                step = scene.step(controller.act(step))
                after = wrappers.raw_view(scene) or before
                steps.append((before.obs, is_first, after.action, masks))
                is_first = bool(step.done[0])
        return cls(*map(np.array, zip(*steps, strict=True))) if steps else None

    def replayed_by(self, policy: Policy) -> Array:
        """Return the actions that another policy gives for the same raw observations."""
        actions, state = [], None
        for obs, is_first, masks in zip(self.obs, self.is_first, self.masks, strict=True):
            action, state = policy.predict(
                obs[None], state, [is_first], True, masks if policy.takes_masks else None
            )
            actions.append(action[0])
        assert policy.spec
        return policy.spec.to_flat_actions(np.array(actions)).reshape(self.actions.shape)


# MERGED: An exporter is given a job, and is itself an entry of the table in ``policy.export``.


class Job(NamedTuple):
    source: Path
    policy: Policy
    folded: FoldedWrappers | None
    options: Export

    @property
    def spec(self) -> AgentSpec | None:
        """The file takes and gives values of these spaces."""
        return self.folded.task if self.folded else self.policy.spec

    def actor(self) -> Actor | None:
        """Return the torch module that the file must equal. An ONNX file as the source has none."""
        actor, folded = self.policy.actor, self.folded
        if not (actor and folded and isinstance(actor.network, Predict)):
            return actor
        inputs = ClippedAffine(folded.observations, folded.task.frames)
        outputs = ClippedAffine(folded.actions) if folded.actions else None
        return Actor(Predict(actor.network.policy, inputs, outputs), folded.task)


class Exporter(NamedTuple):
    write: Callable[[Job, Path], Policy]
    """This writes the file, and reads it back."""
    usage: Callable[[Job, Path], Iterator[str]]
    """This says what the file's caller has to do."""
