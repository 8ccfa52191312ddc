"""This module holds the one interface of all that follows a run."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..scoring import Episode, Scoreboard
from ..wrappers import Step

if TYPE_CHECKING:
    from stable_baselines3.common.logger import KVWriter


class Tracker:
    """A tracker overrides the events that it cares for. None may change the run."""

    def start_writer(self) -> "KVWriter | None":
        """Training begins. Return the writer, if any, through which SB3's logger reaches this tracker."""
        return None

    def step(self, step: Step) -> None:
        """The scene has taken a step."""

    def lives_ended(self, board: Scoreboard, env_steps: int) -> None:
        """The lives of an episode have ended, whether or not the run still reports it."""

    def episode(self, row: Episode, board: Scoreboard) -> None:
        """An episode is complete."""

    def finish(self) -> None:
        """The run has ended, well or badly, and its summary says how."""


class Trackers(Tracker):
    """This tells several trackers, each in turn."""

    def __init__(self, members: Sequence[Tracker]) -> None:
        self.members = members

    def start_writers(self) -> list["KVWriter"]:
        return [writer for member in self.members if (writer := member.start_writer())]

    def step(self, step: Step) -> None:
        for member in self.members:
            member.step(step)

    def lives_ended(self, board: Scoreboard, env_steps: int) -> None:
        for member in self.members:
            member.lives_ended(board, env_steps)

    def episode(self, row: Episode, board: Scoreboard) -> None:
        for member in self.members:
            member.episode(row, board)

    def finish(self) -> None:
        """Finish each in turn, even if one before it fails."""
        with contextlib.ExitStack() as stack:
            for member in reversed(self.members):
                stack.callback(member.finish)
