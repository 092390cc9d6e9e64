"""What scores are held against, and tables that must not flatter."""

import math

import pandas as pd
import pytest
import torch
from helpers import ON_CPU, QUICK, ROOT
from scipy import stats

import bgflab
from bgflab import runs, studies, tasks
from bgflab.tasks.levels import pass_mark, train_blind

STORED = ROOT / "data/results"


class MostlyZero(tasks.Task):
    input_size, output_size = 4, 2

    def answer(self, inputs):
        return inputs[:, :1] == 0


def test_the_blind_guess_is_what_arithmetic_gives():
    assert tasks.get("PC").blind_accuracy(100) == 0.5
    assert tasks.get("EP").blind_accuracy(1) == 1
    assert MostlyZero().blind_accuracy(7) == pytest.approx(0.75, abs=0.02)
    assert train_blind("even_pairs", 4) == (1 + 3 * 0.5) / 4
    # The token at place i of the sorted string is at most d if more than i tokens are.
    at_most = [stats.binom.sf(range(100), 100, d / 5) for d in range(6)]
    exact = pd.DataFrame(at_most).diff().max().mean()
    assert tasks.get("BS").blind_accuracy(100) == pytest.approx(exact, abs=0.01)


def test_the_pass_mark_rises_with_the_blind_guess():
    assert [pass_mark(blind) for blind in (0.2, 0.5, 0.85, 1)] == pytest.approx([0.9, 0.9, 0.97, 1])


def test_a_model_that_ignores_its_input_solves_nothing(tmp_path):
    class Blind(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.ones(()))

        def forward(self, tokens):
            guess = torch.arange(tokens.shape[1]) * 5 // tokens.shape[1]
            return self.scale * torch.nn.functional.one_hot(guess.expand_as(tokens), 5)

    settings = {"scale": "smoke", "test_length": 300, "test_examples": 64, "workers": 1, **ON_CPU}
    (row,) = bgflab.compare("BS", Blind, "adam", store=tmp_path, **settings).table.itertuples()
    assert row.accuracy > 0.9
    assert (row.solved, row.blind) == (0, pytest.approx(row.accuracy, abs=0.01))


def test_runs_that_fail_stay_in_the_mean_by_length():
    chosen = studies.load("main_benchmark", store=STORED).query("model == 'rnn'")["run_id"]
    table = runs.load_measurement(STORED, "extreme_length", chosen)
    assert set(table.groupby("length").size()) == {len(chosen)}
    means = table.groupby("length")["accuracy"].mean()
    assert means[10_000] < means[100]
    assert (table["measured"] == (table["examples"] > 0)).all()
    assert not table["measured"].all()


def test_a_study_has_the_runs_that_it_shares():
    table = studies.load("optimizer_comparisons", store=STORED)
    assert (len(table), table["first_study"].nunique() > 1) == (564, True)


@pytest.mark.parametrize("model", ["rnn", "transformer_none"])
def test_a_diverged_model_has_no_accuracy(model):
    trained = bgflab.train("PC", model, hidden_size=16, **QUICK | ON_CPU).model
    with torch.no_grad():
        for parameter in trained.parameters():
            parameter.fill_(math.nan)
    assert bgflab.evaluate(trained, [3, 9])["accuracy"].isna().all()
