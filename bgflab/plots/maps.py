"""Tables of accuracy as heat maps: a row per model, a pair of columns per task."""

import itertools
from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch, Rectangle

from bgflab import tasks
from bgflab.plots.style import LEVELS, METHODS, MODELS, task_label

_OPTIMIZERS = ("adam", "bgf")
_HATCH = {"hatch": "////", "edgecolor": "#BBBBBB", "linewidth": 0, "fill": False}


def accuracy_maps(panels: Mapping[str, pd.DataFrame], title: str) -> Figure:
    """Each table has a row per `task`, `model` and `optimizer`, with its `accuracy` and `fitted`."""
    size = (11.5, 0.9 + 2.9 * len(panels))
    figure, grid = plt.subplots(len(panels), figsize=size, squeeze=False, layout="constrained")
    figure.suptitle(
        f"{title}\nFor each task, Adam is on the left (A) and BGF on the right (B).", fontsize="medium"
    )
    for axes, (heading, table) in zip(grid[:, 0], panels.items(), strict=True):
        image = _draw(axes, table.set_index(["model", "task", "optimizer"]))
        axes.set_title(heading, loc="left", fontsize="medium", fontweight="bold")
    _mark_levels(grid[-1, 0])
    bar = figure.colorbar(image, ax=grid, shrink=0.35, aspect=18, pad=0.01)
    bar.set_ticks([0, 1], labels=["chance", "100%"])
    unfitted = Patch(label="unfitted: no seed reached 90% on the training lengths", **_HATCH)  # type: ignore[arg-type]
    figure.legend(handles=[unfitted], loc="outside lower center", frameon=False)
    return figure


def _draw(axes: Axes, table: pd.DataFrame) -> AxesImage:
    columns = list(itertools.product(tasks.names(), _OPTIMIZERS))
    accuracy, fitted = table["accuracy"].to_dict(), table["fitted"].to_dict()
    shades = np.zeros((len(MODELS), len(columns)))
    for (row, model), (column, (task, optimizer)) in itertools.product(enumerate(MODELS), enumerate(columns)):
        value, chance = accuracy[model, task, optimizer], tasks.get(task).chance
        shades[row, column] = shade = (value - chance) / (1 - chance)
        colour = "white" if shade > 0.6 else "black"
        axes.text(column, row, f"{100 * value:.0f}", ha="center", va="center", fontsize=8, color=colour)
        if not fitted[model, task, optimizer]:
            axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, alpha=0.7, **_HATCH))  # type: ignore[arg-type]
    image = axes.imshow(shades, cmap="Purples", vmin=0, vmax=1, aspect="auto")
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
