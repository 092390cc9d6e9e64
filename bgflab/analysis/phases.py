"""Where a run's training phase ends, and how much it generalises only after that."""

from typing import NamedTuple

import pandas as pd

FIT = 0.95
"""The training accuracy at which the paper's code starts the generalisation phase."""
SPLIT_GAIN = 0.1
"""The least late gain that counts as a split."""
_SMOOTHED_OVER_STEPS = 500


class Phases(NamedTuple):
    fitted_at: int
    """The end of the training phase."""
    half_gained_at: int
    """The step by which half of `late_gain` is made. A slow creep gets there sooner than a late jump."""
    late_gain: float
    """The best test accuracy after `fitted_at`, less the best before."""

    @property
    def is_split(self) -> bool:
        return self.late_gain >= SPLIT_GAIN

    @property
    def clarity(self) -> float:
        """A split is clear if the gain is large and comes late."""
        return self.late_gain * (self.half_gained_at - self.fitted_at)


def smoothed(curve: "pd.Series[float]") -> "pd.Series[float]":
    """A centred moving average of a curve that is indexed by step."""
    count = max(1, round(_SMOOTHED_OVER_STEPS / curve.index[0]))
    return curve.rolling(count, center=True, min_periods=1).mean()


def find_phases(history: pd.DataFrame) -> Phases | None:
    """None for a run that never fits its training data."""
    curves = history.set_index("step")
    fitted = curves.index[curves["train_accuracy"] >= FIT]
    if fitted.empty:
        return None
    test = smoothed(curves["test_accuracy"])
    before, after = test.loc[: fitted[0]].max(), test.loc[fitted[0] :]
    gain = after.max() - before
    if gain <= 0:
        return Phases(int(fitted[0]), int(fitted[0]), 0.0)
    return Phases(int(fitted[0]), int(after.index[after >= before + gain / 2][0]), float(gain))
