"""SciPy's tests as estimates with 95% intervals, which also take samples too small to have one."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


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


class Share(Estimate):
    def counted(self, units: str = "") -> str:
        """As in "3 of 10 seeds (7% to 65%)"."""
        if not self.units:
            return "no data"
        count = f"{round(self.value * self.units)} of {self.units} {units}".strip()
        return f"{count} ({self.low:.0%} to {self.high:.0%})"


def _student(test: Callable[..., Any], *samples: ArrayLike) -> Estimate:
    """For one sample's mean, or for the first's less the second's."""
    known = [each[~np.isnan(each)] for each in (np.asarray(sample, dtype=float) for sample in samples)]
    means = [float(each.mean()) if len(each) else math.nan for each in known]
    value, counts = means[0] - sum(means[1:]), [len(each) for each in known]
    if min(counts) < 2:
        return Estimate(value, math.nan, math.nan, sum(counts), math.nan)
    if not any(map(np.ptp, known)):
        return Estimate(value, value, value, sum(counts), float(value == 0))
    # SciPy warns of values that are nearly equal, as solved runs are.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        result = test(*known)
    low, high = result.confidence_interval()
    return Estimate(value, low, high, sum(counts), result.pvalue)


def mean_of(values: ArrayLike) -> Estimate:
    """With Student's interval. On paired differences this is the paired t-test. NaNs are left out."""
    return _student(lambda known: stats.ttest_1samp(known, 0), values)


def difference_of(values: ArrayLike, baseline: ArrayLike) -> Estimate:
    """Of two unpaired means, with Welch's interval. NaNs are left out."""
    return _student(lambda *known: stats.ttest_ind(*known, equal_var=False), values, baseline)


def share_of(outcomes: ArrayLike) -> Share:
    """With Clopper and Pearson's interval."""
    flags = np.asarray(outcomes, dtype=bool)
    if not len(flags):
        return Share(math.nan, math.nan, math.nan, 0, math.nan)
    test = stats.binomtest(int(flags.sum()), len(flags))
    low, high = test.proportion_ci()
    return Share(test.statistic, low, high, len(flags), test.pvalue)


def sign_test(differences: ArrayLike) -> Share:
    """The share of positive ones, without ties and NaNs. No single large difference can sway it."""
    rounded = np.asarray(differences, dtype=float).round(9)
    return share_of(rounded[np.abs(rounded) > 0] > 0)
