"""Grouping of runs by env and settings, whatever their status, and statistics over their seeds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median

import numpy as np

from ..runs.curve import Record

TRIM_FRACTION = 0.25
Interval = tuple[float, float] | tuple[None, None]

STOPPED_EARLY, DIVERGED, EASIER_STAGE = "it stopped early", "it diverged", "it stayed in an easier stage"
_NEVER_SOLVED = (DIVERGED, EASIER_STAGE)
"""Reasons for which a run has no final score, but still counts as a seed that never solved the env."""

ELO = "selfplay/elo"
MAX_METRICS = 40
_METRIC_PREFIXES = ("info/", "info_sum/", "info_mean/", "player/", "score/", "lesson/", "signal/", ELO)


def iqm(values: Sequence[float]) -> float:
    """Return the interquartile mean, which is the mean for fewer than four values."""
    from scipy import stats

    return float(stats.trim_mean(values, TRIM_FRACTION))


def confidence_interval(values: Sequence[float], others: Sequence[float] | None = None) -> Interval:
    """Return Yuen's 95% interval of the interquartile mean, or of its difference from that of ``others``.

    The interval is based on Student's t, so it holds with few seeds, where a bootstrap is far too narrow.
    It is ``(None, None)`` if a sample has fewer than two values.
    """
    samples = [values] if others is None else [values, others]
    if min(map(len, samples)) < 2:
        return None, None
    from scipy import stats

    center = iqm(values) if others is None else iqm(values) - iqm(others)
    errors = list(map(_compute_squared_error, samples))
    total = sum(error for error, _ in errors)
    if not total:
        return center, center
    # Welch-Satterthwaite degrees of freedom.
    degrees = 1 / sum((error / total) ** 2 / dof for error, dof in errors)
    half_width = float(stats.t.ppf(0.975, degrees)) * math.sqrt(total)
    return center - half_width, center + half_width


def _compute_squared_error(values: Sequence[float]) -> tuple[float, int]:
    """Return the squared standard error of the interquartile mean, and its degrees of freedom."""
    ordered, trimmed = np.sort(values), int(TRIM_FRACTION * len(values))
    kept = len(values) - 2 * trimmed
    winsorized = np.clip(ordered, ordered[trimmed], ordered[-1 - trimmed])
    return float(len(values) * winsorized.var() / (kept * (kept - 1))), kept - 1


@dataclass
class Group:
    """Runs that differ only in their seed."""

    records: list[Record]
    number: int = 0
    settings: str = ""
    """Settings that differ among the groups of its env and algorithm, those with the most values first."""
    is_provisional: bool = False
    """Whether none of its runs has ended. Its results are then those so far, and it is not ranked."""
    best: "Group | None" = field(default=None, repr=False, compare=False)
    """Best group with the same env, backend and features, if there are several."""

    @property
    def user_notes(self) -> list[str]:
        return list(dict.fromkeys(record.user_note for record in self.records if record.user_note))

    @property
    def finding_codes(self) -> list[str]:
        return list(dict.fromkeys(each.code for record in self.records for each in record.findings or ()))

    @property
    def labels(self) -> tuple[str, str, str, str]:
        return self.records[0].labels

    @property
    def counted(self) -> list[Record]:
        """Runs that count in the statistics, one per seed."""
        return [record for record in self.records if not record.left_out]

    @property
    def plotted(self) -> list[Record]:
        """Runs to plot: the counted ones or, if there are none, all that have scores."""
        return self.counted or [record for record in self.records if record.scores]

    @property
    def eligible(self) -> list[Record]:
        """Runs that count toward milestones: the counted ones, and those that will never solve the env."""
        return [record for record in self.records if record.left_out in ("", *_NEVER_SOLVED)]

    @property
    def final_scores(self) -> list[float]:
        return [score for record in self.counted if (score := record.final_score) is not None]

    @property
    def evaluated_scores(self) -> list[float]:
        return [record.evaluated for record in self.counted if record.evaluated is not None]

    @property
    def ranked_scores(self) -> list[float]:
        """Scores by which the group is ranked: the evaluated ones, or else the final ones."""
        return self.evaluated_scores or self.final_scores

    @property
    def env_steps(self) -> float | None:
        """Median length of the counted runs."""
        return median(record.env_steps for record in self.counted) if self.counted else None

    def score_at(self, env_steps: float) -> float | None:
        scores = [score for record in self.counted if (score := record.score_at(env_steps)) is not None]
        return iqm(scores) if scores else None

    @property
    def is_ranked(self) -> bool:
        return bool(self.final_scores) and not self.is_provisional

    def get_milestone(self, milestone: str) -> tuple[int, float | None, float | None]:
        """Return how many seeds reached a milestone, and the median episode and wall time at which they did.

        A seed that did not reach it counts as infinitely late. An infinite median is returned as None.

        :param milestone: the attribute of ``Record``, ``first_at_threshold`` or ``solved``
        """
        rows = [getattr(record, milestone) for record in self.eligible]
        if not any(rows):
            return 0, None, None
        episode = median(row.episode if row else math.inf for row in rows)
        seconds = median(row.wall_seconds if row else math.inf for row in rows)
        count = sum(map(bool, rows))
        return (count, episode, seconds) if episode < math.inf else (count, None, None)


def group(records: Iterable[Record]) -> list[Group]:
    """Group the runs, and sort the groups by env, best first.

    A run whose settings cannot be read forms a group of its own.
    """
    members: dict[object, list[Record]] = defaultdict(list)
    longest: dict[object, int] = defaultdict(int)
    for record in records:
        settings = frozenset(record.settings.items()) or record.name
        members[record.labels, record.env_key, record.source, settings].append(record)
        key = record.env_key, record.budget
        longest[key] = max(longest[key], len(record.scores))
    groups = [Group(records) for records in members.values()]
    for each in groups:
        _mark_left_out(each, longest[each.records[0].env_key, each.records[0].budget])
    _label_settings(groups)
    return _rank_groups(groups)


def _mark_left_out(group: Group, longest: int) -> None:
    """Set ``left_out`` on each run of a group, and ``is_provisional`` on the group.

    :param longest: the largest number of episodes of any run with the same env and budget
    """
    for record in group.records:
        record.left_out = _get_left_out_reason(record, longest)
    # If no run counts, use the unfinished ones that are at least half as long as the longest of them.
    unfinished = [record for record in group.records if record.left_out == STOPPED_EARLY]
    if unfinished and not group.counted:
        group.is_provisional = True
        most = max(len(record.scores) for record in unfinished)
        for record in unfinished:
            record.left_out = STOPPED_EARLY if 2 * len(record.scores) < most else ""
    # Each seed counts once. Prefer a run that counts, and then the longest.
    first_by_seed: dict[str, Record] = {}
    for record in sorted(group.eligible, key=lambda record: (bool(record.left_out), -len(record.scores))):
        first = first_by_seed.setdefault(str(record.config.get("seed")), record)
        if first is not record:
            record.left_out = f"it repeats the seed of {first.name}"


def _get_left_out_reason(record: Record, longest: int) -> str:
    """Return why a run does not count in the statistics, or an empty string if it counts."""
    if not record.scores and record.faults:
        return "its scores cannot be read"
    if record.status == "diverged":
        return DIVERGED
    if not record.scores:
        return "it has no episode"
    # A run that a callback stopped is also "finished", but says little if it is far shorter than the others.
    is_finished = record.status in ("finished", "solved") and 2 * len(record.scores) >= longest
    has_ended = is_finished or (record.is_complete and record.status != "failed")
    if record.final_score is None:
        return EASIER_STAGE if has_ended else "it is still in an easier stage"
    return "" if has_ended else STOPPED_EARLY


def _label_settings(groups: list[Group]) -> None:
    """Set each group's ``settings`` to the options that distinguish it from the others.

    Env options are compared among all groups with the same env name, and the rest within an algorithm.
    """
    by_env: dict[str, list[tuple[Group, dict[str, str]]]] = defaultdict(list)
    for each in groups:
        if each.records[0].config:
            by_env[each.labels[0]].append((each, each.records[0].settings))
        else:
            each.settings = f"unknown ({each.records[0].name})"
    for env_groups in by_env.values():
        varying = _count_varying([values for _, values in env_groups])
        env_options = {key for key in varying if key.startswith("env.")}
        for algo in {each.labels[1] for each, _ in env_groups}:
            peers = [(each, values) for each, values in env_groups if each.labels[1] == algo]
            counts = _count_varying([values for _, values in peers])
            keys = sorted({*env_options, *counts} - {"features"}, key=lambda key: (-counts.get(key, 0), key))
            for each, values in peers:
                each.settings = " ".join(f"{key}={values[key]}" for key in keys if key in values)


def _rank_groups(groups: list[Group]) -> list[Group]:
    """Sort and number the groups, and link each ranked one to the best that it can be compared with.

    Different envs with the same name keep the order in which they were found, and are never compared.
    """
    env_keys = list(dict.fromkeys(each.records[0].env_key for each in groups))

    def sort_key(each: Group) -> tuple[str, int, bool, float]:
        score = iqm(each.ranked_scores) if each.final_scores else -math.inf
        return each.labels[0], env_keys.index(each.records[0].env_key), not each.is_ranked, -score

    groups = sorted(groups, key=sort_key)
    leaders: dict[tuple[str, ...], Group] = {}
    for number, each in enumerate(groups, 1):
        each.number = number
        if each.is_ranked:
            leader = leaders.setdefault((each.labels[0], each.records[0].env_key, *each.labels[2:]), each)
            if leader is not each:
                each.best = leader.best = leader
    return groups


def _count_varying(settings: list[dict[str, str]]) -> dict[str, int]:
    """Return the keys that take several values, and how many."""
    keys = {key for values in settings for key in values}
    return {key: count for key in keys if (count := len({values.get(key) for values in settings})) > 1}


def summarize_metrics(group: Group) -> list[list[str]]:
    """Return a table row for each metric logged besides the score, such as Elo or the env's ``info`` values.

    A row has the name, and the means over the seeds of the first tenth and the last tenth of the values.
    """
    names = dict.fromkeys(name for record in group.plotted for row in record.info for name in row)
    rows = []
    for name in [name for name in names if name.startswith(_METRIC_PREFIXES)][:MAX_METRICS]:
        logged = ([row[name] for row in record.info if name in row] for record in group.plotted)
        seeds = [values for values in logged if values]
        tenths = [max(len(values) // 10, 1) for values in seeds]
        first = fmean(fmean(values[:count]) for values, count in zip(seeds, tenths, strict=True))
        last = fmean(fmean(values[-count:]) for values, count in zip(seeds, tenths, strict=True))
        rows.append([name, f"{first:.4g}", f"{last:.4g}"])
    return rows


def to_elo_group(group: Group) -> Group | None:
    """Return a copy of the group with Elo ratings as its scores, or None unless it learned by self-play."""
    records = []
    for record in group.plotted:
        ratings = {row["episode"]: row[ELO] for row in record.info if ELO in row}
        rated = [(row, ratings[row.episode]) for row in record.scores if row.episode in ratings]
        scores = [row._replace(score=elo, min=elo, max=elo, window_mean=elo) for row, elo in rated]
        config = record.config | {"env.solve_score": None}
        records.append(
            replace(record, scores=scores, evaluations=[], solved=None, config=config, metric="Elo")
        )
    return replace(group, records=records) if records and all(record.scores for record in records) else None
