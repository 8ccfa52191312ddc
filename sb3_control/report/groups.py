"""Runs in whatever state, grouped by their settings."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median

import numpy as np
from numpy.typing import ArrayLike

from ..config.schema import FUNCTIONS
from ..config.tree import Tree, within
from ..runs.findings import Finding
from ..runs.score_file import LARGEST
from ..scoring import Episode
from ..wrappers import Array

FINAL_EPISODES = 10
"""The most episodes in a final score, which is the mean of a run's last tenth."""
_INCIDENTAL = (
    *("seed", "resume", "trust", "console", "tensorboard", "checkpoint", "wandb", "threads", "device"),
    *("recipe", "env.headless", "env.timeout", "env.max_restarts", "env.port", "env.protocol"),
    *("note", "eval"),
)


@dataclass
class Record:
    """What could be read of one run."""

    name: str
    status: str = "unreadable"
    note: str = ""
    config: Tree = field(default_factory=dict)
    labels: tuple[str, str, str, str] = ("?", "?", "?", "?")
    """Task, algorithm, backend and features."""
    scores: list[Episode] = field(default_factory=list)
    network: str = ""
    first: Episode | None = None
    solved: Episode | None = None
    faults: list[str] = field(default_factory=list)
    path: Path | None = None
    evaluations: list[dict[str, float]] = field(default_factory=list)
    findings: list[Finding] | None = None
    """None if the run was not diagnosed."""

    @property
    def remark(self) -> str:
        """The user's own ``note=``."""
        return str(self.config.get("note") or "")

    @property
    def threshold(self) -> float | None:
        value = self.config.get("env.solve_score")
        return value if isinstance(value, int | float) and abs(value) < LARGEST else None

    @property
    def final_score(self) -> float | None:
        count = min(max(len(self.scores) // 10, 1), FINAL_EPISODES)
        return fmean(row.score for row in self.scores[-count:]) if self.scores else None

    @property
    def settings(self) -> dict[str, str]:
        ignored: tuple[str, ...] = _INCIDENTAL
        if task := self.config.get("env.id"):
            ignored += ("env.executable",)
        if str(task).startswith(f"{FUNCTIONS}/"):  # such an id is new in every run
            ignored += ("env.id",)
        return {key: show(value) for key, value in self.config.items() if not within(key, ignored)}


@dataclass
class Group:
    """Runs that differ in nothing but the seed."""

    records: list[Record]
    number: int = 0
    settings: str = ""
    """Those in which it differs from other groups of its task and algorithm, most telling first."""
    best: "Group | None" = field(default=None, repr=False, compare=False)
    """Of those with its task, backend and features, if there are several."""

    @property
    def remarks(self) -> list[str]:
        return list(dict.fromkeys(record.remark for record in self.records if record.remark))

    @property
    def codes(self) -> list[str]:
        return list(dict.fromkeys(each.code for record in self.records for each in record.findings or ()))

    @property
    def labels(self) -> tuple[str, str, str, str]:
        return self.records[0].labels

    @property
    def statuses(self) -> str:
        return ", ".join(
            f"{count} {status}" for status, count in Counter(r.status for r in self.records).items()
        )

    @property
    def finals(self) -> list[float]:
        return [score for record in self.records if (score := record.final_score) is not None]

    def reach(self, milestone: str) -> tuple[int, float | None, float | None]:
        """How many runs got there, and the median episode and second. A run that did not counts as never."""
        rows = [getattr(record, milestone) for record in self.records if record.scores]
        if not any(rows):
            return 0, None, None
        episode = median(row.episode if row else math.inf for row in rows)
        seconds = median(row.wall_seconds if row else math.inf for row in rows)
        return (
            (sum(map(bool, rows)), episode, seconds)
            if episode < math.inf
            else (sum(map(bool, rows)), None, None)
        )


def show(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:  # 10 and 10.0 are one setting
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


def group(records: Iterable[Record]) -> list[Group]:
    """By task, and best first. A run whose settings cannot be read stays alone."""
    members: dict[object, list[Record]] = defaultdict(list)
    for record in records:
        members[record.labels, frozenset(record.settings.items()) or record.name].append(record)
    groups = [Group(records) for records in members.values()]
    by_task: dict[str, list[tuple[Group, dict[str, str]]]] = defaultdict(list)
    for each in groups:
        if each.records[0].config:
            by_task[each.labels[0]].append((each, each.records[0].settings))
        else:
            each.settings = f"unknown ({each.records[0].name})"
    for task in by_task.values():
        of_task = {key for key in _varying([values for _, values in task]) if key.startswith("env.")}
        for algo in {each.labels[1] for each, _ in task}:
            peers = [(each, values) for each, values in task if each.labels[1] == algo]
            counts = _varying([values for _, values in peers])
            keys = sorted({*of_task, *counts} - {"features"}, key=lambda key: (-counts.get(key, 0), key))
            for each, values in peers:
                each.settings = " ".join(f"{key}={values[key]}" for key in keys if key in values)
    groups.sort(key=lambda each: (each.labels[0], -float(central(each.finals)) if each.finals else math.inf))
    for number, each in enumerate(groups, 1):
        each.number = number
    leaders: dict[tuple[str, ...], Group] = {}
    for each in (each for each in groups if each.finals):
        leader = leaders.setdefault((each.labels[0], *each.labels[2:]), each)
        if leader is not each:
            each.best = leader.best = leader
    return groups


def _varying(settings: list[dict[str, str]]) -> dict[str, int]:
    """The keys that take several values, and how many."""
    keys = {key for values in settings for key in values}
    return {key: count for key in keys if (count := len({values.get(key) for values in settings})) > 1}


def central(values: ArrayLike, axis: int = -1) -> Array:
    """The interquartile mean, which is the mean for fewer than four values."""
    from scipy import stats

    mean: Array = stats.trim_mean(values, 0.25, axis)
    return mean


def distance(values: ArrayLike, others: ArrayLike, axis: int = -1) -> Array:
    return np.asarray(central(values, axis) - central(others, axis))


def interval(
    values: list[float], others: list[float] | None = None
) -> tuple[float, float] | tuple[None, None]:
    """The 95% percentile-bootstrap interval of ``central``, or of its ``distance``. One seed gives none."""
    samples = [values] if others is None else [values, others]
    if min(map(len, samples)) < 2:
        return None, None
    from scipy import stats

    statistic = central if others is None else distance
    result = stats.bootstrap(samples, statistic, n_resamples=2000, method="percentile", rng=0)
    return float(result.confidence_interval.low), float(result.confidence_interval.high)
