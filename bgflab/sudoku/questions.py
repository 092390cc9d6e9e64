"""Single questions: made by hand or drawn, and put to a model."""

import re
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from bgflab._checks import InputError, fold, unknown, whole_number
from bgflab.sudoku import language
from bgflab.sudoku.generation import generate
from bgflab.sudoku.geometry import BOX_HEIGHT, HOUSES, SIZES, can_contain
from bgflab.sudoku.language import CAN_CONTAIN, FINAL_ANSWER, HIDDEN_SINGLE, SKILLS, TOKENS, WORDS
from bgflab.sudoku.model import SudokuTransformer
from bgflab.sudoku.splits import trained_targets
from bgflab.sudoku.task import Sudoku
from bgflab.sudoku.typed import cell_name, read_board
from bgflab.tasks.base import MOST_EXAMPLES, Tokens

Cell = tuple[int, int]
"""(row, column), counted from 1."""


@dataclass(frozen=True, repr=False)
class Question:
    """A board and a prompt, with the right answer. Get one from `question` or `sample`."""

    _size: int
    skill: str
    _tokens: tuple[int, ...]

    @property
    def board(self) -> Tokens:
        """(size, size), with 0 for a blank."""
        return np.reshape(self._tokens[: self._size**2], (self._size, -1))

    @property
    def digit(self) -> int:
        return self._words[self._words.index(TOKENS["digit"]) + 1]

    @property
    def cell(self) -> Cell | None:
        """The goal. Can Contain has none, nor a house or a final answer."""
        return None if self.skill == CAN_CONTAIN else self._named_cells[0]

    @property
    def house(self) -> str | None:
        return self.cell and WORDS[self._words[self._words.index(TOKENS["house_type"]) + 1]]

    @property
    def answer(self) -> bool | None:
        return self.cell and self._words[FINAL_ANSWER] == TOKENS["yes"]

    @property
    def cells(self) -> list[Cell]:
        """Those that the reasoning goes through."""
        return self._named_cells[1 - self._size :]

    @property
    def text(self) -> str:
        """The prompt and the right reasoning, one step to a line."""
        return _lines(self._size, self.skill, self._words)

    @property
    def _words(self) -> tuple[int, ...]:
        return self._tokens[self._size**2 :]

    @property
    def _named_cells(self) -> list[Cell]:
        return [(int(row), int(column)) for row, column in re.findall(r"row (\d) column (\d)", self.text)]

    def __repr__(self) -> str:
        return f"{_drawn(self.board)}\n{self.text}"


@dataclass(frozen=True, repr=False)
class Reply:
    """What a model wrote for a question."""

    question: Question
    _words: tuple[int, ...]

    @property
    def text(self) -> str:
        return _lines(self.question._size, self.question.skill, self._words)

    @property
    def is_right(self) -> bool:
        """In every word."""
        return self._words == self.question._words

    @property
    def has_right_answer(self) -> bool:
        """In the final yes or no, whatever led to it. Can Contain has none, and needs all of its own."""
        if self.question.skill == CAN_CONTAIN:
            return self.is_right
        return self._words[FINAL_ANSWER] == self.question._words[FINAL_ANSWER]

    def __repr__(self) -> str:
        pairs = zip(self.text.splitlines(), self.question.text.splitlines(), strict=True)
        return "\n".join(
            line if line == right else f"{line}   <- should be: {right}" for line, right in pairs
        )


def _lines(size: int, skill: str, words: Sequence[int]) -> str:
    return "\n".join(
        " ".join(WORDS[each] for each in line)
        for line in np.split(np.array(words), language.line_starts(size, skill))
    )


def _drawn(board: Tokens) -> str:
    size, lines = len(board), []
    for number, row in enumerate(board):
        boxes = [" ".join(str(digit or ".") for digit in part) for part in np.split(row, BOX_HEIGHT)]
        lines += ["-+-".join("-" * len(box) for box in boxes)] * (
            number in range(BOX_HEIGHT, size, BOX_HEIGHT)
        )
        lines.append(" | ".join(boxes))
    return "\n".join(lines)


def _choice(kind: str, name: object, valid: Sequence[str]) -> int:
    folded = [fold(each) for each in valid]
    if fold(str(name)) not in folded:
        raise unknown(kind, name, valid)
    return folded.index(fold(str(name)))


def _up_to(size: int, name: str, value: object) -> int:
    if (number := whole_number(name, value)) > size:
        raise InputError(f"{name} must be from 1 to {size} on this board, got {value}")
    return number


def _is_list_of(count: int, value: object) -> bool:
    is_ordered = isinstance(value, list | tuple) or bool(getattr(value, "ndim", 0))
    return is_ordered and isinstance(value, Sized) and len(value) == count


def _cell(size: int, cell: Any) -> int:
    if not _is_list_of(2, cell):
        raise InputError(f"a cell is (row, column), counted from 1; got {cell!r}")
    return (_up_to(size, "row", cell[0]) - 1) * size + _up_to(size, "column", cell[1]) - 1


