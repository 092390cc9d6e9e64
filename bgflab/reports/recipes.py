"""The best model and optimizer found for each task, and what larger memories and random positions add."""

from functools import cached_property
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from bgflab.analysis.statistics import mean_of
from bgflab.plots.dots import dots_by_row
from bgflab.plots.style import METHODS, MODELS, task_label
from bgflab.reports.base import Report
from bgflab.reports.cells import CELL, LAST, TRAIN, in_paper_order
from bgflab.reports.verdicts import Claim, Verdicts, observed
from bgflab.studies.best_recipes import ADDED, STUDY
from bgflab.studies.cells import FIRST_FRESH_SEED, TRANSFORMERS
from bgflab.studies.selection import winners
from bgflab.studies.stored import StoredRuns
from bgflab.tasks.levels import pass_mark


def _is_added(settings: dict[str, Any]) -> bool:
    return settings["model"] in ADDED and ADDED[settings["model"]].items() <= settings.items()


def _model_name(settings: dict[str, Any]) -> str:
    addition = "random positions" if settings["model"] in TRANSFORMERS else "large"
    return MODELS[settings["model"]] + f", {addition}" * _is_added(settings)


class BestRecipes(Report):
    _NAME = "best_recipes"
    _FIGURES = ("addition_plot",)

    def _load(self, scale: str) -> StoredRuns:
        return StoredRuns(STUDY, scale, self._store)

    @property
    def _searched(self) -> pd.DataFrame:
        return self._runs.trials.query(f"seed < {FIRST_FRESH_SEED}")

    @cached_property
    def _additions(self) -> pd.DataFrame:
        """Each addition's gain `x` over the plain model, at the same seeds and steps."""
        table, keys = self._searched, [*CELL, "optimizer", "seed", "steps"]
        table = table[table["steps"] == table.groupby("model")["steps"].transform("min")]
        is_added = table["settings"].map(_is_added)
        pairs = table[is_added].merge(table[~is_added], on=keys, suffixes=("", " plain"))
        pairs = pairs.assign(
            x=100 * (pairs[LAST] - pairs[f"{LAST} plain"]), row=pairs["settings"].map(_model_name)
        )
        cells = pairs.groupby([*CELL, "optimizer", "row"], as_index=False).agg({"x": "mean", "fitted": "any"})
        return in_paper_order(cells)

    def addition_plot(self) -> Figure:
        table = self._additions.assign(note=self._additions["task"].map(task_label))
        panels = {METHODS[str(name)][0]: part for name, part in table.groupby("optimizer")}
        title = f"What each addition gains at the test length at {self._scale} scale, one dot per task"
        rows = list(table["row"].unique())
        return dots_by_row(panels, rows, "gain in points", title, 10, ("plain ahead", "addition ahead"))

    @cached_property
    def _best(self) -> pd.DataFrame:
        fresh = self._runs.trials.query(f"seed >= {FIRST_FRESH_SEED}").groupby("task")
        results = fresh.agg(
            blind=("blind", "first"),
            fit=(TRAIN, "mean"),
            fresh=(LAST, "mean"),
            passes=("solved", "sum"),
            seeds=("seed", "size"),
        )
        paper = (
            self._paper("table1_best_test_accuracy").groupby("task")[["adam", "add", "bgf"]].max().max(axis=1)
        )
        best = (
            winners(self._searched, ["task"]).join(results, on="task").join(paper.rename("paper"), on="task")
        )
        return in_paper_order(best, ["task"]).set_index("task")

    def recipe_table(self) -> pd.DataFrame:
        """In percent. Ours are means at the last step, and the paper's is its best cell of Table 1."""
        best = self._best
        shares = {
            "in the search": "accuracy",
            "trained": "fit",
            "fresh": "fresh",
            "the paper": "paper",
            "blind": "blind",
        }
        table = pd.DataFrame(
            {
                "model": best["settings"].map(_model_name),
                "optimizer": [METHODS[settings["optimizer"]][0] for settings in best["settings"]],
                "steps": [settings["steps"] for settings in best["settings"]],
                **{name: (100 * best[column]).round().astype(int) for name, column in shares.items()},
            }
        )
        table.insert(6, "fresh solved", best["passes"].astype(str) + " of " + best["seeds"].astype(str))
        return table.rename_axis("")

    def verdicts(self) -> Verdicts:
        ours, theirs = (
            (self._best[column] >= pass_mark(self._best["blind"])).sum() for column in ("fresh", "paper")
        )
        published, found = (f"{count} of {len(self._best)} tasks" for count in (theirs, ours))
        claims = [
            observed("Some recipe solves as many tasks as in Table 1", published, found, ours >= theirs)
        ]
        is_transformer = self._additions["model"].isin(TRANSFORMERS)
        for text, cells in (
            ("Random positions raise a Transformer's test accuracy", self._additions[is_transformer]),
            ("So does a larger stack or tape for an RNN", self._additions[~is_transformer]),
        ):
            gain = mean_of(cells.groupby(CELL)["x"].mean())
            claims.append(Claim(text, "Not tested", f"{gain:+.1f} points over {gain.units} cells", gain))
        return Verdicts(self._scale, claims)
