"""Where a run's training phase ends, and how much it generalises only after that."""

import pandas as pd

FIT = 0.95
"""The training accuracy at which the paper's code starts the generalisation phase."""
_SMOOTHED_OVER_STEPS = 500


def smoothed(curve: "pd.Series[float]") -> "pd.Series[float]":
    """A centred moving average of a curve that is indexed by step."""
    count = max(1, round(_SMOOTHED_OVER_STEPS / curve.index[0]))
    return curve.rolling(count, center=True, min_periods=1).mean()


def find_phases(history: pd.DataFrame) -> pd.DataFrame:
    """A row for each run that fits its training data, which it does at the step `fitted_at`.

    `late_gain` is the best test accuracy after that less the best before. Half of it is made by the step
    `half_gained_at`, which a slow creep reaches sooner than a late jump.
    """
    rows = []
    for run_id, curves in history.set_index("step").groupby("run_id"):
        if (fitted := curves.index[curves["train_accuracy"] >= FIT]).empty:
            continue
        test = smoothed(curves["test_accuracy"])
        before, after = test.loc[: fitted[0]].max(), test.loc[fitted[0] :]
        gain = max(0, after.max() - before)
        rows.append((run_id, fitted[0], gain, (after >= before + gain / 2).idxmax() if gain else fitted[0]))
    table = pd.DataFrame(rows, columns=["run_id", "fitted_at", "late_gain", "half_gained_at"])
    return table.set_index("run_id").astype(float)
