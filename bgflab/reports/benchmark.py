"""Adam against BGF on 15 tasks and 8 models: the paper's Tables 1, 4 and A10, and Figure 5."""

from functools import cached_property

import pandas as pd
from matplotlib.figure import Figure

from bgflab import tasks
from bgflab.analysis.statistics import mean_of
from bgflab.plots.curves import length_headings, train_and_test_curves
from bgflab.plots.dots import dots_by_row, seeds_by_task
from bgflab.plots.maps import accuracy_maps
from bgflab.plots.style import MODELS, task_label
from bgflab.reports.base import Report
from bgflab.reports.benchmark_claims import accuracy_claims, rnn_claims, speed_claims
from bgflab.reports.cells import (
    BEST,
    CELL,
    LAST,
    TRAIN,
    View,
    cell_means,
    gain_summary,
    gains,
    in_fitted_cells,
    overall_gain,
    side_by_side,
    three_views,
)
from bgflab.reports.speed import head_starts, spreads
from bgflab.reports.verdicts import Verdicts
from bgflab.studies import headline, main_benchmark
from bgflab.studies.cells import TRANSFORMERS
from bgflab.studies.stored import StoredRuns
from bgflab.tasks.levels import pass_mark, train_blind


def _family(model: str) -> str:
    return "transformers" if model in TRANSFORMERS else model


