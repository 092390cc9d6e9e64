import csv
import functools
import io
import math

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import torch
from helpers import ROOT, edited, files_in
from own_parts import GRU, LastToken

import bgflab
from bgflab import studies, tasks
from bgflab.runs.identity import run_id
from bgflab.studies.cells import RECURRENT, TRANSFORMERS
from bgflab.studies.export import as_csv, as_latex
from bgflab.studies.matching import matched
from bgflab.studies.tuning import equally_tuned

STORED = ROOT / "data/results"
BOTH = ["adam", "bgf"]


def settings_of(scale, task, model, optimizer, **settings):
    return pd.DataFrame(spec.settings for spec, *_ in matched(scale, task, model, optimizer, settings).runs)


@pytest.mark.parametrize("scale", ["smoke", "laptop", "paper"])
def test_built_in_methods_get_exactly_the_benchmarks_runs(scale):
    ours = {
        run_id(spec) for spec, *_ in matched(scale, tasks.names(), RECURRENT + TRANSFORMERS, BOTH, {}).runs
    }
    assert ours == set(map(run_id, studies.find("main_benchmark").at(scale).specs))


def test_own_parts_get_the_budget_and_keep_their_defaults():
    table = settings_of("laptop", LastToken, ["rnn", GRU], ["adam", torch.optim.RMSprop])
    assert table[["steps", "batch_size"]].drop_duplicates().to_numpy().tolist() == [[10_000, 32]]
    assert table["seed"].tolist() == [0, 1, 2] * 4
    assert table["lr"].fillna(0).tolist()[::3] == [3e-3, 0, 3e-3, 0]
    assert table["hidden_size"].fillna(0).tolist()[::3] == [64, 64, 0, 0]


def test_the_first_model_sets_the_budget_and_given_settings_override():
    table = settings_of("laptop", "PC", ["transformer_rotary", "lstm"], "sam", seed=7, num_layers=1)
    found = table[["steps", "seed", "hidden_size", "lr"]].to_numpy().tolist()
    assert found == [[3_000, 7, 32, 1e-3], [3_000, 7, 64, 1e-2]]
    assert table["num_layers"][0] == 1
    assert set(settings_of("laptop", "PC", "transformer_alibi", BOTH, hidden_size=20)["num_heads"]) == {4}
    assert set(settings_of("laptop", "PC", "rnn", BOTH, lr=0.5)["lr"]) == {0.5}


def test_stored_baselines_are_read_and_never_trained(compare, workers, tmp_path):
    found = compare("MD", ["rnn", "tape_rnn"], BOTH, baselines=STORED, scale="laptop")
    assert found.table["solved"].tolist() == [3, 3, 0, 3]
    assert found.table["verdict"].tolist()[::2] == ["reference"] * 2
    assert "12 of 12 runs are stored baselines" in repr(found)
    assert not workers.jobs
    assert not (tmp_path / "mine").exists()


def test_only_what_is_new_is_trained_and_only_once(compare, workers, smoke_store, tmp_path):
    before = files_in(smoke_store)
    for _ in range(2):
        found = compare("PC", "rnn", ["bgf", (torch.optim.SGD, {"lr": 0.1}), "adam"], baselines=smoke_store)
    assert found.table["optimizer"].tolist() == ["bgf", "torch.optim.sgd:SGD, lr=0.1", "adam"]
    assert found.table[["lr", "tuning"]].to_numpy().tolist() == [
        [1e-3, "benchmark"],
        [0.1, "given"],
        [3e-3, "benchmark"],
    ]
    assert found.runs["is_baseline"].tolist() == [True, False, True]
    assert sum(not job.question for job in workers.jobs) == len(bgflab.runs.load(tmp_path / "mine")) == 1
    assert files_in(smoke_store) == before
    assert not compare("PC", "rnn", BOTH, baselines=smoke_store, steps=9).runs["is_baseline"].any()


def test_adam_is_level_with_itself(compare):
    table = compare("EP", "lstm", ["adam", torch.optim.Adam], seed=range(3), steps=12).table
    assert table["tuning"].tolist() == ["pilot", "pilot"]
    assert table["lr"][0] == table["lr"][1]
    assert table["gain"][1] == 0


