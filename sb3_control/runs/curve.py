"""This module draws the learning curve of one run, or of its seeds."""

import contextlib
import io
import json
import math
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ..config.fields import Role, Tree, flatten, within
from ..config.schema import DEFAULT_EPISODES, option_keys
from ..errors import UserError
from ..scoring.episodes import Episode, final_score
from ..wrappers import Array
from .directory import Run
from .storage import Finding
from .tables import LARGEST

# MERGED: A record stands for one run in a comparison.


@dataclass
class Record:
    """This is what could be read of one run."""

    name: str
    status: str = "unreadable"
    note: str = ""
    config: Tree = field(default_factory=dict)
    """This goes by dotted key, and has no secrets or paths of the user's."""
    task: str = ""
    """This is equal for runs whose scores measure the same thing."""
    curriculum_episodes: int = 0
    """So many of its first episodes were of a curriculum's easier stages."""
    non_finite: str = ""
    """This is a sentence on the lives that had a non-finite value, if any had."""
    left_out: str = ""
    """This says why it does not go into its group's figures."""
    labels: tuple[str, str, str, str] = ("?", "?", "?", "?")
    """These are its task, algorithm, backend and features."""
    scores: list[Episode] = field(default_factory=list)
    steps_taken: float = 0
    """This includes the steps after its last episode."""
    network: str = ""
    first: Episode | None = None
    solved: Episode | None = None
    faults: list[str] = field(default_factory=list)
    path: Path | None = None
    evaluations: list[dict[str, float]] = field(default_factory=list)
    info: list[dict[str, float]] = field(default_factory=list)
    measure: str = "score"
    """This is what ``scores`` hold."""
    findings: list[Finding] | None = None
    """This is None if the run was not diagnosed."""
    source: str = ""
    """This is the run that ``init_from`` named, in full. It is never shown."""

    @property
    def remark(self) -> str:
        """This is the user's own ``note=``."""
        return str(self.config.get("note") or "")

    @property
    def threshold(self) -> float | None:
        value = self.config.get("env.solve_score")
        return value if isinstance(value, int | float) and abs(value) < LARGEST else None

    @property
    def final_score(self) -> float | None:
        return final_score(self.scores[self.curriculum_episodes :])

    def score_at(self, env_steps: float) -> float | None:
        """Return the final score that it would have had with a budget of so many steps."""
        return final_score(
            [row for row in self.scores[self.curriculum_episodes :] if row.env_steps <= env_steps]
        )

    @property
    def env_steps(self) -> int:
        return self.scores[-1].env_steps if self.scores else 0

    @property
    def budget(self) -> tuple[float, float]:
        """This is its budget in episodes and in env steps."""
        episodes, steps = self.config.get("episodes"), self.config.get("max_env_steps")
        episodes = episodes or (None if steps else DEFAULT_EPISODES)
        return _limit(episodes), _limit(steps)

    @property
    def has_reached_its_end(self) -> bool:
        """It has spent its budget, or has stopped because it solved its task."""
        episodes, steps = self.budget
        is_solved = self.solved is not None and self.config.get("stop_on_solve") is not False
        return is_solved or len(self.scores) >= episodes or max(self.env_steps, self.steps_taken) >= steps

    @property
    def settings(self) -> dict[str, str]:
        ignored = option_keys(Role.INCIDENTAL)
        if self.config.get("env.id"):
            ignored += ("env.executable",)
        return {key: show(value) for key, value in self.config.items() if not within(key, ignored)}


def _limit(value: object) -> float:
    return value if isinstance(value, int | float) else math.inf


def show(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:  # 10 and 10.0 are one setting.
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


# MERGED: A series is one line of a plot. The page and the pictures draw the same ones.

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


# MERGED: This module draws the learning curve of one run, or of its seeds.

_STYLES: dict[str, Tree] = {
    "score": {"color": "C0"},
    "seed": {"color": "C0", "linewidth": 0.6},
    "window": {"color": "C1"},
    "noise-free": {"color": "C2", "marker": "D", "markersize": 4, "linestyle": "none"},
    "solved": {"color": "C3", "marker": "*", "markersize": 13, "linestyle": "none", "clip_on": False},
}


def curve_png(run: Run, threshold: float | None) -> bytes | None:
    """Return None before the first episode."""
    task, algo, backend, features = (
        str(run.summary.get(key)) for key in ("env", "algo", "backend", "features")
    )
    record = Record("", scores=run.scores(), labels=(task, algo, backend, features))
    record.solved = next(
        (row for row in record.scores if row.episode == run.summary.get("solved_episode")), None
    )
    with contextlib.suppress(UserError):
        record.config, record.evaluations = flatten(run.config()), run.evaluations()
    return curve_of([record], threshold)


def curve_of(records: list[Record], threshold: float | None) -> bytes | None:
    if not (lines := series_of(records)):
        return None
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(7, 4), dpi=150, layout="constrained")
    axes, handles = figure.subplots(), {}
    for kind, label, x, values in lines:
        dots: Tree = {"marker": "."} if len(values) < 30 else {}
        handles[label] = axes.plot(x, values[:, 0], **dots | _STYLES[kind])[0]
        if kind == "score":
            axes.fill_between(x, values[:, 1], values[:, 2], alpha=0.15, linewidth=0)
    if threshold is not None:
        handles["threshold"] = axes.axhline(threshold, color="grey", linestyle="--", linewidth=1)
    axes.set_title("{1} on {0} ({2}, {3} features)".format(*records[0].labels), parse_math=False)
    axes.set(xlabel="episode", ylabel=records[0].measure)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    for text in axes.legend(handles.values(), handles, loc="best", frameon=False).get_texts():
        text.set_parse_math(False)
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The font may lack some glyphs.
        figure.savefig(picture, format="png")
    return picture.getvalue()
