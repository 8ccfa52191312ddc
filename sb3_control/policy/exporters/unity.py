"""This exporter writes the model that ML-Agents' Behavior Parameters take."""

import math
from collections.abc import Iterator
from pathlib import Path

from ...errors import UserError
from ...wrappers import AgentSpec, Engine
from ..loaders.onnx_file import onnx_policy
from ..policy import Policy
from .job import Job

Shapes = list[tuple[int, ...]]


def write(job: Job, path: Path) -> Policy:
    from .unity_graph import write_unity_onnx

    if not (actor := job.actor()):
        raise UserError("format=mlagents takes a run, an SB3 zip or a course actor, and no ONNX file.")
    _check(actor.spec)
    sensors = _sensors(job, actor.spec)
    try:
        write_unity_onnx(actor, sensors, _engine(job, actor.spec, sensors), _samples(job), path)
    except (RuntimeError, AttributeError) as error:  # Torch raises these for an operator that opset 9 lacks.
        reason = " ".join(str(error).split())
        raise UserError(f"This network cannot be written for Unity: {reason:.300}") from error
    return onnx_policy(path)


def usage(job: Job, path: Path) -> Iterator[str]:
    from .unity_graph import rare_operators

    actor = job.actor()
    assert actor
    spec, sensors = actor.spec, _sensors(job, actor.spec)
    seen = f"sensors of {', '.join('x'.join(map(str, shape)) for shape in sensors)} values"
    seen = seen if sensors else f"vector sensors of {spec.frame_size} values in all"
    branches = spec.branches or [1] * spec.idle_branches
    parts = [f"{spec.continuous} continuous actions"] if spec.continuous else []
    done = " and ".join([*parts, f"the discrete branches {branches}"] if branches else parts)
    yield f"Set it as the Model in Behavior Parameters of an agent with {seen}, and {done}."
    if _samples(job):
        yield "It samples its actions as in training, unless Deterministic Inference is ticked there."
    if engine := _engine(job, spec, sensors):
        yield f"It is for {engine.capitalize()} only, since the engines fill a buffer sensor differently."
    if not sensors:
        yield "The run has not stored its sensors. If one is a buffer sensor, add sensors=[8,[10,4]]."
    if rare := rare_operators(path):
        yield f"Warning: it uses {', '.join(rare)}, which not every version of Barracuda and Sentis has."


def _samples(job: Job) -> bool:
    return job.policy.can_sample and not job.options.deterministic


def _check(spec: AgentSpec) -> None:
    """Refuse what Unity cannot supply."""
    if spec.frames > 1:
        raise UserError(
            f"The policy sees the last {spec.frames} observations, which Unity does not hand it. "
            f"Set Stacked Vectors to {spec.frames} in Behavior Parameters, "
            "and train on that build with env.frame_stack=1."
        )
    if spec.pictures and not spec.sensor_shapes:
        raise UserError(
            "The policy's pictures are not those of Unity's cameras. Train it in the Unity scene."
        )
    if spec.whole_actions and not spec.branches:
        raise UserError(f"Unity has no actions like {spec.acted}. Make them MultiDiscrete, or floats.")


def _sensors(job: Job, spec: AgentSpec) -> Shapes:
    """Return the sensors' shapes, or none for a Unity run that has not stored them."""
    given, config = job.options.sensors, job.policy.config
    if given is None:
        was_in_unity = config and config.env.backend == "Unity"
        return spec.sensor_shapes or (
            [] if was_in_unity and not (spec.branches or job.policy.memory_size) else [(spec.frame_size,)]
        )
    sensors = [(shape,) if isinstance(shape, int) else tuple(shape) for shape in given]
    if (size := sum(map(math.prod, sensors))) != spec.frame_size:
        raise UserError(f"sensors={given} hold {size} values, but the policy takes {spec.frame_size}.")
    return sensors


def _engine(job: Job, spec: AgentSpec, sensors: Shapes) -> Engine | None:
    """Return None if one file serves both engines."""
    if not any(len(shape) == 2 and min(shape) > 1 for shape in sensors):
        return None
    if not (engine := job.options.engine or spec.engine):
        raise UserError(
            "Unity's two engines fill a buffer sensor differently, and yours is not known. "
            "Add engine=barracuda for version 2 of the ML-Agents package, or engine=sentis for a later one."
        )
    return engine
