"""Export a trained policy, with its features and normaliser inside: raw observations in, actions out.

python -m sb3_control.export run_dir=DIR out=FILE.onnx
python -m sb3_control.export run_dir=DIR out=FILE.zip
"""

from pathlib import Path

from .api import open_run
from .cli import argv, entry
from .config.commands import Export
from .errors import UserError
from .evaluation.export import PROBES, export
from .evaluation.policies import trusted_config
from .terminal import say


def main(arguments: list[str]) -> None:
    options = argv.options("export", Export, arguments)
    if not (options.run_dir and options.out):
        raise UserError("Give run_dir=DIR and out=FILE.onnx or out=FILE.zip.")
    run, out = open_run(options.run_dir), Path(options.out).expanduser()
    error = export(run, out, options.checkpoint, options.trust)
    say(f"Wrote {out}. On {PROBES:,} observations, its actions are within {error:.1g} of the policy's.")
    if left_out := [code.target for code in trusted_config(run, options.trust).env.wrappers]:
        say(
            f"It leaves out the wrappers {', '.join(left_out)}. "
            "Whatever they do to observations or actions must be done around it."
        )


if __name__ == "__main__":
    entry.run(main, Export, __doc__)
