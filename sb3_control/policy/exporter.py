"""An exporter is given a job, and is itself an entry of the table in ``policy.export``."""

import copy
from collections.abc import Callable, Iterable, Iterator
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
from ..utils import files
from ..wrappers import AgentSpec, Array, Flags
from .inference import InferenceModel, rounding_error
from .policy import Controller, Policy, playable_env, scene_for

# MERGED: An export is checked on these made-up observations and masks.

PROBES = 1000
BATCH_VALUES = 2**21
"""Images are probed in batches of about so many values, so that memory stays small."""


def random_observations(policy: Policy, seen: Array | None) -> Iterator[Array]:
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


def random_masks(spec: AgentSpec, count: int) -> Flags:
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
    chain = policy.wrapper_chain
    if chain is None:
        return None
    assert policy.spec
    rng = np.random.default_rng(0)
    if chain.has_memory:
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
    env_actions = np.array([chain.act_afresh(row, seen[0]) for row in actions])
    return FoldedWrappers(task, observations, _fit(actions, env_actions))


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
            allowed = masks if policy.takes_masks else None
            action, state = policy.predict(obs[None], state, [is_first], True, allowed)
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

    def inference_model(self) -> InferenceModel | None:
        """Return the torch module that the file must equal. An ONNX file as the source has none."""
        model, folded = self.policy.inference_model, self.folded
        if not (model and folded):
            return model
        preprocess = ClippedAffine(folded.observations, folded.task.frames)
        postprocess = ClippedAffine(folded.actions) if folded.actions else None
        return InferenceModel(model.network, folded.task, preprocess, postprocess)


class Exporter(NamedTuple):
    write: Callable[[Job, Path], Policy]
    """This writes the file, and reads it back."""
    usage: Callable[[Job, Path], Iterator[str]]
    """This says what the file's caller has to do."""


def plain_usage(job: Job, path: Path) -> Iterator[str]:
    if not (spec := job.spec):
        return
    if spec.observed.shape != (spec.frame_size,):
        order = ", ".join(f"{name or part} ({spaces.flatdim(part)})" for name, part in spec.parts.items())
        yield f"It takes an observation as gymnasium.spaces.flatten gives it: {order}."
    if spec.frames > 1:
        yield (
            f"Each row holds the last {spec.frames} observations, the oldest first, "
            "with zeros for those before a life began."
        )
    if size := job.policy.memory_size:
        yield f"It takes {size} values as memory: zeros when a life begins, and then its own next_memory."
    if spec.masked:
        where = "beside its observations" if path.suffix.lower() == ".onnx" else "after each observation"
        yield f"It takes {sum(spec.branches)} action_masks {where}: 1 for each choice that is allowed."


TOLERANCE = 1e-5


TIES = 0.005
"""Rounding may tip this share of whole-number actions the other way."""


def write_checked(
    exporter: Exporter, policy: Policy, source: Path, out: Path, options: Export
) -> tuple[float, list[str]]:
    """Return how far the file's actions are from the policy's, and sentences on that and on its use."""
    chain, recording = policy.wrapper_chain, Recording.of(policy)
    seen = _raw_observations(policy, chain.task, recording) if chain else None
    job = Job(source, policy, None if seen is None else fold_wrappers(policy, seen), options)
    with files.writing_output(out, AgentSpec.KEY.encode()) as unfinished:
        written = exporter.write(job, unfinished)
        error = _check(job, written, random_observations(policy, seen), recording, out)
    if job.spec and job.spec.whole_actions:
        result = f"{1 - error:.1%} of its actions are the policy's"
    else:
        result = f"its actions are within {error:.1g} of the policy's"
    return error, [f"Wrote {out}. On {PROBES:,} observations, {result}.", *exporter.usage(job, out)]


def _raw_observations(policy: Policy, task: AgentSpec, recording: Recording | None) -> Array:
    if recording:
        return recording.obs
    center = policy.saved["raw_sample"]["obs"] if policy.saved["raw_sample"] else np.zeros(task.frame_size)
    offsets = np.random.default_rng(0).normal(size=(100, task.frame_size))
    offsets[::2] = 0
    return np.asarray(np.nan_to_num(center) + offsets)


def _check(
    job: Job, written: Policy, batches: Iterable[Array], recording: Recording | None, out: Path
) -> float:
    """Return the largest difference between the actions, or for whole numbers the share that differs."""
    policy, actor = job.policy, job.inference_model()
    parts, rounding = [], 0.0
    for obs in batches:
        masks = random_masks(policy.spec, len(obs)) if policy.takes_masks and policy.spec else None
        parts.append(_difference(_actions(policy, obs, masks), _actions(written, obs, masks)))
        if actor and not actor.spec.whole_actions:
            inputs = np.tile(obs, policy.frames) if job.folded else obs
            rounding = max(rounding, rounding_error(actor, inputs))
    if recording:
        parts.append(_difference(recording.actions, recording.replayed_by(written)))
    differences = np.vstack(parts)
    if job.spec and job.spec.choices and np.mean(differences[:, job.spec.continuous :] > 0) <= TIES:
        differences = differences[:, : job.spec.continuous]
    if job.spec and job.spec.whole_actions:
        error, allowed = float(np.mean(differences != 0)), TIES
    else:
        error, allowed = float(differences.max()), TOLERANCE * (10 if job.folded else 1) + 4 * rounding
    if error <= allowed:
        return error
    if job.folded or recording:
        raise cannot_hold(policy, f"the file's actions differ from the run's by {error:.2g}")
    raise UserError(
        f"The exported actions differ from the policy's by {error:.2g}, so {out} was not written."
    )


def _difference(first: Array, second: Array) -> Array:
    return np.asarray(np.abs(np.subtract(first, second, dtype=float)).reshape(len(first), -1))


def _actions(policy: Policy, obs: Array, masks: Flags | None) -> Array:
    """One row goes alone and the others as a batch. A memory is carried over a few steps."""
    actions = []
    for rows in (slice(1), slice(1, None)):
        state, allowed = None, None if masks is None else masks[rows]
        for shift in range(3 if policy.memory_size else 1):
            seen = np.roll(obs[rows], shift, axis=0)
            chosen, state = policy.predict(seen, state, deterministic=True, action_masks=allowed)
        actions.append(chosen.reshape(len(chosen), -1))
    return np.concatenate(actions)
