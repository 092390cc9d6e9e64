"""Figures: a DataFrame in, a Figure out, one colour per method."""

from bgflab.plots.boards import sudoku_boards
from bgflab.plots.curves import accuracy_by_length, learning_curves

__all__ = ["accuracy_by_length", "learning_curves", "sudoku_boards"]
