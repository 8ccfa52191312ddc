"""This tracker draws the learning curve into the run directory."""

import contextlib

from .. import outputs
from ..errors import UserError
from ..report.curve import curve_png
from ..runs.writer import RunWriter
from .base import Tracker


def plot_curve(run: RunWriter, threshold: float | None) -> None:
    if picture := curve_png(run, threshold):
        outputs.write(run.curve_path, picture, outputs.ANY)


class Curve(Tracker):
    def __init__(self, run: RunWriter, threshold: float | None) -> None:
        self.run = run
        self.threshold = threshold

    def finish(self) -> None:
        with contextlib.suppress(UserError):  # The disk may be full, and scores.csv has all that it shows.
            plot_curve(self.run, self.threshold)