@pytest.mark.parametrize(
    ("scale", "model", "optimizer", "expected"),
    [
        ("laptop", "rnn", ["adam", "bgf_ema", "sam"], ["benchmark"] * 3),
        ("laptop", "transformer_alibi", ["adam", "sam"], ["pilot"] * 2),
        ("laptop", GRU, BOTH, ["borrowed"] * 2),
        ("laptop", GRU, ["adam", torch.optim.Adam], ["pilot"] * 2),
        ("laptop", ["rnn", GRU], "adam", ["pilot"] * 2),
        ("laptop", "rnn", [torch.optim.SGD, torch.optim.Adam], ["default"] * 2),
        ("laptop", "rnn", ["adam", functools.partial(torch.optim.SGD, lr=1)], ["benchmark", "given"]),
        ("laptop", "rnn", ["adam", lambda p: torch.optim.SGD(p)], ["benchmark", "fixed"]),
        ("paper", "tape_rnn", ["bgf", "sam"], ["pilot"] * 2),
    ],
)
def test_a_pilot_runs_where_tuning_is_unequal(scale, model, optimizer, expected):
    pilots = []

    def fit(specs):
        pilots.extend(specs)
        return [(-abs(math.log(spec.settings["lr"] / 0.3)), 0) for spec in specs]

    entrants = equally_tuned(matched(scale, "MD", model, optimizer, {"seed": [100]}), fit)
    assert [each.tuning for each in entrants] == expected
    assert len(pilots) == 9 * expected.count("pilot")
    assert all(spec.protocol.seed == 101 for spec in pilots)
    for settings in (each.spec.settings for each in entrants if each.tuning == "pilot"):
        assert (settings["lr"], settings.get("balance", 0.2)) == (0.3, 0.2)


def test_an_optimizer_that_cannot_be_tuned_is_not_called_worse(compare):
    frozen = {"adam": "adam", "frozen": lambda p: torch.optim.SGD(p, 0.0)}
    found = compare(LastToken, "rnn", frozen, seed=range(6), steps=150, eval_every=50)
    assert found.table[["lr", "verdict"]].to_numpy().tolist() == [[3e-3, "reference"], [0, "unequal tuning"]]


def test_varied_settings_name_the_rows(compare):
    table = compare("PC", "rnn", BOTH, balance=[0.1, 0.3], steps=[2, 3], hidden_size=[16]).table
    assert table["optimizer"].tolist() == ["adam", "bgf, balance=0.1", "bgf, balance=0.3"] * 2
    assert table["task"].tolist() == ["parity_check, steps=2"] * 3 + ["parity_check, steps=3"] * 3
    assert set(table["model"]) == {"rnn, hidden_size=16"}
    assert table["gain"].isna().tolist() == [True, False, False] * 2


def test_a_method_can_have_its_own_settings_and_label(compare):
    found = compare("PC", "rnn", [("adam", {"lr": 0.1}), "bgf"], lr=0.2)
    assert found.table["optimizer"].tolist() == ["adam, lr=0.1", "bgf, lr=0.2"]
    assert found.runs["lr"].tolist() == [0.1, 0.2]
    found = compare("PC", "rnn", {"A": ("adam", {"lr": 0.1}), "B": ("adam", {"lr": [0.1, 0.2]})})
    assert found.table["optimizer"].tolist() == ["A", "B, lr=0.1", "B, lr=0.2"]
    assert found.table["gain"][1] == 0


def test_models_are_compared_at_each_rate_and_sizes_with_each_other(compare):
    table = compare("PC", ["rnn", "lstm"], "adam", lr=[0.1, 0.2]).table
    assert table["model"][table["verdict"] == "reference"].tolist() == ["rnn", "rnn"]
    assert compare("PC", "rnn", "adam", hidden_size=[4, 8]).table["gain"].isna().tolist() == [True, False]


def test_a_method_keeps_its_colour_where_another_diverged(compare, tmp_path):
    def change(record):
        if (record["settings"]["task"], record["settings"]["lr"]) == ("cycle_navigation", 0.1):
            record["summary"]["diverged"], record["measurements"] = True, {}

    compare(["CN", "PC"], "rnn", "adam", lr=[0.1, 0.2])
    store = edited(tmp_path / "mine", tmp_path / "edited", change)
    figure = compare(["CN", "PC"], "rnn", "adam", lr=[0.1, 0.2], store=store).accuracy_by_length()
    plt.close(figure)
    assert figure.axes[0].lines[0].get_color() == figure.axes[1].lines[1].get_color()


def test_scored_lengths_follow_the_runs_and_a_limit_is_explained(compare):
    figure = compare("PC", "rnn", "adam", train_length=12, test_length=30).accuracy_by_length()
    plt.close(figure)
    assert list(figure.axes[0].lines[0].get_xdata()) == [6, 12, 21, 30]

    class Short(GRU):
        def forward(self, inputs):
            assert inputs.shape[1] < 50
            return super().forward(inputs)

    with pytest.raises(RuntimeError, match="pass lengths="):
        compare(LastToken, Short, "adam", lengths=[60])


def test_with_one_optimizer_the_models_are_compared(compare):
    found = compare(LastToken, ["lstm", GRU], "adam", lengths=[12, 3])
    assert found.table["gain"][1] == pytest.approx(found.table["accuracy"].diff()[1])
    figure = found.accuracy_by_length()
    plt.close(figure)
    assert [list(line.get_xdata()) for line in figure.axes[0].lines[:2]] == [[3, 12]] * 2


