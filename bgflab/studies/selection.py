"""Ranking trials by their finished runs. A trial is all the settings of a run but its seeds."""

from collections.abc import Mapping, Sequence

import pandas as pd

from bgflab.training.spec import RunSpec

SOLVED = 0.9


def with_settings(records: pd.DataFrame, specs: Mapping[str, RunSpec]) -> pd.DataFrame:
    """With the `settings` of each run's trial, and `trial`, a text that stands for them."""
    found = [specs[key].settings for key in records["run_id"]]
    settings = [{name: each[name] for name in each if name not in ("seed", "length_seed")} for each in found]
    return records.assign(settings=pd.Series(settings, dtype=object), trial=list(map(str, settings)))


def ranked(runs: pd.DataFrame, within: Sequence[str]) -> pd.DataFrame:
    """A row per trial, with its `rank` from 1 among those that agree in `within`.

    The mean test accuracy at the last step decides, and then how soon it reached 90%. A run that diverged
    counts as 0.
    """
    accuracy = runs["final_test_accuracy"].where(~runs["diverged"]).fillna(0)
    scored = runs.assign(
        accuracy=accuracy, solved=accuracy >= SOLVED, wait=runs["steps_to_90"].fillna(runs["steps"])
    )
    trials = scored.groupby("trial", as_index=False).agg(
        **{name: (name, "first") for name in (*within, "settings")},
        **{name: (name, "mean") for name in ("accuracy", "solved", "wait")},
    )
    trials = trials.round({"accuracy": 9}).sort_values(["accuracy", "wait"], ascending=[False, True])
    return trials.assign(rank=trials.groupby(list(within)).cumcount() + 1)


def winners(runs: pd.DataFrame, within: Sequence[str], count: int = 1) -> pd.DataFrame:
    """The best rows of `ranked`, in the order of `within`."""
    trials = ranked(runs, within)
    return trials[trials["rank"] <= count].sort_values([*within, "rank"], ignore_index=True)
