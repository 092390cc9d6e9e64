"""Gradient spectra, the phases they belong to, and filters' responses."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, StrMethodFormatter

from bgflab.analysis.phases import smoothed
from bgflab.analysis.shift import RecordedRun
from bgflab.analysis.spectra import BANDS
from bgflab.plots.style import GUIDE, METHODS, accuracy_axis, as_text, tidy

_PHASE_COLOURS = ("#882255", "#44AA99")
_CURVES = {"train_accuracy": ("training accuracy", "#999999"), "test_accuracy": ("test accuracy", "black")}
_RATE_COLOURS = ("#332288", "#44AA99", "#AA4499")
_FREQUENCY = "cycles per step"


def _line(label: str, colour: str, style: Any = "-") -> Line2D:
    return Line2D([], [], color=colour, linestyle=style, label=label)


def _legend(figure: Figure, keys: Sequence[Artist], columns: int = 6) -> None:
    figure.legend(handles=keys, loc="outside lower center", ncols=min(len(keys), columns), frameon=False)


def _frequency_axes(axes: Axes, lowest: float) -> None:
    axes.set(xscale="log", yscale="log", xlim=(lowest, 0.5), xlabel=_FREQUENCY)
    axes.axhline(1, color=GUIDE, linestyle=":", linewidth=1.2)
    edges = np.clip([*BANDS.values(), 0.5], lowest, None)
    axes.axvspan(edges[1], edges[2], color=GUIDE, alpha=0.1, linewidth=0)
    for band, left, right in zip(BANDS, edges, edges[1:], strict=False):
        if right > left:
            place = (float(np.sqrt(left * right)), 0.02)
            axes.annotate(
                band.replace(" ", "\n"),
                place,
                xycoords=("data", "axes fraction"),
                ha="center",
                fontsize=8,
                color=GUIDE,
            )
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)


def _spectrum_panels(panels: Sequence[Axes], tensors: Sequence[str], lowest: float) -> None:
    for axes, tensor in zip(panels, tensors, strict=True):
        _frequency_axes(axes, lowest)
        axes.set_title(as_text(tensor), fontsize=9.5)
        axes.margins(y=0.15)
    bottom, top = panels[0].get_ylim()
    if top < 5 * bottom:
        panels[0].yaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    panels[0].set_ylabel("power, relative to white noise")


def _step_axes(axes: Axes, last_step: int) -> None:
    axes.set_xlim(0, last_step)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    tidy(axes)


def _draw_accuracies(axes: Axes, run: RecordedRun, blind: float) -> None:
    curves = run.history.set_index("step")
    for column, (_, colour) in _CURVES.items():
        axes.plot(smoothed(curves[column]), color=colour, linewidth=1.2)
    accuracy_axis(axes, blind)
    axes.set_ylim(max(0, blind - 0.1), 1.03)
    _step_axes(axes, curves.index[-1])


def phases_and_spectra(run: RecordedRun, blind: float, title: str) -> Figure:
    """The run's curves with its two windows, and below them each tensor's spectrum in those windows."""
    figure = plt.figure(figsize=(11.5, 6), layout="constrained")
    figure.suptitle(title, fontsize="medium")
    rows = figure.add_gridspec(2, 1)
    curves = figure.add_subplot(rows[0])
    _draw_accuracies(curves, run, blind)
    curves.set(xlabel="training step", ylabel="accuracy")
    panels = rows[1].subgridspec(1, len(run.tensors)).subplots(sharey=True, squeeze=False)[0]
    names = ("before the fit", "after the fit") if run.is_divided_by_fit else ("first steps", "last steps")
    keys: list[Artist] = [_line(*look) for look in _CURVES.values()]
    for window, name, colour in zip(run.windows, names, _PHASE_COLOURS, strict=True):
        if window:
            curves.axvspan(window[0], window[-1] + run.segment, color=colour, alpha=0.2, linewidth=0)
        for tensor, line in run.mean_spectra(window).groupby("tensor"):
            panels[run.tensors.index(str(tensor))].plot(line["frequency"], line["power"], color=colour)
        keys.append(Patch(color=colour, label=name))
    _spectrum_panels(list(panels), run.tensors, 0.8 / run.segment)
    _legend(figure, [*keys, _line("blind guess at the test; white noise", GUIDE, ":")])
    return figure


def low_power_by_step(runs: Mapping[tuple[str, int], RecordedRun], blind: float, title: str) -> Figure:
    """A column per optimizer and seed: accuracy above, and power in the low band below."""
    figure, grid = plt.subplots(
        2, len(runs), figsize=(11.5, 4.6), sharex=True, sharey="row", squeeze=False, layout="constrained"
    )
    figure.suptitle(title, fontsize="medium")
    for (above, below), ((optimizer, seed), run) in zip(grid.T, runs.items(), strict=True):
        label, colour = METHODS[optimizer]
        _draw_accuracies(above, run, blind)
        above.set_title(f"{label}, seed {seed}", fontsize=9.5)
        power = run.low_power()
        below.plot(power.index + run.segment / 2, power, color=colour, marker=".")
        below.axhline(1, color=GUIDE, linestyle=":", linewidth=1.2)
        below.set_xlabel("training step", fontsize=9)
        below.tick_params(axis="x", labelsize=8)
        tidy(below)
    grid[0, 0].set_ylabel("accuracy")
    grid[1, 0].set(ylabel="power in the low band", ylim=(0, None))
    _legend(
        figure,
        [
            *(_line(*look) for look in _CURVES.values()),
            _line("blind guess at the test; white noise", GUIDE, ":"),
        ],
    )
    return figure


def spectra_by_rate(spectra: pd.DataFrame, title: str) -> Figure:
    """A panel per `tensor`, a colour per `confound_rate` and a line per `seed`."""
    tensors = list(spectra["tensor"].unique())
    figure, grid = plt.subplots(
        1, len(tensors), figsize=(11.5, 3.7), sharey=True, squeeze=False, layout="constrained"
    )
    figure.suptitle(title, fontsize="medium")
    keys = []
    for (rate, rows), colour in zip(spectra.groupby("confound_rate"), _RATE_COLOURS, strict=False):
        for (tensor, _), line in rows.groupby(["tensor", "seed"]):
            axes = grid[0, tensors.index(tensor)]
            axes.plot(line["frequency"], line["power"], color=colour, linewidth=1.1, alpha=0.85)
        keys.append(_line(f"P = {rate:g}", colour))
    _spectrum_panels(list(grid[0]), tensors, 0.8 * spectra["frequency"].min())
    _legend(figure, [*keys, _line("white noise", GUIDE, ":")])
    return figure


def filter_gains(
    panels: Mapping[str, pd.DataFrame], looks: Mapping[str, tuple[str, str]], title: str
) -> Figure:
    """Each table has a row per frequency and a column per filter. `looks` gives its colour and line style."""
    figure, grid = plt.subplots(
        1, len(panels), figsize=(11.5, 4.2), sharey=True, squeeze=False, layout="constrained"
    )
    figure.suptitle(title, fontsize="medium")
    for axes, (heading, gains) in zip(grid[0], panels.items(), strict=True):
        for name in gains:
            axes.plot(gains[name], color=looks[str(name)][0], linestyle=looks[str(name)][1])
        _frequency_axes(axes, gains.index.min())
        axes.set_title(heading, fontsize=10)
    grid[0, 0].set(ylabel="gain in amplitude", ylim=(0.003, 5))
    _legend(figure, [_line(name, *look) for name, look in looks.items()])
    return figure
