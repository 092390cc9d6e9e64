"""Boards that people type, and what a model makes of them."""

import numpy as np
import pytest
import torch

from bgflab import sudoku
from bgflab.runs.grid import describe

ROWS = [[1, 0, 0, 0], [0, 0, 0, 2], [0, 0, 4, 0], [0, 3, 0, 0]]
ASKED = {"digit": 2, "cell": (1, 2), "house": "row"}


@pytest.mark.parametrize(
    "board",
    [
        "1......2..4..3..",
        "1000 0002 0040 0300",
        "1.../...2/..4./.3..",
        "\ufeff1,0,0,0\r\n0,0,0,2\r\n0,0,4,0\r\n0,3,0,0\r\n\r\n",
        "1…\n…2\n..4.\n.3..",
        "1 . | . .\n. . | . 2\n----+----\n. . | 4 .\n. 3 | . .",
        "┌──┬──┐\n│1·│··│\n│··│·2│\n├──┼──┤\n│··│4·│\n│·3│··│\n└──┴──┘",
        "1___ ___2\n__4_ _3__",
        "1 . | . .\n. . | . 2\n____|____\n. . | 4 .\n. 3 | . .",
        "____\n1...\n...2\n____\n..4.\n.3..\n____",
        "1.|.. ..|.2 ..|4. .3|..",
        "\uff11000\t0002\u00a00040 0300",
        str(ROWS),
        ROWS,
        np.array(ROWS),
        list(np.array(ROWS, dtype=float)),
        torch.tensor(ROWS).flatten(),
        ["1...", "...2", "..4.", ".3.."],
    ],
)
def test_boards_are_read_as_people_write_them(board):
    assert sudoku.question(board, **ASKED).board.tolist() == ROWS


def test_a_question_shows_its_board_and_reasoning():
    assert repr(sudoku.question(ROWS, "Hidden Single", **ASKED)).splitlines() == [
        "1 . | . .",
        ". . | . 2",
        "----+----",
        ". . | 4 .",
        ". 3 | . .",
        "<sos> hidden_single",
        "goal_cell row 1 column 2",
        "house_type row digit 2",
        "can_contain",
        "row 1 column 1 no",
        "row 1 column 3 no",
        "row 1 column 4 no",
        "solution yes 2 <eos>",
    ]


def test_a_question_gives_its_parts():
    def parts(question):
        return question.digit, question.cell, question.house, question.cells, question.answer

    assert parts(sudoku.question(ROWS, **ASKED)) == (2, (1, 2), "row", [(1, 1), (1, 3), (1, 4)], True)
    cells = [(1, 1), (4, 1), (2, 1)]
    question = sudoku.question(ROWS, "can_contain", digit=2, cells=cells)
    assert parts(question) == (2, None, None, cells, None)
    assert [line.split()[-1] for line in question.text.splitlines()[1:-1]] == ["no", "yes", "no"]


def test_a_printed_six_by_six_board_reads_back():
    (drawn,) = sudoku.sample(digit=5, house="box")
    again = sudoku.question(repr(drawn).split("<")[0], digit=5, cell=drawn.cell, house="box")
    assert again == drawn


@pytest.mark.parametrize(
    ("board", "asked", "message"),
    [
        ("1.q. ...2 ..4. .3..", {}, "row 1, column 3 has 'q'"),
        ("1... ...2 ..5. .3..", {}, "row 3, column 3 has '5'; write 1 to 4"),
        ("1... ...2 ..4. 13..", {}, "row 4, column 1 repeats the 1 of row 1, column 1, in the same column"),
        ("1... .1.2 ..4. .3..", {}, "row 2, column 2 repeats the 1 of row 1, column 1, in the same box"),
        ("1...\n..2\n..4..\n.3..", {}, "row 2 needs 4 cells and has 3"),
        *[
            (between.join(["1...", "..2", "..4.", ".3..."]), {}, "row 2 needs 4 cells and has 3")
            for between in (" ", "/", " / ", ";", ", ", "|", "], [")
        ],
        ("1... ..2\n..4. .3...", {}, "row 2 needs 4 cells and has 3"),
        ("1.....\n...2..\n..4...\n.3....", {}, "4 rows of 6 cells, and needs 6 rows"),
        ("1___\n___2\n____\n__4_\n_3__", {}, "has 5 rows of 4 cells"),
        ("1...\n...2\n..4.", {}, "has 3 rows of 4 cells, and needs 4 rows"),
        (ROWS, {"cell": {1, 2}}, "a cell is"),
        ("12.. ...3 ...4 ....", {}, "row 1, column 4 can take no digit"),
        ("." * 81, {}, "81 cells, and needs 16 for 4×4 or 36 for 6×6"),
        ("", {}, "0 cells"),
        ([[1.5, 0, 0, 0], *ROWS[1:]], {}, "row 1, column 1 has '1.5'"),
        (1000000200400300, {}, "text or rows of numbers, got int"),
        (ROWS, {"cell": (1, 1)}, "row 1, column 1 already has a 1"),
        (ROWS, {"digit": 3}, "row 1, column 2 cannot take a 3"),
        (ROWS, {"cell": (0, 1)}, "row must be a whole number of at least 1"),
        (ROWS, {"cell": (1, 5)}, "column must be from 1 to 4"),
        (ROWS, {"cell": "12"}, r"a cell is \(row, column\)"),
        (ROWS, {"house": "col"}, "did you mean 'column'"),
        (ROWS, {"house": None}, "hidden_single takes a cell and a house"),
        (ROWS, {"skill": "can_contain"}, "a list of 3"),
    ],
)
def test_a_mistake_is_named(board, asked, message):
    with pytest.raises(ValueError, match=message):
        sudoku.question(board, **ASKED | asked)


def test_a_reply_marks_its_wrong_lines_and_repeats():
    model, question = describe(task="sudoku", board_size=4).build_model(), sudoku.question(ROWS, **ASKED)
    reply = sudoku.ask(model, question)
    assert not reply.is_right
    assert reply.text == sudoku.ask(model, question).text
    assert ["<- should be" in line for line in repr(reply).splitlines()[2:5:2]] == [False, True]
    right = sudoku.Reply(question, question._words)
    assert (right.is_right, right.has_right_answer, repr(right)) == (True, True, question.text)
    with pytest.raises(ValueError, match="for 4×4 boards, and this is 6×6"):
        sudoku.ask(model, sudoku.sample()[0])
    with pytest.raises(ValueError, match="one question"):
        sudoku.ask(model, sudoku.sample())


@pytest.mark.parametrize("skill", ["full_house", "can_contain", "hidden_single"])
def test_only_a_first_word_that_names_the_skill_is_given(skill):
    model = describe(task="sudoku", board_size=4).build_model()
    (question,) = sudoku.sample(skill, board_size=4)
    alone, helped = (sudoku.ask(model, question, give_first_word=each) for each in (False, True))
    if skill == "can_contain":
        assert helped == alone
    else:
        assert helped.text.splitlines()[3] == question.text.splitlines()[3] != alone.text.splitlines()[3]
        assert helped.text.splitlines()[4] != question.text.splitlines()[4]


def test_a_board_gives_every_hidden_single_question_that_it_allows():
    asked = sudoku.questions_about("1234 3412 2143 43..")
    assert {(each.cell, each.digit) for each in asked} == {((4, 3), 2), ((4, 4), 1)}
    assert [each.answer for each in asked] == [True] * 6
    assert sudoku.questions_about("1234 3412 2143 4321") == []
