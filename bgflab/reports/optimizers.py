"""BGF against other optimizers and against more momentum: the paper's Tables 2, 3, A8, A9 and A11."""

from functools import cached_property

import pandas as pd
from matplotlib.figure import Figure

from bgflab.plots.dots import dots_by_row, seed_strips
from bgflab.plots.maps import optimizer_maps
from bgflab.plots.style import METHODS, MODELS, cell_label, task_label
from bgflab.reports.base import Report
from bgflab.reports.cells import (
    BEST,
    CELL,
    LAST,
    TRAIN,
    View,
    cell_means,
    gain_summary,
    in_fitted_cells,
    in_paper_order,
    three_views,
)
from bgflab.reports.optimizer_claims import RIVALS, duel, leads, momentum_claims, rival_claims
from bgflab.reports.verdicts import Verdicts
from bgflab.studies import optimizer_comparisons
from bgflab.studies.stored import StoredRuns
from bgflab.tasks.levels import pass_mark, train_blind

_OPTIMIZERS = ["adam", "bgf", "add", "sam", "swad", "lpf_sgd", "adamw", "bgf_decay"]
_USUAL_MOMENTUM = 0.9


def _label(optimizer: str) -> str:
    return METHODS[optimizer][0]


def _by_momentum(table: pd.DataFrame) -> pd.DataFrame:
    """With Table 3's names for its columns, and in their order."""
    ordered = in_paper_order(table.sort_values(["optimizer", "momentum"]), ["model"])
    names = [
        _label(optimizer) if optimizer == "bgf_ema" else f"{_label(optimizer)} {momentum}"
        for optimizer, momentum in zip(ordered["optimizer"], ordered["momentum"], strict=True)
    ]
    return ordered.assign(variant=names, panel=ordered["model"].map(MODELS))


