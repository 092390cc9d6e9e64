"""Input as people really give it."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from helpers import ON_CPU, QUICK

import bgflab
from bgflab import studies, sudoku, tasks
from bgflab.sudoku.typed import read_board

ROWS = ["1...", "....", "..4.", ".3.."]
MEANT = np.array([[int(mark.replace(".", "0")) for mark in row] for row in ROWS])
TABLE = pd.DataFrame(np.where(MEANT == 0, np.nan, MEANT))


def fields(gap):
    return "\r\n".join(gap.join(mark.strip(".") for mark in row) for row in ROWS) + "\r\n"


@pytest.mark.parametrize(
    "board",
    [
        *("".join(ROWS).replace(".", blank) for blank in "xX*-?"),
        "\n".join(ROWS).replace(".", "-"),
        "1 - | - -\n- - | - -\n----+----\n- - | 4 -\n- 3 | - -",
        "1 - | - -\n- - | - -\n---------\n- - | 4 -\n- 3 | - -",
        *map(fields, "\t,;"),
        "\ufeff" + fields(","),
        TABLE.to_csv(header=False, index=False),
        TABLE,
        TABLE.astype("Int64"),
        TABLE.to_numpy(),
        pd.read_csv(io.StringIO(fields(",")), header=None, dtype=str),
        [mark.strip(".") for mark in "".join(ROWS)],
    ],
)
def test_boards_with_any_blank_read_the_same(board):
    assert read_board(board).tolist() == MEANT.tolist()


def test_dashes_never_turn_a_large_board_into_a_small_one():
    assert read_board("123456456123231-6-" + "-" * 18).shape == (6, 6)


def test_a_spreadsheet_row_that_lost_its_blanks_is_refused():
    with pytest.raises(ValueError, match="cells"):
        read_board("1\n\t\t\t\n\t\t4\n\t3")


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("steps =\u00a0100", "no-break space"),
        ("max_grad_norm = None", '"none"'),
        ("past_only = True", "lower case"),
        ("model = “rnn”", "straight quotation"),
        ("seed = [1, 2", "TOML"),
    ],
)
def test_a_toml_error_shows_its_line(line, hint, tmp_path):
    (tmp_path / "f.toml").write_text(f'task = "PC"\n{line}\n', encoding="utf-8")
    with pytest.raises(ValueError, match=re.escape(line)) as error:
        studies.find(tmp_path / "f.toml")
    assert hint in str(error.value)


def test_what_render_writes_for_a_large_alphabet_reads_back():
    class Last(tasks.Task):
        input_size = output_size = 120

        def answer(self, inputs):
            return inputs[:, -1:]

    assert Last().render(Last().solve("3 17 100")) == "3 17 100 -> 100"
    with pytest.raises(ValueError, match="token numbers"):
        Last().solve("3a")


def test_evaluating_and_sampling_have_limits():
    model = bgflab.train("PC", hidden_size=4, **QUICK | ON_CPU).model
    assert bgflab.evaluate(model, [1e2], examples=2.0)["length"].tolist() == [100]
    for call in (
        lambda: bgflab.evaluate(model, 10**8),
        lambda: bgflab.evaluate(model, 10, examples=10**9),
        lambda: bgflab.evaluate(model, range(1, 10**9)),
        lambda: bgflab.evaluate(model, 10**6, examples=10**6),
        lambda: tasks.get("PC").sample(10**9, 10),
        lambda: tasks.get("PC").sample(1, 10**9),
        lambda: sudoku.sample(count=10**9),
    ):
        with pytest.raises(ValueError, match=r"at most|over"):
            call()


def test_a_failed_write_keeps_the_old_history_and_shows_the_scores(cli, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "curves.csv").write_text("earlier")
    monkeypatch.setattr("os.fsync", full_disk)
    output = cli("train", "--task", "BS", "--steps", 1, "--hidden-size", 4, "--history", path, status=1)
    assert all(text in output for text in ("curves.csv", "last step", "ignoring the input scores 0.8"))
    assert path.read_text() == "earlier"
