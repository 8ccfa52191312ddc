"""Run a course script unchanged: its ``import unityagents`` finds our client."""

import argparse
import os
import re
import runpy
import sys
from pathlib import Path

from ..utils.terminal import command, sanitize
from . import AGENTS_VARIABLE, install

# PyPI names of modules whose package is named differently.
_PACKAGES = {"cv2": "opencv-python", "distutils": "setuptools", "sklearn": "scikit-learn", "yaml": "pyyaml"}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "python -m sb3_control.unityagents", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--agents", type=int, help="number of simulated agents, such as 1 or 20 arms")
    parser.add_argument("script", metavar="SCRIPT", type=Path)
    parser.add_argument("rest", metavar="ARGS", nargs=argparse.REMAINDER, help="passed to the script")
    options = parser.parse_args(arguments)
    script: Path = options.script
    if not script.is_file():
        sys.exit(sanitize(f"Error: There is no script {script}."))
    if script.suffix.lower() == ".ipynb":
        sys.exit("Error: In a notebook, begin with: from sb3_control.unityagents import install; install()")
    if options.agents is not None:
        os.environ[AGENTS_VARIABLE] = str(options.agents)
    install()
    sys.path.insert(1, str(script.resolve().parent))
    sys.argv = [str(script), *options.rest]
    try:
        runpy.run_path(str(script), run_name="__main__")
    except ModuleNotFoundError as error:
        name = str(error.name).partition(".")[0]
        hint = command("pip", "install", _PACKAGES.get(name, name))
        sys.exit(sanitize(f"Error: {script} needs the module {error.name}. If that is a package: {hint}"))
    except Exception as error:
        # Shape errors typical of one-arm code that got 20 arms: 20 * 33 observations, 20 * 4 actions.
        if AGENTS_VARIABLE not in os.environ and re.search(r"\b(20|660|80)\b|scalar|ambiguous", str(error)):
            error.add_note("If this code is for one arm, and the simulator gave it 20, add --agents 1.")
        raise


if __name__ == "__main__":
    main(sys.argv[1:])
