"""Comparing optimizers cell by cell, where a cell is a task and a model."""

from collections.abc import Sequence

import pandas as pd

from bgflab import tasks
from bgflab.analysis.statistics import (
    Estimate,
    chance_to_beat,
    interquartile_mean_of,
    mean_of,
    median_of,
    probability_of_improvement,
    share_of,
)
from bgflab.plots.style import MODELS

CELL = ["task", "model"]
LAST, BEST, TRAIN = "final_test_accuracy", "best_test_accuracy", "final_train_accuracy"

View = tuple[pd.DataFrame, str]
"""Runs, and the column with their accuracy."""


def three_views(published: pd.DataFrame, ours: pd.DataFrame) -> dict[str, View]:
    """The three sets of test accuracies that are shown together."""
    return {
        "The paper, best step": (published, BEST),
        "Ours, best step": (ours, BEST),
        "Ours, last step": (ours, LAST),
    }


def side_by_side(
    table: pd.DataFrame, column: str, keys: Sequence[str] = CELL, optimizers: Sequence[str] = ("adam", "bgf")
) -> pd.DataFrame:
    """A row per cell, with each optimizer's mean over seeds. The columns exist even without rows."""
    means = table.groupby([*keys, "optimizer"])[column].mean().unstack()
    return means.reindex(columns=list(optimizers)).astype(float)


def gains(
    table: pd.DataFrame, column: str, keys: Sequence[str] = CELL, of: str = "bgf", over: str = "adam"
) -> "pd.Series[float]":
    """One optimizer's mean less another's, in each cell with both. Rounded, so that equal means tie."""
    means = side_by_side(table, column, keys, (of, over))
    return (means[of] - means[over]).round(9).dropna()


def gain_summary(points: "pd.Series[float]") -> dict[str, object]:
    return {
        "cells": len(points),
        "wins": (points > 0).sum(),
        "ties": (points == 0).sum(),
        "losses": (points < 0).sum(),
        "mean gain in points": f"{mean_of(points):+.1f}",
        "median": round(points.median(), 1) + 0,
    }


def overall_gain(table: pd.DataFrame, column: str) -> dict[str, str]:
    """BGF's over Adam, by measures that large gains in a few cells sway less and less."""
    points = 100 * gains(table, column)
    scores = table.groupby([*CELL, "optimizer"])[column].agg(list).unstack()
    chances = [chance_to_beat(*pair) for pair in zip(scores["bgf"], scores["adam"], strict=True)]
    return {
        "wins, ties, losses": "{wins}, {ties}, {losses}".format_map(gain_summary(points)),
        "mean gain": f"{mean_of(points):+z.1f}",
        "interquartile mean": f"{interquartile_mean_of(points):+z.1f}",
        "median": f"{median_of(points):+z.1f}",
        "probability of improvement": f"{probability_of_improvement(chances):.0%}",
    }


def wins_among(differences: "pd.Series[float]") -> Estimate:
    """The share of positive ones among the untied: a sign test, which no single cell can sway."""
    return share_of(differences[differences.abs() > 0] > 0)


def in_paper_order(table: pd.DataFrame, keys: Sequence[str] = CELL) -> pd.DataFrame:
    order = {name: place for place, name in enumerate([*tasks.names(), *MODELS])}
    return table.sort_values(list(keys), key=lambda names: names.map(order), kind="stable")


def cell_means(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """What a heat map shows."""
    groups = table.groupby([*CELL, "optimizer"], as_index=False)
    return groups.agg(accuracy=(column, "mean"), fitted=("fitted", "any"))


def shortest_runs(table: pd.DataFrame) -> pd.DataFrame:
    """Longer runs repeat seeds of the shortest ones, so one count must not take both."""
    return table[table["steps"] == table["steps"].min()]


def in_fitted_cells(table: pd.DataFrame) -> pd.DataFrame:
    """All runs of the cells where any run fitted its training lengths."""
    return table[table.groupby(CELL)["fitted"].transform("any")]
