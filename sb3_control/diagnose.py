"""Report what is wrong with a run.

sb3-control diagnose run_dir=DIR
"""

from . import api
from .cli import entry
from .config.commands import Diagnose
from .errors import UserError
from .utils.terminal import say


def main(arguments: list[str]) -> None:
    options = entry.parse_options("diagnose", Diagnose, arguments)
    if not options.run_dir:
        raise UserError("Give run_dir=DIR.")
    say(api.diagnose_run(options.run_dir, trust=options.trust))


if __name__ == "__main__":
    entry.run(main, Diagnose, __doc__)
