"""Make the trackers that keep a results folder of ``learn`` current, whichever command trains it."""

import re
from collections import ChainMap

from stable_baselines3.common.base_class import BaseAlgorithm

from .. import extras
from ..config.schema import Config
from ..runs.directory import BEHAVIORS, CHECKPOINTS, CONFIGURATION, Run, whole_of
from ..tracking.base import Tracker
from .flags import Flags
from .models import Models
from .reading import read_trainer_file
from .summaries import Summaries


def trackers_for(
    model: BaseAlgorithm, config: Config, run: Run, behavior: str, lessons: dict[str, int]
) -> list[Tracker]:
    extras.require("learn", "Writing models for Unity and TensorBoard's events")
    path = whole_of(run.path)
    file = path / CONFIGURATION if (path / CONFIGURATION).exists() else None
    trainer = read_trainer_file(Flags(file, {}, False)).trainer_of(behavior)
    folder = path / file_name(behavior)
    summaries = Summaries(model, config, behavior, trainer, folder)
    summaries.lessons = ChainMap(lessons, dict.fromkeys(config.env.reset_parameters, 0))
    return [summaries, Models(model, config, run, trainer, folder)]


def file_name(behavior: str) -> str:
    """Escape what a file's name cannot hold, such that no two behaviors share one, nor one a run's folder."""
    unfit = rf"""[\\/:*?"<>|%\x00-\x1f]|^\.|^(?=(?:{BEHAVIORS}|{CHECKPOINTS}|wandb)$)."""
    return re.sub(unfit, lambda match: f"%{ord(match[0]):02X}", behavior, flags=re.IGNORECASE)
