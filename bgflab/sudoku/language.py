"""The three skills as text: a prompt, and the reasoning that answers it."""

from functools import cache

import numpy as np

from bgflab.sudoku.geometry import HOUSES, SIZES, can_contain, housemates
from bgflab.tasks.base import Tokens

FULL_HOUSE, CAN_CONTAIN, HIDDEN_SINGLE = SKILLS = ("full_house", "can_contain", "hidden_single")

# A number is its own token, on the board and in the text. Stored models depend on this order.
WORDS = (
    "blank",
    *map(str, range(1, max(SIZES) + 1)),
    *HOUSES,
    *SKILLS,
    *("<sos>", "<eos>", "goal_cell", "house_type", "digit", "is_filled", "solution", "no", "yes"),
)
TOKENS = {word: token for token, word in enumerate(WORDS)}

_HOUSE_PROMPT, _CELL_PROMPT, _PER_CELL = 11, 4, 5
FINAL_ANSWER = -3
"""Where Full House and Hidden Single say yes or no: `solution yes 3 <eos>`."""


def text_length(size: int, skill: str) -> int:
    return _PER_CELL * (size - 1) + (_CELL_PROMPT + 1 if skill == CAN_CONTAIN else _HOUSE_PROMPT + 5)


SHORTER_BY = text_length(min(SIZES), HIDDEN_SINGLE) - text_length(min(SIZES), CAN_CONTAIN)
PROMPT_SHORTER_BY = _HOUSE_PROMPT + 1 - _CELL_PROMPT
"""Can Contain's text than Hidden Single's on any board, in all and up to the word `can_contain`."""


@cache
def answer_places(size: int, skill: str) -> range:
    """The places in the text that the model writes, and that the loss counts."""
    if skill == CAN_CONTAIN:
        return range(_CELL_PROMPT + _PER_CELL - 1, text_length(size, skill) - 1, _PER_CELL)
    return range(_HOUSE_PROMPT, text_length(size, skill))


def check_places(size: int) -> range:
    """Among the words that a model writes for a house, each cell's yes or no."""
    return range(_PER_CELL, _PER_CELL * size, _PER_CELL)


def walk_places(size: int) -> list[int]:
    """Likewise, the words that name the cells."""
    checks = check_places(size)
    return [place for place in range(1, checks[-1]) if place not in checks]


def line_starts(size: int, skill: str) -> list[int]:
    """Where to break a text so that each cell has a line."""
    starts = [_CELL_PROMPT] if skill == CAN_CONTAIN else [2, 7, _HOUSE_PROMPT, _HOUSE_PROMPT + 1]
    return starts + [starts[-1] + _PER_CELL * (cell + 1) for cell in range(size - 1)]


def _joined(count: int, *parts: str | Tokens) -> Tokens:
    return np.column_stack([np.full(count, TOKENS[p]) if isinstance(p, str) else p for p in parts])


def _yes_or_no(flags: np.ndarray) -> Tokens:
    return np.where(flags, TOKENS["yes"], TOKENS["no"])


def _cell_by_cell(size: int, cells: Tokens, flags: np.ndarray) -> Tokens:
    rows, columns = np.divmod(cells.ravel(), size)
    lines = _joined(cells.size, "row", rows + 1, "column", columns + 1, _yes_or_no(flags.ravel()))
    return lines.reshape(len(cells), -1)


def cells_text(size: int, boards: Tokens, digits: Tokens, cells: Tokens) -> Tokens:
    """Can Contain, for `cells` (boards, size - 1)."""
    flags = np.take_along_axis(can_contain(size, boards, digits), cells, axis=1)
    lines = _cell_by_cell(size, cells, flags)
    return _joined(len(boards), "<sos>", "digit", digits, CAN_CONTAIN, lines, "<eos>")


def house_text(
    size: int, skill: str, boards: Tokens, digits: Tokens, goals: Tokens, houses: Tokens
) -> Tokens:
    """Full House or Hidden Single, for a goal cell and a kind of house on each board."""
    others = housemates(size)[houses, goals]
    if skill == FULL_HOUSE:
        contents = np.take_along_axis(boards, others, axis=1)
        check, flags = "is_filled", (contents > 0) & (contents != digits[:, None])
        must_go_there = flags.all(axis=1)
    else:
        check, flags = CAN_CONTAIN, np.take_along_axis(can_contain(size, boards, digits), others, axis=1)
        must_go_there = ~flags.any(axis=1)
    rows, columns = np.divmod(goals, size)
    goal = ("goal_cell", "row", rows + 1, "column", columns + 1)
    prompt = ("<sos>", skill, *goal, "house_type", TOKENS[HOUSES[0]] + houses, "digit", digits)
    ending = ("solution", _yes_or_no(must_go_there), digits, "<eos>")
    return _joined(len(boards), *prompt, check, _cell_by_cell(size, others, flags), *ending)


def read_house_prompt(size: int, text: Tokens) -> tuple[Tokens, Tokens, Tokens]:
    """The digits, goals and houses that `house_text` was given."""
    return text[:, 10], (text[:, 4] - 1) * size + text[:, 6] - 1, text[:, 8] - TOKENS[HOUSES[0]]


def read_cells_prompt(size: int, text: Tokens) -> tuple[Tokens, Tokens]:
    """The digits and cells that `cells_text` was given."""
    lines = text[:, _CELL_PROMPT:-1].reshape(len(text), -1, _PER_CELL)
    return text[:, 2], (lines[..., 1] - 1) * size + lines[..., 3] - 1
