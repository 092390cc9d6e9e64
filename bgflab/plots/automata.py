"""An automaton, beside the hidden states that it was read from."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch
from numpy.typing import NDArray

from bgflab.analysis.automata import Automaton
from bgflab.plots.style import WIDTH

_COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#CC79A7", "#F0E442", "#999999", "#44AA99", "#CC6677")
_RADIUS = 0.36


def _name(state: int) -> str:
    return chr(ord("A") + state)


def _draw_states(axes: Axes, hidden: NDArray[np.float32], states: NDArray[np.int64]) -> None:
    """Across is the direction that best tells state A from the rest, and up the widest spread besides."""
    centred = hidden - hidden.mean(axis=0)
    is_first = states == 0
    across = np.linalg.lstsq(centred, is_first.mean() - is_first, rcond=1e-3)[0]
    x = centred @ across
    rest = centred - np.outer(x, x @ centred) / max(x @ x, 1e-12)
    y = rest @ np.linalg.svd(rest, full_matrices=False)[2][0]
    for state in np.unique(states):
        chosen = states == state
        axes.scatter(x[chosen], y[chosen], 9, _COLOURS[state], alpha=0.6, linewidths=0, label=_name(state))
    axes.set(xticks=[], yticks=[], xlabel="the direction that best separates the states")
    axes.set(ylabel="the widest spread besides", title="Hidden states")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(title="state", frameon=False, markerscale=2.5, loc="center left", bbox_to_anchor=(1, 0.5))


def _arrow(axes: Axes, start: complex, end: complex, bend: float, label: str) -> None:
    ends = ((point.real, point.imag) for point in (start, end))
    style = {"arrowstyle": "-|>", "connectionstyle": f"arc3,rad={bend}", "mutation_scale": 16}
    axes.add_patch(FancyArrowPatch(*ends, color="black", shrinkA=0, shrinkB=0, **style))  # type: ignore[arg-type]
    outward = -1j * (end - start) * bend / 2
    place = (start + end) / 2 + outward * (1 + 0.2 / max(abs(outward), 1e-9))
    axes.text(place.real, place.imag, label, ha="center", va="center", family="monospace", fontsize=12)


def _draw_automaton(axes: Axes, automaton: Automaton, symbols: str) -> None:
    count = len(automaton.answers)
    # Points of the plane are complex numbers, which turn by multiplying.
    radius = 0.4 * max(2, count)
    outwards = -np.exp(-2j * np.pi * np.arange(count) / count)
    places = radius * outwards
    for state, (place, moves) in enumerate(zip(places, automaton.moves.tolist(), strict=True)):
        axes.add_patch(Circle((place.real, place.imag), _RADIUS, color=_COLOURS[state]))
        text = f"{_name(state)}\nsays {automaton.answers[state]}"
        axes.text(place.real, place.imag, text, ha="center", va="center", fontsize=11 if count < 3 else 7)
        for reached in set(moves):
            label = ",".join(symbol for symbol, to in zip(symbols, moves, strict=False) if to == reached)
            if reached == state:
                edge = _RADIUS * outwards[state]
                _arrow(axes, place + edge * np.exp(-0.5j), place + edge * np.exp(0.5j), 2.4, label)
            else:
                edge = _RADIUS * (places[reached] - place) / abs(places[reached] - place)
                _arrow(axes, place + edge * np.exp(-0.5j), places[reached] - edge * np.exp(0.5j), 0.3, label)
    top = places[0] + 1j * _RADIUS
    _arrow(axes, top + 0.4j, top, 0, "")
    axes.text(top.real, top.imag + 0.47, "start", ha="center")
    height = 1 if count < 3 else radius + 1.2
    axes.set(xlim=(-radius - 1.2, radius + 1.2), ylim=(-height, height), aspect="equal")
    axes.set_title("The automaton")
    axes.set_axis_off()


def automaton_figure(
    automaton: Automaton, symbols: str, hidden: NDArray[np.float32], states: NDArray[np.int64], title: str
) -> Figure:
    """`hidden` has a row for each of the automaton's `states`."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(WIDTH, 3.2), layout="constrained")
    figure.suptitle(title, fontsize="medium")
    _draw_states(left, hidden, states)
    _draw_automaton(right, automaton, symbols)
    return figure
