"""Objective values of training runs."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median

from ..config.schema import Config
from ..errors import UserError
from ..runs.directory import Run
from ..runs.writer import RunWriter
from ..scoring.episodes import Episode, reaches
from ..train.launch import train
from ..train.plan import Plan
from ..train.session import Hooks

TIME_PENALTY = 1e6
"""Seconds charged to a run that misses the threshold. Its best score is subtracted, to rank such runs."""
ShouldStop = Callable[[int, float], bool]
"""Callback that takes the episode number and the mean score so far, and returns True to end the run."""


class CurriculumUnfinished(UserError):
    """Error for a run that never left a curriculum's easier stages, whose scores do not count."""


def get_last_quarter(rows: list[Episode]) -> list[Episode]:
    return rows[-max(len(rows) // 4, 1) :]


def has_learned(runs: Iterable[Path]) -> bool:
    """Return whether the runs' last quarters are clearly better than their first quarters.

    Also return True if any run ends at its threshold, is too short to judge or began with trained weights.
    """
    gains: list[float] = []
    errors: list[float] = []
    for run in map(Run, runs):
        rows, config = run.scores(), run.checked_config()
        last = [row.score for row in get_last_quarter(rows)]
        if len(rows) < 4 or config.init_from or reaches(fmean(last), config.env.solve_score):
            return True
        gains.append(fmean(last) - fmean(row.score for row in rows[: len(last)]))
        # Estimate the gain's standard error from successive differences, which a trend hardly affects.
        noise = median(abs(after.score - before.score) for before, after in pairwise(rows))
        errors.append(1.5 * noise / len(last) ** 0.5)
    return not gains or fmean(gains) > 2 * fmean(errors) / len(gains) ** 0.5


def measure_run(
    config: Config, directory: Path, objective: str, should_stop: ShouldStop | None = None
) -> float:
    """Train one run in ``directory``, delete its checkpoints and return its objective value.

    :param objective: ``final`` for the mean score of the last quarter of the episodes, ``score`` for that of
        all episodes, or ``time`` for the seconds until the threshold is reached
    """
    by_time, threshold = objective == "time", config.env.solve_score or 0.0
    rows: list[Episode] = []
    total = 0.0

    def watch(row: Episode) -> bool:
        nonlocal total
        rows.append(row)
        total += row.score
        if by_time and row.score >= threshold:
            return True
        return bool(should_stop and should_stop(row.episode, total / len(rows)))

    train(Plan(config), directory, Hooks(watch=watch))
    with RunWriter(directory) as run:
        run.drop_checkpoints()
    if not rows and config.env.curriculum:
        raise CurriculumUnfinished("No episode of the target env followed the curriculum's easier stages.")
    if not rows:
        raise UserError("No episode ended within max_env_steps.")
    if objective == "final":
        return fmean(row.score for row in get_last_quarter(rows))
    if objective == "score":
        return total / len(rows)
    if rows[-1].score >= threshold:
        return rows[-1].wall_seconds
    return TIME_PENALTY - max(row.score for row in rows)
