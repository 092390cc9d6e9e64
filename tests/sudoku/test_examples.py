"""Puzzles, labels and splits."""

from collections import Counter

import numpy as np
import pytest
import referee
from helpers import seeded

from bgflab import sudoku
from bgflab.runs.grid import describe
from bgflab.sudoku import language
from bgflab.sudoku.language import SKILLS, TOKENS
from bgflab.sudoku.puzzles import is_test_board, make_puzzles, solutions
from bgflab.sudoku.task import Sudoku

sizes = pytest.mark.parametrize("size", [4, 6])


def test_all_full_boards_are_found():
    assert (24 * len(solutions(4)), 720 * len(solutions(6))) == (288, 28_200_960)


@sizes
def test_a_puzzle_has_one_solution_and_is_solved_by_forced_moves(size):
    puzzles = make_puzzles(size, np.random.default_rng(0), 12)
    for solution, turns in zip(puzzles.solutions, puzzles.turns, strict=True):
        full = referee.as_cells(solution.reshape(size, size))
        cells = referee.as_cells((solution * (turns == 0)).reshape(size, size))
        assert turns.max() > size**2 / 2
        assert referee.solutions(cells, size) == [full]
        for turn in range(turns.max(), 0, -1):
            cell = list(cells)[turns.tolist().index(turn)]
            digits = sum(referee.can_contain(cells, size, cell, digit) for digit in range(1, size + 1))
            places = [
                sum(
                    referee.can_contain(cells, size, each, full[cell])
                    for each in referee.house(size, kind, *cell)
                )
                for kind in ("row", "column", "box")
            ]
            assert 1 in (digits, *places)
            cells[cell] = full[cell]


@sizes
@pytest.mark.parametrize("skill", SKILLS)
def test_every_label_agrees_with_brute_force(size, skill):
    for number, question in enumerate(sudoku.sample(skill, 150, board_size=size)):
        cells, words = referee.as_cells(question.board), question.text.split()
        assert " ".join(words) == referee.right_text(cells, size, words)
        if skill == "can_contain":
            assert len({line[:14] for line in question.text.splitlines()[1:-1]}) == size - 1
            continue
        goal, digit = (int(words[4]), int(words[6])), int(words[10])
        assert cells[goal] == 0
        assert skill == "full_house" or referee.can_contain(cells, size, goal, digit)
        if words[-3] == "yes" and number < 40:
            assert [found[goal] for found in referee.solutions(cells, size)] == [digit]


@sizes
@pytest.mark.parametrize("skill", SKILLS)
def test_answers_are_balanced_and_are_what_the_loss_counts(size, skill):
    task = Sudoku(size, skill)
    inputs, targets, mask = task.sample(3000, 1, seeded())
    answers = targets if skill == "can_contain" else targets[:, -3]
    assert (answers == TOKENS["yes"]).float().mean() == pytest.approx(0.5, abs=0.03)
    assert set(answers.flatten().tolist()) == {TOKENS["yes"], TOKENS["no"]}
    assert (task.answer(inputs.numpy()) == targets.numpy()).all()
    assert mask.all()
    if skill != "can_contain":
        assert (inputs[:, -targets.shape[1] - 2] == TOKENS["digit"]).all()


@sizes
def test_negatives_are_hard(size):
    kinds = Counter()
    for question in sudoku.sample("full_house", 600, board_size=size):
        cells, words = referee.as_cells(question.board), question.text.split()
        blanks = sum(cells[each] == 0 for each in referee.house(size, words[8], int(words[4]), int(words[6])))
        kinds[words[-3], blanks == 1] += 1
    assert [kinds["no", is_full] / 600 for is_full in (True, False)] == pytest.approx([0.25] * 2, abs=0.06)

    refused = [
        question.board[int(words[1]) - 1, int(words[3]) - 1]
        for question in sudoku.sample("can_contain", 300, board_size=size)
        for words in map(str.split, question.text.splitlines())
        if words[-1] == "no"
    ]
    assert 0.7 < refused.count(0) / len(refused) < 0.97


@pytest.mark.parametrize(
    ("size", "held_out", "digits", "houses"),
    [
        (6, "few_digits", 4, "row column box"),
        (6, "many_digits", 2, "row column box"),
        (6, "digits_and_rows", 2, "column box"),
        (4, "few_digits", 3, "row column box"),
        (4, "many_digits", 2, "row column box"),
        (4, "digits_and_rows", 2, "column box"),
        (4, None, 4, "row column box"),
    ],
)
def test_what_is_held_out_is_tested_and_never_trained(size, held_out, digits, houses):
    def targets_of(task):
        text = task.sample(1500, 1, seeded()).inputs[:, size**2 :].tolist()
        return {(int(language.WORDS[row[10]]), language.WORDS[row[8]]) for row in text}

    spec = describe(task="sudoku", board_size=size, held_out=held_out)
    everything = {(digit, house) for digit in range(1, size + 1) for house in ("row", "column", "box")}
    trained = {(digit, house) for digit, house in everything if digit <= digits and house in houses}
    assert targets_of(spec.task_of_phase(2)) == trained
    assert targets_of(spec.task) == (everything - trained or everything)
    assert targets_of(spec.task_of_phase(0)) == everything


def test_no_test_board_is_trained_on_in_any_phase():
    def boards_of(task):
        return task.sample(8000, 1, seeded()).inputs[:, :16].numpy()

    spec = describe(task="sudoku", board_size=4)
    trained = np.concatenate([boards_of(spec.task_of_phase(phase)) for phase in range(3)])
    tested = boards_of(spec.task)
    assert not set(map(bytes, trained)) & set(map(bytes, tested))
    assert is_test_board(tested).all()
    assert is_test_board(np.stack([each.board.ravel() for each in sudoku.sample(count=50)])).all()