def question(
    board: Any,
    skill: str = HIDDEN_SINGLE,
    *,
    digit: int,
    cell: Cell | None = None,
    house: str | None = None,
    cells: Sequence[Cell] | None = None,
) -> Question:
    """A question about your own board: text with any usual blanks and separators, an array or a table.

    "full_house" and "hidden_single" ask whether `digit` must go in `cell`, judging by its `house`: "row",
    "column" or "box". "can_contain" asks of each of `cells`, one fewer than the board's size, whether `digit`
    may go there. A cell is (row, column), counted from 1.
    """
    skill, rows = SKILLS[_choice("skill", skill, SKILLS)], read_board(board)
    size, boards = len(rows), rows.reshape(1, -1)
    digits = np.array([_up_to(size, "digit", digit)])
    if skill == CAN_CONTAIN:
        if cell is not None or house is not None or cells is None or not _is_list_of(size - 1, cells):
            raise InputError(
                f"can_contain takes cells, a list of {size - 1} on this board, and no cell or house"
            )
        text = language.cells_text(size, boards, digits, np.array([[_cell(size, each) for each in cells]]))
    else:
        if cell is None or house is None or cells is not None:
            raise InputError(f"{skill} takes a cell and a house, and no cells")
        goal, houses = _cell(size, cell), np.array([_choice("house", house, HOUSES)])
        if boards[0, goal]:
            raise InputError(f"{cell_name(size, goal)} already has a {boards[0, goal]}; ask about a blank")
        if skill == HIDDEN_SINGLE and not can_contain(size, boards, digits)[0, goal]:
            raise InputError(f"{cell_name(size, goal)} cannot take a {digit}: its row, column or box has one")
        text = language.house_text(size, skill, boards, digits, np.array([goal]), houses)
    return Question(size, skill, tuple(np.hstack([boards, text])[0].tolist()))


def questions_about(board: Any) -> list[Question]:
    """Every Hidden Single question: each blank, with each digit that it can take, by each kind of house."""
    rows = read_board(board)
    size, digits = len(rows), np.arange(1, len(rows) + 1)
    fits = can_contain(size, np.tile(rows.ravel(), (size, 1)), digits).T.reshape(size, size, size)
    return [
        question(rows, digit=digit, cell=(row, column), house=house)
        for row, column, digit in (np.argwhere(fits) + 1).tolist()
        for house in HOUSES
    ]


def sample(
    skill: str = HIDDEN_SINGLE,
    count: int = 1,
    *,
    board_size: int = 6,
    digit: int | None = None,
    house: str | None = None,
    seed: int = 0,
) -> list[Question]:
    """Random questions, each as likely a yes as a no. No model is trained on their boards."""
    skill = SKILLS[_choice("skill", skill, SKILLS)]
    if (size := whole_number("board_size", board_size)) not in SIZES:
        raise InputError(f"board_size must be {' or '.join(map(str, SIZES))}, got {size}")
    if skill == CAN_CONTAIN and house is not None:
        raise InputError("can_contain has no house")
    targets = list(trained_targets(size, "nothing"))
    if digit is not None:
        targets = [each for each in targets if each[0] == _up_to(size, "digit", digit)]
    if house is not None:
        targets = [each for each in targets if each[1] == _choice("house", house, HOUSES)]
    rng = np.random.default_rng(whole_number("seed", seed, minimum=0))
    drawn = Sudoku(size, skill, tuple(targets), True).draw(
        rng, whole_number("count", count, 1, MOST_EXAMPLES), 1
    )
    return [Question(size, skill, tuple(tokens)) for tokens in drawn.tolist()]


def ask(model: torch.nn.Module, question: Question, *, seed: int = 0, give_first_word: bool = False) -> Reply:
    """The model writes its most likely word each time. `seed` decides the text's random position labels.

    `give_first_word` adds `is_filled` or `can_contain` to the prompt. Can Contain's has it anyway.
    """
    if not isinstance(model, SudokuTransformer):
        raise InputError(f"model must be a Sudoku model, such as run.model; got a {type(model).__name__}")
    if not isinstance(question, Question):
        raise InputError(
            f"ask takes one question, from sudoku.question or sample; got a {type(question).__name__}"
        )
    if (size := model.options.board_size) != question._size:
        raise InputError(
            f"the model is for {size}×{size} boards, and this is {question._size}×{question._size}"
        )
    inputs = torch.tensor([question._tokens]).to(model.readout.weight.device)
    labels = model.draw_labels(
        inputs, torch.Generator().manual_seed(whole_number("seed", seed, minimum=0) % 2**64)
    )
    words = np.array(question._words)
    given = int(bool(give_first_word) and question.skill != CAN_CONTAIN)
    words[model.answer_places(inputs)] = generate(model, inputs, labels, given=given)[0].cpu().numpy()
    return Reply(question, tuple(words.tolist()))
