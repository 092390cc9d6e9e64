"""Figures with one mark per run or per cell. A hollow mark did not fit its training lengths."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, PercentFormatter
from numpy.typing import ArrayLike

from bgflab import tasks
from bgflab.plots.style import (
    GUIDE,
    LEVELS,
    METHODS,
    MODELS,
    accuracy_axis,
    add_legend,
    looks,
    panel_grid,
    task_label,
    tidy,
)

_INK = "#332288"
_LEVEL_MARKS = {"R": ("o", "#117733"), "CF": ("s", "#882255"), "CS": ("^", _INK)}


def _key(label: str, marker: str = "o", colour: str = GUIDE, **style: Any) -> Line2D:
    return Line2D([], [], marker=marker, linestyle="", color=colour, label=label, **style)


def _hollow_key() -> Line2D:
    return _key("unfitted", markerfacecolor="none")


def _scatter(
    axes: Axes, x: ArrayLike, y: ArrayLike, fitted: ArrayLike, colour: str, marker: str = "o", s: int = 22
) -> None:
    points, is_filled = np.array([x, y], dtype=float), np.asarray(fitted, dtype=bool)
    for chosen, face in ((is_filled, colour), (~is_filled, "none")):
        xs, ys = points[:, chosen]
        axes.scatter(xs, ys, s, marker=marker, facecolors=face, edgecolors=colour, linewidths=0.8, alpha=0.8)


def seeds_by_task(table: pd.DataFrame, title: str) -> Figure:
    """A panel per model. `table` has a row per run, with `accuracy` and `fitted`."""
    figure, grid = plt.subplots(4, 2, figsize=(11.5, 8.5), sharey=True, layout="constrained")
    figure.suptitle(title, fontsize="medium")
    methods, places = looks(table["optimizer"]), {name: place for place, name in enumerate(tasks.names())}
    middles = np.arange(len(places))
    for axes, (model, heading) in zip(grid.T.flat, MODELS.items(), strict=True):
        for side, (optimizer, (_, colour)) in zip((-0.2, 0.2), methods.items(), strict=True):
            part = table[(table["model"] == model) & (table["optimizer"] == optimizer)]
            x = part["task"].map(places) + side + 0.09 * (part["seed"] - part["seed"].mean())
            _scatter(axes, x, part["accuracy"], part["fitted"], colour, s=16)
        blinds = table.groupby("task")["blind"].first().reindex(list(places))
        axes.hlines(blinds, middles - 0.45, middles + 0.45, color=GUIDE, linestyle=":", linewidth=1.2)
        for middle in middles[::2]:
            axes.axvspan(middle - 0.5, middle + 0.5, color=GUIDE, alpha=0.06, linewidth=0)
        axes.set_xticks(middles, map(task_label, places), fontsize=8)
        axes.set(title=heading, xlim=(-0.5, len(places) - 0.5), ylim=(0.08, 1.05))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        tidy(axes)
    add_legend(figure, methods, [_hollow_key()])
    return figure


def seed_strips(table: pd.DataFrame, published: pd.DataFrame, columns: int, title: str) -> Figure:
    """A strip of seeds for each `variant` in each `panel`, and the paper's `accuracy` as a dash."""
    figure, panels = panel_grid(table["panel"].nunique(), columns, title, row_height=1.55, margin=1.6)
    places = {name: place for place, name in enumerate(table["variant"].unique())}
    last_row = (len(panels) - 1) // columns * columns
    for axes, (heading, part) in zip(panels, table.groupby("panel", sort=False), strict=True):
        for optimizer, seeds in part.groupby("optimizer"):
            x = seeds["variant"].map(places) + 0.2 * (seeds["seed"] - seeds["seed"].mean())
            _scatter(axes, x, seeds["accuracy"], seeds["fitted"], METHODS[str(optimizer)][1])
        theirs = published[published["panel"] == heading]
        middles = theirs["variant"].map(places).to_numpy(float)
        axes.hlines(theirs["accuracy"], middles - 0.4, middles + 0.4, color=GUIDE, linewidth=1.2, zorder=0.9)
        accuracy_axis(axes, part["blind"].iloc[0])
        axes.set_xticks(range(len(places)), places, rotation=50, ha="right", rotation_mode="anchor")
        axes.set_title(str(heading), fontsize=9.5)
        # Labels above an empty place hang into it, and need no room of their own.
        plt.setp(axes.get_xticklabels(), in_layout=panels.index(axes) >= last_row)
    panels[0].set(xlim=(-0.6, len(places) - 0.4), ylim=(table["blind"].min() - 0.1, 1.05))
    keys = [
        _key("one seed, last step"),
        _hollow_key(),
        _key("the paper's mean, best step", "_", markersize=14),
    ]
    add_legend(figure, {}, keys)
    return figure


