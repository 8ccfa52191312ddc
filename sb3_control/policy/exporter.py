"""Steps that all exporters share: folding wrappers into the network, and checking the written file.

Wrappers are judged by what they do, not by their class. Each of their outputs is fitted as one input,
shifted, scaled and clipped. The check on random observations and a recorded rollout then shows whether
the fit captures all that they do.
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Box

from .. import envs, wrappers
from ..agents.checkpoint import preserve_rng
from ..agents.layers import AffineMap, ClippedAffine
from ..config.commands import Export
from ..errors import UserError
from ..utils import files
from ..wrappers import AgentSpec, Array, Flags
from .inference import InferenceModel, estimate_rounding_error
from .policy import Controller, Policy, get_standalone_env, open_scene_for

N_PROBES = 1000
"""Number of random observations on which an export is checked."""
N_FIT_SAMPLES = 600
"""Number of samples to which the wrappers' affine maps are fitted."""
N_RECORDED_STEPS = 300
TOLERANCE = 1e-5
"""Largest action error of an export, before the allowances for folding and rounding."""
MAX_TIE_FRACTION = 0.005
"""Fraction of integer actions that may differ because rounding breaks a tie the other way."""
BATCH_VALUES = 2**21
"""Approximate number of values in a batch of probes, which bounds the memory that images take."""


