"""Confidence intervals and paired tests, by Student's t distribution."""

import math
from functools import cache

import numpy as np

from recmodels.evaluation.metrics import Array

CONFIDENCE = 0.95


def confidence_interval(values: Array) -> list[float]:
    """Return the 95% interval of the mean of (users,) values, of which there are at least two.

    Example:
        >>> [round(end, 3) for end in confidence_interval(np.array([1.0, 2.0, 3.0]))]
        [-0.484, 4.484]
    """
    margin = _critical_value(len(values) - 1) * _standard_error(values)
    return [float(values.mean()) - margin, float(values.mean()) + margin]


def two_way_interval(values: Array, weights: Array, users: Array, items: Array) -> list[float]:
    """Return the 95% interval of a weighted mean over pairs, whose users and whose items are both samples.

    The variance is clustered by user and by item at once (Cameron, Gelbach and Miller 2011). All four arguments are
    (pairs,) arrays, with at least two users and two items and no pair twice.
    """
    mean = float(np.average(values, weights=weights))
    residuals = (values - mean) * weights / weights.sum()
    by_user, by_item, by_pair = (_clustered_variance(residuals, key) for key in (users, items, np.arange(len(users))))
    # In a small sample the difference can fall below either of its terms, and even below zero.
    variance = max(by_user + by_item - by_pair, by_user, by_item)
    margin = _critical_value(min(len(np.unique(users)), len(np.unique(items))) - 1) * math.sqrt(variance)
    return [mean - margin, mean + margin]


def paired_test(values: Array, baseline: Array) -> dict[str, float]:
    """Return the mean difference of two (users,) arrays, its interval, and the p-value of a two-sided paired t-test."""
    differences = values - baseline
    mean, error = float(differences.mean()), _standard_error(differences)
    p = float(np.interp(abs(mean) / error, *_two_sided_tail(len(values) - 1))) if error else float(mean == 0)
    low, high = confidence_interval(differences)
    return {"difference": mean, "low": low, "high": high, "p": p}


def _standard_error(values: Array) -> float:
    return float(values.std(ddof=1)) / math.sqrt(len(values))


def _clustered_variance(residuals: Array, clusters: Array) -> float:
    sums = np.bincount(np.unique(clusters, return_inverse=True)[1], residuals)
    return float(sums @ sums) * len(sums) / (len(sums) - 1)


def _critical_value(degrees_of_freedom: int) -> float:
    t, tail = _two_sided_tail(degrees_of_freedom)
    return float(np.interp(1 - CONFIDENCE, tail[::-1], t[::-1]))


@cache
def _two_sided_tail(degrees_of_freedom: int) -> tuple[Array, Array]:
    """Tabulate P(|T| > t) over a rising grid of t, because a node that trains need not have scipy."""
    # With t = sqrt(n) tan(angle), the density is cos(angle)^(n - 1) up to a factor. It underflows past 40 / sqrt(n).
    root = math.sqrt(degrees_of_freedom)
    angles = np.linspace(0, min(math.pi / 2, 40 / root), 20_001)
    density = np.cos((angles[1:] + angles[:-1]) / 2) ** (degrees_of_freedom - 1)
    tail = np.append(density[::-1].cumsum()[::-1], 0)
    return root * np.tan(angles), tail / tail[0]
