"""Success and accuracy against a setting, with a column of panels per cell."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator, PercentFormatter

from bgflab.plots.style import GUIDE, METHODS, accuracy_axis, add_legend, looks, tidy

_MARKS = ("o", "s", "^", "D")


def _grid(table: pd.DataFrame, rows: int, title: str) -> tuple[Figure, list[tuple[list[Axes], pd.DataFrame]]]:
    cells = list(table.groupby("panel", sort=False))
    figure, grid = plt.subplots(
        rows, len(cells), figsize=(11.5, 5.4), sharey=True, squeeze=False, layout="constrained"
    )
    figure.suptitle(title, fontsize="medium")
    for axes, (heading, _) in zip(grid[0], cells, strict=True):
        axes.set_title(str(heading), fontsize=10)
    for axes in grid.flat:
        axes.set(xscale="log", ylim=(-0.05, 1.05))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.tick_params(labelsize=8)
        tidy(axes)
    return figure, [(list(column), part) for column, (_, part) in zip(grid.T, cells, strict=True)]


def scores_by_rate(table: pd.DataFrame, title: str) -> Figure:
    """A row per run, with its `panel`, `lr`, `solved`, `accuracy`, and if its other setting `is_high`."""
    figure, columns = _grid(table, 2, title)
    methods = looks(table["optimizer"])
    for (above, below), part in columns:
        for turn, (optimizer, (_, colour)) in enumerate(methods.items()):
            for is_high, runs in part[part["optimizer"] == optimizer].groupby("is_high"):
                means = runs.groupby("lr")[["solved", "accuracy"]].mean()
                # A small shift keeps equal results of different optimizers in sight.
                x, style = means.index * 1.07 ** (turn - 1.5), "--" if is_high else "-"
                for axes, column in ((above, "solved"), (below, "accuracy")):
                    axes.plot(x, means[column], style, color=colour, lw=1.1, marker=_MARKS[turn], ms=3)
        accuracy_axis(below, part["chance"].iloc[0])
        below.set_xlabel("learning rate", fontsize=9)
    for axes, label in zip(columns[0][0], ("seeds at 90%", "mean accuracy"), strict=True):
        axes.set_ylabel(label)
    add_legend(figure, methods, [Line2D([], [], color=GUIDE, linestyle="--", label="the higher setting")])
    return figure


def scores_by_setting(tables: Mapping[str, pd.DataFrame], title: str) -> Figure:
    """A row of panels for each table, whose runs have a `panel`, the setting's `value`, and `accuracy`."""
    everything = pd.concat(tables, names=["setting", None]).reset_index("setting")
    figure, columns = _grid(everything, len(tables), title)
    colour = METHODS["bgf"][1]
    for column, part in columns:
        for axes, (setting, runs) in zip(column, part.groupby("setting", sort=False), strict=True):
            solved = runs.groupby("value")["solved"].mean()
            axes.plot(solved, color=colour, marker="s", ms=4)
            spread = 1.025 ** (runs["seed"] - runs["seed"].mean())
            axes.scatter(runs["value"] * spread, runs["accuracy"], 8, GUIDE, alpha=0.6, linewidths=0)
            accuracy_axis(axes, runs["chance"].iloc[0])
            axes.set_xticks(solved.index, [f"{value:g}" for value in solved.index])
            axes.set_xlabel(str(setting), fontsize=9)
    keys = [
        Line2D([], [], color=colour, marker="s", label="seeds at 90%"),
        Line2D([], [], color=GUIDE, marker="o", ms=3, linestyle="", label="accuracy of one seed"),
    ]
    add_legend(figure, {}, keys)
    return figure
