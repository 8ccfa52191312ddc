"""Run a course script unchanged: its ``import unityagents`` finds our client."""

import argparse
import os
import runpy
import sys
from pathlib import Path

from ..terminal import harmless
from . import AGENTS_VARIABLE


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "python -m sb3_control.unityagents", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--agents", type=int, help="of the built-in simulator, such as 1 or 20 arms")
    parser.add_argument("script", metavar="SCRIPT", type=Path)
    parser.add_argument("rest", metavar="ARGS", nargs=argparse.REMAINDER, help="go to the script")
    options = parser.parse_args(arguments)
    script: Path = options.script
    if not script.is_file():
        sys.exit(harmless(f"Error: There is no script {script}."))
    if script.suffix.lower() == ".ipynb":
        sys.exit(
            "Error: In a notebook, change the import: from sb3_control.unityagents import UnityEnvironment"
        )
    if options.agents is not None:
        os.environ[AGENTS_VARIABLE] = str(options.agents)
    # On the path, and not only in sys.modules, so that the script's worker processes find it too.
    sys.path[:0] = [str(Path(__file__).with_name("alias")), str(script.resolve().parent)]
    sys.argv = [str(script), *options.rest]
    runpy.run_path(str(script), run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
