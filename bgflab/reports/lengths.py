"""How far beyond their training lengths the final models hold: the paper's Figures 6 and A1."""

from functools import cached_property

import pandas as pd
from matplotlib.figure import Figure

from bgflab.analysis.statistics import Estimate, mean_of, share_of
from bgflab.plots.grids import length_grid
from bgflab.plots.style import MODELS, cell_label
from bgflab.reports.base import Report
from bgflab.reports.cells import CELL, gains, in_paper_order, shortest_runs, wins_among
from bgflab.reports.verdicts import Claim, Verdicts, counted
from bgflab.studies import main_benchmark
from bgflab.studies.cells import RECURRENT
from bgflab.studies.stored import StoredRuns
from bgflab.tasks.levels import blind

_MILESTONES = [100, 200, 500, 1000, 10_000]
_CLEARLY = 0.1
_RUN = [*CELL, "optimizer", "run_id"]
_FIGURE_6 = [*RECURRENT, "transformer_alibi"]


def _rows(stored: StoredRuns) -> pd.DataFrame:
    by_length = stored.measurement(stored.measurements[0].name)
    return stored.labelled(by_length, *CELL, "optimizer", "fitted", "train_length", "steps")


def _at_milestones(rows: pd.DataFrame) -> pd.DataFrame:
    """A row per run. NaN where the run had already failed at a shorter length, and was not measured."""
    return rows.pivot_table("accuracy", _RUN, "length").reindex(columns=_MILESTONES)


def _solved_at_milestones(rows: pd.DataFrame, index: list[str] = _RUN) -> pd.DataFrame:
    solved = rows.pivot_table("solved", index, "length", sort=False).reindex(columns=_MILESTONES)
    return solved == 1


def _holding(solved: pd.DataFrame, optimizer: str, length: int) -> Estimate:
    """Of this optimizer's runs that solve length 100, the share that solve this one."""
    return share_of(solved[solved[100] & (solved.index.get_level_values("optimizer") == optimizer)][length])


class ExtremeLength(Report):
    _NAME = "extreme_length"
    _FIGURES = ("missing_duplicate_plot", "solved_plot", "partial_plot")

    def _load(self, scale: str) -> StoredRuns:
        return StoredRuns(main_benchmark.STUDY, scale, self._store)

    @cached_property
    def _benchmark(self) -> pd.DataFrame:
        rows = _rows(self._runs)
        is_clear = rows["solved"] | (rows["accuracy"] >= rows["blind"] + _CLEARLY)
        return rows.assign(
            promising=(is_clear & (rows["length"] == 100)).groupby(rows["run_id"]).transform("any")
        )

    def _missing_duplicate(self) -> pd.DataFrame:
        cells = self._benchmark.query("task == 'missing_duplicate'")
        parts = [cells[cells["model"] == model].assign(panel=MODELS[model]) for model in _FIGURE_6]
        rnns = _rows(self._paper_size).sort_values("steps", kind="stable")
        headings = rnns["steps"].map("RNN, the paper's settings, {:,} steps".format)
        return pd.concat([rnns.assign(panel=headings), *parts])

    def missing_duplicate_plot(self) -> Figure:
        """Figure 6."""
        title = f"Missing Duplicate at {self._scale} scale: final models, one line per seed"
        return length_grid(self._missing_duplicate(), title, columns=4)

    def missing_duplicate_table(self) -> pd.DataFrame:
        """How many seeds solve each length."""
        solved = _solved_at_milestones(self._missing_duplicate(), ["panel", "optimizer", "run_id"])
        groups = solved.groupby(["panel", "optimizer"], sort=False)
        return groups.sum().assign(seeds=groups.size()).rename_axis(["model", "optimizer"])

    def _cells(self, solved: bool) -> pd.DataFrame:
        """The runs of cells where one beats the blind guess at 100, and where one solves it or none does."""
        rows = self._benchmark
        cells = [rows[key] for key in CELL]
        is_followed = rows["promising"].groupby(cells).transform("any")
        has_solver = ((rows["length"] == 100) & rows["solved"]).groupby(cells).transform("any")
        chosen = in_paper_order(rows[is_followed & (has_solver == solved)])
        return chosen.assign(panel=list(map(cell_label, chosen["task"], chosen["model"])))

    def solved_plot(self) -> Figure:
        """Figure A1, for the cells where some run solves length 100."""
        title = f"Cells with a run that solves length 100, at {self._scale} scale: one line per seed"
        return length_grid(self._cells(solved=True), title, columns=6)

    def partial_plot(self) -> Figure:
        """Figure A1, for the other cells where some run is clearly above the blind guess at length 100."""
        title = f"Unsolved cells that beat the blind guess at 100, at {self._scale} scale: one line per seed"
        return length_grid(self._cells(solved=False), title, columns=6)

    def holding_table(self) -> pd.DataFrame:
        """How many of the benchmark's runs solve each length."""
        solved = _solved_at_milestones(self._benchmark)
        counts = solved.groupby(["model", "optimizer"]).sum().loc[list(MODELS)]
        total = pd.concat({"all": solved.groupby("optimizer").sum()}, names=["model"])
        return pd.concat([counts[counts.groupby("model")[100].transform("sum") > 0], total])

    def partial_table(self) -> pd.DataFrame:
        """Per task, the mean accuracy of runs that are clearly above the blind guess at 100, but unsolved."""
        rows = self._benchmark
        partial = rows["run_id"][(rows["length"] == 100) & ~rows["solved"] & rows["promising"]]
        groups = _at_milestones(rows[rows["run_id"].isin(partial)])[_MILESTONES[:-1]].dropna().groupby("task")
        table = groups.mean().round(2).assign(runs=groups.size())
        return table.assign(**{"blind at 1000": [round(blind(name, 1000), 2) for name in table.index]})

    def verdicts(self) -> Verdicts:
        solved = _solved_at_milestones(self._benchmark)
        rnns = _solved_at_milestones(shortest_runs(_rows(self._paper_size)))
        rnn, far, farther = (
            _holding(each, "bgf", n) for each, n in ((rnns, 1000), (solved, 1000), (solved, 10_000))
        )
        # A run that was not followed to length 1,000 was near the blind guess at 100 already.
        runs = _at_milestones(self._benchmark)[1000].rename("accuracy").reset_index()
        is_followed = runs.groupby(CELL)["accuracy"].transform("count") > 0
        guessing = runs["task"].map(lambda name: blind(name, 1000))
        points = 100 * gains(runs.assign(accuracy=runs["accuracy"].fillna(guessing))[is_followed], "accuracy")
        gain, wins = mean_of(points), wins_among(points)
        claims = [
            Claim(
                "RNNs that solve Missing Duplicate under BGF hold at length 1,000",
                "Figure 6",
                counted(rnn, "solvers at the paper's settings"),
                rnn,
                null=0.5,
            ),
            Claim(
                "So do most BGF models that solve length 100",
                "Figure A1",
                f"{counted(far, 'solvers')}; Adam: {counted(_holding(solved, 'adam', 1000))}",
                far,
                null=0.5,
            ),
            Claim(
                "They hold at length 10,000",
                "Not tested",
                f"{counted(farther, 'solvers')}; Adam: {counted(_holding(solved, 'adam', 10_000))}",
                farther,
                null=0.5,
            ),
            Claim(
                "BGF beats Adam at length 1,000 in most cells",
                "Nearly all (Figure A1), which we read as 90%",
                f"{counted(wins, 'untied cells')}; mean gain {gain:+.1f} points",
                wins,
                null=0.5,
                claimed=0.9,
            ),
        ]
        return Verdicts(self._scale, claims)
