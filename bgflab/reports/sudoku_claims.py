"""What the Sudoku paper claims, beside our estimates."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from bgflab.analysis.curriculum import RELIABLE
from bgflab.analysis.statistics import Estimate, mean_of, share_of
from bgflab.reports.verdicts import Claim, counted
from bgflab.studies.sudoku_oodg import BASELINE, EASIEST, HARDEST, WINNER, Variant

MASTERED = 0.95
"""Below this accuracy on what it was trained on, a run says nothing about generalisation."""


def _runs_of(table: pd.DataFrame, variant: Variant, held_out: str) -> pd.DataFrame:
    return table[(table["variant"] == str(variant)) & (table["held_out"] == held_out)]


def _by(gain: Estimate) -> str:
    return f"By {gain:.0f} over {gain.units} seed{'s' * (gain.units != 1)}"


def effect(table: pd.DataFrame, switches: list[str], column: str, on: Any, off: Any) -> Estimate:
    """In points, between runs that differ in these switches alone, over the seeds that all pairs have."""
    others = [name for name in (*Variant._fields, "held_out") if name not in switches]
    scores = table.set_index([*switches, *others, "seed"])[column].sort_index()
    switched_on, switched_off = (scores.loc[(value,) * len(switches)] for value in (on, off))
    differences = (switched_on - switched_off).dropna().unstack("seed")
    return mean_of(100 * differences.dropna(axis=1).mean())


def _baseline_claims(ours: pd.DataFrame, paper: pd.DataFrame) -> Iterator[Claim]:
    control = mean_of(_runs_of(ours, BASELINE, "nothing")["trained"])
    yield Claim(
        "The baseline masters the full distribution", "Near 100%", f"{control:.0%}", control, MASTERED
    )
    parts = (_runs_of(each, BASELINE, EASIEST) for each in (paper, ours))
    theirs, gap = (mean_of(100 * (each["trained"] - each["final"])) for each in parts)
    published = f"By {theirs.value:.0f} points (Table 2)"
    yield Claim("It scores less on held-out digits", published, f"By {gap:.0f}", gap, claimed=theirs.value)


def _switch_claims(ours: pd.DataFrame, paper: pd.DataFrame) -> Iterator[Claim]:
    layers, digits, board, si = ["share_layers"], ["share_digits"], ["separate_board"], ["synaptic"]
    with_si_on_new_rows = f"synaptic and held_out == '{HARDEST}'"
    # Each is a claim, the runs that it is about, the switches, a measure, and whether they should raise it.
    for text, where, switches, column, raises in (
        ("Without SI, shared layers raise the peak", "not synaptic", layers, "peak", True),
        ("So do shared digits", "not synaptic", digits, "peak", True),
        ("So does a separate board", "not synaptic", board, "peak", True),
        ("SI keeps the narrow model from learning", "not wide", si, "trained", False),
        ("SI raises the wide models' final accuracy", "wide", si, "final", True),
        ("With SI, shared digits and a separate board raise it", "synaptic", digits + board, "final", True),
        ("With SI, shared layers lower it on new rows", with_si_on_new_rows, layers, "final", False),
    ):
        parts = [each.query(f"optimizer == 'adam' and {where}") for each in (paper, ours)]
        theirs, found = (effect(each, switches, column, raises, not raises) for each in parts)
        published = f"By {theirs.value:.0f} points, between medians"
        yield Claim(text, published, _by(found), found, claimed=theirs.value)


def claims(ours: pd.DataFrame, paper: pd.DataFrame) -> Iterator[Claim]:
    """`paper` has a row of medians in place of each variant's seeds."""
    yield from _baseline_claims(ours, paper)
    yield from _switch_claims(ours, paper)
    reliable = share_of(_runs_of(ours, WINNER, HARDEST)["final"] >= RELIABLE)
    text = "The winner ends at 90% on new digits and rows"
    yield Claim(text, "10 of 10 seeds (Table 3)", counted(reliable, "seeds"), reliable, null=0.5, claimed=1)
    for text, where in (
        ("BGF raises final accuracy without SI", "not synaptic"),
        ("And with SI", "synaptic"),
    ):
        gain = effect(ours.query(where), ["optimizer"], "final", "bgf", "adam")
        yield Claim(text, "Not tested", _by(gain), gain)
