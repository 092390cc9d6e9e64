"""Whether BGF ends in flatter minima, and whether that predicts anything: the paper's Table 5."""

from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bgflab import tasks
from bgflab.analysis.slices import loss_slice
from bgflab.analysis.statistics import Estimate, mean_of, rank_correlation
from bgflab.plots.dots import dots_by_row, paired_dots
from bgflab.plots.grids import slice_grid
from bgflab.plots.style import LEVELS, task_label
from bgflab.reports.base import Report
from bgflab.reports.cells import CELL, LAST, in_fitted_cells, shortest_runs, side_by_side, wins_among
from bgflab.reports.verdicts import Claim, Verdicts, counted
from bgflab.studies import main_benchmark
from bgflab.studies.cells import RECURRENT
from bgflab.studies.stored import StoredRuns

_MEASURES = {"lpf": "LPF", "fisher_rao": "Fisher-Rao", "shannon": "Shannon"}
_PREDICTORS = _MEASURES | {"loss": "Training loss"}
_SLICED_TASK = "missing_duplicate"
_DISTANCES = np.linspace(-0.3, 0.3, 25).round(3).tolist()


def _flatter(table: pd.DataFrame, measure: str, keys: list[str] = CELL) -> Estimate:
    means = side_by_side(table, measure, keys)
    return wins_among(means["adam"] - means["bgf"])


