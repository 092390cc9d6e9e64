import math

import numpy as np
import pytest
from scipy import stats

from bgflab.analysis.statistics import difference_of, mean_of, ranking, share_of, sign_test


def test_a_mean_of_differences_is_the_paired_t_test():
    first, second = np.random.default_rng(0).normal(size=(2, 9))
    expected, found = stats.ttest_rel(first, second), mean_of([*(first - second), math.nan])
    assert (found.low, found.high, found.p) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )
    assert found.units == 9


def test_a_difference_of_means_is_welchs_test():
    first, second = np.split(np.random.default_rng(0).normal(size=12) * np.arange(12), [4])
    expected, found = (
        stats.ttest_ind(first, second, equal_var=False),
        difference_of(first, [*second, math.nan]),
    )
    assert (found.low, found.high, found.p) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )
    assert [f"{difference_of([3, 3], other):.0f}" for other in ([], [1], [1, 1])] == [
        "no data",
        "2 (no interval)",
        "2 (2 to 2)",
    ]


def test_too_few_values_give_no_interval():
    assert [f"{mean_of(values):.1f}" for values in ([], [2], [2, 2])] == [
        "no data",
        "2.0 (no interval)",
        "2.0 (2.0 to 2.0)",
    ]


def test_a_share_is_the_sign_test():
    found = share_of([True] * 6)
    assert (found.value, found.low, found.high, found.units, found.p) == pytest.approx(
        (1, 0.025 ** (1 / 6), 1, 6, 2 / 2**6)
    )


def test_the_sign_test_leaves_out_gaps_and_ties_of_rounding():
    assert sign_test([1, 2, -300, 0, 0.1 + 0.2 - 0.3, math.nan]).counted("cells").startswith("2 of 3 cells")


def test_an_interval_stays_within_what_is_possible():
    assert f"{mean_of([0.96, 0.98, 1], (0, 1)):.0%}" == "98% (93% to 100%)"


def test_equal_values_allow_for_outcomes_that_were_missed():
    missed = 1 - 0.025 ** (1 / 10)
    found = mean_of([0] * 10, (-50, 50))
    assert (found.low, found.high) == pytest.approx((-50 * missed, 50 * missed))


@pytest.mark.parametrize("seed", range(20))
def test_holms_steps_are_those_on_p_values(seed):
    rng = np.random.default_rng(seed)
    gains = [mean_of(rng.normal(shift, 1, 8)) for shift in rng.uniform(-2, 2, 6)]
    p = np.array([each.p for each in gains])
    expected = np.empty(6, dtype=bool)
    expected[p.argsort()] = np.logical_and.accumulate(np.sort(p) < 0.05 / np.arange(6, 0, -1))
    assert [each != "no clear difference" for each in ranking(gains)] == expected.tolist()


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
@pytest.mark.parametrize("is_all_or_nothing", [False, True])
def test_identical_methods_are_rarely_called_different(seeds, is_all_or_nothing):
    rng = np.random.default_rng(0)
    scores = rng.normal(0.5, 0.01, (2, 400, seeds))
    if is_all_or_nothing:
        scores[rng.random(scores.shape) < 0.5] = 1
    verdicts = [ranking([mean_of(gains)]) for gains in scores[0] - scores[1]]
    # Three standard errors above the nominal 5%.
    assert np.isin(verdicts, ["better", "worse"]).mean() < 0.083
    assert ranking([mean_of(scores[0, 0] - scores[1, 0] + 9)]) == ["better" if seeds > 2 else "too few seeds"]
