"""Accuracy against training step and against input length, one line per run."""

from contextlib import ContextDecorator
from typing import Any, cast

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, PercentFormatter, StrMethodFormatter

from bgflab.plots.style import GUIDE, STYLE, WIDTH, draw_blind, palette
from bgflab.tasks import Task
from bgflab.tasks.levels import blind, train_blind

_styled = cast(ContextDecorator, plt.rc_context(STYLE))


def _as_text(text: str) -> str:
    """Keeps Matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")


def _without_runs(title: str) -> Figure:
    figure, axes = plt.subplots(figsize=(7, 0.6))
    axes.text(0.5, 0.5, f"{_as_text(title)}\nThere are none.", ha="center", va="center")
    axes.set_axis_off()
    return figure


def _run_column(table: pd.DataFrame) -> str:
    return "run_id" if "run_id" in table else "seed"


def _colours(table: pd.DataFrame) -> dict[str, str]:
    # A categorical column keeps a method's colour in a figure that lacks one before it.
    names = table["optimizer"]
    return palette(names.cat.categories if names.dtype == "category" else names)


def _lines(table: pd.DataFrame, x: str, title: str, **facets: Any) -> sns.FacetGrid:
    colours = _colours(table)
    fitted = table["fitted"] if "fitted" in table else pd.Series(True, table.index)
    grid = sns.relplot(
        table.assign(fitted=fitted, panel=table["panel"].map(_as_text)),
        kind="line",
        x=x,
        y="accuracy",
        units=_run_column(table),
        estimator=None,
        hue="optimizer",
        palette=colours,
        # The first is wider, so that it shows where others cover it.
        size="optimizer",
        sizes=dict.fromkeys(colours, 1.1) | dict.fromkeys(list(colours)[:1], 2.2),
        style="fitted",
        dashes={True: "", False: (3, 2)},
        alpha=0.8,
        col="panel",
        legend=False,
        facet_kws={"sharex": x == "length"},
        **facets,
    )
    grid.set_titles("{col_name}")
    draw_blind(grid, x if x == "length" else None)
    for axes in grid.axes.flat:
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    keys = [Line2D([], [], color=colour, label=_as_text(name)) for name, colour in colours.items()]
    keys += [Line2D([], [], color=GUIDE, linestyle=":", label="blind guess")]
    keys += [Line2D([], [], color=GUIDE, linestyle="--", label="unfitted")] * (not fitted.all())
    grid.figure.set_layout_engine("constrained")
    grid.figure.legend(handles=keys, loc="outside lower center", ncols=min(len(keys), 7))
    grid.figure.suptitle(_as_text(title))
    return grid


def _smoothed(table: pd.DataFrame, evaluations: int) -> pd.DataFrame:
    """Keeps the single evaluations in the column `raw`."""
    runs = table.sort_values("step").groupby(["panel", "optimizer", _run_column(table)], observed=True)
    means = runs["accuracy"].transform(lambda run: run.rolling(evaluations, 1, center=True).mean())
    return table.assign(raw=table["accuracy"], accuracy=means)


def _draw_raw(grid: sns.FacetGrid) -> None:
    look = {"s": 1, "alpha": 0.25, "linewidths": 0, "zorder": 1}
    for (row, column, _), rows in grid.facet_data():
        colours = rows["optimizer"].map(_colours(grid.data))
        grid.facet_axis(row, column, modify_state=False).scatter(rows["step"], rows["raw"], c=colours, **look)


@_styled
def learning_curves(
    history: pd.DataFrame,
    *,
    task: str | Task | None = None,
    title: str = "",
    train_length: int = 40,
    test_length: int = 100,
    by: str | None = None,
    smooth: int = 1,
) -> Figure:
    """`history` holds several runs' histories, with columns `optimizer` and `seed` added.

    Columns named `task`, `train_length` and `test_length` stand in for those arguments. Each value of the
    column `by` gets a row of panels. With `smooth`, a line is the running mean of that many evaluations,
    and each evaluation is a dot.
    """
    if history.empty:
        return _without_runs(title)
    panels = []
    for name, rows in history.groupby(by, sort=False) if by else [("", history)]:
        first, heading = rows.iloc[0], f"{by if by in ('lr', 'steps') else ''} {name}\n".lstrip()
        trained, tested = first.get("train_length", train_length), first.get("test_length", test_length)
        shortest = first.get("min_length", 1)
        if "blind" not in rows:
            own = first["task"] if task is None else task
            rows = rows.assign(train_blind=train_blind(own, trained, shortest), blind=blind(own, tested))
        training = rows.assign(accuracy=rows["train_accuracy"], blind=rows["train_blind"])
        panels += [
            training.assign(panel=f"{heading}Training lengths, {shortest} to {trained}"),
            rows.assign(accuracy=rows["test_accuracy"], panel=f"{heading}Unseen length {tested}"),
        ]
    height = 3.4 if len(panels) == 2 else 2.5
    table = _smoothed(pd.concat(panels, ignore_index=True), smooth)
    grid = _lines(table, "step", title, col_wrap=2, height=height, aspect=WIDTH / 2 / height)
    if smooth > 1:
        _draw_raw(grid)
    for axes in grid.axes.flat:
        axes.xaxis.set(
            major_locator=MaxNLocator(5, integer=True), major_formatter=StrMethodFormatter("{x:,.0f}")
        )
    return grid.set_xlabels("training step").figure


@_styled
def accuracy_by_length(
    table: pd.DataFrame,
    *,
    task: str | Task | None = None,
    title: str = "",
    train_length: int = 40,
    by: str | None = None,
) -> Figure:
    """`table` holds several results of `evaluate`, with columns `optimizer` and `seed` added.

    Columns named `task` and `train_length` stand in for those arguments. Each value of the column `by` gets a
    panel. The training lengths are shaded.
    """
    if table.empty:
        return _without_runs(title)
    defaults: dict[str, Any] = {"task": task, "train_length": train_length}
    table = table.assign(**{name: value for name, value in defaults.items() if name not in table})
    if "blind" not in table:
        owners = table["task"] if task is None else [task] * len(table)
        table = table.assign(blind=list(map(blind, owners, table["length"])))
    table = table.assign(panel=table[by].astype(str) if by else "").reset_index(drop=True)
    columns = min(4, table["panel"].nunique())
    height = np.interp(columns, [1, 4], [3.6, 2])
    grid = _lines(
        table, "length", title, col_wrap=columns, height=height, aspect=min(2, WIDTH / columns / height)
    )
    shortest = table["length"].min()
    is_narrow = table["length"].max() < 15 * shortest
    # In four columns, "1,000" and "10,000" would touch.
    labels = EngFormatter(sep="") if columns == 4 else StrMethodFormatter("{x:,.0f}")
    for axes, trained in zip(
        grid.axes.flat, table.groupby("panel", sort=False)["train_length"].first(), strict=True
    ):
        axes.axvspan(min(shortest, trained), trained, color=GUIDE, alpha=0.12, linewidth=0)
        axes.set_xscale("log")
        axes.margins(x=0)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if is_narrow else (1,), numticks=9))
        axes.xaxis.set(major_formatter=labels, minor_formatter=StrMethodFormatter(""))
    return grid.set_xlabels("input length").figure
