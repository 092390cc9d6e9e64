"""Cells, houses and what a digit excludes. Cells are numbered row by row, and 0 is a blank."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from bgflab.tasks.base import Tokens

SIZES = (4, 6)
HOUSES = ("row", "column", "box")
BOX_HEIGHT = 2


@cache
def house_numbers(size: int) -> Tokens:
    """(kind of house, cell): which house of that kind has the cell."""
    row, column = np.divmod(np.arange(size * size), size)
    return np.stack([row, column, row // BOX_HEIGHT * BOX_HEIGHT + column // (size // BOX_HEIGHT)])


@cache
def housemates(size: int) -> Tokens:
    """(kind of house, cell, size - 1): the other cells of its house, in reading order."""
    numbers = house_numbers(size)
    together = (numbers[:, :, None] == numbers[:, None, :]) & ~np.eye(size * size, dtype=bool)
    return together.nonzero()[2].reshape(len(HOUSES), size * size, size - 1)


@cache
def _peers(size: int) -> NDArray[np.float32]:
    numbers = house_numbers(size)
    return np.asarray((numbers[:, :, None] == numbers[:, None, :]).any(axis=0), dtype=np.float32)


def can_contain(size: int, boards: Tokens, digits: Tokens) -> NDArray[np.bool_]:
    """(boards, cells): the cell is blank, and none of its houses has that board's digit."""
    clashes = (boards == digits[:, None]).astype(np.float32) @ _peers(size)
    return np.asarray((boards == 0) & (clashes == 0))
