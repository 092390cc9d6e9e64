"""Training with a planted shortcut: the paper's Figure 2 and Tables A3 to A7."""

from functools import cached_property
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from bgflab._checks import unknown
from bgflab.analysis.statistics import mean_of
from bgflab.plots.rates import accuracy_by_rate, means_by_rate, steps_by_rate
from bgflab.plots.style import METHODS, cell_label
from bgflab.reports.base import Report
from bgflab.reports.cells import BEST, CELL, LAST, View, gains, in_paper_order, three_views
from bgflab.reports.spurious_claims import RATE, claims_on
from bgflab.reports.verdicts import Verdicts
from bgflab.studies.spurious_correlations import OPTIMIZERS, RATES, STUDY
from bgflab.studies.stored import StoredRuns

_CONFOUNDS = {"label_cue": "label cue", "length": "length confound"}
_NAMES = {name: METHODS[name][0] for name in OPTIMIZERS}


def _against_rate(values: "pd.Series[Any]") -> pd.DataFrame:
    """With the index's level of P as columns, and the optimizers by name and in order."""
    table = (
        values.unstack(RATE, sort=False).reindex(columns=RATES).rename(index=_NAMES, columns="{:g}".format)
    )
    return table.rename_axis(index=[""] * table.index.nlevels, columns="P")


class SpuriousCorrelations(Report):
    _NAME = "spurious_correlations"
    _FIGURES = ("mean_plot", "cue_plot", "length_plot", "speed_plot")

    def _load(self, scale: str) -> StoredRuns:
        return StoredRuns(STUDY, scale, self._store)

    @cached_property
    def _table(self) -> pd.DataFrame:
        # The clean runs are the length confound at P = 0.
        table = self._runs.table.fillna({"confound": "length"})
        # A shortcut alone fits the training data, so only the runs without one show a cell to be learnable.
        fits_without = table["fitted"] & (table[RATE] == 0)
        table = table.assign(
            learnable=fits_without.groupby([table[key] for key in ("confound", *CELL)]).transform("any"),
            taken=table["steps_to_90"].fillna(table["steps"]),
            panel=list(map(cell_label, table["task"], table["model"])),
            turn=table["optimizer"].map(OPTIMIZERS.index),
        )
        return in_paper_order(table.sort_values(["turn", RATE]), ["model", "task"])

    def _with(self, confound: str) -> pd.DataFrame:
        if confound not in _CONFOUNDS:
            raise unknown("confound", confound, list(_CONFOUNDS))
        return self._table[self._table["confound"] == confound]

    def _learnable(self, confound: str) -> pd.DataFrame:
        return self._with(confound).query("learnable")

    def _published(self, confound: str) -> pd.DataFrame:
        rows = self._paper("tableA7_confounds").query("confound == @confound")
        return rows.melt([RATE], list(OPTIMIZERS), "optimizer", BEST)

    def _views(self, confound: str) -> list[tuple[str, View]]:
        return list(three_views(self._published(confound), self._learnable(confound)).items())

    def mean_plot(self) -> Figure:
        """Table A7 as a picture."""
        rows = {
            label: {name: table.assign(accuracy=table[column]) for name, (table, column) in self._views(each)}
            for each, label in _CONFOUNDS.items()
        }
        title = f"Means over cells and seeds. Ours are at {self._scale} scale, in the cells fitted at P = 0."
        return means_by_rate(rows, RATES, title)

    def mean_table(self, confound: str = "label_cue") -> pd.DataFrame:
        """Table A7, in percent."""
        means = {
            name: table.groupby(["optimizer", RATE], sort=False)[column].mean()
            for name, (table, column) in self._views(confound)
        }
        return _against_rate(100 * pd.concat(means)).round(1)

    def _accuracy_plot(self, confound: str) -> Figure:
        table = self._with(confound)
        title = (
            f"Last-step test accuracy with a {_CONFOUNDS[confound]}, at {self._scale} scale: seeds and means"
        )
        return accuracy_by_rate(table.assign(accuracy=table[LAST]), RATES, title)

    def cue_plot(self) -> Figure:
        return self._accuracy_plot("label_cue")

    def length_plot(self) -> Figure:
        return self._accuracy_plot("length")

    def cell_table(self, confound: str = "label_cue") -> pd.DataFrame:
        """Tables A3 to A6: each cell's mean best accuracy in percent, and its mean steps to 90%."""
        groups = self._with(confound).groupby(["panel", "optimizer", RATE], sort=False)
        steps = _against_rate(groups["taken"].mean().where(groups["steps_to_90"].count() > 0))
        sides = {
            "best accuracy": _against_rate(100 * groups[BEST].mean()).round(1),
            "steps to 90%": steps.map("{:,.0f}".format).replace("nan", "never"),
        }
        return pd.concat(sides, axis=1)

    def solved_table(self) -> pd.DataFrame:
        """How many runs of the fitted cells score 90% at the last step."""
        table = (
            self._table.query("learnable").replace({"confound": _CONFOUNDS}).sort_values(["confound", "turn"])
        )
        groups = table.groupby(["confound", "optimizer", RATE], sort=False)["solved"]
        return _against_rate(groups.sum().astype(str) + " of " + groups.size().astype(str))

    def speed_plot(self) -> Figure:
        """Tables A4 and A6 as a picture."""
        table = self._table.sort_values("confound", kind="stable")
        table = table.assign(panel=table["panel"] + ", " + table["confound"].str.removeprefix("label_"))
        arrives = table["steps_to_90"].where(table[RATE] > 0).groupby(table["panel"]).transform("count") > 0
        title = (
            f"Steps to 90% test accuracy at {self._scale} scale, where any run gets there despite a shortcut"
        )
        return steps_by_rate(table[arrives], RATES, title)

    def gain_table(self, confound: str = "label_cue") -> pd.DataFrame:
        """BGF's gain over Adam in points, with intervals over our fitted cells."""
        columns = {}
        for name, (table, column) in self._views(confound):
            keys = CELL if "task" in table else [RATE]
            found = (mean_of(100 * gains(table[table[RATE] == rate], column, keys)) for rate in RATES)
            columns[name] = [f"{each:+.1f}".removesuffix(" (no interval)") for each in found]
        return pd.DataFrame(columns, index=pd.Index([f"{rate:g}" for rate in RATES], name="P"))

    def verdicts(self) -> Verdicts:
        claims = [
            claim
            for confound, label in _CONFOUNDS.items()
            for claim in claims_on(label, self._learnable(confound), self._published(confound))
        ]
        return Verdicts(self._scale, claims)
