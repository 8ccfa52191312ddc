"""This module gathers what runs have logged beside their scores: Elo, and the numbers of the task."""

from dataclasses import replace
from statistics import fmean

from .groups import Group
from .record import Record

ELO = "selfplay/elo"
MOST_NAMES = 40
_OF_THE_TASK = ("info/", "info_sum/", "info_mean/", "player/", "score/", "lesson/", "signal/", ELO)


def figures_of(group: Group) -> list[list[str]]:
    """Return each name, with its mean over the seeds in their first tenth and in their last."""
    names = dict.fromkeys(name for record in group.drawn for row in record.info for name in row)
    rows = []
    for name in [name for name in names if name.startswith(_OF_THE_TASK)][:MOST_NAMES]:
        seeds = [values for record in group.drawn if (values := _values(record, name))]
        tenths = [max(len(values) // 10, 1) for values in seeds]
        first = fmean(fmean(values[:count]) for values, count in zip(seeds, tenths, strict=True))
        last = fmean(fmean(values[-count:]) for values, count in zip(seeds, tenths, strict=True))
        rows.append([name, f"{first:.4g}", f"{last:.4g}"])
    return rows


def _values(record: Record, name: str) -> list[float]:
    return [row[name] for row in record.info if name in row]


def by_elo(group: Group) -> Group | None:
    """Return the group with its ratings in the place of its scores, if it has learnt by self-play."""
    records = []
    for record in group.drawn:
        ratings = {row["episode"]: row[ELO] for row in record.info if ELO in row}
        rated = [(row, ratings[row.episode]) for row in record.scores if row.episode in ratings]
        scores = [row._replace(score=elo, min=elo, max=elo, window_mean=elo) for row, elo in rated]
        config = record.config | {"env.solve_score": None}
        records.append(
            replace(record, scores=scores, evaluations=[], solved=None, config=config, measure="Elo")
        )
    return replace(group, records=records) if records and all(record.scores for record in records) else None
