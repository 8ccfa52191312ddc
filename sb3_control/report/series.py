"""A series is one line of a plot, whichever library draws it."""

from typing import Literal, NamedTuple

import numpy as np

from ..wrappers import Array
from .record import Record

Kind = Literal["score", "seed", "window", "noise-free", "solved"]


class Series(NamedTuple):
    kind: Kind
    label: str
    places: Array
    """Each point has its episode, env steps and seconds."""
    values: Array
    """Each point has its value, and the two ends of its band."""

    def thinned(self, most: int) -> "Series":
        kept = np.unique(
            np.linspace(0, len(self.values) - 1, min(most, len(self.values))).round().astype(int)
        )
        return self._replace(places=self.places[kept], values=self.values[kept])


def series_of(records: list[Record]) -> list[Series]:
    """Return the lines of one run or its seeds. Their mean ends with the shortest, and others go on alone."""
    records = [record for record in records if record.scores]
    if not records:
        return []
    runs = [np.array(record.scores, float) for record in records]
    shared = np.stack([run[: min(map(len, runs))] for run in runs])
    places = _places(shared.mean(axis=0))
    if len(runs) == 1:
        series = [Series("score", "score, with worst and best agent", places, runs[0][:, 1:4])]
    else:
        series = [
            Series("score", f"mean of {len(runs)} seeds, with their range", places, _span(shared[..., 1]))
        ]
    tails = [run[len(places) - 1 :] for run in runs if len(run) > len(places)]
    series += [
        Series("seed", "a seed that ran longer", _places(run), _span(run[None, :, 1])) for run in tails
    ]
    window = f"mean of the last {records[0].config.get('env.solve_window', 100)} episodes"
    series.append(Series("window", window, places, _span(shared[..., 4].mean(axis=0)[None])))
    return [*series, *_noise_free(records, places), *_solves(records)]


def _places(rows: Array) -> Array:
    return rows[:, [0, 5, 6]]


def _span(seeds: Array) -> Array:
    return np.stack([seeds.mean(axis=0), seeds.min(axis=0), seeds.max(axis=0)], axis=1)


def _noise_free(records: list[Record], places: Array) -> list[Series]:
    means = [{row["episode"]: row["mean"] for row in r.evaluations if "mean" in row} for r in records]
    episodes = [number for number in range(1, len(places) + 1) if all(number in each for each in means)]
    values = np.array([[each[number] for number in episodes] for each in means])
    return (
        [Series("noise-free", "noise-free", places[np.array(episodes) - 1], _span(values))]
        if episodes
        else []
    )


def _solves(records: list[Record]) -> list[Series]:
    rows = np.array([record.solved for record in records if record.solved], float)
    return [Series("solved", "solved", _places(rows), _span(rows[None, :, 4]))] if len(rows) else []
