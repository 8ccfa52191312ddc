"""Export a trained policy, with its features and normaliser inside: raw observations in, actions out.

python -m sb3_control.export run_dir=DIR out=FILE.onnx
python -m sb3_control.export run_dir=DIR out=FILE.zip
python -m sb3_control.export run_dir=DIR out=FILE.onnx format=mlagents
python -m sb3_control.export policy=checkpoint_actor.pth out=FILE.onnx
"""

from collections.abc import Iterator
from pathlib import Path

from gymnasium.spaces import flatdim

from .cli import argv, entry
from .config.commands import Export
from .errors import UserError
from .evaluation.export import PROBES, Exported, export_policy
from .evaluation.policy import Policy
from .evaluation.unity_export import sensors_of
from .terminal import say
from .wrappers import Layout


def main(arguments: list[str]) -> None:
    options = argv.options("export", Export, arguments)
    if bool(options.run_dir) == bool(options.policy) or not options.out:
        raise UserError("Give run_dir=DIR or policy=FILE, and out=FILE.onnx or out=FILE.zip.")
    source, out = Path(options.run_dir or str(options.policy)).expanduser(), Path(options.out).expanduser()
    for line in _account(export_policy(source, out, options), out, options):
        say(line)


def _account(exported: Exported, out: Path, options: Export) -> Iterator[str]:
    (policy, error), layout = exported, exported.policy.layout
    if layout and layout.whole_actions:
        yield f"Wrote {out}. On {PROBES:,} observations, {1 - error:.1%} of its actions are the policy's."
    else:
        yield f"Wrote {out}. On {PROBES:,} observations, its actions are within {error:.1g} of the policy's."
    if options.format == "mlagents":
        yield from _usage_in_unity(policy, out, options)
    elif layout:
        yield from _usage(layout, out)
    if policy.config and (left_out := [code.target for code in policy.config.env.wrappers]):
        yield (
            f"It leaves out the wrappers {', '.join(left_out)}. "
            "Whatever they do to observations or actions must be done around it."
        )


def _usage(layout: Layout, out: Path) -> Iterator[str]:
    """What its caller has to do, where the task has more than plain vectors."""
    if layout.observed.shape != (layout.frame_size,):
        order = ", ".join(f"{name or part} ({flatdim(part)})" for name, part in layout.parts.items())
        yield f"It takes an observation as gymnasium.spaces.flatten gives it: {order}."
    if layout.frames > 1:
        yield (
            f"Each row holds the last {layout.frames} observations, the oldest first, "
            "with zeros for those before a life began."
        )
    if layout.masked:
        where = "beside its observations" if out.suffix.lower() == ".onnx" else "after each observation"
        yield f"It takes {sum(layout.branches)} action_masks {where}: 1 for each choice that is allowed."
    if out.suffix.lower() == ".zip" and layout.whole_actions and layout.acted != layout.action_space:
        yield f"SB3's predict gives actions of {layout.action_space}. load_policy makes them {layout.acted}."


def _usage_in_unity(policy: Policy, out: Path, options: Export) -> Iterator[str]:
    from .agents.unity_onnx import rare_operators

    assert policy.actor
    layout, sensors = policy.actor.layout, sensors_of(policy, options.sensors)
    seen = f"sensors of {', '.join('x'.join(map(str, shape)) for shape in sensors)} values"
    seen = seen if sensors else f"vector sensors of {layout.frame_size} values in all"
    done = (
        f"the discrete branches {layout.branches}"
        if layout.branches
        else f"{layout.action_size} continuous actions"
    )
    yield f"Set it as the Model in Behavior Parameters of an agent with {seen}, and {done}."
    if not sensors:
        yield "The run has not stored its sensors. If one is a buffer sensor, add sensors=[8,[10,4]]."
    if rare := rare_operators(out):
        yield f"Warning: it uses {', '.join(rare)}, which not every version of Barracuda and Sentis has."


if __name__ == "__main__":
    entry.run(main, Export, __doc__)
