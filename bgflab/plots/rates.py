"""Results against P, the strength of a spurious correlation. Values of P are spaced evenly."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator, PercentFormatter, StrMethodFormatter

from bgflab.plots.style import GUIDE, accuracy_axis, add_legend, looks, panel_grid, tidy

_COLUMNS = 5
_MARKS = ("o", "s", "^")


def _draw(axes: Axes, table: pd.DataFrame, column: str, rates: Sequence[float], seeds: bool) -> None:
    """Each optimizer's mean as a line, and its `seeds` as dots beside those of the others."""
    methods = looks(table["optimizer"])
    for turn, (optimizer, (_, colour)) in enumerate(methods.items()):
        rows = table[table["optimizer"] == optimizer]
        x = rows["confound_rate"].map(list(rates).index) + seeds * 0.16 * (turn - (len(methods) - 1) / 2)
        style = "-" if "learnable" not in rows or rows["learnable"].all() else "--"
        mark = "" if seeds else _MARKS[turn % len(_MARKS)]
        axes.plot(
            rows[column].groupby(x).mean(), color=colour, linewidth=1.3, linestyle=style, marker=mark, ms=4
        )
        if seeds:
            axes.scatter(x, rows[column], 7, color=colour, alpha=0.7, linewidths=0)
    axes.set_xticks(range(len(rates)), [f"{rate:g}".replace("0.", ".") for rate in rates])
    axes.set_xlim(-0.45, len(rates) - 0.55)


def means_by_rate(
    rows: Mapping[str, Mapping[str, pd.DataFrame]], rates: Sequence[float], title: str
) -> Figure:
    """`rows` has a table for each panel, with `optimizer`, `confound_rate` and `accuracy`."""
    columns = max(map(len, rows.values()))
    figure, grid = plt.subplots(
        len(rows), columns, figsize=(11.5, 5.8), sharex=True, sharey=True, squeeze=False, layout="constrained"
    )
    figure.suptitle(title, fontsize="medium")
    optimizers: list[str] = []
    for line, (label, panels) in zip(grid, rows.items(), strict=True):
        line[0].set_ylabel(f"{label}\ntest accuracy")
        for axes, above, (heading, table) in zip(line, grid[0], panels.items(), strict=True):
            _draw(axes, table, "accuracy", rates, seeds=False)
            above.set_title(heading, fontsize=10)
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            tidy(axes)
            optimizers += list(table["optimizer"])
    for axes in grid[-1]:
        axes.set_xlabel("P")
    keys = [
        Line2D([], [], color=colour, marker=mark, label=label)
        for (label, colour), mark in zip(looks(optimizers).values(), _MARKS, strict=False)
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    return figure


def _cell_grid(
    table: pd.DataFrame, column: str, rates: Sequence[float], title: str
) -> tuple[Figure, list[Axes]]:
    cells = list(table.groupby("panel", sort=False))
    figure, panels = panel_grid(len(cells), _COLUMNS, title, row_height=1.75, margin=1.2)
    for place, (axes, (heading, rows)) in enumerate(zip(panels, cells, strict=True)):
        _draw(axes, rows, column, rates, seeds=True)
        axes.set_title(str(heading), fontsize=9.5)
        if place + _COLUMNS >= len(panels):
            axes.set_xlabel("P", fontsize=9)
    return figure, panels


def accuracy_by_rate(table: pd.DataFrame, rates: Sequence[float], title: str) -> Figure:
    """A row per run, with its `panel`, `accuracy`, `blind`, and whether its cell is `learnable`."""
    figure, panels = _cell_grid(table, "accuracy", rates, title)
    for axes, blind in zip(panels, table.groupby("panel", sort=False)["blind"].first(), strict=True):
        accuracy_axis(axes, blind)
        axes.set_ylim(0.1, 1.05)
    unfitted = Line2D([], [], color=GUIDE, linestyle="--", label="unfitted even at P = 0")
    add_legend(figure, looks(table["optimizer"]), [unfitted])
    return figure


def steps_by_rate(table: pd.DataFrame, rates: Sequence[float], title: str) -> Figure:
    """A row per run, with its `panel`, all its `steps` and those `taken`."""
    figure, panels = _cell_grid(table, "taken", rates, title if len(table) else f"{title}\nThere are none.")
    for axes, steps in zip(panels, table.groupby("panel", sort=False)["steps"].max(), strict=True):
        axes.axhline(steps, color=GUIDE, linestyle=":", linewidth=1.2)
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.yaxis.set_minor_locator(NullLocator())
    add_legend(figure, looks(table["optimizer"]), guide="last step: never got there")
    return figure
