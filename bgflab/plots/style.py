"""The one look that all figures share."""

import io
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from bgflab.runs.files import write_bytes
from bgflab.tasks import ABBREVIATIONS

# Okabe and Ito's palette, which stays distinct under colour blindness.
METHODS = {
    "adam": ("Adam", "#D55E00"),
    "bgf": ("BGF", "#0072B2"),
    "bgf_ema": ("BGF (EMA)", "#56B4E9"),
    "add": ("ADD", "#009E73"),
    "adamw": ("AdamW", "#E69F00"),
    "bgf_decay": ("BGF + decay", "#0072B2"),
    "sam": ("SAM", "#CC79A7"),
    "swad": ("SWAD", "#B8A900"),
    "lpf_sgd": ("LPF-SGD", "#000000"),
}
_SPARE_COLOURS = ("#882255", "#44AA99", "#332288", "#999933", "#999999", "#117733", "#AA4499", "#CC6677")
GUIDE = "#666666"
Looks = dict[str, tuple[str, str]]

# The benchmark's models and levels, in the paper's order.
MODELS = {
    "rnn": "RNN",
    "stack_rnn": "Stack-RNN",
    "tape_rnn": "Tape-RNN",
    "lstm": "LSTM",
    "transformer_none": "TF none",
    "transformer_sincos": "TF sin/cos",
    "transformer_alibi": "TF ALiBi",
    "transformer_relative": "TF relative",
}
LEVELS = {"R": "regular", "CF": "context-free", "CS": "context-sensitive"}


def task_label(name: str) -> str:
    return ABBREVIATIONS[name]


def cell_label(task: str, model: str) -> str:
    return f"{task_label(task)}, {MODELS[model]}"


def looks(optimizers: Iterable[str]) -> Looks:
    """Each optimizer's label and colour."""
    spare = itertools.cycle(_SPARE_COLOURS)
    return {name: METHODS.get(name) or (as_text(name), next(spare)) for name in dict.fromkeys(optimizers)}


def as_text(text: str) -> str:
    """Keeps Matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)


def accuracy_axis(axes: Axes, level: "float | pd.Series[float]") -> None:
    """`level` is drawn dotted. A series has one for each x."""
    draw = axes.plot if isinstance(level, pd.Series) else axes.axhline
    draw(level, color=GUIDE, linestyle=":", linewidth=1.2, zorder=3)  # type: ignore[arg-type]
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def accuracy_panels(columns: int, lowest: float, title: str, rows: int = 1) -> tuple[Figure, list[Axes]]:
    size = (5 + 2.4 * columns, 0.7 + 3 * rows)
    figure, grid = plt.subplots(rows, columns, figsize=size, sharey=True, squeeze=False, layout="constrained")
    figure.suptitle(as_text(title), fontsize="medium")
    for axes in grid.flat:
        axes.set_ylim(max(0, lowest - 0.15), 1.02)
        tidy(axes)
    for axes in grid[:, 0]:
        axes.set_ylabel("accuracy")
    return figure, list(grid.flat)


def panel_grid(
    count: int, columns: int, title: str, row_height: float, margin: float
) -> tuple[Figure, list[Axes]]:
    """Panels on shared axes, in reading order. The lowest of each column shows the x axis."""
    rows = max(1, -(-count // columns))
    size = (11.5, margin + rows * row_height)
    figure, grid = plt.subplots(
        rows, columns, figsize=size, sharex=True, sharey=True, squeeze=False, layout="constrained"
    )
    figure.suptitle(title, fontsize="medium")
    panels = list(grid.flat)
    for place, axes in enumerate(panels):
        tidy(axes)
        axes.tick_params(labelsize=8, labelbottom=place + columns >= count)
        if place >= count:
            axes.remove()
    return figure, panels[:count]


def add_legend(
    figure: Figure, methods: Looks, others: Sequence[Artist] = (), guide: str = "blind guess"
) -> None:
    lines = [Line2D([], [], color=colour, linewidth=2, label=label) for label, colour in methods.values()]
    handles = [*lines, Line2D([], [], color=GUIDE, linestyle=":", label=guide), *others]
    figure.legend(handles=handles, loc="outside lower center", ncols=min(len(handles), 5), frameon=False)


def save(figure: Figure, path: Path, dpi: int) -> None:
    """A write that fails leaves the old file."""
    drawn = io.BytesIO()
    figure.savefig(drawn, format=path.suffix[1:].lower(), dpi=dpi)
    write_bytes(path, drawn.getvalue())
