"""Boards as people write them."""

import csv
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from bgflab._checks import InputError
from bgflab.sudoku.geometry import HOUSES, SIZES, can_contain, house_numbers
from bgflab.tasks.base import Tokens

_BLANKS = ".0_·xX*?"
_DASHES = re.compile("[-–—−]")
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
    if len(widths := set(map(len, rows))) == 1 and (width := widths.pop()) in SIZES and len(rows) != width:
        raise InputError(f"the board has {len(rows)} rows of {width} cells, and needs {width} rows")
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
    if isinstance(value, pd.DataFrame):
        value = value.to_numpy()
    return value.tolist() if hasattr(value, "tolist") else value


def _rows(board: Any) -> list[list[str]]:
    board = _plain(board)
    if isinstance(board, str):
        # This also turns an editor's ellipsis back into three dots.
        lines = unicodedata.normalize("NFKC", board).replace("\ufeff", "").splitlines()
        return _spreadsheet_rows(lines) or _typed_rows(lines)
    if not isinstance(board, list | tuple):
        raise InputError(f"a board is text or rows of numbers, got {type(board).__name__}")
    rows = list(map(_plain, board))
    is_flat = len(rows) in [size**2 for size in SIZES]
    if not is_flat and all(isinstance(row, str) for row in rows):
        return _rows("\n".join(rows))
    is_nested = all(isinstance(row, list | tuple) for row in rows)
    return [list(map(_mark, row)) for row in (rows if is_nested else [rows])]


def _mark(cell: Any) -> str:
    cell = _plain(cell)
    text = "" if pd.isna(cell) is True else str(cell).strip().removesuffix(".0")
    return "0" if text.lower() in ("", "nan") or _DASHES.fullmatch(text) else text


def _is_square(rows: list[list[str]]) -> bool:
    return len(rows) in SIZES and all(len(row) == len(rows) for row in rows)


def _rows_within(text: str) -> list[list[str]]:
    """Rows that share a line. Told apart, one that is too short cannot make up for one too long."""
    for between in (r"[/\n]", r"[;\n]", r"\]", r"[|\n]", r"[,\n]", r"\s"):
        rows = [marks for part in re.split(between, text) if (marks := list(_SEPARATORS.sub("", part)))]
        if len(rows) in SIZES and sum(map(len, rows)) == len(rows) ** 2:
            return rows
    return []


def _spreadsheet_rows(lines: list[str]) -> list[list[str]]:
    """Only a square of fields counts, since there an empty one is surely a blank."""
    for delimiter in "\t,;":
        rows = [list(map(_mark, row)) for row in csv.reader(lines, delimiter=delimiter) if len(row) > 1]
        if _is_square(rows) and all(len(mark) == 1 for row in rows for mark in row):
            return rows
    return []


def _typed_rows(lines: list[str]) -> list[list[str]]:
    """Dashes are rules where the board has another sign for a blank, and otherwise blanks."""
    rows = [marks for line in lines if (marks := list(_SEPARATORS.sub("", line)))]
    unruled = [row for row in rows if set(row) != {"_"}]
    if _is_square(unruled) and not any("_" in row for row in unruled):
        return unruled
    if _is_square(rows) or any(mark in _BLANKS for row in rows for mark in row):
        return rows if len(rows) in SIZES else _rows_within("\n".join(lines)) or rows
    rows = [list(_SEPARATORS.sub("", _DASHES.sub(".", line))) for line in lines if not set(line) & set("+=")]
    with_digits = [row for row in rows if set(row) - {"."}]
    width = max(map(len, with_digits), default=0)
    # A line of dashes alone is an empty row only if the board would be short without it.
    return (
        with_digits
        if len(with_digits) >= width
        else [row for row in rows if row in with_digits or len(row) == width]
    )


def _require_no_repeats(size: int, cells: Tokens) -> None:
    for house, numbers in zip(HOUSES, house_numbers(size), strict=True):
        first_place: dict[tuple[int, int], int] = {}
        for cell in map(int, np.flatnonzero(cells)):
            if (first := first_place.setdefault((numbers[cell], cells[cell]), cell)) != cell:
                places = f"{cell_name(size, cell)} repeats the {cells[cell]} of {cell_name(size, first)}"
                raise InputError(f"{places}, in the same {house}")
