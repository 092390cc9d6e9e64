"""Generalising to held-out digits and houses: the Sudoku paper's Tables 2, 3, 6 and 7, and Figure 4."""

from collections.abc import Sequence
from functools import cached_property

import pandas as pd
from matplotlib.figure import Figure

from bgflab._checks import unknown
from bgflab.analysis.curriculum import RELIABLE, measures
from bgflab.plots.grids import held_out_grid
from bgflab.reports.base import Report
from bgflab.reports.sudoku_claims import MASTERED, claims
from bgflab.reports.verdicts import Verdicts
from bgflab.studies.stored import StoredRuns
from bgflab.studies.sudoku_oodg import HARDEST, SPLITS, SPLITS_OF, STUDY, Variant

_SWITCHES = [name for name in Variant._fields if name != "optimizer"]
_DIMENSIONS = ["new_digit", "new_house", "new_both"]


def _named(table: pd.DataFrame) -> pd.DataFrame:
    """With each row's `variant`, in the paper's order."""
    table = table.astype(dict.fromkeys(_SWITCHES, bool))
    variants = [Variant(*row) for row in table[list(Variant._fields)].itertuples(index=False)]
    order = pd.Series(map(list(SPLITS_OF).index, variants)).argsort(kind="stable")
    return table.assign(variant=list(map(str, variants))).iloc[order]


def _medians(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """In percent."""
    return (100 * table.groupby("variant", sort=False)[list(columns)].median()).round(1)


def _beside(paper: pd.DataFrame, ours: pd.DataFrame) -> pd.DataFrame:
    return pd.concat({"paper": paper.reindex(ours.index), "ours": ours}, axis=1).rename_axis("")


class SudokuGeneralisation(Report):
    _NAME = "sudoku_oodg"
    _FIGURES = ("curve_plot",)

    def _load(self, scale: str) -> StoredRuns:
        return StoredRuns(STUDY, scale, self._store, finished_seeds=True)

    @cached_property
    def _table(self) -> pd.DataFrame:
        table, history = self._runs.records, self._runs.history
        steps = table[["full_house_steps", "can_contain_steps", "hidden_single_steps"]].itertuples(
            index=False
        )
        found = [
            measures(history[history["run_id"] == key], each)
            for key, each in zip(table["run_id"], steps, strict=True)
        ]
        table = table.join(pd.DataFrame(found)).assign(
            wide=table["hidden_size"] > table["hidden_size"].min(), synaptic=table["synaptic_strength"] > 0
        )
        trained = table["final_train_accuracy"].fillna(0)
        return _named(table.assign(trained=trained, fitted=trained >= MASTERED))

    def _published(self, table: str = "sudoku_tables_2_3_6") -> pd.DataFrame:
        return _named(self._paper(table).assign(optimizer="adam", seed=0))

    def _on(self, held_out: str) -> pd.DataFrame:
        if held_out not in SPLITS:
            raise unknown("held_out", held_out, SPLITS)
        return self._table[self._table["held_out"] == held_out]

    def ablation_table(self, held_out: str = HARDEST) -> pd.DataFrame:
        """Table 2, 6 or 3. Accuracies are medians over seeds in percent, but for `mean final`."""
        table, scores = self._on(held_out), ["trained", "peak", "final"]
        groups = table.assign(ends_at_90=table["final"] >= RELIABLE).groupby("variant", sort=False)
        seeds = " of " + groups.size().astype(str)
        ours = _medians(table, scores)
        ours["mean final"] = (100 * groups["final"].mean()).round(1)
        ours["reach 90%"] = groups["updates_to_90"].count().astype(str) + seeds
        ours["updates to it"] = groups["updates_to_90"].mean().round()
        ours["end at 90%"] = groups["ends_at_90"].sum().astype(str) + seeds
        ours["first word given"] = _medians(table, ["final_prompted"])
        ours["final answer"] = _medians(table, ["final_answer"])
        published = self._published().query("held_out == @held_out")
        paper, rows = _medians(published, scores), published.set_index("variant")
        paper["mean final"] = (100 * rows["mean_final"]).round(1)
        paper["reach 90%"] = (10 * rows["share_reaching_90"]).map("{:.0f} of 10".format)
        paper["updates to it"] = rows["updates_to_90"]
        return _beside(paper, ours)

    def dimension_table(self) -> pd.DataFrame:
        """Table 7: median final accuracy in percent, by what is new."""
        paper, ours = self._published("sudoku_table_7"), self._on(HARDEST)
        return _beside(_medians(paper, _DIMENSIONS), _medians(ours, _DIMENSIONS))

    def retention_table(self, held_out: str = HARDEST) -> pd.DataFrame:
        """Median accuracy on the first two skills in percent: after their own phase, and at the end."""
        columns = [
            f"{skill}_{when}" for skill in ("full_house", "can_contain") for when in ("learned", "kept")
        ]
        return _medians(self._on(held_out), columns).rename_axis("")

    def curve_plot(self, held_out: str = HARDEST) -> Figure:
        """Figure 4."""
        table = self._on(held_out)
        table = table.assign(start=table["steps"] - table["hidden_single_steps"], panel=table["variant"])
        curves = table[["run_id", "panel", "optimizer", "fitted", "start"]].merge(self._runs.history)
        curves = curves.assign(updates=curves["step"] - curves["start"]).query("updates > 0")
        title = f"Held out: {held_out.replace('_', ' ')}. At {self._scale} scale, one line per seed."
        return held_out_grid(curves, RELIABLE, title)

    def verdicts(self) -> Verdicts:
        return Verdicts(self._scale, claims(self._table, self._published()))
