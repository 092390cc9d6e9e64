"""Boards as people write them."""

import re
import unicodedata
from typing import Any

import numpy as np

from bgflab._checks import InputError
from bgflab.sudoku.geometry import HOUSES, SIZES, can_contain, house_numbers
from bgflab.tasks.base import Tokens

_BLANKS = ".0_·"
_HINT = "write a blank as . or 0"
# Rules and brackets, the box-drawing block, and invisible marks that come with pasted text.
_SEPARATORS = re.compile(r"""[\s,;:/|+=\-–—\[\]()'"`─-╿\u200b-\u200f\ufeff]""")


def cell_name(size: int, cell: int) -> str:
    return f"row {cell // size + 1}, column {cell % size + 1}"


def read_board(board: Any) -> Tokens:
    """(size, size), from text or from rows of numbers. Refuses a board that breaks a rule."""
    rows = _rows(board)
    marks = [mark for row in rows for mark in row]
    size = len(rows) if len(rows) in SIZES else round(len(marks) ** 0.5)
    # Several lines are rows, unless each holds a few whole ones.
    for number, row in enumerate(rows if len(rows) == size and size in SIZES else [], start=1):
        if len(row) != size:
            raise InputError(f"row {number} needs {size} cells and has {len(row)}: {' '.join(row)}; {_HINT}")
    if size not in SIZES or len(marks) != size**2:
        counts = " or ".join(f"{each**2} for {each}×{each}" for each in SIZES)
        raise InputError(f"the board has {len(marks)} cells, and needs {counts}; {_HINT}")

    digits = {str(digit): digit for digit in range(1, size + 1)} | dict.fromkeys(_BLANKS, 0)
    for cell, mark in enumerate(marks):
        if mark not in digits:
            raise InputError(
                f"{cell_name(size, cell)} has {mark!r}; write 1 to {size}, or . or 0 for a blank"
            )
    cells = np.array([digits[mark] for mark in marks])
    _require_no_repeats(size, cells)
    is_open = can_contain(size, np.tile(cells, (size, 1)), np.arange(1, size + 1)).any(axis=0)
    for cell in map(int, np.flatnonzero((cells == 0) & ~is_open)):
        raise InputError(f"{cell_name(size, cell)} can take no digit: its row, column and box have them all")
    return cells.reshape(size, size)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _rows(board: Any) -> list[list[str]]:
    board = _plain(board)
    if isinstance(board, str):
        # This also turns an editor's ellipsis back into three dots.
        lines = unicodedata.normalize("NFKC", board).splitlines()
        return [marks for line in lines if (marks := list(_SEPARATORS.sub("", line)))]
    if not isinstance(board, list | tuple):
        raise InputError(f"a board is text or rows of numbers, got {type(board).__name__}")
    rows = list(map(_plain, board))
    if all(isinstance(row, str) for row in rows):
        return _rows("\n".join(rows))
    is_nested = all(isinstance(row, list | tuple) for row in rows)
    return [
        [str(_plain(mark) or 0).removesuffix(".0") for mark in row] for row in (rows if is_nested else [rows])
    ]


def _require_no_repeats(size: int, cells: Tokens) -> None:
    for house, numbers in zip(HOUSES, house_numbers(size), strict=True):
        first_place: dict[tuple[int, int], int] = {}
        for cell in map(int, np.flatnonzero(cells)):
            if (first := first_place.setdefault((numbers[cell], cells[cell]), cell)) != cell:
                places = f"{cell_name(size, cell)} repeats the {cells[cell]} of {cell_name(size, first)}"
                raise InputError(f"{places}, in the same {house}")
