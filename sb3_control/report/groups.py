"""This module groups runs, in whatever state, by their task and their settings."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median

import numpy as np

from ..runs.curve import Record

# MERGED: This module estimates the middle of a few seeds' scores, and how sure that is.

TRIMMED = 0.25
Interval = tuple[float, float] | tuple[None, None]


def central(values: Sequence[float]) -> float:
    """Return the interquartile mean, which is the mean for fewer than four values."""
    from scipy import stats

    return float(stats.trim_mean(values, TRIMMED))


def distance(values: Sequence[float], others: Sequence[float]) -> float:
    return central(values) - central(others)


def interval(values: Sequence[float], others: Sequence[float] | None = None) -> Interval:
    """Return Yuen's 95% interval of ``central``, or of its ``distance``. One seed gives none.

    It rests on Student's t, and so holds with few seeds, where a bootstrap is far too narrow.
    """
    samples = [values] if others is None else [values, others]
    if min(map(len, samples)) < 2:
        return None, None
    from scipy import stats

    middle = central(values) if others is None else distance(values, others)
    errors = list(map(_squared_error, samples))
    total = sum(error for error, _ in errors)
    if not total:
        return middle, middle
    degrees = 1 / sum((error / total) ** 2 / own for error, own in errors)
    half = float(stats.t.ppf(0.975, degrees)) * math.sqrt(total)
    return middle - half, middle + half


def _squared_error(values: Sequence[float]) -> tuple[float, int]:
    """Return the squared standard error of ``central``, and its degrees of freedom."""
    ordered, cut = np.sort(values), int(TRIMMED * len(values))
    kept = len(values) - 2 * cut
    winsorized = np.clip(ordered, ordered[cut], ordered[-1 - cut])
    return float(len(values) * winsorized.var() / (kept * (kept - 1))), kept - 1


# MERGED: This module groups runs, in whatever state, by their task and their settings.

STOPPED_EARLY, DIVERGED, EASIER = "it stopped early", "it diverged", "it stayed in an easier stage"
_NEVER = (DIVERGED, EASIER)
"""Such a run has no final score, but its settings have had their chance to solve the task."""


@dataclass
class Group:
    """These are runs that differ in nothing but the seed."""

    records: list[Record]
    number: int = 0
    settings: str = ""
    """It differs in these from other groups of its task and algorithm. The most telling come first."""
    is_provisional: bool = False
    """None of its runs has come to its end. Its figures are those so far, and it is not ranked."""
    best: "Group | None" = field(default=None, repr=False, compare=False)
    """This is the best group of its task, backend and features, if there are several."""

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
    def counted(self) -> list[Record]:
        """These runs go into its figures, one for each seed."""
        return [record for record in self.records if not record.left_out]

    @property
    def drawn(self) -> list[Record]:
        return self.counted or [record for record in self.records if record.scores]

    @property
    def contenders(self) -> list[Record]:
        """These are the seeds that got to a milestone, or never will."""
        return [record for record in self.records if record.left_out in ("", *_NEVER)]

    @property
    def finals(self) -> list[float]:
        return [score for record in self.counted if (score := record.final_score) is not None]

    @property
    def env_steps(self) -> float | None:
        """The median length of its runs."""
        return median(record.env_steps for record in self.counted) if self.counted else None

    def score_at(self, env_steps: float) -> float | None:
        scores = [score for record in self.counted if (score := record.score_at(env_steps)) is not None]
        return central(scores) if scores else None

    @property
    def is_ranked(self) -> bool:
        return bool(self.finals) and not self.is_provisional

    def reach(self, milestone: str) -> tuple[int, float | None, float | None]:
        """Return how many seeds got there, and the median episode and second.

        One that did not counts as never.
        """
        rows = [getattr(record, milestone) for record in self.contenders]
        if not any(rows):
            return 0, None, None
        episode = median(row.episode if row else math.inf for row in rows)
        seconds = median(row.wall_seconds if row else math.inf for row in rows)
        count = sum(map(bool, rows))
        return (count, episode, seconds) if episode < math.inf else (count, None, None)


def group(records: Iterable[Record]) -> list[Group]:
    """Return the groups by task, and best first. A run whose settings cannot be read stays alone."""
    members: dict[object, list[Record]] = defaultdict(list)
    for record in records:
        settings = frozenset(record.settings.items()) or record.name
        members[record.labels, record.task, record.source, settings].append(record)
    groups = [Group(records) for records in members.values()]
    longest: dict[object, int] = defaultdict(int)
    for record in (record for each in groups for record in each.records):
        longest[record.task, record.budget] = max(longest[record.task, record.budget], len(record.scores))
    for each in groups:
        _choose_counted(each, longest[each.records[0].task, each.records[0].budget])
    _name_settings(groups)
    return _ranked(groups)


def _choose_counted(group: Group, longest: int) -> None:
    """``longest`` is the most episodes that any run of its task and budget has."""
    for record in group.records:
        record.left_out = _obstacle(record, longest)
    unfinished = [record for record in group.records if record.left_out == STOPPED_EARLY]
    if unfinished and not group.counted:
        group.is_provisional = True
        most = max(len(record.scores) for record in unfinished)
        for record in unfinished:
            record.left_out = STOPPED_EARLY if 2 * len(record.scores) < most else ""
    first_of: dict[str, Record] = {}
    for record in sorted(group.contenders, key=lambda record: (bool(record.left_out), -len(record.scores))):
        first = first_of.setdefault(str(record.config.get("seed")), record)
        if first is not record:
            record.left_out = f"it repeats the seed of {first.name}"


def _obstacle(record: Record, longest: int) -> str:
    if not record.scores and record.faults:
        return "its scores cannot be read"
    if record.status == "diverged":
        return DIVERGED
    if not record.scores:
        return "it has no episode"
    # A run that a callback has ended is finished too, and tells little if it is far shorter than others.
    is_finished = record.status in ("finished", "solved") and 2 * len(record.scores) >= longest
    has_ended = is_finished or (record.has_reached_its_end and record.status != "failed")
    if record.final_score is None:
        return EASIER if has_ended else "it is still in an easier stage"
    return "" if has_ended else STOPPED_EARLY


def _name_settings(groups: list[Group]) -> None:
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


def _ranked(groups: list[Group]) -> list[Group]:
    """Tasks that share a name stand in the order in which they were found, and are never set side by side."""
    tasks = list(dict.fromkeys(each.records[0].task for each in groups))

    def place(each: Group) -> tuple[str, int, bool, float]:
        score = central(each.finals) if each.finals else -math.inf
        return each.labels[0], tasks.index(each.records[0].task), not each.is_ranked, -score

    groups = sorted(groups, key=place)
    leaders: dict[tuple[str, ...], Group] = {}
    for number, each in enumerate(groups, 1):
        each.number = number
        if each.is_ranked:
            leader = leaders.setdefault((each.labels[0], each.records[0].task, *each.labels[2:]), each)
            if leader is not each:
                each.best = leader.best = leader
    return groups


def _varying(settings: list[dict[str, str]]) -> dict[str, int]:
    """Return the keys that take several values, and how many."""
    keys = {key for values in settings for key in values}
    return {key: count for key in keys if (count := len({values.get(key) for values in settings})) > 1}


# MERGED: This module gathers what runs have logged beside their scores: Elo, and the numbers of the task

ELO = "selfplay/elo"
MOST_NAMES = 40
_OF_THE_TASK = ("info/", "info_sum/", "info_mean/", "player/", "score/", "lesson/", "signal/", ELO)


def metrics_of(group: Group) -> list[list[str]]:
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
