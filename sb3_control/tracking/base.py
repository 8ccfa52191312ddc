"""The tracker interface, and trackers for the learning curve and TensorBoard."""

import contextlib
from typing import TYPE_CHECKING

from ..errors import UserError
from ..runs.curve import curve_png
from ..runs.writer import RunWriter
from ..scoring.episodes import Episode
from ..scoring.scoreboard import Scoreboard
from ..utils import files
from ..wrappers import Step

if TYPE_CHECKING:
    from stable_baselines3.common.logger import KVWriter


class Tracker:
    """Base class for observers of a run, which override the events they need and never alter the run."""

    def start_writer(self) -> "KVWriter | None":
        """Start tracking, and return a writer for SB3's logger if this tracker needs one."""
        return None

    def step(self, step: Step) -> None:
        """Handle a step of the env."""

    def on_agents_done(self, board: Scoreboard, env_steps: int) -> None:
        """Handle the end of an episode for all agents, whether or not the run still reports it."""

    def episode(self, row: Episode, board: Scoreboard) -> None:
        """Record a completed episode."""

    def finish(self) -> None:
        """Handle the end of the run, successful or not. The run's summary has its status."""


class Curve(Tracker):
    """Tracker that plots the learning curve in the run directory when the run ends."""

    def __init__(self, run: RunWriter) -> None:
        self.run = run

    def finish(self) -> None:
        with contextlib.suppress(UserError):  # The disk may be full, and scores.csv has the same data.
            if image := curve_png(self.run):
                files.write_output(self.run.curve_path, image, files.ANY_CONTENT)


class TensorBoard(Tracker):
    """Tracker that writes TensorBoard events to the run directory."""

    def __init__(self, run: RunWriter) -> None:
        self.run = run

    def start_writer(self) -> "KVWriter":
        from stable_baselines3.common.logger import TensorBoardOutputFormat

        return TensorBoardOutputFormat(str(self.run.tensorboard_path))
