"""One style, the two figures that recur everywhere, and the drawings that seaborn lacks."""

from bgflab.plots.automata import automaton_figure
from bgflab.plots.boards import sudoku_boards
from bgflab.plots.curves import accuracy_by_length, learning_curves
from bgflab.plots.style import COLOURS, draw_blind, palette, show, use_style

__all__ = [
    "COLOURS",
    "accuracy_by_length",
    "automaton_figure",
    "draw_blind",
    "learning_curves",
    "palette",
    "show",
    "sudoku_boards",
    "use_style",
]