class OptimizerComparisons(Report):
    _NAME = "optimizer_comparisons"
    _FIGURES = ("fit_map", "accuracy_map", "gain_plot", "seed_plot", "momentum_plot")

    def _load(self, scale: str) -> StoredRuns:
        return StoredRuns(optimizer_comparisons.STUDY, scale, self._store)

    @cached_property
    def _table(self) -> pd.DataFrame:
        """All but Table 3's own runs."""
        table = self._runs.table
        is_usual = (table["momentum"] == _USUAL_MOMENTUM) & (table["steps"] == table["steps"].min())
        table = table[is_usual & (table["optimizer"] != "bgf_ema")]
        is_decayed = (table["optimizer"] == "bgf") & (table["weight_decay"] > 0)
        return table.assign(optimizer=table["optimizer"].mask(is_decayed, "bgf_decay"))

    @cached_property
    def _published(self) -> pd.DataFrame:
        """The paper's values for those of its cells that we ran, as if each were one seed."""

        def melted(table: pd.DataFrame, column: str) -> pd.DataFrame:
            return table.melt(CELL, [name for name in _OPTIMIZERS if name in table], "optimizer", column)

        main = melted(self._paper("table1_best_test_accuracy"), BEST)
        main = main.merge(melted(self._paper("tableA10_train_accuracy"), TRAIN), how="left")
        others = self._paper("table2_other_optimizers").rename(columns={"train_accuracy": TRAIN})
        decayed = melted(self._paper("tableA9_adamw").rename(columns={"bgf": "bgf_decay"}), BEST)
        ours = self._table[[*CELL, "optimizer"]].drop_duplicates()
        table = pd.concat([main, others, decayed]).merge(ours)
        return table.assign(
            fitted=table[TRAIN].fillna(1) >= pass_mark(table["task"].apply(train_blind, train_length=40))
        )

    @property
    def _views(self) -> dict[str, View]:
        return three_views(self._published, self._table)

    def _with_every_optimizer(self, table: pd.DataFrame) -> pd.DataFrame:
        """At paper scale, ADD has many cells that the other rivals lack."""
        return table.merge(self._table.query("optimizer == 'sam'")[CELL].drop_duplicates())

    def _maps(self, views: dict[str, View], title: str) -> Figure:
        panels = {heading: self._with_every_optimizer(cell_means(*view)) for heading, view in views.items()}
        return optimizer_maps(
            panels, _OPTIMIZERS, f"{title}, mean over seeds. Ours are at {self._scale} scale."
        )

    def fit_map(self) -> Figure:
        """The left halves of Tables 2 and A11."""
        views = {"The paper": (self._published, TRAIN), "Ours, last step": (self._table, TRAIN)}
        return self._maps(views, "Accuracy on the training lengths in %")

    def accuracy_map(self) -> Figure:
        """The right halves of Tables 2 and A11, and Tables A8 and A9."""
        return self._maps(self._views, f"Accuracy at length {self._table['test_length'].max()} in %")

    def summary_table(self) -> pd.DataFrame:
        """Per optimizer, over the cells that all of them ran: mean accuracies, and counts of runs."""
        ours, paper = (
            self._with_every_optimizer(each).groupby("optimizer") for each in (self._table, self._published)
        )
        columns = {
            "training, the paper": paper[TRAIN].mean(),
            "training": ours[TRAIN].mean(),
            "test, best step": ours[BEST].mean(),
            "test, last step": ours[LAST].mean(),
            "runs": ours.size(),
            "fitted": ours["fitted"].sum(),
            "solved": ours["solved"].sum(),
        }
        return pd.DataFrame(columns).loc[_OPTIMIZERS].rename(index=_label).round(3)

    def gain_plot(self) -> Figure:
        panels = {}
        for heading, (table, column) in self._views.items():
            rows = []
            for rival in RIVALS:
                fitted = duel(table, rival).groupby(CELL)["fitted"].any().rename("fitted")
                cells = leads(table, column, rival).to_frame("x").join(fitted).reset_index()
                rows.append(cells.assign(row=_label(rival), note=cells["task"].map(task_label)))
            panels[heading] = pd.concat(rows)
        title = f"BGF's gain over each optimizer, one dot per cell. Ours are at {self._scale} scale."
        names, sides = [_label(each) for each in RIVALS], ("the other ahead", "BGF ahead")
        return dots_by_row(panels, names, "gain in points", title, sides=sides)

    def gain_table(self, fitted_only: bool = False) -> pd.DataFrame:
        """BGF less each other optimizer, cell by cell. Against AdamW, BGF has the same weight decay."""
        rows = {}
        for rival in RIVALS:
            for heading, (table, column) in self._views.items():
                both = in_fitted_cells(duel(table, rival)) if fitted_only else table
                rows[_label(rival), heading] = gain_summary(leads(both, column, rival))
        return pd.DataFrame.from_dict(rows, orient="index")

    def seed_plot(self) -> Figure:
        """Every run of the cells where any run fitted its training lengths."""

        def labelled(table: pd.DataFrame, column: str) -> pd.DataFrame:
            table = table.sort_values("optimizer", key=lambda names: names.map(_OPTIMIZERS.index))
            table = in_paper_order(table, ["model", "task"])
            panels = list(map(cell_label, table["task"], table["model"]))
            return table.assign(accuracy=table[column], variant=table["optimizer"].map(_label), panel=panels)

        table = self._with_every_optimizer(self._table)
        shown = in_fitted_cells(table) if table["fitted"].any() else table
        title = f"Accuracy at length {table['test_length'].max()} at {self._scale} scale, seed by seed"
        return seed_strips(labelled(shown, LAST), labelled(self._published, BEST), 4, title)

    @cached_property
    def _momenta(self) -> pd.DataFrame:
        """Table 3's runs. At paper scale, all but the EMA's are longer than the study's others."""
        table = self._runs.table.query("task == 'missing_duplicate' and weight_decay == 0")
        is_varied = table["optimizer"].isin(["adam", "bgf"]) & (table["steps"] == table["steps"].max())
        return _by_momentum(table[is_varied | (table["optimizer"] == "bgf_ema")])

    @cached_property
    def _published_momenta(self) -> pd.DataFrame:
        return _by_momentum(self._paper("table3_momentum_and_ema"))

    def momentum_plot(self) -> Figure:
        """Table 3."""
        ours, paper = self._momenta, self._published_momenta
        title = f"Missing Duplicate at {self._scale} scale, by momentum: accuracy at the test length"
        return seed_strips(ours.assign(accuracy=ours[LAST]), paper.assign(accuracy=paper[BEST]), 4, title)

    def momentum_table(self) -> pd.DataFrame:
        """How many seeds are at 90% on the test length of Missing Duplicate."""
        table = self._momenta
        flags = {"best step": table[BEST] >= pass_mark(table["blind"]), "last step": table["solved"]}
        counts = {
            rule: table.assign(count=each).pivot_table(
                "count", "panel", "variant", "sum", sort=False, margins=True
            )
            for rule, each in flags.items()
        }
        return pd.concat(counts, names=["at the", "model"]).rename_axis(columns="momentum")

    def verdicts(self) -> Verdicts:
        claims = [
            *rival_claims(self._table, self._published),
            *momentum_claims(self._momenta, self._published_momenta),
        ]
        return Verdicts(self._scale, claims)
