"""SciPy's tests as estimates with intervals, which also take samples too small to have one."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

CONFIDENCE = 0.95
Bounds = tuple[float, float]
_UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Estimate:
    value: float
    units: int
    """How many seeds or cells it rests on."""
    p: float = math.nan
    """Two-sided, against a mean of 0 or a share of one half."""
    interval: Callable[[float], Bounds] = lambda _confidence: (math.nan, math.nan)

    @property
    def low(self) -> float:
        return self.interval(CONFIDENCE)[0]

    @property
    def high(self) -> float:
        return self.interval(CONFIDENCE)[1]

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


def _without_spread(value: float, units: int, bounds: Bounds) -> Estimate:
    """Student's interval would have no width. Allow for outcomes that so few units can all have missed."""

    def interval(confidence: float) -> Bounds:
        unseen = share_of([False] * units).interval(confidence)[1]
        low, high = (value + unseen * (end - value) if math.isfinite(end) else value for end in bounds)
        return low, high

    return Estimate(value, units, float(value == 0), interval)


def _student(test: Callable[..., Any], bounds: Bounds, *samples: ArrayLike) -> Estimate:
    """For one sample's mean, or for the first's less the second's."""
    known = [each[~np.isnan(each)] for each in (np.asarray(sample, dtype=float) for sample in samples)]
    means = [float(each.mean()) if len(each) else math.nan for each in known]
    value, counts = means[0] - sum(means[1:]), [len(each) for each in known]
    if min(counts) < 2:
        return Estimate(value, sum(counts))
    if not any(map(np.ptp, known)):
        return _without_spread(value, sum(counts), bounds)
    # SciPy warns of values that are nearly equal, as solved runs are.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        result = test(*known)

    def interval(confidence: float) -> Bounds:
        low, high = result.confidence_interval(confidence)
        return max(low, bounds[0]), min(high, bounds[1])

    return Estimate(value, sum(counts), result.pvalue, interval)


def mean_of(values: ArrayLike, within: Bounds = _UNBOUNDED) -> Estimate:
    """With Student's interval, cut to what is possible. On differences this is the paired t-test.

    NaNs are left out.
    """
    return _student(lambda known: stats.ttest_1samp(known, 0), within, values)


def difference_of(values: ArrayLike, baseline: ArrayLike) -> Estimate:
    """Of two unpaired means, with Welch's interval. NaNs are left out."""
    return _student(lambda *known: stats.ttest_ind(*known, equal_var=False), _UNBOUNDED, values, baseline)


def share_of(outcomes: ArrayLike) -> Share:
    """With Clopper and Pearson's interval."""
    flags = np.asarray(outcomes, dtype=bool)
    if not len(flags):
        return Share(math.nan, 0)
    test = stats.binomtest(int(flags.sum()), len(flags))
    return Share(test.statistic, len(flags), test.pvalue, test.proportion_ci)


def sign_test(differences: ArrayLike) -> Share:
    """The share of positive ones, without ties and NaNs. No single large difference can sway it."""
    rounded = np.asarray(differences, dtype=float).round(9)
    return share_of(rounded[np.abs(rounded) > 0] > 0)


def holm(tests: list[Callable[[float], str | None]]) -> list[str | None]:
    """Each test says what its interval shows at a confidence, if anything. Corrected by Holm's steps."""
    shown: list[str | None] = [None] * len(tests)
    while undecided := [place for place, each in enumerate(shown) if each is None]:
        confidence = 1 - (1 - CONFIDENCE) / len(undecided)
        for place in undecided:
            shown[place] = tests[place](confidence)
        if not any(shown[place] for place in undecided):
            break
    return shown


def ranking(gains: list[Estimate]) -> list[str]:
    """What each method's gain over another says about it, corrected for their number."""

    def test(gain: Estimate) -> Callable[[float], str | None]:
        def shown_at(confidence: float) -> str | None:
            low, high = gain.interval(confidence)
            return "better" if low > 0 else "worse" if high < 0 else None

        return shown_at

    # On two seeds, all-or-nothing outcomes would tell a method from itself one time in eight.
    shown = iter(holm([test(each) for each in gains if each.units >= 3]))
    return [next(shown) or "no clear difference" if each.units >= 3 else "too few seeds" for each in gains]