class MainBenchmark(Report):
    _NAME = "main_benchmark"
    _FIGURES = ("fit_map", "accuracy_map", "gain_plot", "seed_plot", "speed_plot", "paper_size_plot")

    def _load(self, scale: str) -> StoredRuns:
        return StoredRuns(main_benchmark.STUDY, scale, self._store)

    @cached_property
    def _published(self) -> pd.DataFrame:
        """The paper's cells in the form of our runs, as if each were one seed."""
        test, train = (
            self._paper(name).melt(CELL, ["adam", "bgf"], "optimizer", column)
            for name, column in (("table1_best_test_accuracy", BEST), ("tableA10_train_accuracy", TRAIN))
        )
        table = test.merge(train)
        return table.assign(
            fitted=table[TRAIN] >= pass_mark(table["task"].apply(train_blind, train_length=40))
        )

    @property
    def _views(self) -> dict[str, View]:
        return three_views(self._published, self._runs.table)

    def _maps(self, views: dict[str, View], title: str) -> Figure:
        panels = {heading: cell_means(*view) for heading, view in views.items()}
        return accuracy_maps(panels, f"{title}, mean over seeds. Ours are at {self._scale} scale.")

    def fit_map(self) -> Figure:
        """Table A10."""
        views = {"The paper": (self._published, TRAIN), "Ours, last step": (self._runs.table, TRAIN)}
        return self._maps(views, "Accuracy on the training lengths in %")

    def fit_table(self) -> pd.DataFrame:
        """Per model, the tasks that any run fitted, and the mean accuracy on the training lengths."""
        parts = {}
        for source, table in (("paper", self._published), ("ours", self._runs.table)):
            fitted = table.groupby(CELL)["fitted"].any().groupby("model").sum().rename("tasks fitted")
            parts[source] = pd.concat([fitted, side_by_side(table, TRAIN, ["model"]).round(2)], axis=1)
        return pd.concat(parts, axis=1).loc[list(MODELS)]

    def accuracy_map(self) -> Figure:
        """Table 1."""
        return self._maps(self._views, f"Accuracy at length {self._runs.table['test_length'][0]} in %")

    def gain_table(self) -> pd.DataFrame:
        """BGF less Adam, cell by cell."""
        rows = {}
        for heading, (table, column) in self._views.items():
            for cells, part in (("all", table), ("fitted", in_fitted_cells(table))):
                rows[heading, cells] = gain_summary(100 * gains(part, column))
        return pd.DataFrame.from_dict(rows, orient="index")

    def overall_table(self) -> pd.DataFrame:
        """BGF's gain over Adam in points, by several measures, with intervals over cells."""
        views = self._views | {"Ours, last step, fitted cells": (in_fitted_cells(self._runs.table), LAST)}
        return pd.DataFrame({heading: overall_gain(*view) for heading, view in views.items() if len(view[0])})

    def gain_plot(self) -> Figure:
        panels = {}
        for heading, (table, column) in self._views.items():
            cells = pd.DataFrame(
                {"x": 100 * gains(table, column), "fitted": table.groupby(CELL)["fitted"].any()}
            )
            cells = cells.reset_index()
            panels[heading] = cells.assign(row=cells["model"].map(MODELS), note=cells["task"].map(task_label))
        title = f"BGF's gain over Adam at the test length, one dot per task. Ours are at {self._scale} scale."
        return dots_by_row(panels, list(MODELS.values()), "gain in points", title, note_beyond=15)

    def seed_plot(self) -> Figure:
        table = self._runs.table
        title = f"Every run at {self._scale} scale: accuracy at length {table['test_length'][0]}, last step"
        return seeds_by_task(table.assign(accuracy=table[LAST]), title)

    def solved_table(self) -> pd.DataFrame:
        """Per model, how many runs are at 90% on the test length."""
        table = self._runs.table
        flags = {"last step": table["solved"], "best step": table[BEST] >= pass_mark(table["blind"])}
        counts = {
            rule: each.groupby([table["model"], table["optimizer"]]).sum().unstack()
            for rule, each in flags.items()
        }
        result = pd.concat(counts, axis=1).loc[list(MODELS)]
        result["runs", "each"] = table[table["optimizer"] == "adam"].groupby("model").size()
        return result

    def speed_plot(self) -> Figure:
        """Figure 5."""
        panels = {}
        for percent in (90, 95):
            cells = head_starts(self._runs.table, f"steps_to_{percent}").rename("x").reset_index()
            labelled = cells.assign(row=cells["task"], note=cells["model"].map(MODELS), fitted=True)
            panels[f"Steps to {percent}% at the test length"] = labelled
        rows = [name for name in tasks.names() if any(name in set(each["row"]) for each in panels.values())]
        title = f"Which optimizer gets there first at {self._scale} scale, one dot per model"
        return dots_by_row(panels, rows, "0.5 − T(BGF) / (T(Adam) + T(BGF))", title, note_beyond=0.2)

    def speed_table(self) -> pd.DataFrame:
        """Figure 5's measure per Chomsky level, with its interval over cells."""
        rows = {}
        for percent in (90, 95):
            table = self._runs.table
            for level in ("R", "CF", "CS", "all"):
                part = table if level == "all" else table[table["level"] == level]
                estimate = mean_of(head_starts(part, f"steps_to_{percent}"))
                rows[f"to {percent}%", level] = {
                    "cells": estimate.units,
                    "BGF's head start": f"{estimate:+.2f}",
                }
        return pd.DataFrame.from_dict(rows, orient="index")

    def spread_table(self) -> pd.DataFrame:
        """Table 4: the standard deviation of the steps to 90%, averaged over tasks."""
        paper = self._paper("table4_spread_of_steps").set_index("model")
        found = spreads(self._runs.table, "steps_to_90").dropna()
        families, rows = found.index.get_level_values("model").map(_family), {}
        for family in paper.index:
            cells = found[families == family]
            test = mean_of(cells["adam"] - cells["bgf"])
            rows[family] = {"cells": len(cells), **cells.mean().round().to_dict(), "p": round(test.p, 3)}
        return pd.concat({"paper": paper, "ours": pd.DataFrame.from_dict(rows, orient="index")}, axis=1)

    def paper_size_plot(self) -> Figure:
        """The RNN on Missing Duplicate, at the paper's settings. Each length of training has a row."""
        first = self._paper_size.table.iloc[0]
        title = (
            f"RNN on Missing Duplicate with hidden {first['hidden_size']}, batch {first['batch_size']} "
            f"and rate {first['lr']} for both, one line per seed"
        )
        curves = self._paper_size.labelled(self._paper_size.history, "optimizer", "steps")
        headings = length_headings(first["train_length"], first["test_length"])
        return train_and_test_curves(
            [part for _, part in curves.groupby("steps")],
            (first["train_blind"], first["blind"]),
            title,
            headings,
        )

    def paper_size_table(self) -> pd.DataFrame:
        """Seeds at 90% on Missing Duplicate with the RNN: at the paper's settings, and in the benchmark."""
        cell = self._runs.table.query("task == 'missing_duplicate' and model == 'rnn'")
        counts = {}
        for table in (self._paper_size.table, cell):
            for (width, steps, rate), part in table.groupby(["hidden_size", "steps", "lr"]):
                counts[width, steps, rate] = headline.success_counts(part)
        return pd.concat(counts, names=["hidden", "steps", "rate"]).round(2)

    def verdicts(self) -> Verdicts:
        claims = [
            *accuracy_claims(self._runs.table, self._published),
            *speed_claims(self._runs.table, self._paper("table4_spread_of_steps")),
        ]
        for _, part in self._paper_size.table.groupby("steps"):
            claims += rnn_claims(part, self._published)
        return Verdicts(self._scale, claims)
