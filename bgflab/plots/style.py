"""The one look that all figures share."""

import io
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import seaborn as sns
from matplotlib.figure import Figure

from bgflab.runs.files import write_bytes

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = {
    "adam": "#D55E00",
    "bgf": "#0072B2",
    "bgf_ema": "#56B4E9",
    "add": "#009E73",
    "adamw": "#E69F00",
    "bgf_decay": "#332288",
    "sam": "#CC79A7",
    "swad": "#B8A900",
    "lpf_sgd": "#000000",
}
_SPARE_COLOURS = ("#882255", "#44AA99", "#DDAA33", "#332288", "#999999", "#117733", "#AA4499", "#CC6677")
GUIDE = "#666666"
WIDTH = 8.4
"""In inches: what JupyterLab shows in a window of 1,280 pixels."""
STYLE: Any = {
    **sns.axes_style("ticks", {"axes.spines.top": False, "axes.spines.right": False}),
    **sns.plotting_context("paper", font_scale=1.1),
    "font.family": "DejaVu Sans",
    "legend.frameon": False,
    "figure.titlesize": "medium",
    "figure.figsize": (WIDTH, 3.5),
}


def use_style() -> None:
    """For all later figures of this process."""
    plt.rcParams.update(STYLE)
    sns.set_palette(_SPARE_COLOURS)


def palette(optimizers: Iterable[str]) -> dict[str, str]:
    """A built-in optimizer has the same colour in every figure."""
    spare = itertools.cycle(_SPARE_COLOURS)
    return {name: COLOURS.get(name) or next(spare) for name in dict.fromkeys(optimizers)}


def draw_blind(grid: sns.FacetGrid, x: str | None = None) -> None:
    """Draws each panel's column `blind` as a dotted line: along `x`, or level."""
    look: Any = {"color": GUIDE, "linestyle": ":", "linewidth": 1.2, "zorder": 3}
    for (row, column, _), rows in grid.facet_data():
        axes = grid.facet_axis(row, column, modify_state=False)
        if x:
            axes.plot(rows.groupby(x)["blind"].first(), **look)
        elif len(rows):
            axes.axhline(rows["blind"].mean(), **look)


def show(grid: sns.FacetGrid, title: str) -> None:
    """Fits a grid to `WIDTH`, with values alone as the panels' titles and its legend below."""
    grid.set_titles(row_template="{row_name}", col_template="{col_name}")
    grid.figure.set_figwidth(WIDTH)
    grid.figure.suptitle(title)
    grid.figure.set_layout_engine("constrained")
    if grid.legend:
        widest = max((len(text.get_text()) for text in grid.legend.get_texts()), default=0)
        sns.move_legend(grid, "outside lower center", ncols=7 if widest < 12 else 4)
    plt.show()


def save(figure: Figure, path: Path, dpi: int) -> None:
    """A write that fails leaves the old file."""
    drawn = io.BytesIO()
    figure.savefig(drawn, format=path.suffix[1:].lower(), dpi=dpi, bbox_inches="tight")
    write_bytes(path, drawn.getvalue())