class Sharpness(Report):
    _NAME = "sharpness"
    _FIGURES = ("paired_plot", "slice_plot", "prediction_plot")

    def _load(self, scale: str) -> StoredRuns:
        return StoredRuns(main_benchmark.STUDY, scale, self._store, RECURRENT)

    @cached_property
    def _table(self) -> pd.DataFrame:
        return self._runs.table.merge(self._runs.measurement("sharpness"))

    def paired_plot(self) -> Figure:
        table, panels = self._table, {}
        about = table.groupby(CELL).agg(level=("level", "first"), fitted=("fitted", "any"))
        for measure, heading in _MEASURES.items():
            panels[heading] = side_by_side(table, measure).join(about)
        return paired_dots(
            panels, f"Sharpness at {self._scale} scale: one mark per task and model, mean over seeds"
        )

    def level_table(self, fitted_only: bool = False) -> pd.DataFrame:
        """Table 5: means over the cells of each level, the paired t-test's p, and the sign test's."""
        table = in_fitted_cells(self._table) if fitted_only else self._table
        paper, rows = self._paper("table5_sharpness").set_index(["level", "measure"]), {}
        for level, measure in paper.index:
            part = table[table["level"] == level]
            means = side_by_side(part, measure).dropna()
            flatter = _flatter(part, measure)
            rows[level, measure] = {
                **means.mean().to_dict(),
                "p": mean_of(means["adam"] - means["bgf"]).p,
                "BGF lower in": f"{np.nan_to_num(flatter.value) * flatter.units:.0f} of {flatter.units}",
                "sign p": flatter.p,
            }
        both = pd.concat({"paper": paper, "ours": pd.DataFrame.from_dict(rows, orient="index")}, axis=1)
        return both.map(lambda value: value if isinstance(value, str) else f"{float(f'{value:.3g}'):g}")

    @cached_property
    def _same_rate(self) -> pd.DataFrame:
        return self._paper_size.table.merge(self._paper_size.measurement("sharpness"))

    def same_rate_table(self) -> pd.DataFrame:
        """The RNN on Missing Duplicate at the paper's settings, where both optimizers have one rate."""
        table, rows = shortest_runs(self._same_rate), {}
        for predictor, name in _PREDICTORS.items():
            medians = (
                table.groupby("optimizer")[predictor].median().map("{:.2g}".format).add_prefix("median, ")
            )
            flatter = _flatter(table, predictor, ["seed"])
            rows[name] = {**medians.to_dict(), "BGF lower in": counted(flatter, "seeds")}
        return pd.DataFrame.from_dict(rows, orient="index")

    def full_length_table(self) -> pd.DataFrame:
        """Each of those RNNs that has the most steps."""
        table = self._same_rate.query("steps == steps.max()").set_index(["optimizer", "seed"]).sort_index()
        scores = table[list(_PREDICTORS)].rename(columns=_PREDICTORS).map("{:.2g}".format)
        return scores.assign(**{"Test accuracy": table[LAST].map("{:.0%}".format)})

    @cached_property
    def _slices(self) -> pd.DataFrame:
        chosen, parts = self._runs.table.query("task == @_SLICED_TASK"), []
        for run in chosen[~chosen["diverged"]].to_dict("records"):
            model = self._runs.model(run["run_id"])
            protocol = (run["train_length"], run["test_length"], run["seed"])
            points = loss_slice(model, tasks.get(_SLICED_TASK), _DISTANCES, *protocol)
            parts.append(points.assign(run_id=run["run_id"]))
        return self._runs.labelled(pd.concat(parts), "model", "optimizer", "blind")

    def slice_plot(self) -> Figure:
        """Computed now, from the stored weights of the runs on Missing Duplicate."""
        title = f"Missing Duplicate at {self._scale} scale, along one random direction per seed"
        return slice_grid(self._slices, title)

    def slice_table(self, distance: float = 0.1) -> pd.DataFrame:
        """The median rise in training loss at the slices' points nearest to ± this distance."""
        losses = self._slices.pivot_table("train_loss", ["model", "optimizer", "run_id"], "distance")
        nearest = min(_DISTANCES, key=lambda each: abs(each - distance))
        rise = (losses[nearest] + losses[-nearest]) / 2 - losses[0]
        return rise.groupby(["model", "optimizer"]).median().unstack()

    @cached_property
    def _correlations(self) -> pd.DataFrame:
        """In each fitted cell, how each predictor ranks its runs against their test accuracy."""
        rows = [
            (task, model, predictor, rank_correlation(cell[predictor], cell[LAST]))
            for (task, model), cell in in_fitted_cells(self._table).groupby(CELL)
            for predictor in _PREDICTORS
        ]
        return pd.DataFrame(rows, columns=[*CELL, "predictor", "x"]).astype({"x": float}).dropna()

    def _correlation(self, predictor: str) -> Estimate:
        return mean_of(self._correlations["x"][self._correlations["predictor"] == predictor])

    def prediction_plot(self) -> Figure:
        found = self._correlations
        dots = found.assign(
            row=found["predictor"].map(_PREDICTORS), note=found["task"].map(task_label), fitted=True
        )
        title = f"Do flatter runs score higher? One dot per fitted cell, at {self._scale} scale"
        label = "rank correlation with last-step test accuracy, over the runs of one cell"
        return dots_by_row({"": dots}, list(_PREDICTORS.values()), label, title, sides=("yes", "no"))

    def prediction_table(self) -> pd.DataFrame:
        """The mean of those correlations, and how far it lies from training loss's in the same cells."""
        by_cell, rows = self._correlations.pivot(index=CELL, columns="predictor", values="x"), {}
        by_cell = by_cell.reindex(columns=list(_PREDICTORS))
        for predictor, name in _PREDICTORS.items():
            within, beyond = mean_of(by_cell[predictor]), mean_of(by_cell[predictor] - by_cell["loss"])
            rows[name] = {
                "cells": within.units,
                "correlation": f"{within:+.2f}",
                "less that of training loss": "" if predictor == "loss" else f"{beyond:+.2f}",
            }
        return pd.DataFrame.from_dict(rows, orient="index")

    def verdicts(self) -> Verdicts:
        fitted, paper, claims = in_fitted_cells(self._table), self._paper("table5_sharpness"), []
        for measure, name in _MEASURES.items():
            theirs, flatter = paper[paper["measure"] == measure], _flatter(fitted, measure)
            lower, significant = (theirs["bgf"] < theirs["adam"]).sum(), (theirs["p"] < 0.05).sum()
            published = f"At {lower} of {len(LEVELS)} levels, {significant} with p < 0.05 (Table 5)"
            claims.append(
                Claim(f"BGF lowers {name}", published, counted(flatter, "fitted cells"), flatter, null=0.5)
            )
        seeds = _flatter(shortest_runs(self._same_rate), "lpf", ["seed"])
        text = "BGF lowers LPF for the RNN on Missing Duplicate, at the paper's settings"
        claims.append(Claim(text, "Not given apart", counted(seeds, "seeds"), seeds, null=0.5))
        for measure, name in _MEASURES.items():
            within = self._correlation(measure)
            negated = within._replace(value=-within.value, low=-within.high, high=-within.low)
            ours = f"Correlation {within:+.2f} over {within.units} cells"
            claims.append(Claim(f"Lower {name} goes with higher test accuracy", "Assumed", ours, negated))
        return Verdicts(self._scale, claims)
