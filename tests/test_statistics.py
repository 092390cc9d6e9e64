import math

import numpy as np
import pytest
from scipy import stats

from bgflab.analysis.statistics import Estimate, difference_of, mean_of, share_of, sign_test
from bgflab.analysis.verdicts import Verdicts, ranking, verdict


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
    assert verdict(mean_of([])) == verdict(mean_of([2])) == verdict(share_of([]), null=0.5) == "Inconclusive"


def test_a_share_is_the_sign_test():
    assert share_of([True] * 6) == pytest.approx((1, 0.025 ** (1 / 6), 1, 6, 2 / 2**6))


def test_the_sign_test_leaves_out_gaps_and_ties_of_rounding():
    assert sign_test([1, 2, -300, 0, 0.1 + 0.2 - 0.3, math.nan]).counted("cells").startswith("2 of 3 cells")


def test_a_share_is_held_against_one_half_and_a_mean_against_zero():
    verdicts = Verdicts("smoke")
    verdicts.add("Most", "", share_of([True] * 6 + [False] * 4))
    verdicts.add("Above", "", mean_of([1] * 6 + [0] * 4))
    assert [row[-1] for row in verdicts.rows] == ["Inconclusive", "Reproduced"]
    assert repr(verdicts).endswith("| Above |  | +0.6 (+0.2 to +1.0) over 10 cells | **Reproduced** |")


@pytest.mark.parametrize(
    ("low", "high", "claimed", "expected"),
    [
        (0.1, 1, 3, "Reproduced"),
        (-1, 1, 3, "Not reproduced"),
        (-1, 4, 3, "Inconclusive"),
        (-1, 1, None, "Inconclusive"),
        (-2, -1, None, "Not reproduced"),
    ],
)
def test_the_verdict_rule(low, high, claimed, expected):
    assert verdict(Estimate((low + high) / 2, low, high, 5, math.nan), claimed=claimed) == expected


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
@pytest.mark.parametrize("is_all_or_nothing", [False, True])
def test_identical_methods_are_rarely_called_different(seeds, is_all_or_nothing):
    rng = np.random.default_rng(0)
    scores = rng.normal(0.5, 0.01, (2, 400, seeds))
    if is_all_or_nothing:
        scores[rng.random(scores.shape) < 0.5] = 1
    verdicts = [ranking(gains) for gains in scores[0] - scores[1]]
    # Three standard errors above the nominal 5%.
    assert np.isin(verdicts, ["better", "worse"]).mean() < 0.083
    assert ranking(scores[0, 0] - scores[1, 0] + 9) == ("better" if seeds > 2 else "too few seeds")
