"""This module holds the one interface of all that follows a run."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..errors import UserError
from ..runs.curve import curve_png
from ..runs.writer import RunWriter
from ..scoring.episodes import Episode
from ..scoring.scoreboard import Scoreboard
from ..utils import files
from ..wrappers import Step

# MERGED: This module holds the one interface of all that follows a run.

if TYPE_CHECKING:
    from stable_baselines3.common.logger import KVWriter


class Tracker:
    """A tracker overrides the events that it cares for. None may change the run."""

    def start_writer(self) -> "KVWriter | None":
        """Training begins. Return the writer, if any, through which SB3's logger reaches this tracker."""
        return None

    def step(self, step: Step) -> None:
        """The scene has taken a step."""

    def on_agents_done(self, board: Scoreboard, env_steps: int) -> None:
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

    def on_agents_done(self, board: Scoreboard, env_steps: int) -> None:
        for member in self.members:
            member.on_agents_done(board, env_steps)

    def episode(self, row: Episode, board: Scoreboard) -> None:
        for member in self.members:
            member.episode(row, board)

    def finish(self) -> None:
        """Finish each in turn, even if one before it fails."""
        with contextlib.ExitStack() as stack:
            for member in reversed(self.members):
                stack.callback(member.finish)


# MERGED: This tracker draws the learning curve into the run directory.


def plot_curve(run: RunWriter, threshold: float | None) -> None:
    if picture := curve_png(run, threshold):
        files.write_output(run.curve_path, picture, files.ANY)


class Curve(Tracker):
    def __init__(self, run: RunWriter, threshold: float | None) -> None:
        self.run = run
        self.threshold = threshold

    def finish(self) -> None:
        with contextlib.suppress(UserError):  # The disk may be full, and scores.csv has all that it shows.
            plot_curve(self.run, self.threshold)


# MERGED: This tracker writes TensorBoard's events into the run directory.

if TYPE_CHECKING:
    from stable_baselines3.common.logger import KVWriter


class TensorBoard(Tracker):
    def __init__(self, run: RunWriter) -> None:
        self.run = run

    def start_writer(self) -> "KVWriter":
        from stable_baselines3.common.logger import TensorBoardOutputFormat

        return TensorBoardOutputFormat(str(self.run.tensorboard_path))
