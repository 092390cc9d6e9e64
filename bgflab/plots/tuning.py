"""Success and accuracy against a setting, with a column of panels per cell."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator, PercentFormatter

from bgflab.plots.style import GUIDE, METHODS, accuracy_axis, add_legend, looks, tidy


def _seed_key() -> Line2D:
    return Line2D([], [], color=GUIDE, marker="o", ms=3, linestyle="", label="accuracy of one seed")


def _grid(
    table: pd.DataFrame, rows: int, title: str, height: float
) -> tuple[Figure, list[tuple[list[Axes], pd.DataFrame]]]:
    cells = list(table.groupby("panel", sort=False))
    figure, grid = plt.subplots(
        rows, len(cells), figsize=(11.5, height), sharey=True, squeeze=False, layout="constrained"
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
    """A row of panels per optimizer. Runs have a `panel`, `lr`, `accuracy`, and a setting that `is_high`."""
    methods = looks(table["optimizer"])
    figure, columns = _grid(table, len(methods), title, height=8)
    for column, part in columns:
        for axes, (optimizer, (_, colour)) in zip(column, methods.items(), strict=True):
            for is_high, runs in part[part["optimizer"] == optimizer].groupby("is_high"):
                # A small shift keeps equal results of the two settings in sight.
                style, face, shift = ("--", "white", 1.12) if is_high else ("-", colour, 1 / 1.12)
                solved = runs.groupby("lr")["solved"].mean()
                axes.plot(solved.index * shift, solved, style, color=colour, marker="s", ms=4, mfc=face)
                axes.scatter(runs["lr"] * shift, runs["accuracy"], 8, GUIDE, alpha=0.6, linewidths=0)
            accuracy_axis(axes, part["blind"].iloc[0])
            axes.tick_params(labelbottom=axes is column[-1])
        column[-1].set_xlabel("learning rate", fontsize=9)
    for axes, (label, _) in zip(columns[0][0], methods.values(), strict=True):
        axes.set_ylabel(label)
    keys = [
        Line2D([], [], color="black", marker="s", label="seeds at 90%: the lower setting"),
        Line2D([], [], color="black", marker="s", linestyle="--", mfc="white", label="the higher setting"),
    ]
    add_legend(figure, {}, [*keys, _seed_key()])
    return figure


def scores_by_setting(tables: Mapping[str, pd.DataFrame], title: str) -> Figure:
    """A row of panels for each table, whose runs have a `panel`, the setting's `value`, and `accuracy`."""
    everything = pd.concat(tables, names=["setting", None]).reset_index("setting")
    figure, columns = _grid(everything, len(tables), title, height=5.4)
    colour = METHODS["bgf"][1]
    for column, part in columns:
        for axes, (setting, runs) in zip(column, part.groupby("setting", sort=False), strict=True):
            solved = runs.groupby("value")["solved"].mean()
            axes.plot(solved, color=colour, marker="s", ms=4)
            spread = 1.025 ** (runs["seed"] - runs["seed"].mean())
            axes.scatter(runs["value"] * spread, runs["accuracy"], 8, GUIDE, alpha=0.6, linewidths=0)
            accuracy_axis(axes, runs["blind"].iloc[0])
            axes.set_xticks(solved.index, [f"{value:g}" for value in solved.index])
            axes.set_xlabel(str(setting), fontsize=9)
    add_legend(figure, {}, [Line2D([], [], color=colour, marker="s", label="seeds at 90%"), _seed_key()])
    return figure
