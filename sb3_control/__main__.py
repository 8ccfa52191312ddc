"""Train an agent: ``python -m sb3_control algo=ddpg env=reacher20``."""

from .cli import entry
from .cli.launch import launch


def main(arguments: list[str]) -> None:
    launch(arguments)


if __name__ == "__main__":
    entry.run(main)
