"""This module estimates the middle of a few seeds' scores, and how sure that is."""

import math
from collections.abc import Sequence

import numpy as np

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
