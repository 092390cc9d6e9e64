"""Estimates with 95% intervals, and the rule that turns one into a verdict."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE = "Reproduced", "Not reproduced", "Inconclusive"
_RESAMPLES = 4_000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    units: int
    """How many seeds or cells it rests on."""
    p: float
    """Two-sided, against a mean of 0 or a share of one half."""

    def __format__(self, spec: str) -> str:
        if math.isnan(self.low):
            return "no data" if math.isnan(self.value) else f"{self.value:{spec}} (no interval)"
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def _moments(values: ArrayLike) -> tuple[float, float, int]:
    """The mean, its variance and the count, without NaNs."""
    known = np.asarray(values, dtype=float)
    known = known[~np.isnan(known)]
    count = len(known)
    mean = float(known.mean()) if count else math.nan
    return mean, float(known.var(ddof=1)) / count if count > 1 else math.nan, count


def _student(value: float, variance: float, freedom: float, units: int) -> Estimate:
    if math.isnan(variance):
        return Estimate(value, math.nan, math.nan, units, math.nan)
    if variance == 0:
        return Estimate(value, value, value, units, float(value == 0))
    student, error = stats.t(freedom), math.sqrt(variance)
    margin = error * student.ppf(0.975)
    return Estimate(value, value - margin, value + margin, units, 2 * student.sf(abs(value) / error))


def mean_of(values: ArrayLike) -> Estimate:
    """With Student's interval. On paired differences this is the paired t-test. NaNs are left out."""
    mean, variance, count = _moments(values)
    return _student(mean, variance, count - 1, count)


def difference_of(values: ArrayLike, baseline: ArrayLike) -> Estimate:
    """Of two unpaired means, with Welch's interval. NaNs are left out."""
    (mean, first, count), (base, second, base_count) = _moments(values), _moments(baseline)
    variance, freedom = first + second, math.nan
    if variance > 0:
        freedom = variance**2 / (first**2 / (count - 1) + second**2 / (base_count - 1))
    return _student(mean - base, variance, freedom, count + base_count)


def share_of(outcomes: ArrayLike) -> Estimate:
    """With Clopper and Pearson's interval. On which side of each pair won, this is the sign test."""
    flags = np.asarray(outcomes, dtype=bool)
    if not len(flags):
        return Estimate(math.nan, math.nan, math.nan, 0, math.nan)
    test = stats.binomtest(int(flags.sum()), len(flags))
    low, high = test.proportion_ci()
    return Estimate(test.statistic, low, high, len(flags), test.pvalue)


def _resampled(
    values: NDArray[np.float64], statistic: Callable[[NDArray[np.float64]], NDArray[np.float64]], null: float
) -> Estimate:
    """With the percentile bootstrap's interval. `statistic` reduces the last axis."""
    known = values[~np.isnan(values)]
    value = float(statistic(known)) if len(known) else math.nan
    if len(known) < 2:
        return Estimate(value, math.nan, math.nan, len(known), math.nan)
    # Sorted and seeded, so that the same values always give the same interval.
    draws = statistic(np.random.default_rng(0).choice(np.sort(known), (_RESAMPLES, len(known))))
    low, high = np.quantile(draws, [0.025, 0.975])
    return Estimate(
        value, low, high, len(known), min(1, 2 * min(np.mean(draws <= null), np.mean(draws >= null)))
    )


def median_of(values: ArrayLike) -> Estimate:
    return _resampled(np.asarray(values, dtype=float), lambda x: np.median(x, axis=-1), 0)


def interquartile_mean_of(values: ArrayLike) -> Estimate:
    """The mean without the lowest and the highest quarter."""
    return _resampled(np.asarray(values, dtype=float), lambda x: stats.trim_mean(x, 0.25, axis=-1), 0)


def chance_to_beat(scores: ArrayLike, baseline: ArrayLike) -> float:
    """That one of the scores is above one of the baseline's. A tie counts half."""
    return float((1 + np.sign(np.subtract.outer(scores, baseline)).mean()) / 2)


def probability_of_improvement(chances: ArrayLike) -> Estimate:
    """From each cell's `chance_to_beat`. Whole cells are resampled, since three seeds are too few to be."""
    return _resampled(np.asarray(chances, dtype=float), lambda x: np.mean(x, axis=-1), 0.5)


def ranking(gains: ArrayLike) -> str:
    """What a method's gains over another, one for each seed, say about it."""
    gain = mean_of(gains)
    # On two seeds, all-or-nothing outcomes would tell a method from itself one time in eight.
    if gain.units < 3:
        return "too few seeds"
    return "better" if gain.low > 0 else "worse" if gain.high < 0 else "no clear difference"


def rank_correlation(x: ArrayLike, y: ArrayLike) -> float:
    """Spearman's, over the pairs without a NaN. NaN if either side is constant."""
    pairs = np.array([x, y], dtype=float)
    pairs = pairs[:, ~np.isnan(pairs).any(axis=0)]
    if any(len(set(side)) < 2 for side in pairs):
        return math.nan
    return float(stats.spearmanr(*pairs).statistic)


def verdict(estimate: Estimate, *, null: float = 0, claimed: float | None = None) -> str:
    """On a claim that the truth lies above `null`, and at `claimed` if the paper gives a figure.

    An interval wholly above `null` reproduces it. One that reaches `null` does not, if it also lies wholly
    below the paper's figure, or below `null` where there is none. Anything else is inconclusive.
    """
    if estimate.low > null:
        return REPRODUCED
    return NOT_REPRODUCED if estimate.high < (null if claimed is None else claimed) else INCONCLUSIVE
