"""A run's results as reports use them, and the learning curve of a run or of its seeds."""

import contextlib
import io
import json
import math
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from ..config.fields import Role, Tree, flatten, is_under
from ..config.schema import DEFAULT_EPISODES, option_keys
from ..errors import UserError
from ..scoring.episodes import Episode, final_score
from ..wrappers import Array
from .directory import Run
from .storage import Finding
from .tables import MAX_MAGNITUDE

Kind = Literal["score", "seed", "window", "deterministic", "solved"]
Axis = Literal["episodes", "steps", "seconds"]
AXES: dict[Axis, int] = {"episodes": 0, "steps": 5, "seconds": 6}
"""Column of ``scores.csv`` for each x axis."""
_SCORE, _WINDOW = 1, 4
_STYLES: dict[str, Tree] = {
    "score": {"color": "C0"},
    "seed": {"color": "C0", "linewidth": 0.6},
    "window": {"color": "C1"},
    "deterministic": {"color": "C2", "marker": "D", "markersize": 4, "linestyle": "none"},
    "solved": {"color": "C3", "marker": "*", "markersize": 13, "linestyle": "none", "clip_on": False},
}


@dataclass
class Record:
    """Everything that could be read of one run, for a comparison."""

    name: str
    status: str = "unreadable"
    note: str = ""
    """Error message of a run that failed or cannot be read."""
    config: Tree = field(default_factory=dict)
    """Options by dotted key, without secrets or the user's paths."""
    env_key: str = ""
    """Key that is equal for runs whose scores measure the same thing."""
    curriculum_episodes: int = 0
    """Number of initial episodes that were in a curriculum's easier stages."""
    non_finite: str = ""
    """Sentence about the agent episodes that had a non-finite value, if there were any."""
    left_out: str = ""
    """Reason why the run does not count in its group's statistics; empty if it counts."""
    labels: tuple[str, str, str, str] = ("?", "?", "?", "?")
    """Env, algorithm, backend and features."""
    scores: list[Episode] = field(default_factory=list)
    steps_taken: float = 0
    """Number of env steps, including those after the last episode."""
    network: str = ""
    first_at_threshold: Episode | None = None
    solved: Episode | None = None
    faults: list[str] = field(default_factory=list)
    path: Path | None = None
    evaluations: list[dict[str, float]] = field(default_factory=list)
    info: list[dict[str, float]] = field(default_factory=list)
    metric: str = "score"
    """Name of the quantity in ``scores``."""
    findings: list[Finding] | None = None
    """Findings of the diagnosis, or None if the run was not diagnosed."""
    evaluated: float | None = None
    """Deterministic score of the best policy, if the comparison is ranked by it."""
    source: str = ""
    """Full path that ``init_from`` named. It is used for grouping and never shown."""

    @property
    def user_note(self) -> str:
        """Value of the ``note`` option."""
        return str(self.config.get("note") or "")

    @property
    def threshold(self) -> float | None:
        value = self.config.get("env.solve_score")
        return value if isinstance(value, int | float) and abs(value) < MAX_MAGNITUDE else None

    @property
    def final_score(self) -> float | None:
        return final_score(self.scores[self.curriculum_episodes :])

    def score_at(self, env_steps: float) -> float | None:
        """Return the final score that the run would have had with a budget of ``env_steps``."""
        rows = self.scores[self.curriculum_episodes :]
        return final_score([row for row in rows if row.env_steps <= env_steps])

    @property
    def env_steps(self) -> int:
        return self.scores[-1].env_steps if self.scores else 0

    @property
    def budget(self) -> tuple[float, float]:
        """Limits on episodes and on env steps; infinite where there is none."""
        episodes, steps = self.config.get("episodes"), self.config.get("max_env_steps")
        episodes = episodes or (None if steps else DEFAULT_EPISODES)
        return _to_limit(episodes), _to_limit(steps)

    @property
    def is_complete(self) -> bool:
        """Whether the run has spent its budget, or has stopped because it solved the env."""
        episodes, steps = self.budget
        is_solved = self.solved is not None and self.config.get("stop_on_solve") is not False
        return is_solved or len(self.scores) >= episodes or max(self.env_steps, self.steps_taken) >= steps

    @property
    def settings(self) -> dict[str, str]:
        """Formatted options that distinguish one group of runs from another."""
        ignored = option_keys(Role.INCIDENTAL)
        if self.config.get("env.id"):
            ignored += ("env.executable",)
        return {key: format_value(value) for key, value in self.config.items() if not is_under(key, ignored)}


def _to_limit(value: object) -> float:
    return value if isinstance(value, int | float) else math.inf


