"""How far beyond their training lengths the final models hold: the paper's Figures 6 and A1."""

from functools import cached_property

import pandas as pd
from matplotlib.figure import Figure

from bgflab import tasks
from bgflab.analysis.statistics import Estimate, mean_of, share_of
from bgflab.plots.grids import length_grid
from bgflab.plots.style import MODELS, cell_label
from bgflab.reports.base import Report
from bgflab.reports.cells import CELL, gains, in_paper_order, shortest_runs, wins_among
from bgflab.reports.verdicts import Claim, Verdicts, counted
from bgflab.studies import main_benchmark
from bgflab.studies.cells import RECURRENT
from bgflab.studies.selection import SOLVED
from bgflab.studies.stored import StoredRuns

_MILESTONES = [100, 200, 500, 1000, 10_000]
_RUN = [*CELL, "optimizer", "run_id"]
_FIGURE_6 = [*RECURRENT, "transformer_alibi"]


def _rows(stored: StoredRuns) -> pd.DataFrame:
    by_length = stored.measurement(stored.measurements[0].name)
    return stored.labelled(by_length, *CELL, "optimizer", "chance", "fitted", "train_length", "steps")


def _at_milestones(rows: pd.DataFrame) -> pd.DataFrame:
    """A row per run. NaN where the run had already failed at a shorter length, and was not measured."""
    return rows.pivot_table("accuracy", _RUN, "length").reindex(columns=_MILESTONES)


def _holding(accuracy: pd.DataFrame, optimizer: str, length: int) -> Estimate:
    """Of this optimizer's runs that solve length 100, the share that solve this one."""
    solvers = accuracy[
        (accuracy[100] >= SOLVED) & (accuracy.index.get_level_values("optimizer") == optimizer)
    ]
    return share_of(solvers[length] >= SOLVED)


class ExtremeLength(Report):
    _NAME = "extreme_length"
    _FIGURES = ("missing_duplicate_plot", "solved_plot", "partial_plot")

    def _load(self, scale: str) -> StoredRuns:
        return StoredRuns(main_benchmark.STUDY, scale, self._store)

    @cached_property
    def _benchmark(self) -> pd.DataFrame:
        return _rows(self._runs)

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
        """How many seeds are at 90% at each length."""
        accuracy = self._missing_duplicate().pivot_table(
            "accuracy", ["panel", "optimizer", "run_id"], "length", sort=False
        )
        groups = (accuracy.reindex(columns=_MILESTONES) >= SOLVED).groupby(["panel", "optimizer"], sort=False)
        return groups.sum().assign(seeds=groups.size()).rename_axis(["model", "optimizer"])

    def _cells(self, solved: bool) -> pd.DataFrame:
        """The runs of cells where one was followed past length 100, and where one solves it or none does."""
        rows = self._benchmark
        cells = [rows[key] for key in CELL]
        is_followed = (rows["length"] > 100).groupby(cells).transform("any")
        has_solver = ((rows["length"] == 100) & (rows["accuracy"] >= SOLVED)).groupby(cells).transform("any")
        chosen = in_paper_order(rows[is_followed & (has_solver == solved)])
        return chosen.assign(panel=list(map(cell_label, chosen["task"], chosen["model"])))

    def solved_plot(self) -> Figure:
        """Figure A1, for the cells where some run is at 90% at length 100."""
        title = f"Cells with a run that solves length 100, at {self._scale} scale: one line per seed"
        return length_grid(self._cells(solved=True), title, columns=6)

    def partial_plot(self) -> Figure:
        """Figure A1, for the other cells where some run is clearly above chance at length 100."""
        title = f"Cells above chance at length 100 but unsolved, at {self._scale} scale: one line per seed"
        return length_grid(self._cells(solved=False), title, columns=6)

    def holding_table(self) -> pd.DataFrame:
        """How many of the benchmark's runs are at 90% at each length."""
        solved = _at_milestones(self._benchmark) >= SOLVED
        counts = solved.groupby(["model", "optimizer"]).sum().loc[list(MODELS)]
        total = pd.concat({"all": solved.groupby("optimizer").sum()}, names=["model"])
        return pd.concat([counts[counts.groupby("model")[100].transform("sum") > 0], total])

    def partial_table(self) -> pd.DataFrame:
        """Per task, the mean accuracy of runs clearly above chance at length 100 but under 90%."""
        accuracy = _at_milestones(self._benchmark)[_MILESTONES[:-1]].dropna()
        groups = accuracy[accuracy[100] < SOLVED].groupby("task")
        table = groups.mean().round(2).assign(runs=groups.size())
        return table.assign(chance=[tasks.get(name).chance for name in table.index])

    def verdicts(self) -> Verdicts:
        accuracy = _at_milestones(self._benchmark)
        rnns = _at_milestones(shortest_runs(_rows(self._paper_size)))
        rnn, far, farther = (
            _holding(each, "bgf", n) for each, n in ((rnns, 1000), (accuracy, 1000), (accuracy, 10_000))
        )
        # A run that was not followed to length 1,000 was near chance at 100 already.
        runs = accuracy[1000].rename("accuracy").reset_index()
        is_followed = runs.groupby(CELL)["accuracy"].transform("count") > 0
        guessing = runs["task"].map(lambda name: tasks.get(name).chance)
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
                f"{counted(far, 'solvers')}; Adam: {counted(_holding(accuracy, 'adam', 1000))}",
                far,
                null=0.5,
            ),
            Claim(
                "They hold at length 10,000",
                "Not tested",
                f"{counted(farther, 'solvers')}; Adam: {counted(_holding(accuracy, 'adam', 10_000))}",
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
