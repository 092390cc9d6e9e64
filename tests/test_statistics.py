import math

import numpy as np
import pytest
from scipy import stats

from bgflab.analysis.statistics import (
    Estimate,
    chance_to_beat,
    difference_of,
    interquartile_mean_of,
    mean_of,
    median_of,
    probability_of_improvement,
    rank_correlation,
    ranking,
    share_of,
    verdict,
)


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


def test_rank_correlation_skips_gaps_and_needs_variation():
    assert rank_correlation([1, 2, 300, math.nan], [9, 5, 4, 7]) == pytest.approx(-1)
    assert math.isnan(rank_correlation([1, 2, 3], [1, 1, 1]))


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


def test_the_middle_of_some_values_ignores_their_ends():
    values = [1000, 1, 2, 3, 10, -50, 0, 20, math.nan]
    assert (median_of(values).value, interquartile_mean_of(values).value) == (2.5, 4)
    assert median_of(values) == median_of(values[::-1])
    assert [f"{median_of(few):.0f}" for few in ([], [2], [2, 2])] == [
        "no data",
        "2 (no interval)",
        "2 (2 to 2)",
    ]


def test_the_chance_to_beat_is_mann_and_whitneys_statistic():
    assert chance_to_beat([1, 2], [0, 2, 3]) == pytest.approx(2.5 / 6)
    first, second = np.random.default_rng(0).integers(5, size=(2, 9))
    assert chance_to_beat(first, second) == pytest.approx(stats.mannwhitneyu(first, second).statistic / 81)


def test_the_bootstrap_of_wins_and_losses_gives_the_binomial_interval():
    found = probability_of_improvement([1] * 70 + [0] * 30)
    assert found.value == 0.7
    assert [found.low, found.high] == pytest.approx(
        stats.binom(100, 0.7).ppf([0.025, 0.975]) / 100, abs=0.011
    )


def test_over_cells_identical_methods_are_rarely_called_different():
    scores = np.random.default_rng(0).normal(size=(200, 38, 2, 3))
    wrong = np.zeros(3)
    for cells in scores:
        gains = cells[:, 0].mean(axis=1) - cells[:, 1].mean(axis=1)
        chance = probability_of_improvement([chance_to_beat(*cell) for cell in cells])
        found = ((median_of(gains), 0), (interquartile_mean_of(gains), 0), (chance, 0.5))
        wrong += [not each.low <= null <= each.high for each, null in found]
    # Three standard errors above the nominal 5%.
    assert (wrong / len(scores) < 0.097).all()
