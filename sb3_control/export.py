"""Export a trained policy, with its features and normalizer inside: raw observations in, actions out.

sb3-control export run_dir=DIR out=FILE.onnx
sb3-control export run_dir=DIR out=FILE.zip
sb3-control export run_dir=DIR out=FILE.onnx format=mlagents
sb3-control export policy=checkpoint_actor.pth out=FILE.onnx
"""

from . import api
from .cli import entry
from .config.commands import Export
from .errors import UserError
from .utils.terminal import say


def main(arguments: list[str]) -> None:
    options = entry.parse_options("export", Export, arguments)
    if bool(options.run_dir) == bool(options.policy) or not options.out:
        raise UserError("Give run_dir=DIR or policy=FILE, and out=FILE.onnx or out=FILE.zip.")
    keywords = options.model_dump(exclude={"run_dir", "policy"})
    say(api.export_policy(options.run_dir or str(options.policy), **keywords))


if __name__ == "__main__":
    entry.run(main, Export, __doc__)
