import math

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from helpers import PAPER, edited, verdict_rows
from matplotlib.figure import Figure

from bgflab import reports, runs
from bgflab.reports.cells import gains, in_fitted_cells
from bgflab.reports.gallery import REPORTS
from bgflab.reports.speed import head_starts, spreads
from bgflab.studies import paper_size_rnn
from bgflab.studies.stored import StoredRuns

NEVER = math.nan


def planted(**by_task):
    """Runs from each task's values for Adam's seeds and for BGF's."""
    rows = [
        {"task": task, "model": "rnn", "optimizer": optimizer, "value": value, "steps": 900}
        for task, both in by_task.items()
        for optimizer, values in zip(("adam", "bgf"), both, strict=True)
        for value in values
    ]
    return pd.DataFrame(rows)


def test_gains_are_differences_of_means_and_equal_means_tie():
    table = planted(a=([0.5, 0.7], [1, 0.6]), b=([0.1, 0.2], [0.3, 0]))
    assert gains(table, "value").tolist() == [0.2, 0]


def test_one_fitted_run_keeps_its_whole_cell():
    table = planted(a=([False], [True]), b=([False], [False])).rename(columns={"value": "fitted"})
    assert in_fitted_cells(table)["task"].tolist() == ["a", "a"]


def test_speed_counts_a_failure_at_its_last_step_and_spread_leaves_its_cell_out():
    table = planted(a=([200, 400], [100, 100]), b=([100, 100], [NEVER, NEVER]), c=([NEVER] * 2, [NEVER] * 2))
    assert head_starts(table, "value").to_dict() == pytest.approx({("a", "rnn"): 0.25, ("b", "rnn"): -0.4})
    assert spreads(table, "value").to_numpy().tolist() == [[pytest.approx(100 * 2**0.5), 0]]


@pytest.mark.parametrize(
    ("curve", "final", "expected"),
    [([0.5] * 6, 0.97, True), ([0.97] * 5 + [0.5], 0.5, True), ([0.5] * 5 + [1], 0.89, False)],
)
def test_a_run_is_fitted_at_its_end_or_for_a_while(curve, final, expected, smoke_store, tmp_path):
    def change(record):
        record["history"] = dict.fromkeys(record["history"], curve)
        record["summary"]["final_train_accuracy"] = final

    store = edited(smoke_store, tmp_path, change)
    assert StoredRuns(paper_size_rnn.STUDY, "smoke", store).table["fitted"].tolist() == [expected] * 2


def test_a_planted_advantage_is_reproduced_and_a_diverged_run_guesses(smoke_store, tmp_path):
    def change(record):
        summary, is_bgf = record["summary"], record["settings"]["optimizer"] == "bgf"
        scores = dict.fromkeys(("final_test_accuracy", "best_test_accuracy"), 1.0 if is_bgf else None)
        summary |= scores | {"final_train_accuracy": 1.0, "diverged": not is_bgf}

    report = reports.MainBenchmark(edited(smoke_store, tmp_path, change), "smoke", PAPER)
    assert report.gain_table().loc["Ours, last step", "all"].tolist()[:4] == [120, 120, 0, 0]
    assert repr(report.verdicts()).splitlines()[2].endswith("**Reproduced** |")
    assert "120 diverged" in repr(report)


def test_planted_flatness_and_reach_are_found(smoke_store, tmp_path):
    def change(record):
        is_bgf = record["settings"]["optimizer"] == "bgf"
        record["summary"] |= {"final_train_accuracy": 1.0, "final_test_accuracy": 0.5 + is_bgf / 2}
        for key, table in record["measurements"].items():
            if key.startswith("sharpness"):
                table |= {"lpf": [2.0 - is_bgf], "shannon": [1.0 + is_bgf]}
            else:
                table |= {"length": [100, 1000], "accuracy": [1.0, 1.0 if is_bgf else 0.6]}

    store = edited(smoke_store, tmp_path, change)
    lines = repr(reports.Sharpness(store, "smoke", PAPER).verdicts()).splitlines()
    for measure, outcome in (("LPF", "**Reproduced**"), ("Shannon", "**Not reproduced**")):
        assert [outcome in line for line in lines if measure in line and "cells" in line] == [True, True]
    holding = reports.ExtremeLength(store, "smoke", PAPER).holding_table().loc["all"]
    assert holding[[100, 1000, 10_000]].to_numpy().tolist() == [[120, 0, 0], [120, 120, 0]]


