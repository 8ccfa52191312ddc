"""The best trials meet the starting settings on seeds that played no part in choosing them."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import filelock
from optuna.trial import FrozenTrial, TrialState

from .. import files
from ..config.tree import Tree
from ..errors import Diverged
from .measure import NeverReached, measure
from .study import Search, is_start


class HeadToHead(NamedTuple):
    """These are a finalist's values and those of the starting settings, seed by seed up to its first loss."""

    trial: FrozenTrial
    values: list[float]
    starting_values: list[float]
    won: bool


class Confirmation:
    def __init__(self, search: Search) -> None:
        self.search = search
        options = search.options
        self._sign = -1 if options.objective == "time" else 1
        after = ((max(options.seeds) + 1000 + step) % 2**31 for step in range(2**31))
        unseen = (seed for seed in after if seed not in options.seeds)
        self.seeds = [next(unseen) for _ in range(options.fresh_seeds)]

    def finalists(self) -> list[FrozenTrial]:
        """Return the best trials, of those that beat the starting settings in the search."""
        complete = self.search.study.get_trials(False, [TrialState.COMPLETE])
        bar = max(map(self._merit, filter(is_start, complete)), default=-math.inf)
        ahead = sorted((t for t in complete if self._merit(t) > bar), key=self._merit, reverse=True)
        distinct: dict[str, FrozenTrial] = {}
        for trial in ahead:
            if trial.user_attrs["settings"] != self.search.start:
                distinct.setdefault(repr(trial.user_attrs["settings"]), trial)
        return list(distinct.values())[: self.search.options.finalists or min(max(len(complete) // 6, 1), 3)]

    def _merit(self, trial: FrozenTrial) -> float:
        return self._sign * (trial.value or 0.0)

    def contests(self) -> Iterator[HeadToHead]:
        with filelock.FileLock(self.search.directory / ".final.lock"):  # Another worker may be at it.
            yield from map(self._compare, self.finalists())

    def _compare(self, trial: FrozenTrial) -> HeadToHead:
        values, starting_values = [], []
        for seed in self.seeds:
            starting_values.append(self._value("start", {}, seed))
            values.append(self._value(f"trial-{trial.number}", trial.user_attrs["settings"], seed))
            if self._sign * values[-1] <= self._sign * starting_values[-1]:
                return HeadToHead(trial, values, starting_values, won=False)
        return HeadToHead(trial, values, starting_values, won=True)

    def winner(self, contests: list[HeadToHead]) -> HeadToHead | None:
        return max(
            (contest for contest in contests if contest.won),
            key=lambda d: self._sign * fmean(d.values),
            default=None,
        )

    def _value(self, who: str, changes: Tree, seed: int) -> float:
        """Measure a value once, and keep it in the study. A run without a score has the worst value."""
        search, name = self.search, f"final/{who}/seed-{seed}"
        if name not in search.study.user_attrs:
            config, directory = search.config(changes, seed), files.unused(search.directory / name)
            try:
                search.study.set_user_attr(name, measure(config, directory, search.options.objective))
            except (Diverged, NeverReached):
                search.study.set_user_attr(name, None)
        value: float | None = search.study.user_attrs[name]
        return -self._sign * math.inf if value is None else value
