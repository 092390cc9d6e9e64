"""The paper's claims about one kind of shortcut. Like the paper, they use the best step."""

from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from bgflab.analysis.statistics import mean_of
from bgflab.reports.cells import BEST, CELL, gains, wins_among
from bgflab.reports.speed import head_starts
from bgflab.reports.verdicts import Claim, counted

RATE = "confound_rate"

_Effect = Callable[[pd.DataFrame], "pd.Series[float]"]
"""From runs, a value for each cell."""


def _adams_change(table: pd.DataFrame, column: str) -> "pd.Series[float]":
    """From P = 0 to the mean over all greater P."""
    adam = table[table["optimizer"] == "adam"]
    without, shortcut = (
        adam[chosen].groupby(CELL)[column].mean() for chosen in (adam[RATE] == 0, adam[RATE] > 0)
    )
    return (shortcut - without).round(9)


def _gain(of: str, over: str) -> _Effect:
    return lambda table: gains(table[table[RATE] > 0], BEST, of=of, over=over)


def _growth_of_lead(table: pd.DataFrame) -> "pd.Series[float]":
    return _gain("bgf", "adam")(table) - gains(table[table[RATE] == 0], BEST)


def _head_starts(table: pd.DataFrame) -> "pd.Series[float]":
    pairs = table[(table[RATE] > 0) & table["optimizer"].isin(["adam", "bgf"])]
    return head_starts(pairs, "steps_to_90", [*CELL, RATE]).groupby(CELL).mean()


def claims_on(shortcut: str, ours: pd.DataFrame, published: pd.DataFrame) -> Iterator[Claim]:
    """`published` has the paper's means over all its cells, which stand in as one cell."""
    effects: Sequence[tuple[str, _Effect]] = (
        (f"A {shortcut} lowers Adam's accuracy", lambda table: -_adams_change(table, BEST)),
        ("With it, BGF beats Adam", _gain("bgf", "adam")),
        ("BGF's lead is larger with it than without", _growth_of_lead),
        ("With it, BGF beats ADD", _gain("bgf", "add")),
        ("With it, ADD falls behind Adam", _gain("adam", "add")),
    )
    for text, effect in effects:
        theirs, found = 100 * effect(published.assign(task="", model="")).item(), mean_of(100 * effect(ours))
        figure = f"{found:+.1f} over {found.units} cells"
        yield Claim(text, f"{theirs:+.1f} points (Table A7)", figure, found, claimed=max(theirs, 0))
    for text, delays in (
        ("It slows Adam down", _adams_change(ours, "taken")),
        ("With it, BGF reaches 90% sooner than Adam", _head_starts(ours)),
    ):
        share = wins_among(delays)
        yield Claim(text, "Figure 2, Tables A4 and A6", counted(share, "cells"), share, null=0.5)
