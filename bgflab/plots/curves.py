"""Accuracy against training step and against input length, one line per run."""

import itertools
from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from bgflab.plots.style import GUIDE, accuracy_axis, accuracy_panels, add_legend, looks
from bgflab.tasks import Task
from bgflab.tasks.levels import blind, train_blind


def _draw_runs(axes: Axes, table: pd.DataFrame, x: str, y: str) -> None:
    methods = looks(table["optimizer"])
    runs = table.groupby(["optimizer", "run_id" if "run_id" in table else "seed"], sort=False)
    for _, run in runs:
        colour = methods[run["optimizer"].iloc[0]][1]
        axes.plot(run[x], run[y], color=colour, linewidth=1.2, alpha=0.8 if len(runs) <= 12 else 0.5)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def train_and_test_curves(
    histories: Sequence[pd.DataFrame], blinds: Sequence[float], title: str, headings: tuple[str, str]
) -> Figure:
    """A row of two panels for each history. `blinds` and `headings` are for training and for the test."""
    figure, panels = accuracy_panels(2, min(blinds), title, rows=len(histories))
    columns = zip(("train_accuracy", "test_accuracy"), blinds, headings, strict=True)
    for axes, (history, (column, level, heading)) in zip(
        panels, itertools.product(histories, columns), strict=True
    ):
        _draw_runs(axes, history, "step", column)
        accuracy_axis(axes, level)
        axes.set(title=heading, xlabel="training step", xlim=(0, None))
    add_legend(figure, looks(histories[0]["optimizer"]))
    return figure


def length_headings(train_length: int, test_length: int) -> tuple[str, str]:
    return f"Training lengths, 1 to {train_length}", f"Unseen length {test_length}"


def learning_curves(
    history: pd.DataFrame,
    *,
    task: str | Task,
    title: str = "",
    train_length: int = 40,
    test_length: int = 100,
) -> Figure:
    """`history` holds the rows of several runs' histories, with columns `optimizer` and `seed` added."""
    blinds = train_blind(task, train_length), blind(task, test_length)
    return train_and_test_curves([history], blinds, title, length_headings(train_length, test_length))


def accuracy_by_length(
    table: pd.DataFrame, *, task: str | Task, title: str = "", train_length: int = 40
) -> Figure:
    """`table` holds the rows of several results of `evaluate`, with columns `optimizer` and `seed` added."""
    levels = pd.Series({length: blind(task, length) for length in sorted(set(table["length"]))})
    figure, (axes,) = accuracy_panels(1, levels.min(), title)
    accuracy_axis(axes, levels)
    axes.set(xscale="log", xlabel="input length")
    _draw_runs(axes, table, "length", "accuracy")
    axes.margins(x=0)
    axes.axvspan(min(table["length"].min(), train_length), train_length, color=GUIDE, alpha=0.12, linewidth=0)
    axes.annotate("training lengths", (0.01, 0.03), xycoords="axes fraction", color=GUIDE)
    add_legend(figure, looks(table["optimizer"]))
    return figure