def dots_by_row(
    panels: Mapping[str, pd.DataFrame],
    rows: Sequence[str],
    label: str,
    title: str,
    note_beyond: float = np.inf,
    sides: tuple[str, str] = ("Adam ahead", "BGF ahead"),
) -> Figure:
    """Each table has `row`, `x`, `fitted`, and a `note` to write beside dots far from zero."""
    size = (7 + 1.5 * len(panels), 1.8 + 0.5 * max(len(rows), 2))
    figure, grid = plt.subplots(
        1, len(panels), figsize=size, sharex=True, sharey=True, squeeze=False, layout="constrained"
    )
    figure.suptitle(title, fontsize="medium")
    for axes, (heading, table) in zip(grid[0], panels.items(), strict=True):
        for place, row in enumerate(rows):
            dots = table[table["row"] == row].sort_values("x")
            # Neighbours take turns at three heights, so that dots and notes rarely cover each other.
            heights = place + 0.27 * ((np.arange(len(dots)) + 1) % 3 - 1)
            _scatter(axes, dots["x"], heights, dots["fitted"], _INK)
            for x, y, note in zip(dots["x"], heights, dots["note"], strict=True):
                if abs(x) > note_beyond:
                    side: dict[str, Any] = {"xytext": (5 * np.sign(x), 0), "ha": "left" if x > 0 else "right"}
                    axes.annotate(note, (x, y), textcoords="offset points", va="center", fontsize=7, **side)
            if len(dots):
                axes.vlines(dots["x"].mean(), place - 0.42, place + 0.42, color="black", linewidth=1.6)
            axes.axhspan(place - 0.5, place + 0.5, color=GUIDE, alpha=0.06 * (place % 2 == 0), linewidth=0)
        axes.axvline(0, color=GUIDE, linewidth=0.8)
        axes.set(title=heading, xlabel=f"← {sides[0]}   |   {sides[1]} →")
        axes.spines[["top", "right"]].set_visible(False)
    reach = 1.3 * max([0.01, *(abs(x) for table in panels.values() for x in table["x"])])
    grid[0, 0].set(xlim=(-reach, reach), ylim=(max(len(rows), 1) - 0.5, -0.5))
    grid[0, 0].set_yticks(range(len(rows)), rows)
    keys = [_key(label, colour=_INK), _key("mean", "|", "black", markersize=12, markeredgewidth=1.6)]
    keys += [_hollow_key()] * any(not table["fitted"].all() for table in panels.values())
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False)
    return figure


def paired_dots(panels: Mapping[str, pd.DataFrame], title: str) -> Figure:
    """BGF's value against Adam's. Each table has a row per cell, with `adam`, `bgf`, `level` and `fitted`."""
    figure, grid = plt.subplots(1, len(panels), figsize=(11.5, 4.5), squeeze=False, layout="constrained")
    figure.suptitle(title, fontsize="medium")
    for axes, (heading, table) in zip(grid[0], panels.items(), strict=True):
        values = table[["adam", "bgf"]].to_numpy()
        is_positive = np.nanmin(values) > 0
        scale: dict[str, Any] = {"value": "log"} if is_positive else {"value": "symlog", "linthresh": 0.1}
        axes.set_xscale(**scale)
        axes.set_yscale(**scale)
        if not is_positive:
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(
                    FixedLocator([0, *(sign * 100**power for sign in (1, -1) for power in range(8))])
                )
        for level, (marker, colour) in _LEVEL_MARKS.items():
            part = table[table["level"] == level]
            _scatter(axes, part["adam"], part["bgf"], part["fitted"], colour, marker=marker, s=26)
        ends = (min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1]))
        axes.plot(ends, ends, color=GUIDE, linewidth=0.8, zorder=0)
        axes.set(title=heading, xlabel=METHODS["adam"][0], ylabel=METHODS["bgf"][0], xlim=ends, ylim=ends)
        axes.annotate("BGF lower", (0.97, 0.03), xycoords="axes fraction", ha="right", color=GUIDE)
        axes.annotate("Adam lower", (0.03, 0.94), xycoords="axes fraction", color=GUIDE)
        axes.spines[["top", "right"]].set_visible(False)
    keys = [_key(LEVELS[level], *mark) for level, mark in _LEVEL_MARKS.items()]
    figure.legend(handles=[*keys, _hollow_key()], loc="outside lower center", ncols=4, frameon=False)
    return figure
