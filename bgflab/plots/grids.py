"""Small multiples, with one line per run."""

import textwrap

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator, StrMethodFormatter

from bgflab.plots.curves import length_headings
from bgflab.plots.style import (
    GUIDE,
    MODELS,
    Looks,
    accuracy_axis,
    add_legend,
    as_text,
    looks,
    panel_grid,
    tidy,
)


def _draw_runs(
    axes: Axes, table: pd.DataFrame, methods: Looks, x: str, y: str, widen_adam: bool = False
) -> None:
    for _, run in table.groupby("run_id", sort=False):
        first = run.iloc[0]
        (line,) = axes.plot(run[x], run[y], color=methods[first["optimizer"]][1], linewidth=1.2)
        line.set_linestyle("-" if first.get("fitted", True) else "--")
        if widen_adam and first["optimizer"] == "adam":
            line.set(linewidth=3.4, alpha=0.55, zorder=1.9)
    tidy(axes)


def _unfitted_key() -> Line2D:
    return Line2D([], [], color=GUIDE, linestyle="--", label="unfitted")


def length_grid(table: pd.DataFrame, title: str, columns: int) -> Figure:
    """Accuracy against length, with a panel for each value of the column `panel`."""
    methods = looks(table["optimizer"])
    panels = list(table.groupby("panel", sort=False))
    title = title if panels else f"{title}\nThere are none."
    figure, grid = panel_grid(len(panels), columns, title, row_height=0.7 + 5.5 / max(2, columns), margin=1.1)
    for place, (axes, (heading, part)) in enumerate(zip(grid, panels, strict=True)):
        axes.set_xscale("log")
        # Wider lines below keep Adam visible where both are at 100%.
        _draw_runs(axes, part, methods, "length", "accuracy", widen_adam=True)
        accuracy_axis(axes, part.groupby("length")["blind"].first())
        axes.axvspan(
            table["length"].min(), part["train_length"].iloc[0], color=GUIDE, alpha=0.12, linewidth=0
        )
        axes.set_title(as_text(textwrap.fill(str(heading), 28)), fontsize=9.5)
        axes.set_xlim(table["length"].min(), table["length"].max())
        axes.set_ylim(min(table["blind"].min(), table["accuracy"].min()) - 0.04, 1.04)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.tick_params(labelbottom=True)
        if place // columns == (len(panels) - 1) // columns:
            axes.set_xlabel("input length", fontsize=9)
    keys = [
        _unfitted_key(),
        Patch(color=GUIDE, alpha=0.12, linewidth=0, label="training lengths"),
    ]
    add_legend(figure, methods, keys)
    return figure


def curve_grid(table: pd.DataFrame, title: str) -> Figure:
    """Training and test accuracy against step, with a row for each value of the column `panel`."""
    methods = looks(table["optimizer"])
    panels = list(table.groupby("panel", sort=False))
    figure, grid = panel_grid(2 * len(panels), 2, title, row_height=2.8, margin=1.1)
    for left, right, (name, part) in zip(grid[::2], grid[1::2], panels, strict=True):
        first = part.iloc[0]
        headings = length_headings(first["train_length"], first["test_length"])
        for axes, column, heading in zip((left, right), ("train", "test"), headings, strict=True):
            _draw_runs(axes, part, methods, "step", f"{column}_accuracy", widen_adam=True)
            accuracy_axis(axes, first["train_blind" if column == "train" else "blind"])
            axes.set_title(as_text(f"{name}\n{heading}"), fontsize=9.5)
    for axes in grid[-2:]:
        axes.set_xlabel("training step", fontsize=9)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    add_legend(figure, methods, [_unfitted_key()])
    return figure


def slice_grid(table: pd.DataFrame, title: str) -> Figure:
    """Training loss above and test accuracy below, against `distance`, with a column per model."""
    methods = looks(table["optimizer"])
    models = [name for name in MODELS if name in set(table["model"])]
    figure, grid = plt.subplots(
        2, len(models), figsize=(11.5, 5.6), sharex=True, sharey="row", squeeze=False, layout="constrained"
    )
    figure.suptitle(title, fontsize="medium")
    for (above, below), model in zip(grid.T, models, strict=True):
        part = table[table["model"] == model]
        _draw_runs(above, part, methods, "distance", "train_loss")
        _draw_runs(below, part, methods, "distance", "test_accuracy")
        accuracy_axis(below, part["blind"].iloc[0])
        above.set(title=MODELS[model], ylim=(-0.03, 1.5))
        below.set_xlabel("distance, relative to the weights")
    grid[0, 0].set_ylabel("training loss")
    grid[1, 0].set_ylabel("test accuracy")
    add_legend(figure, methods)
    return figure


def held_out_grid(table: pd.DataFrame, goal: float, title: str) -> Figure:
    """Test accuracy against `updates`, with a panel for each value of the column `panel`."""
    methods = looks(table["optimizer"])
    panels, columns = list(table.groupby("panel", sort=False)), 4
    figure, grid = panel_grid(len(panels), columns, title, row_height=2.3, margin=1.1)
    for place, (axes, (heading, part)) in enumerate(zip(grid, panels, strict=True)):
        _draw_runs(axes, part, methods, "updates", "test_accuracy")
        accuracy_axis(axes, goal)
        axes.set_title(textwrap.fill(str(heading), 36), fontsize=9)
        axes.set(xscale="log", ylim=(-0.03, 1.03))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.xaxis.set_minor_locator(NullLocator())
        if place % columns == 0:
            axes.set_ylabel("right texts", fontsize=9)
        if place + columns >= len(panels):
            axes.set_xlabel("updates on Hidden Single", fontsize=9)
    add_legend(figure, methods, [_unfitted_key()], guide=f"{goal:.0%}")
    return figure