def random_observations(policy: Policy, raw_obs: Array | None) -> Iterator[Array]:
    """Yield batches of observations of typical magnitude, with every tenth one scaled far beyond it.

    :param raw_obs: raw observations of the env, if the policy runs wrappers
    """
    rng, size = np.random.default_rng(0), policy.observation_size if raw_obs is None else raw_obs.shape[1]
    if size is None:
        raise UserError("The model does not state its observation size, so its export cannot be checked.")
    count = next((count for count in (N_PROBES, 100) if count * size <= BATCH_VALUES), 10)
    for _ in range(N_PROBES // count):
        obs = rng.normal(size=(count, size))
        if raw_obs is not None:
            obs = raw_obs[rng.integers(len(raw_obs), size=count)] + obs * raw_obs.std(axis=0)
        elif (normalizer := policy.saved.get("normalizer")) and "mean" in normalizer["obs"]:
            obs = normalizer["obs"]["mean"][:size] + np.sqrt(normalizer["obs"]["var"][:size]) * obs
        obs[::10] *= 10 ** rng.uniform(0, 4, (count // 10, 1))
        obs[-1] = 0
        spec = policy.env_spec
        if spec and (pixel_max := spec.pixel_max()[:size]).any():
            obs = np.where(pixel_max > 0, pixel_max * rng.random(obs.shape), obs)
        yield resample_non_floats(obs, spec, rng) if spec else obs.astype(np.float32)


def resample_non_floats(obs: Array, spec: AgentSpec, rng: np.random.Generator) -> Array:
    """Fill the non-float parts of observations with samples of their spaces, the only valid values there."""
    obs, start = obs.astype(np.float32), 0
    for part in copy.deepcopy(spec.parts).values():
        columns = slice(start, start + spaces.flatdim(part))
        start = columns.stop
        if np.dtype(part.dtype).kind != "f":
            part.seed(int(rng.integers(2**31)))
            obs[:, columns] = np.array([spaces.flatten(part, part.sample()) for _ in obs])
    return obs


def random_masks(spec: AgentSpec, count: int) -> Flags:
    """Return masks that allow about half of the actions, and at least one in each branch."""
    rng = np.random.default_rng(1)
    draws = [rng.random((count, size)) for size in spec.branches]
    return np.hstack([(draw > 0.5) | (draw == draw.max(axis=1, keepdims=True)) for draw in draws])


class FoldedWrappers(NamedTuple):
    """Affine maps that replace a run's wrappers, and the spec of the unwrapped env."""

    env_spec: AgentSpec
    observations: AffineMap
    actions: AffineMap | None
    """Action map, or None for discrete actions, which must pass unchanged."""


def fold_wrappers(policy: Policy, raw_obs: Array) -> FoldedWrappers | None:
    """Fit affine maps to the policy's wrappers. Return None if no wrapper changes anything.

    :param raw_obs: raw observations of the env
    """
    chain = policy.wrapper_chain
    if chain is None:
        return None
    assert policy.spec
    rng = np.random.default_rng(0)
    if chain.has_memory:
        raise cannot_fold_error(policy, "they remember an episode's earlier steps, or draw random numbers")
    if policy.spec.images and policy.spec.frame_size != chain.env_spec.frame_size:
        raise cannot_fold_error(policy, "they change the size of an image")
    env_spec = chain.env_spec.stacked(policy.frames)
    obs = resample_non_floats(_sample_near(raw_obs, rng), chain.env_spec, rng)
    with np.errstate(all="ignore"):
        observations = _fit_affine_map(obs, np.array([chain.observe_stateless(row) for row in obs]))
    space = policy.spec.action_space
    if not isinstance(space, Box) and space == env_spec.action_space:
        return FoldedWrappers(env_spec, observations, None)
    if not (isinstance(space, Box) and isinstance(env_spec.action_space, Box)):
        raise cannot_fold_error(policy, f"they turn actions of {policy.spec.acted} into {env_spec.acted}")
    margin = (space.high - space.low) / 4  # The network's actions are clipped before the wrappers get them.
    shape = N_FIT_SAMPLES, len(margin)
    actions = rng.uniform(space.low - margin, space.high + margin, shape).astype(np.float32)
    env_actions = np.array([chain.act_stateless(row, raw_obs[0]) for row in actions])
    return FoldedWrappers(env_spec, observations, _fit_affine_map(actions, env_actions))


def cannot_fold_error(policy: Policy, reason: str) -> UserError:
    """Return the error for wrappers that an export cannot include."""
    assert policy.config
    names = ", ".join(code.target for code in policy.config.env.wrappers)
    return UserError(
        f"An export cannot include the wrappers {names}: {reason}. It can include wrappers that shift, "
        "scale, clip, flatten or select values. Do the rest in the env itself, or use load_policy."
    )


def _sample_near(raw_obs: Array, rng: np.random.Generator) -> Array:
    """Return observations near the given ones, at distances from tiny to huge."""
    centers = raw_obs[rng.integers(len(raw_obs), size=N_FIT_SAMPLES)]
    distances = (1 + np.abs(centers)) * 10 ** rng.uniform(-7, 5, centers.shape)
    return np.asarray(centers + distances * rng.choice([-1, 1], centers.shape), np.float32)


def _fit_affine_map(inputs: Array, outputs: Array) -> AffineMap:
    """Fit each output column as a clipped affine function of one input column."""
    inputs, outputs = inputs.astype(float), np.nan_to_num(outputs.astype(float))
    fits = [_fit_output(inputs, output, guess % inputs.shape[1]) for guess, output in enumerate(outputs.T)]
    columns, center, scale, offset, low, high = map(list, zip(*fits, strict=True))
    return AffineMap(
        inputs=inputs.shape[1], columns=columns, center=center, scale=scale, offset=offset, low=low, high=high
    )


def _fit_output(inputs: Array, output: Array, guess: int) -> tuple[int, float, float, float, float, float]:
    """Return the input column, center, scale, offset, low and high that best explain one output."""
    # An extreme that several samples share is a bound.
    lowest, highest = output == output.min(), output == output.max()
    low = output.min() if lowest.sum() > 1 else -np.inf
    high = output.max() if highest.sum() > 1 else np.inf
    inside = ~(lowest | highest)
    if len(np.unique(output[inside])) > 1:
        inputs, output = inputs[inside], output[inside]
    anchor = np.abs(output).argmin()  # Rounding is least there.
    y = output - output[anchor]
    # Try the likely column first, and all columns only if it does not fit.
    for columns in ([guess], list(range(inputs.shape[1]))):
        x = inputs[:, columns] - inputs[anchor, columns]
        scales = y @ x / np.maximum((x * x).sum(axis=0), 1e-300)
        errors = np.abs(x * scales - y[:, None]).max(axis=0)
        if errors.min() <= 1e-6 * np.abs(y).max():
            break
    best = errors.argmin()
    center = inputs[anchor, columns[best]]
    return columns[best], float(center), float(scales[best]), float(output[anchor]), float(low), float(high)


class Recording(NamedTuple):
    """Raw observations and actions of the unwrapped env while a run's policy played behind its wrappers."""

    obs: Array
    is_first: Flags
    """True for the first observation of an episode."""
    actions: Array
    """Flat actions that the env received."""
    masks: Flags

    @classmethod
    def record(cls, policy: Policy) -> Self | None:
        """Record a rollout. Return None if the policy has no wrappers, or its env cannot be opened here."""
        env = get_standalone_env(policy.config.env) if policy.config and policy.config.env.wrappers else None
        if env is None:
            return None
        envs.check_scene(env)
        steps: list[tuple[Array, bool, Array, Flags]] = []
        with preserve_rng(), open_scene_for(env, policy, seed=0) as scene:
            controller, step, is_first = Controller(policy, scene), scene.begin(0), True
            while len(steps) < N_RECORDED_STEPS and (before := wrappers.raw_view(scene)):
                if not np.isfinite(step.obs).all():
                    break
                masks = scene.agent_spec.get_masks(step)[0]
                step = scene.step(controller.act(step))
                after = wrappers.raw_view(scene) or before
                steps.append((before.obs, is_first, after.action, masks))
                is_first = bool(step.done[0])
        return cls(*map(np.array, zip(*steps, strict=True))) if steps else None

    def replay(self, policy: Policy) -> Array:
        """Return another policy's actions for the same raw observations."""
        actions, state = [], None
        for obs, is_first, masks in zip(self.obs, self.is_first, self.masks, strict=True):
            allowed = masks if policy.takes_masks else None
            action, state = policy.predict(obs[None], state, [is_first], True, allowed)
            actions.append(action[0])
        assert policy.spec
        return policy.spec.to_flat_actions(np.array(actions)).reshape(self.actions.shape)


class ExportJob(NamedTuple):
    """Inputs of an exporter."""

    source: Path
    policy: Policy
    folded: FoldedWrappers | None
    options: Export

    @property
    def spec(self) -> AgentSpec | None:
        """Spaces of the exported file's observations and actions."""
        return self.folded.env_spec if self.folded else self.policy.spec

    def inference_model(self) -> InferenceModel | None:
        """Return the torch module that the file must match, or None if the source is an ONNX file."""
        model, folded = self.policy.inference_model, self.folded
        if not (model and folded):
            return model
        preprocess = ClippedAffine(folded.observations, folded.env_spec.frames)
        postprocess = ClippedAffine(folded.actions) if folded.actions else None
        return InferenceModel(model.network, folded.env_spec, preprocess, postprocess)


class Exporter(NamedTuple):
    """Export format, as listed in ``policy.export.EXPORTERS``."""

    write: Callable[[ExportJob, Path], Policy]
    """Function that writes the file and loads it back."""
    usage: Callable[[ExportJob, Path], Iterator[str]]
    """Function that yields notes on how to use the file."""


def plain_usage(job: ExportJob, path: Path) -> Iterator[str]:
    """Yield notes on the inputs that a plain export takes."""
    if not (spec := job.spec):
        return
    if spec.observed.shape != (spec.frame_size,):
        order = ", ".join(f"{name or part} ({spaces.flatdim(part)})" for name, part in spec.parts.items())
        yield f"It takes an observation as gymnasium.spaces.flatten gives it: {order}."
    if spec.frames > 1:
        yield (
            f"Each row holds the last {spec.frames} observations, the oldest first, "
            "with zeros for those before the episode began."
        )
    if size := job.policy.memory_size:
        yield f"It takes {size} values as memory: zeros at episode start, and then its own next_memory."
    if spec.masked:
        where = "beside its observations" if path.suffix.lower() == ".onnx" else "after each observation"
        yield f"It takes {sum(spec.branches)} action_masks {where}: 1 for each action that is allowed."


def write_checked(
    exporter: Exporter, policy: Policy, source: Path, out: Path, options: Export
) -> tuple[float, list[str]]:
    """Write the file, and keep it only if it acts like the policy. Return the action error and notes."""
    chain, recording = policy.wrapper_chain, Recording.record(policy)
    raw_obs = _get_raw_obs(policy, chain.env_spec, recording) if chain else None
    job = ExportJob(source, policy, None if raw_obs is None else fold_wrappers(policy, raw_obs), options)
    with files.writing_output(out, AgentSpec.KEY.encode()) as unfinished:
        written = exporter.write(job, unfinished)
        error = _check_actions(job, written, random_observations(policy, raw_obs), recording, out)
    if job.spec and job.spec.has_integer_actions:
        result = f"{1 - error:.1%} of its actions are the policy's"
    else:
        result = f"its actions are within {error:.1g} of the policy's"
    return error, [f"Wrote {out}. On {N_PROBES:,} observations, {result}.", *exporter.usage(job, out)]


def _get_raw_obs(policy: Policy, env_spec: AgentSpec, recording: Recording | None) -> Array:
    """Return the recorded observations, or else random ones around the run's saved sample."""
    if recording:
        return recording.obs
    sample = policy.saved["raw_sample"]
    center = sample["obs"] if sample else np.zeros(env_spec.frame_size)
    offsets = np.random.default_rng(0).normal(size=(100, env_spec.frame_size))
    offsets[::2] = 0
    return np.asarray(np.nan_to_num(center) + offsets)


def _check_actions(
    job: ExportJob, written: Policy, batches: Iterable[Array], recording: Recording | None, out: Path
) -> float:
    """Compare the written file's actions with the policy's, and raise if they differ too much.

    :return: the largest difference, or for integer actions the fraction that differs
    """
    policy, spec, actor = job.policy, job.spec, job.inference_model()
    parts, rounding = [], 0.0
    for obs in batches:
        masks = random_masks(policy.spec, len(obs)) if policy.takes_masks and policy.spec else None
        expected, actual = _predict_actions(policy, obs, masks), _predict_actions(written, obs, masks)
        parts.append(_abs_difference(expected, actual))
        if actor and not actor.spec.has_integer_actions:
            inputs = np.tile(obs, policy.frames) if job.folded else obs
            rounding = max(rounding, estimate_rounding_error(actor, inputs))
    if recording:
        parts.append(_abs_difference(recording.actions, recording.replay(written)))
    differences = np.vstack(parts)
    # With hybrid actions, ignore the discrete columns if only ties differ in them.
    if spec and spec.choices and np.mean(differences[:, spec.continuous :] > 0) <= MAX_TIE_FRACTION:
        differences = differences[:, : spec.continuous]
    if spec and spec.has_integer_actions:
        error, allowed = float(np.mean(differences != 0)), MAX_TIE_FRACTION
    else:
        error, allowed = float(differences.max()), TOLERANCE * (10 if job.folded else 1) + 4 * rounding
    if error <= allowed:
        return error
    if job.folded or recording:
        raise cannot_fold_error(policy, f"the file's actions differ from the run's by {error:.2g}")
    raise UserError(f"The file's actions differ from the policy's by {error:.2g}, so {out} was not written.")


def _abs_difference(first: Array, second: Array) -> Array:
    return np.asarray(np.abs(np.subtract(first, second, dtype=float)).reshape(len(first), -1))


def _predict_actions(policy: Policy, obs: Array, masks: Flags | None) -> Array:
    """Predict the first observation alone and the rest as a batch. Carry any memory over a few steps."""
    actions = []
    for rows in (slice(1), slice(1, None)):
        state, allowed = None, None if masks is None else masks[rows]
        for shift in range(3 if policy.memory_size else 1):
            batch = np.roll(obs[rows], shift, axis=0)
            chosen, state = policy.predict(batch, state, deterministic=True, action_masks=allowed)
        actions.append(chosen.reshape(len(chosen), -1))
    return np.concatenate(actions)