def test_each_rival_meets_the_bgf_with_its_own_decay_and_momentum(smoke_store, tmp_path):
    def change(record):
        settings = record["settings"]
        score = {"bgf": 0.8, "bgf_ema": 0.9, "sam": 0.9, "swad": 0.5}.get(settings["optimizer"], 0.7)
        score += 0.15 * (settings["optimizer"] == "bgf" and settings["weight_decay"] > 0)
        score += 0.2 * (settings["optimizer"] == "adam" and settings["momentum"] == 0.95)
        record["summary"] |= dict.fromkeys(("final_test_accuracy", "best_test_accuracy"), round(score, 2))

    report = reports.OptimizerComparisons(edited(smoke_store, tmp_path, change), "smoke", PAPER)
    table = report.gain_table().xs("Ours, last step", level=1)
    assert table["median"].to_dict() == {
        "Adam": 10,
        "SAM": -10,
        "SWAD": 30,
        "LPF-SGD": 10,
        "ADD": 10,
        "AdamW": 25,
    }
    assert set(table["cells"]) == {21}
    solved = report.momentum_table().loc["last step", "All"]
    assert solved[solved > 0].to_dict() == {"Adam 0.95": 4, "BGF (EMA)": 4, "All": 8}
    outcomes = {row[0]: row[-1] for row in verdict_rows(report)}
    assert outcomes["BGF beats SWAD"] == outcomes["SWAD falls behind Adam"] == "**Reproduced**"
    assert outcomes["BGF beats SAM"] == outcomes["SAM falls behind Adam"] == "**Not reproduced**"


def test_the_papers_tables_give_the_figures_of_its_text(smoke_store):
    report = reports.MainBenchmark(smoke_store, "smoke", PAPER)
    _, wins, ties, _, gain, _ = report.gain_table().loc["The paper, best step", "all"]
    assert (f"{(wins + ties) / 120:.1%}", gain[:4]) == ("93.3%", "+3.3")
    fit = pd.read_csv(PAPER / "tableA10_train_accuracy.csv").query("model != 'transformer_none'")
    assert fit[["adam", "bgf"]].mean().tolist() == pytest.approx([0.979, 0.983], abs=0.001)
    decayed = pd.read_csv(PAPER / "tableA9_adamw.csv").eval("bgf - adamw")
    assert (decayed.mean(), decayed.max()) == pytest.approx((0.033, 0.468), abs=0.002)


@pytest.mark.parametrize("kind", REPORTS)
def test_every_part_of_a_report_renders_from_runs_that_learned_nothing(kind, smoke_store):
    report = kind(smoke_store, "Smoke", PAPER)
    parts = {name: getattr(report, name)() for name in dir(kind) if not name.startswith("_")}
    assert {name for name, part in parts.items() if isinstance(part, Figure)} == set(kind._FIGURES)
    for name in kind._FIGURES:
        parts[name].draw_without_rendering()
        plt.close(parts[name])
    assert "smoke scale" in repr(parts["verdicts"])


def test_what_is_missing_is_named(smoke_store, tmp_path):
    with pytest.raises(runs.StoreError, match=r"lacks 360 of 360 runs.* --scale paper --model rnn,stack_rnn"):
        reports.Sharpness(smoke_store, "paper", PAPER)
    with pytest.raises(runs.StoreError, match="cannot read the paper's table"):
        reports.Sharpness(smoke_store, "smoke", tmp_path).level_table()
    with pytest.raises(runs.StoreError, match="keeps no weights"):
        reports.Sharpness(edited(smoke_store, tmp_path, len), "smoke", PAPER).slice_plot()
