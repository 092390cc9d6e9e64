"""What every report has: stored runs, the paper's tables, and figures by name."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import pandas as pd

from bgflab.analysis.statistics import Estimate, share_of
from bgflab.runs.files import reporting
from bgflab.runs.tables import StorePath
from bgflab.studies import paper_size_rnn
from bgflab.studies.stored import StoredRuns

CELL = ["task", "model"]
LAST, BEST, TRAIN = "final_test_accuracy", "best_test_accuracy", "final_train_accuracy"


class Report:
    """`store` holds our runs, and `paper` is the directory of the paper's tables."""

    _NAME: ClassVar[str]
    _FIGURES: ClassVar[Sequence[str]]
    """Its methods that `bgflab figures` draws."""

    def __init__(self, store: StorePath, scale: str, paper: StorePath) -> None:
        self._store, self._paper_directory = store, Path(paper).expanduser()
        self._runs = self._load(scale)
        self._scale = self._runs.scale

    def _load(self, scale: str) -> StoredRuns:
        raise NotImplementedError

    @cached_property
    def _paper_size(self) -> StoredRuns:
        return StoredRuns(paper_size_rnn.STUDY, self._scale, self._store, shortest_only=True)

    def _paper(self, table: str) -> pd.DataFrame:
        path = self._paper_directory / f"{table}.csv"
        with reporting("read the paper's table", path):
            return pd.read_csv(path)

    def __repr__(self) -> str:
        return repr(self._runs)


def side_by_side(table: pd.DataFrame, column: str, keys: Sequence[str] = CELL) -> pd.DataFrame:
    """A row per cell, with Adam's and BGF's means over seeds. Both columns exist even without rows."""
    means = table.groupby([*keys, "optimizer"])[column].mean().unstack()
    return means.reindex(columns=["adam", "bgf"]).astype(float)


def gains(table: pd.DataFrame, column: str) -> "pd.Series[float]":
    """BGF's mean less Adam's in each cell. Rounded, so that equal means are exact ties."""
    means = side_by_side(table, column)
    return (means["bgf"] - means["adam"]).round(9)


def wins_among(differences: "pd.Series[float]") -> Estimate:
    """The share of positive ones among the untied: a sign test, which no single cell can sway."""
    return share_of(differences[differences.abs() > 0] > 0)


def in_fitted_cells(table: pd.DataFrame) -> pd.DataFrame:
    """All runs of the cells where any run fitted its training lengths."""
    return table[table.groupby(CELL)["fitted"].transform("any")]
