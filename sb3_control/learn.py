"""Train a Unity scene with the command line and the trainer file of mlagents-learn.

sb3-control learn config/Crawler.yaml --run-id=first --env=Build --num-envs=4 --no-graphics
"""

import signal
import sys

from .cli import entry
from .errors import Interrupted
from .trainer_file.reading import read_flags
from .trainer_file.training import learn


def main(arguments: list[str]) -> None:
    """Run the command. Ctrl-C is a normal exit, while other signals are passed on as ``Interrupted``."""
    try:
        learn(read_flags(arguments, __doc__), arguments)
    except Interrupted as interrupt:
        if interrupt.signum != signal.SIGINT:
            raise
        print("Training was stopped. Add --resume to continue.")


if __name__ == "__main__":
    entry.run(lambda _: main(sys.argv[1:]))
