"""Puzzles with one solution, and the boards met while solving them."""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from bgflab.sudoku.geometry import house_numbers, housemates
from bgflab.tasks.base import Tokens

_TEST_BITS = 3
"""One board in 2³ is a test board."""


@cache
def solutions(size: int) -> NDArray[np.int8]:
    """Every full board whose first row counts upwards. Renaming the digits gives all the others."""
    rows = np.array(list(itertools.permutations(range(1, size + 1))), dtype=np.int8)
    boards, used = rows[:1, :0], np.zeros((1, 2), dtype=np.int64)
    for place, choices in enumerate([rows[:1], *[rows] * (size - 1)]):
        # One bit for each digit in each column, and likewise in each box.
        houses = house_numbers(size)[1:, place * size : (place + 1) * size]
        bits = (1 << (houses * size + choices[:, None] - 1)).sum(axis=2)
        board, row = ((used[:, None, 0] & bits[:, 0]) == 0).nonzero()
        fits = (used[board, 1] & bits[row, 1]) == 0
        board, row = board[fits], row[fits]
        boards, used = np.hstack([boards[board], choices[row]]), used[board] | bits[row]
    return boards


@dataclass(frozen=True)
class Puzzles:
    solutions: NDArray[np.int8]
    turns: NDArray[np.int8]
    """For each cell, 1 if the solver fills it last, 2 if just before that, and so on. 0 for a given."""

    def boards(self, rng: np.random.Generator, count: int) -> Tokens:
        """Random puzzles, each solved part of the way, with at least one blank left."""
        chosen = rng.integers(len(self.turns), size=count)
        turns = self.turns[chosen]
        blanks = rng.integers(turns.max(axis=1), dtype=np.int8) + 1
        return np.where((turns > 0) & (turns <= blanks[:, None]), 0, self.solutions[chosen]).astype(np.int64)


def make_puzzles(size: int, rng: np.random.Generator, count: int) -> Puzzles:
    """Blanks each cell in a random order, provided that its digit then follows from the rest in one step.

    Refilling them in reverse solves the puzzle by forced moves alone, so its solution is unique.
    """
    cells, each = size * size, np.arange(count)
    names = rng.permuted(np.tile(np.arange(1, size + 1, dtype=np.int8), (count, 1)), axis=1)
    full = np.take_along_axis(names, rng.choice(solutions(size), count) - 1, axis=1)
    numbers, all_digits = house_numbers(size), 2**size - 1
    in_house = np.full((count, len(numbers) * size), all_digits, dtype=np.uint8)
    turns, blanks = np.zeros((count, cells), dtype=np.int8), np.zeros(count, dtype=np.int8)
    house_of_cell = numbers + size * np.arange(len(numbers))[:, None]

    for cell in rng.permuted(np.tile(np.arange(cells), (count, 1)), axis=1).T:
        bit = (1 << (full[each, cell] - 1)).astype(np.uint8)
        without = in_house.copy()
        without[each, house_of_cell[:, cell]] ^= bit
        seen = without[:, house_of_cell[0]] | without[:, house_of_cell[1]] | without[:, house_of_cell[2]]
        is_only_digit = seen[each, cell] | bit == all_digits
        is_rival = (turns > 0) & (seen & bit[:, None] == 0)
        has_rival = is_rival[each[:, None], housemates(size)[:, cell]].any(axis=2)
        is_forced = is_only_digit | ~has_rival.all(axis=0)
        blanks += is_forced
        turns[each, cell] = blanks * is_forced
        in_house = np.where(is_forced[:, None], without, in_house)
    return Puzzles(full, turns)


@cache
def _hash_weights(cells: int) -> NDArray[np.uint64]:
    return np.random.SeedSequence(cells).generate_state(cells, np.uint64).astype(np.uint64)


def is_test_board(boards: Tokens) -> NDArray[np.bool_]:
    """Decided by a hash of the board, so that no test board is ever trained on."""
    mixed = boards.astype(np.uint64) @ _hash_weights(boards.shape[1])
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(mixed >> np.uint64(64 - _TEST_BITS) == 0)