def format_value(value: object) -> str:
    """Format an option's value as text, for display and for comparison."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:  # 10 and 10.0 are one setting.
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


class Series(NamedTuple):
    """One line of a plot. The interactive charts and the images draw the same series."""

    kind: Kind
    label: str
    x: Array
    values: Array
    """Value, lower band edge and upper band edge of each point, with shape ``(len(x), 3)``."""
    seed: str = ""
    """Seed of a line that shows one of several runs."""

    def subsample(self, max_points: int) -> "Series":
        """Reduce the series to about ``max_points`` points.

        Each chunk keeps its lowest and highest points, so that a short collapse stays visible.
        """
        if len(self.x) <= max_points:
            return self
        kept = {0, len(self.x) - 1}
        for chunk in np.array_split(np.arange(len(self.x)), max_points // 4):
            middle, low, high = self.values[chunk].T
            kept.update(chunk[[middle.argmin(), middle.argmax(), low.argmin(), high.argmax()]].tolist())
        return self._replace(x=self.x[sorted(kept)], values=self.values[sorted(kept)])


def get_series(records: list[Record], axis: Axis = "episodes") -> list[Series]:
    """Return the lines to plot for one run or for its seeds.

    Seeds are averaged where all of them have data, and drawn separately elsewhere.
    """
    records = [record for record in records if record.scores]
    if not records:
        return []
    runs, column = [np.array(record.scores, float) for record in records], AXES[axis]
    if len(runs) == 1:
        label = "score, with worst and best agent" if records[0].metric == "score" else records[0].metric
        series = [Series("score", label, runs[0][:, column], runs[0][:, _SCORE:_WINDOW])]
    else:
        scores = [run[:, [column, _SCORE]] for run in runs]
        series = [
            Series("score", f"mean of {len(runs)} seeds, with their range", *_aggregate_seeds(scores)),
            *_get_single_seed_series(scores, [str(record.config.get("seed")) for record in records]),
        ]
    if records[0].metric != "score":
        return [each for each in series if len(each.x)]
    window = f"mean of the last {records[0].config.get('env.solve_window', 100)} episodes"
    series.append(Series("window", window, *_aggregate_seeds([run[:, [column, _WINDOW]] for run in runs])))
    evaluations = [_get_eval_points(record, run, column) for record, run in zip(records, runs, strict=True)]
    if all(map(len, evaluations)):
        series.append(Series("deterministic", "deterministic", *_aggregate_seeds(evaluations)))
    if len(solves := np.array([record.solved for record in records if record.solved], float)):
        series.append(Series("solved", "solved", solves[:, column], _mean_min_max(solves[None, :, _WINDOW])))
    return [each for each in series if len(each.x)]


def _get_overlap(seeds: list[Array]) -> tuple[float, float]:
    """Return the range of x in which all seeds have data."""
    return max(seed[0, 0] for seed in seeds), min(seed[-1, 0] for seed in seeds)


def _aggregate_seeds(seeds: list[Array]) -> tuple[Array, Array]:
    """Return x, and the mean, minimum and maximum over the seeds, where all of them have data.

    At each x, a seed contributes its latest value, so nothing is interpolated.

    :param seeds: an array of (x, y) rows for each seed
    """
    if len(seeds) == 1:
        return seeds[0][:, 0], _mean_min_max(seeds[0][None, :, 1])
    (first, last), x = _get_overlap(seeds), np.unique(np.concatenate([seed[:, 0] for seed in seeds]))
    x = x[(first <= x) & (x <= last)]
    latest = [seed[np.searchsorted(seed[:, 0], x, "right") - 1, 1] for seed in seeds]
    return x, _mean_min_max(np.stack(latest))


def _get_single_seed_series(seeds: list[Array], names: list[str]) -> list[Series]:
    """Return the parts of each seed's curve that lie outside the range that all seeds cover."""
    first, last = _get_overlap(seeds)
    parts = []
    for seed, name in zip(seeds, names, strict=True):
        before, after = np.count_nonzero(seed[:, 0] < first), np.count_nonzero(seed[:, 0] > last)
        # Each part takes one more point, which joins it to the overlap.
        outside = [seed[: before + 1]] if before else []
        outside += [seed[max(len(seed) - after - 1, 0) :]] if after else []
        for part in [seed] if first > last else outside:
            parts.append(Series("seed", "one seed alone", part[:, 0], _mean_min_max(part[None, :, 1]), name))
    return parts


def _mean_min_max(seeds: Array) -> Array:
    """Reduce an array of shape ``(seeds, points)`` to one of shape ``(points, 3)``."""
    return np.stack([seeds.mean(axis=0), seeds.min(axis=0), seeds.max(axis=0)], axis=1)


def _get_eval_points(record: Record, run: Array, column: int) -> Array:
    """Return an (x, mean score) row for each evaluation, with x from ``column`` of its episode's scores."""
    rows = [row for row in record.evaluations if "mean" in row and 1 <= row.get("episode", 0) <= len(run)]
    return np.array([(run[int(row["episode"]) - 1, column], row["mean"]) for row in rows])


def curve_png(run: Run) -> bytes | None:
    """Return a run's learning curve as a PNG, or None before its first episode."""
    summary = run.summary
    env, algo, backend, features = (str(summary.get(key)) for key in ("env", "algo", "backend", "features"))
    record = Record("", scores=run.scores(), labels=(env, algo, backend, features))
    record.solved = next((row for row in record.scores if row.episode == summary.get("solved_episode")), None)
    with contextlib.suppress(UserError):
        record.config = flatten(run.config())
        record.evaluations = run.evaluations()
    return plot_curve([record], record.threshold)


def plot_curve(records: list[Record], threshold: float | None) -> bytes | None:
    """Return the learning curve of one run or its seeds as a PNG, or None if there are no scores."""
    if not (lines := get_series(records)):
        return None
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(7, 4), dpi=150, layout="constrained")
    axes, handles = figure.subplots(), {}
    for kind, label, x, values, _ in lines:
        markers: Tree = {"marker": "."} if len(values) < 30 else {}
        handles[label] = axes.plot(x, values[:, 0], **markers | _STYLES[kind])[0]
        if kind == "score":
            axes.fill_between(x, values[:, 1], values[:, 2], alpha=0.15, linewidth=0)
    if threshold is not None:
        handles["threshold"] = axes.axhline(threshold, color="gray", linestyle="--", linewidth=1)
    axes.set_title("{1} on {0} ({2}, {3} features)".format(*records[0].labels), parse_math=False)
    axes.set(xlabel="episode", ylabel=records[0].metric)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    for text in axes.legend(handles.values(), handles, loc="best", frameon=False).get_texts():
        text.set_parse_math(False)
    image = io.BytesIO()
    # The font may lack some glyphs.
    with warnings.catch_warnings(action="ignore"):
        figure.savefig(image, format="png")
    return image.getvalue()
