"""Sudoku boards, with what a question asks about marked."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from bgflab._checks import InputError
from bgflab.sudoku import Question
from bgflab.sudoku.geometry import BOX_HEIGHT

_CHECKED, _TARGET, _DIGIT = "#CFE6F5", "#F5D78E", "#B84A00"


def _heading(question: Question) -> str:
    skill = question.skill.replace("_", " ").title()
    if question.cell is None:
        return f"{skill}\nMay {question.digit} go in these cells?"
    answer = "Yes" if question.answer else "No"
    return f"{skill}\nDoes its {question.house} force {question.digit} here? {answer}"


def _draw(axes: Axes, question: Question) -> None:
    size = len(question.board)
    shades = dict.fromkeys(question.cells, _CHECKED) | ({question.cell: _TARGET} if question.cell else {})
    for (row, column), colour in shades.items():
        axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, color=colour, linewidth=0))
    for (row, column), digit in np.ndenumerate(question.board):
        look = {"color": _DIGIT, "fontweight": "bold"} if digit == question.digit else {}
        axes.text(column + 1, row + 1, str(digit or ""), look, ha="center", va="center", fontsize=14)
    for line in range(size + 1):
        for draw, box in ((axes.axhline, BOX_HEIGHT), (axes.axvline, size // BOX_HEIGHT)):
            draw(line + 0.5, color="black", linewidth=0.5 if line % box else 1.8, clip_on=False)
    places = range(1, size + 1)
    axes.set(xlim=(0.5, size + 0.5), ylim=(size + 0.5, 0.5), xticks=places, yticks=places, aspect=1)
    axes.set(xlabel="column", ylabel="row")
    axes.tick_params(length=0, labelsize=8)
    axes.set_title(_heading(question), fontsize=9.5)


def sudoku_boards(*questions: Question) -> Figure:
    """Side by side. The digit that is asked about is bold wherever it stands."""
    if not questions or not all(isinstance(each, Question) for each in questions):
        kinds = ", ".join(type(each).__name__ for each in questions) or "none"
        raise InputError(f"sudoku_boards takes questions, each as its own argument; got {kinds}")
    size = (0.3 + 2.7 * len(questions), 3.6)
    figure, grid = plt.subplots(1, len(questions), figsize=size, squeeze=False, layout="constrained")
    for axes, question in zip(grid[0], questions, strict=True):
        _draw(axes, question)
    keys = [Patch(color=_TARGET, label="target cell"), Patch(color=_CHECKED, label="cells to check")]
    keys.append(Patch(color=_DIGIT, label="digit asked about"))
    figure.legend(handles=keys, loc="outside lower center", ncols=min(3, 1 + len(questions)), frameon=False)
    return figure
