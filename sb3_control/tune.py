"""Search hyperparameters with Optuna. Run it again to add trials, or several times at once for more workers.

sb3-control tune algo=ppo env=reacher20 trials=20 [episodes=10]

Training options apply to every trial; one that is in the search space is taken out of it.
"""

from . import api
from .cli import entry
from .config.commands import Tune


def main(arguments: list[str]) -> None:
    api.tune_settings(*entry.split_args(arguments)[0], config_dir=entry.get_config_dir(arguments))


if __name__ == "__main__":
    entry.run(main, Tune, __doc__)
