"""One optimizer against another, paired by seed, on the cells where both learned."""

from collections.abc import Sequence
from typing import Literal

import pandas as pd

from bgflab.analysis.statistics import Estimate, mean_of

BEST, LAST = "best_test_accuracy", "final_test_accuracy"


class Duel:
    """`runs` is a table of `studies.load`. Its column `side` has the two names, and `cell` tells cells apart.

    The attribute `runs` keeps the cells in which both sides are complete and learned. `gain` has its interval
    `over` cells or seeds, and in a single cell over seeds.
    """

    def __init__(
        self,
        runs: pd.DataFrame,
        first: object,
        second: object,
        *,
        side: str = "optimizer",
        cell: Sequence[str] = ("task", "model"),
        over: Literal["cells", "seeds"] = "cells",
    ) -> None:
        self.sides, self._side, self._cell = [first, second], side, list(cell)
        self.entered = runs[runs[side].isin(self.sides)]
        if self.entered.duplicated([*cell, side, "seed"]).any():
            raise ValueError(
                f"several runs share {', '.join([*cell, side])} and seed; keep one setting of each"
            )
        cells = self.entered.assign(counts=self.entered["learned"] & self.entered["complete"]).groupby(
            self._cell
        )
        self.runs = self.entered[cells["counts"].transform("all") & (cells[side].transform("nunique") == 2)]
        self.units = over if self.runs.groupby(self._cell).ngroups > 1 else "seeds"

    @property
    def evidence(self) -> pd.DataFrame:
        """For a verdict: the runs that count, or else those that show why none does."""
        return self.runs if len(self.runs) else self.entered

    def gains(self, score: str = BEST) -> "pd.Series[float]":
        """The first side's lead in points, by cell and seed. No score counts as below the blind guess."""
        runs = self.runs.assign(points=100 * self.runs[score].clip(lower=self.runs["blind"]))
        paired = runs.pivot(index=[*self._cell, "seed"], columns=self._side, values="points")
        points = paired.reindex(columns=self.sides).dropna()
        return (points.iloc[:, 0] - points.iloc[:, 1]).round(7).rename("gain")

    def gain(self, score: str = BEST) -> Estimate:
        means = self.gains(score).groupby(self._cell if self.units == "cells" else "seed").mean()
        room = 100 * (1 - self.runs.groupby(self._cell)["blind"].mean().mean())
        return mean_of(means, within=(-room, room))

    def covers(self, paper: pd.DataFrame) -> bool:
        """Whether both sides have runs in every cell of that table."""
        entered = self.entered.groupby(self._cell)[self._side].nunique()
        return bool(entered.reindex(paper.groupby(self._cell).size().index).eq(2).all())

    def published(self, paper: pd.DataFrame) -> tuple[float, float]:
        """The mean gain in a table with a row per cell and side: as it stands, and above the blind guess.

        It is over the cells that count for us, once we have run them all.
        """
        if len(self.runs) and self.covers(paper):
            paper = paper.merge(self.runs[self._cell].drop_duplicates())
        paper = paper.assign(floored=paper[BEST].clip(lower=paper["blind"]))
        sides = (
            paper[paper[self._side] == each].set_index(self._cell)[[BEST, "floored"]] for each in self.sides
        )
        whole, floored = 100 * (next(sides) - next(sides)).mean()
        return whole, floored
