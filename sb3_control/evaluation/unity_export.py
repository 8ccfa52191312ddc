"""What ``format=mlagents`` asks of a policy, and the sensors that its file gets."""

import math
from collections.abc import Sequence

from ..config.code import bound
from ..config.schema import Code
from ..errors import UserError
from .policy import Policy

Sensors = list[tuple[int, ...]]


def check_for_unity(policy: Policy) -> None:
    """Refuse what Unity cannot supply."""
    if policy.actor is None:
        raise UserError("format=mlagents takes a run, an SB3 zip or a course actor, and no ONNX file.")
    layout = policy.actor.layout
    if layout.frames > 1:
        raise UserError(
            f"The policy sees the last {layout.frames} observations, which Unity does not hand it. "
            f"Set Stacked Vectors to {layout.frames} in Behavior Parameters, "
            "and train on that build with env.frame_stack=1."
        )
    if layout.whole_actions and not layout.branches:
        raise UserError(f"Unity has no actions like {layout.acted}. Make them MultiDiscrete, or floats.")
    for code in filter(_stands_between, policy.config.env.wrappers if policy.config else ()):
        raise UserError(
            f"The policy was trained behind {code.target}, which Unity cannot run. "
            "Do its work in the agent's script, and train without it."
        )


def _stands_between(code: Code) -> bool:
    """Whether it is a wrapper of observations or actions. One of rewards matters in training only."""
    ancestors = getattr(bound(code, "env.wrappers").func, "__mro__", ())
    return any(word in kind.__name__ for kind in ancestors for word in ("Observation", "Action"))


def sensors_of(policy: Policy, given: Sequence[int | Sequence[int]] | None) -> Sensors:
    """None of them for a Unity run that has not stored its sensors."""
    assert policy.actor
    layout = policy.actor.layout
    if given is None:
        was_in_unity = policy.config and policy.config.env.backend == "Unity"
        return layout.sensors or ([] if was_in_unity and not layout.branches else [(layout.frame_size,)])
    sensors = [(shape,) if isinstance(shape, int) else tuple(shape) for shape in given]
    if (size := sum(map(math.prod, sensors))) != layout.frame_size:
        raise UserError(f"sensors={given} hold {size} values, but the policy takes {layout.frame_size}.")
    return sensors
