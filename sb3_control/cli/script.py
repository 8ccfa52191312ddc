"""Train, evaluate and export agents for Unity and Gymnasium envs, with Stable-Baselines3.

usage: sb3-control COMMAND [OPTION=VALUE ...]

  train      train an agent, resume a run, or sweep over settings
  learn      train a Unity scene with the flags and the trainer file of mlagents-learn
  enjoy      evaluate a trained policy, and watch or record it
  compare    write a report on one run, or on many
  diagnose   explain why a run does not learn
  export     write a policy as an ONNX file, a model for Unity, or an SB3 zip
  tune       search for better hyperparameters
  dashboard  create a Weights & Biases dashboard

To begin:        sb3-control train algo=ddpg env=reacher20
More help:       sb3-control COMMAND --help
Tab completion:  eval "$(sb3-control -sc install=bash)"
"""

import os
import runpy
import sys
from pathlib import Path

from ..errors import suggest

COMMANDS = ("train", "learn", "enjoy", "compare", "diagnose", "export", "tune", "dashboard")


def main() -> None:
    """Run the console script ``sb3-control``. Without a command, the arguments are those of ``train``."""
    first = sys.argv[1] if sys.argv[1:] else "--help"
    if first in ("-h", "--help", "help"):
        return print(__doc__, end="")
    if first not in COMMANDS and first.isidentifier():
        sys.exit(f"Error: There is no command {first}.{suggest(first, COMMANDS)} See sb3-control --help.")
    if first == "-sc" and sys.argv[-1].startswith("query="):
        # Hydra completes overrides, but knows nothing of commands.
        script, typed, *rest = os.environ["COMP_LINE"].split(" ")
        if not rest or typed == "learn":
            return print(*(name for name in COMMANDS if name.startswith(typed) and not rest), sep="\n")
        os.environ["COMP_LINE"] = " ".join([script, *rest])
        sys.argv += [f"--config-name={typed}"] if typed in COMMANDS[1:] else []
    name = sys.argv.pop(1) if first in COMMANDS else "train"
    sys.path.insert(0, str(Path.cwd()))  # As with python -m, so that the user's modules are found.
    runpy.run_module("sb3_control" if name == "train" else f"sb3_control.{name}", run_name="__main__")
