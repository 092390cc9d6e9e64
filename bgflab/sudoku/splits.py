"""Which digits and kinds of house Hidden Single is trained on: the paper's Table 5."""

import itertools
from typing import Literal

from bgflab.sudoku.geometry import HOUSES

HeldOut = Literal["nothing", "few_digits", "many_digits", "digits_and_rows"]
Target = tuple[int, int]
"""A digit, and the index of a kind of house."""

_FEW_DIGITS = {4: 1, 6: 2}
_DIGITS_LEFT_BY_MANY = 2


def trained_digits(size: int, held_out: HeldOut) -> range:
    if held_out == "nothing":
        return range(1, size + 1)
    return range(1, 1 + (size - _FEW_DIGITS[size] if held_out == "few_digits" else _DIGITS_LEFT_BY_MANY))


def trained_houses(held_out: HeldOut) -> list[int]:
    return [index for index, house in enumerate(HOUSES) if (house, held_out) != ("row", "digits_and_rows")]


def trained_targets(size: int, held_out: HeldOut) -> tuple[Target, ...]:
    return tuple(itertools.product(trained_digits(size, held_out), trained_houses(held_out)))


def tested_targets(size: int, held_out: HeldOut) -> tuple[Target, ...]:
    """All that are not trained on. If nothing is held out, all."""
    everything, trained = trained_targets(size, "nothing"), trained_targets(size, held_out)
    return tuple(each for each in everything if each not in trained) or everything
