"""Examples of one skill, with balanced answers and hard negatives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bgflab.sudoku import language
from bgflab.sudoku.geometry import can_contain, house_numbers
from bgflab.sudoku.language import CAN_CONTAIN, FULL_HOUSE, HIDDEN_SINGLE, WORDS
from bgflab.sudoku.puzzles import is_test_board, make_puzzles
from bgflab.sudoku.splits import Target, trained_targets
from bgflab.tasks.base import Task, Tokens

_EXAMPLES_PER_PUZZLE = 8
# Enough that every kind of example occurs among their boards.
_FEWEST_PUZZLES = 512
_FEWEST_TRIES = 1024
# A filled cell is an easy "no". With this lead, most are blanks with a direct conflict.
_LEAD_OF_CONFLICTS = 0.5

_Flags = NDArray[np.bool_]
_Suits = Callable[[Tokens, Tokens], _Flags]
"""From boards and the examples that they are tried for, which boards will do."""


def _pick(rng: np.random.Generator, allowed: _Flags) -> Tokens:
    return np.asarray((rng.random(allowed.shape, dtype=np.float32) + allowed).argmax(axis=1))


@dataclass(frozen=True, repr=False)
class Sudoku(Task):
    """An input is a board and then a whole text, answers included. A model may only look back in the text.

    The length that `sample` asks for is ignored.
    """

    size: int
    skill: str = HIDDEN_SINGLE
    targets: tuple[Target, ...] = ()
    """By default, all."""
    uses_test_boards: bool = False

    name = "sudoku"
    input_size = output_size = len(WORDS)

    @property
    def chance(self) -> float:
        """Of a whole text."""
        return 0

    def blind_accuracy(self, length: int) -> float:
        return self.chance

    def output_length(self, input_length: int) -> int:
        return len(language.answer_places(self.size, self.skill))

    def answer(self, inputs: Tokens) -> Tokens:
        boards, text = np.hsplit(inputs, [self.size**2])
        if self.skill == CAN_CONTAIN:
            right = language.cells_text(self.size, boards, *language.read_cells_prompt(self.size, text))
        else:
            right = language.house_text(
                self.size, self.skill, boards, *language.read_house_prompt(self.size, text)
            )
        return right[:, language.answer_places(self.size, self.skill)]

    def draw(self, rng: np.random.Generator, batch_size: int, length: int) -> Tokens:
        """The digit, the house and the answer are drawn first, and then boards until one suits them."""
        digits, houses = rng.choice(self.targets or trained_targets(self.size, "nothing"), batch_size).T
        if self.skill == CAN_CONTAIN:
            return self._draw_cells(rng, digits)
        is_yes, is_other_digit = rng.random((2, batch_size)) < 0.5

        def goals(boards: Tokens, examples: Tokens) -> _Flags:
            wanted = (each[examples] for each in (digits, houses, is_yes, is_other_digit))
            return self._goals(boards, *wanted)

        boards = self._boards(rng, batch_size, lambda *tried: np.asarray(goals(*tried).any(axis=1)))
        chosen = _pick(rng, goals(boards, np.arange(batch_size)))
        return np.hstack([boards, language.house_text(self.size, self.skill, boards, digits, chosen, houses)])

    def _draw_solved(self, rng: np.random.Generator, batch_size: int, length: int) -> tuple[Tokens, Tokens]:
        inputs = self.draw(rng, batch_size, length)
        return inputs, inputs[:, self.size**2 :][:, language.answer_places(self.size, self.skill)]

    def _goals(
        self, boards: Tokens, digits: Tokens, houses: Tokens, is_yes: _Flags, is_other_digit: _Flags
    ) -> _Flags:
        """The cells that give the wanted answer.

        A negative Hidden Single has no direct conflict. A negative Full House has either further blanks, or
        one blank that takes another digit.
        """
        open_cells = can_contain(self.size, boards, digits)
        if self.skill != FULL_HOUSE:
            return np.asarray(open_cells & ((self._in_house(open_cells, houses) == 1) == is_yes[:, None]))
        is_last_blank = self._in_house(boards == 0, houses) == 1
        is_negative = np.where(is_other_digit[:, None], is_last_blank & ~open_cells, ~is_last_blank)
        return np.asarray((boards == 0) & np.where(is_yes[:, None], is_last_blank & open_cells, is_negative))

    def _in_house(self, flags: _Flags, houses: Tokens) -> NDArray[np.float32]:
        """For each cell, how many cells of its house are flagged."""
        counts = np.empty(flags.shape, dtype=np.float32)
        for house, numbers in enumerate(house_numbers(self.size)):
            rows = houses == house
            counts[rows] = flags[rows].astype(np.float32) @ (numbers[:, None] == numbers).astype(np.float32)
        return counts

    def _draw_cells(self, rng: np.random.Generator, digits: Tokens) -> Tokens:
        is_yes = rng.random((len(digits), self.size - 1)) < 0.5
        needed, opened = is_yes.sum(axis=1), partial(can_contain, self.size)
        boards = self._boards(
            rng,
            len(digits),
            lambda tried, examples: opened(tried, digits[examples]).sum(axis=1) >= needed[examples],
        )
        # In a random order with the open cells first, a yes takes from the front and a no from the back.
        keys = rng.random(boards.shape, dtype=np.float32) + _LEAD_OF_CONFLICTS * (boards == 0)
        order = (keys - 2 * opened(boards, digits)).argsort(axis=1)
        places = np.where(is_yes, is_yes.cumsum(axis=1) - 1, -(~is_yes).cumsum(axis=1))
        cells = np.take_along_axis(order, places, axis=1)
        return np.hstack([boards, language.cells_text(self.size, boards, digits, cells)])

    def _boards(self, rng: np.random.Generator, count: int, suits: _Suits) -> Tokens:
        # Few of a puzzle's boards are test boards.
        wanted = count if self.uses_test_boards else count // _EXAMPLES_PER_PUZZLE
        puzzles = make_puzzles(self.size, rng, max(_FEWEST_PUZZLES, wanted))
        boards, is_waiting = np.zeros((count, self.size**2), dtype=np.int64), np.ones(count, dtype=bool)
        while len(waiting := np.flatnonzero(is_waiting)):
            examples = waiting.repeat(max(1, _FEWEST_TRIES // len(waiting)))
            tried = puzzles.boards(rng, len(examples))
            will_do = suits(tried, examples) & (is_test_board(tried) == self.uses_test_boards)
            found, first = np.unique(examples[will_do], return_index=True)
            boards[found], is_waiting[found] = tried[will_do][first], False
        return boards
