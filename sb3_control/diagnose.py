"""Say what is wrong with a run.

python -m sb3_control.diagnose run_dir=DIR
"""

from . import api
from .cli import argv, entry
from .config.commands import Diagnose
from .errors import UserError
from .terminal import say


def main(arguments: list[str]) -> None:
    options = argv.options("diagnose", Diagnose, arguments)
    if not options.run_dir:
        raise UserError("Give run_dir=DIR.")
    say(api.diagnose_run(options.run_dir, trust=options.trust))


if __name__ == "__main__":
    entry.run(main, Diagnose, __doc__)
