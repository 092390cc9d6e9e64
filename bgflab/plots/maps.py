"""Tables of accuracy as heat maps. Each table has a row per square, with its `accuracy` and `fitted`."""

import itertools
from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch, Rectangle

from bgflab import tasks
from bgflab.plots.style import LEVELS, METHODS, MODELS, cell_label, task_label
from bgflab.tasks.levels import blind

_TEST_LENGTH = 100
_OPTIMIZERS = ("adam", "bgf")
_HATCH = {"hatch": "////", "edgecolor": "#BBBBBB", "linewidth": 0, "fill": False}


def accuracy_maps(panels: Mapping[str, pd.DataFrame], title: str) -> Figure:
    """A row per model and a pair of columns per task. The tables have `task`, `model` and `optimizer`."""
    size = (11.5, 0.9 + 2.9 * len(panels))
    figure, grid = plt.subplots(len(panels), figsize=size, squeeze=False, layout="constrained")
    figure.suptitle(
        f"{title}\nFor each task, Adam is on the left (A) and BGF on the right (B).", fontsize="medium"
    )
    for axes, (heading, table) in zip(grid[:, 0], panels.items(), strict=True):
        image = _draw_benchmark(axes, table)
        axes.set_title(heading, loc="left", fontsize="medium", fontweight="bold")
    _mark_levels(grid[-1, 0])
    _add_keys(figure, image)
    return figure


def optimizer_maps(panels: Mapping[str, pd.DataFrame], optimizers: Sequence[str], title: str) -> Figure:
    """A row per task and model, and a column per optimizer. A value that a table lacks stays blank."""
    present = {cell for table in panels.values() for cell in zip(table["model"], table["task"], strict=True)}
    cells = [cell for cell in itertools.product(MODELS, tasks.names()) if cell in present]
    size = (1.6 + 3.3 * len(panels), 1.9 + 0.25 * len(cells))
    figure, grid = plt.subplots(
        1, len(panels), figsize=size, sharey=True, squeeze=False, layout="constrained"
    )
    figure.suptitle(title, fontsize="medium")
    for axes, (heading, table) in zip(grid[0], panels.items(), strict=True):
        image = _paint(axes, table, [[(*cell, each) for each in optimizers] for cell in cells])
        axes.set_title(heading, fontsize="medium", fontweight="bold")
        names = [METHODS[each][0] for each in optimizers]
        axes.set_xticks(range(len(names)), names, fontsize=8, rotation=40, ha="right", rotation_mode="anchor")
        axes.tick_params(length=0)
        for edge, (above, below) in enumerate(itertools.pairwise(cells)):
            if above[0] != below[0]:
                axes.axhline(edge + 0.5, color="black", linewidth=1)
    grid[0, 0].set_yticks(range(len(cells)), [cell_label(task, model) for model, task in cells], fontsize=9)
    _add_keys(figure, image)
    return figure


def _add_keys(figure: Figure, image: AxesImage) -> None:
    bar = figure.colorbar(image, ax=figure.axes, shrink=0.35, aspect=18, pad=0.01)
    bar.set_ticks([0, 1], labels=["blind guess", "100%"])
    unfitted = Patch(label="unfitted: no seed learned the training lengths", **_HATCH)  # type: ignore[arg-type]
    figure.legend(handles=[unfitted], loc="outside lower center", frameon=False)


def _paint(axes: Axes, table: pd.DataFrame, places: Sequence[Sequence[tuple[str, str, str]]]) -> AxesImage:
    """`places` has the model, task and optimizer of each square, row by row."""
    known = table.dropna(subset="accuracy").set_index(["model", "task", "optimizer"])
    accuracy, fitted = known["accuracy"].to_dict(), known["fitted"].to_dict()
    shades = np.full((len(places), len(places[0])), np.nan)
    for row, column in np.ndindex(shades.shape):
        if (place := places[row][column]) not in accuracy:
            continue
        value, guess = accuracy[place], blind(place[1], _TEST_LENGTH)
        shades[row, column] = shade = (value - guess) / (1 - guess)
        colour = "white" if shade > 0.6 else "black"
        axes.text(column, row, f"{100 * value:.0f}", ha="center", va="center", fontsize=8, color=colour)
        if not fitted[place]:
            axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, alpha=0.7, **_HATCH))  # type: ignore[arg-type]
    return axes.imshow(shades, cmap="Purples", vmin=0, vmax=1, aspect="auto")


def _draw_benchmark(axes: Axes, table: pd.DataFrame) -> AxesImage:
    columns = list(itertools.product(tasks.names(), _OPTIMIZERS))
    image = _paint(axes, table, [[(model, *column) for column in columns] for model in MODELS])
    for edge in range(2, len(columns), 2):
        is_new_level = tasks.get(columns[edge][0]).level != tasks.get(columns[edge - 1][0]).level
        axes.axvline(edge - 0.5, color="black" if is_new_level else "white", linewidth=2)
    axes.set_yticks(range(len(MODELS)), MODELS.values(), fontsize=9)
    axes.set_xticks(range(len(columns)), ["A", "B"] * len(tasks.names()), fontsize=8)
    for label, (_, optimizer) in zip(axes.get_xticklabels(), columns, strict=True):
        label.set_color(METHODS[optimizer][1])
    names = axes.secondary_xaxis("top")
    names.set_xticks(np.arange(0.5, len(columns), 2), map(task_label, tasks.names()), fontsize=9)
    for each in (axes, names):
        each.tick_params(length=0, pad=2)
    return image


def _mark_levels(axes: Axes) -> None:
    levels = np.array([tasks.get(name).level for name in tasks.names()])
    middles = [2 * np.flatnonzero(levels == level).mean() + 0.5 for level in LEVELS]
    names = axes.secondary_xaxis("bottom")
    names.set_xticks(middles, LEVELS.values())
    names.tick_params(length=0, pad=15)
