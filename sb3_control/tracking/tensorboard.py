"""This tracker writes TensorBoard's events into the run directory."""

from typing import TYPE_CHECKING

from ..runs.writer import RunWriter
from .base import Tracker

if TYPE_CHECKING:
    from stable_baselines3.common.logger import KVWriter


class TensorBoard(Tracker):
    def __init__(self, run: RunWriter) -> None:
        self.run = run

    def start_writer(self) -> "KVWriter":
        from stable_baselines3.common.logger import TensorBoardOutputFormat

        return TensorBoardOutputFormat(str(self.run.tensorboard_path))