@pytest.mark.parametrize(
    ("scores", "fit", "verdict", "gain"),
    [
        ([0.7, 0.8, 0.9], 1, "better", "+20.0 (+20.0 to +20.0)"),
        ([0.6, 0.8, 1.0], 1, "no clear difference", "+20.0 (−4.8 to +44.8)"),
        # The blind guess scores 0.5, so these are 0, 10 and 20 points behind.
        ([0.2, 0.31, 0.42], 1, "no clear difference", "−29.0 (−31.5 to −26.5)"),
        ([0.0, 1.0, 0.0], 1, "no clear difference", "−26.7 (−100.0 to +100.0)"),
        ([0.7, 0.8, 0.9], 0.5, "unfitted", "+20.0 (+20.0 to +20.0)"),
    ],
)
def test_gains_are_paired_by_seed(scores, fit, verdict, gain, compare, tmp_path):
    def change(record):
        own = scores if record["settings"]["optimizer"] == "bgf" else [0.5, 0.6, 0.7]
        score = own[record["settings"]["seed"]]
        record["summary"] |= {"final_test_accuracy": score, "final_train_accuracy": fit}

    compare("PC", "rnn", BOTH, seed=range(3))
    found = compare(
        "PC", "rnn", BOTH, seed=[2, 0, 1], store=edited(tmp_path / "mine", tmp_path / "e", change)
    )
    assert found.table["verdict"].tolist() == ["reference", verdict]
    assert gain in repr(found)
    assert "60.0 (35.2 to 84.8)" in repr(found)
    if verdict == "better":
        swapped = compare("PC", "rnn", BOTH[::-1], seed=range(3), store=tmp_path / "e")
        assert swapped.table["verdict"].tolist() == ["reference", "worse"]


@pytest.mark.parametrize("others", [[], ["adam"]])
def test_a_diverged_run_counts_as_guessing(others, compare):
    found = compare("CN", "rnn", [*others, functools.partial(torch.optim.SGD, lr=math.inf)])
    assert found.table.iloc[-1][["diverged", "accuracy"]].tolist() == [1, 0.2]
    assert "diverged" in repr(found)
    for figure in (found.learning_curves(), found.accuracy_by_length()):
        figure.draw_without_rendering()
        plt.close(figure)


def test_a_users_name_stays_text_everywhere(compare, tmp_path):
    class Odd(LastToken):
        name = '=1+1, "<b>" $\\frac{$ 5%'

    found = compare(Odd, "rnn", BOTH)
    path = tmp_path / "new folder" / "table.csv"
    assert found.to_csv(path) == path.read_bytes().decode()
    assert pd.read_csv(path)["task"].tolist() == ["'" + Odd.name] * 2
    assert pd.read_csv(path)["accuracy"].tolist() == pytest.approx(found.table["accuracy"].tolist())
    assert r"\$\textbackslash{}frac\{\$ 5\% & rnn & bgf" in found.to_latex()
    assert "<b>" not in found._repr_html_()
    for figure in (found.learning_curves(), found.accuracy_by_length()):
        figure.draw_without_rendering()
        plt.close(figure)


def test_exports_keep_numbers_and_disarm_text():
    texts = ["-x", " @x", "a,b\nc", "a\r=b", "x-1"]
    rows = list(csv.reader(io.StringIO(as_csv(pd.DataFrame({"text": texts, "gain": -0.5})), newline="")))
    assert rows[1:] == [[text, "-0.5"] for text in ("'-x", "' @x", *texts[2:])]
    lines = as_latex(pd.DataFrame({"a_b": ["[1]\n\n&", "*~^"]})).splitlines()
    assert lines[2] == r"a\_b \\"
    assert lines[4:6] == [r"{[}1] \& \\", r"{*}\textasciitilde{}\textasciicircum{} \\"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "sudoku", "model": None}, "bgflab.sweep"),
        ({"scale": "labtop"}, "did you mean 'laptop'"),
        ({"hiden_size": 8}, "did you mean 'hidden_size'"),
        ({"optimizer": []}, "optimizer is an empty list"),
        ({"lengths": [0]}, "lengths"),
        ({"baselines": "nowhere"}, "no stored baselines at nowhere"),
        ({"optimizer": [lambda p: torch.optim.SGD(p), lambda p: torch.optim.Adam(p)]}, "label models"),
        ({"optimizer": ("adam", "bgf")}, "put several in a list"),
        ({"optimizer": ("adam", {"steps": 1})}, "steps must be the same"),
        ({"optimizer": ["bgf", ("adam", {"window": 2})]}, "window is not a setting of adam"),
        ({"scale": 0.5}, "unknown scale"),
        ({"baselines": BOTH}, "a store is the path"),
    ],
)
def test_bad_input_is_refused_before_any_work(arguments, message, compare, tmp_path):
    with pytest.raises((ValueError, bgflab.runs.StoreError), match=message):
        compare(**{"task": "PC", "model": "rnn", "optimizer": BOTH} | arguments)
    assert not (tmp_path / "mine").exists()
