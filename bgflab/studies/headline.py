"""Summaries of the quickstart study, live or stored."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bgflab import plots, runs
from bgflab.analysis.statistics import share_of
from bgflab.runs.tables import load_runs
from bgflab.studies.quickstart import STUDY
from bgflab.studies.stored import StoredRuns
from bgflab.tasks.levels import blind, pass_mark
from bgflab.training import Run


def success_counts(results: pd.DataFrame) -> pd.DataFrame:
    """Per optimizer, how many seeds are at 90% on the test length: at the last step, and at any.

    `low` and `high` bound the last step's success rate with 95% confidence (Clopper and Pearson).
    """
    mark = pass_mark(np.array(list(map(blind, results["task"], results["test_length"]))))
    marked = results.assign(
        last=results["final_test_accuracy"] >= mark, best=results["best_test_accuracy"] >= mark
    )
    counts = marked.groupby("optimizer").agg(
        seeds=("seed", "size"), solved_at_last_step=("last", "sum"), solved_at_best_step=("best", "sum")
    )
    shares = [share_of(flags) for _, flags in marked.groupby("optimizer")["last"]]
    counts[["low", "high"]] = [(share.low, share.high) for share in shares]
    return counts


def as_tables(live: Sequence[Run]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Results and curves, in the form that stored runs have."""
    results = pd.DataFrame([run.settings | run.summary for run in live])
    curves = [
        run.history.assign(optimizer=run.settings["optimizer"], seed=run.settings["seed"]) for run in live
    ]
    return results, pd.concat(curves)


def stored(store: str | Path, scale: str) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Results, curves and accuracy by length of the study's runs at this scale."""
    run_ids = StoredRuns(STUDY, scale, store).run_ids
    results = load_runs(store, run_ids)
    labels = results[["run_id", "optimizer", "seed"]]
    by_length = runs.load_measurement(store, "accuracy_by_length", run_ids)
    return results, labels.merge(runs.load_history(store, run_ids)), labels.merge(by_length)


def figure(results: pd.DataFrame, curves: pd.DataFrame, scale: str) -> Figure:
    first = results.iloc[0]
    title = (
        f"RNN on Missing Duplicate at {scale} scale (hidden {first['hidden_size']}, "
        f"batch {first['batch_size']}): {results['seed'].nunique()} seeds per optimizer, one line each"
    )
    return plots.learning_curves(
        curves,
        task=first["task"],
        title=title,
        train_length=first["train_length"],
        test_length=first["test_length"],
    )
