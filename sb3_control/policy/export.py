"""An export is one file that takes raw observations. It is written only if it acts as its policy does."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..config.commands import Export
from ..errors import UserError
from ..policy.inference import rounding_error
from ..utils import files
from ..wrappers import AgentSpec, Array, Flags
from . import export_onnx, export_sb3, exporter as probes
from .exporter import Exporter, Job, Recording, cannot_hold, fold_wrappers
from .policy import Policy

# MERGED: This check refuses a mistaken export before the seconds that loading a policy takes.


# MERGED: An export is one file that takes raw observations. It is written only if it acts as its policy

TOLERANCE = 1e-5
TIES = 0.005
"""Rounding may tip this share of whole-number actions the other way."""
EXPORTERS = {
    ("plain", ".onnx"): Exporter(export_onnx.write_plain, export_onnx.plain_usage),
    ("plain", ".zip"): Exporter(export_sb3.write, export_sb3.usage),
    ("mlagents", ".onnx"): Exporter(export_onnx.write_for_unity, export_onnx.unity_usage),
}


def export(policy: Policy, source: Path, out: Path, options: Export) -> tuple[float, list[str]]:
    """Return how far the file's actions are from the policy's, and sentences on that and on its use."""
    exporter = EXPORTERS[options.format, out.suffix.lower()]
    wrappers, recording = policy.wrappers(), Recording.of(policy)
    seen = _raw_observations(policy, wrappers.chain.task, recording) if wrappers else None
    job = Job(source, policy, None if seen is None else fold_wrappers(policy, seen), options)
    with files.writing_output(out, AgentSpec.KEY.encode()) as unfinished:
        written = exporter.write(job, unfinished)
        error = _check(job, written, probes.observations(policy, seen), recording, out)
    if job.spec and job.spec.whole_actions:
        result = f"{1 - error:.1%} of its actions are the policy's"
    else:
        result = f"its actions are within {error:.1g} of the policy's"
    return error, [f"Wrote {out}. On {probes.PROBES:,} observations, {result}.", *exporter.usage(job, out)]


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
    policy, actor = job.policy, job.actor()
    parts, rounding = [], 0.0
    for obs in batches:
        masks = probes.masks(policy.spec, len(obs)) if policy.takes_masks and policy.spec else None
        parts.append(_difference(_actions(policy, obs, masks), _actions(written, obs, masks)))
        if actor and not actor.spec.whole_actions:
            rounding = max(
                rounding, rounding_error(actor, np.tile(obs, policy.frames) if job.folded else obs)
            )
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
