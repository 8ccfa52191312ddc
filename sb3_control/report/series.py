"""A series is one line of a plot. The page and the pictures draw the same ones."""

from typing import Literal, NamedTuple

import numpy as np

from ..wrappers import Array
from .record import Record

Kind = Literal["score", "seed", "window", "noise-free", "solved"]
Axis = Literal["episodes", "steps", "seconds"]
AXES: dict[Axis, int] = {"episodes": 0, "steps": 5, "seconds": 6}
"""Each axis is this column of ``scores.csv``."""
_SCORE, _WINDOW = 1, 4


class Series(NamedTuple):
    kind: Kind
    label: str
    x: Array
    values: Array
    """Each point has its value, and the two ends of its band."""

    def thinned(self, most: int) -> "Series":
        """Each stretch keeps its lowest and its highest point, so that a short collapse stays."""
        if len(self.x) <= most:
            return self
        kept = {0, len(self.x) - 1}
        for stretch in np.array_split(np.arange(len(self.x)), most // 4):
            middle, low, high = self.values[stretch].T
            kept.update(stretch[[middle.argmin(), middle.argmax(), low.argmin(), high.argmax()]].tolist())
        return self._replace(x=self.x[sorted(kept)], values=self.values[sorted(kept)])


def series_of(records: list[Record], axis: Axis = "episodes") -> list[Series]:
    """Return the lines of one run or its seeds. Where not all seeds have data, each goes on alone."""
    records = [record for record in records if record.scores]
    if not records:
        return []
    runs, column = [np.array(record.scores, float) for record in records], AXES[axis]
    if len(runs) == 1:
        label = "score, with worst and best agent" if records[0].measure == "score" else records[0].measure
        series = [Series("score", label, runs[0][:, column], runs[0][:, _SCORE:_WINDOW])]
    else:
        scores = [run[:, [column, _SCORE]] for run in runs]
        series = [
            Series("score", f"mean of {len(runs)} seeds, with their range", *_across(scores)),
            *_alone(scores),
        ]
    if records[0].measure != "score":
        return [each for each in series if len(each.x)]
    window = f"mean of the last {records[0].config.get('env.solve_window', 100)} episodes"
    series.append(Series("window", window, *_across([run[:, [column, _WINDOW]] for run in runs])))
    evaluations = [_evaluations(record, run, column) for record, run in zip(records, runs, strict=True)]
    if all(map(len, evaluations)):
        series.append(Series("noise-free", "noise-free", *_across(evaluations)))
    if len(solves := np.array([record.solved for record in records if record.solved], float)):
        series.append(Series("solved", "solved", solves[:, column], _span(solves[None, :, _WINDOW])))
    return [each for each in series if len(each.x)]


def _shared(seeds: list[Array]) -> tuple[float, float]:
    return max(seed[0, 0] for seed in seeds), min(seed[-1, 0] for seed in seeds)


def _across(seeds: list[Array]) -> tuple[Array, Array]:
    """At each place a seed counts with its latest value, so none is made up. A seed has rows of (x, y)."""
    if len(seeds) == 1:
        return seeds[0][:, 0], _span(seeds[0][None, :, 1])
    (first, last), x = _shared(seeds), np.unique(np.concatenate([seed[:, 0] for seed in seeds]))
    x = x[(first <= x) & (x <= last)]
    return x, _span(np.stack([seed[np.searchsorted(seed[:, 0], x, "right") - 1, 1] for seed in seeds]))


def _alone(seeds: list[Array]) -> list[Series]:
    first, last = _shared(seeds)
    parts = []
    for seed in seeds:
        before, after = np.count_nonzero(seed[:, 0] < first), np.count_nonzero(seed[:, 0] > last)
        own = [seed[: before + 1]] if before else []
        own += [seed[max(len(seed) - after - 1, 0) :]] if after else []
        parts += [seed] if first > last else own
    return [Series("seed", "one seed alone", part[:, 0], _span(part[None, :, 1])) for part in parts]


def _span(seeds: Array) -> Array:
    return np.stack([seeds.mean(axis=0), seeds.min(axis=0), seeds.max(axis=0)], axis=1)


def _evaluations(record: Record, run: Array, column: int) -> Array:
    rows = [row for row in record.evaluations if "mean" in row and 1 <= row.get("episode", 0) <= len(run)]
    return np.array([(run[int(row["episode"]) - 1, column], row["mean"]) for row in rows])
