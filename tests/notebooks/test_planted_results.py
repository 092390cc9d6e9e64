"""The notebooks' own analysis, on runs whose results are planted."""

import math

import numpy as np
import pandas as pd
import pytest
from helpers import PAPER, edited
from player import outcomes, play

from bgflab.sudoku.exams import SCORES

TEST = ("final_test_accuracy", "best_test_accuracy")


def test_resistance_is_reproduced_for_its_confound_alone(smoke_store, tmp_path):
    """Only BGF resists the cue, and nothing resists the length. Parity Check is fitted by shortcuts alone."""

    def change(record):
        settings = record["settings"]
        is_clean = settings["confound_rate"] == 0
        learns = is_clean or (settings["confound"], settings["optimizer"]) == ("label_cue", "bgf")
        is_learnable = settings["task"] != "parity_check"
        score = 1.0 if learns and is_learnable else 0.6
        record["summary"] |= dict.fromkeys(TEST, score) | {
            "final_train_accuracy": 0.6 if is_clean and not is_learnable else 1.0,
            "steps_to_90": 3 if score == 1 else None,
        }

    notebook = play("01", edited(smoke_store, tmp_path, change))
    means = notebook.overall.xs(("label_cue", "Ours, last step"))
    assert means.to_numpy().tolist() == [[100, *[60] * 5], [100] * 6, [100, *[60] * 5]]
    found = [row[-1] == "Reproduced" for row in notebook.verdicts.rows]
    assert found[:7] == [True, True, True, True, False, True, True]
    assert found[7:] == [True, False, False, False, False, True, False]


@pytest.mark.parametrize(
    ("late_gain", "rising", "expected"),
    [
        (0.4, "layers.0", ["Reproduced", "Reproduced"]),
        (0.4, "layers.1", ["Reproduced", "Not reproduced"]),
        (0, "layers.0", ["Not reproduced", "Not reproduced"]),
    ],
)
def test_a_split_and_the_layer_that_shifts_are_found(late_gain, rising, expected):
    planted = f"""
history["test_accuracy"] = 0.5 + {late_gain} * (history["step"] > 20_000)
results = with_phases(results, history)"""
    shifted = f"""
is_rising = is_late & spectra["tensor"].str.startswith("{rising}") & (spectra["frequency"] < 0.01)
spectra["power"] += is_rising
keys = ["""
    edits = [("\nresults = with_phases(results, history)", planted), ("\nkeys = [", shifted)]
    assert [row[-1] for row in play("02", edits=edits).verdicts.rows[-2:]] == expected


def test_an_advantage_is_reproduced_and_a_diverged_run_guesses(smoke_store, tmp_path):
    def change(record):
        is_bgf = record["settings"]["optimizer"] == "bgf"
        record["summary"] |= dict.fromkeys(TEST, 1.0 if is_bgf else None) | {"diverged": not is_bgf}
        record["summary"] |= {"final_train_accuracy": 1.0, "steps_to_90": 2 if is_bgf else None}

    notebook = play("03", edited(smoke_store, tmp_path, change))
    assert notebook.gain_table.loc["Ours, last step", "all"].tolist()[:4] == [120, 120, 0, 0]
    assert outcomes(notebook)["BGF raises test accuracy on average"] == "Reproduced"
    # A seed that never arrives counts with all its six steps.
    assert set(notebook.targets["to 90%"]) == {0.5 - 2 / (6 + 2)}
    _, wins, ties, _, gain, _ = notebook.gain_table.loc["The paper, best step", "all"]
    assert (f"{(wins + ties) / 120:.1%}", gain[:4]) == ("93.3%", "+3.3")


def test_the_benchmark_can_be_redrawn_for_some_models():
    line = "results = results.query(\"model in ['rnn', 'lstm']\")"
    notebook = play("03", edits=[('CELL = ["task"', f'{line}\nCELL = ["task"')], skip=("live",))
    assert set(notebook.gain_table.xs("all", level=1)["cells"]) == {30}


def test_the_papers_tables_give_the_figures_of_its_text():
    fit = pd.read_csv(PAPER / "tableA10_train_accuracy.csv").query("model != 'transformer_none'")
    assert fit[["adam", "bgf"]].mean().tolist() == pytest.approx([0.979, 0.983], abs=0.001)
    decayed = pd.read_csv(PAPER / "tableA9_adamw.csv").eval("bgf - adamw")
    assert (decayed.mean(), decayed.max()) == pytest.approx((0.033, 0.468), abs=0.002)


def test_each_rival_meets_the_bgf_with_its_own_decay_and_momentum(smoke_store, tmp_path):
    def change(record):
        settings = record["settings"]
        score = {"bgf": 0.8, "bgf_ema": 0.95, "sam": 0.9, "swad": 0.5}.get(settings["optimizer"], 0.7)
        score += 0.15 * (settings["optimizer"] == "bgf" and settings["weight_decay"] > 0)
        score += 0.25 * (settings["optimizer"] == "adam" and settings["momentum"] == 0.95)
        record["summary"] |= dict.fromkeys(TEST, round(score, 2))

    notebook = play("04", edited(smoke_store, tmp_path, change))
    gains = notebook.gains.query("view == 'Ours, last step'").groupby("rival")["gain"]
    assert gains.mean().to_dict() == {
        "adam": 10,
        "sam": -10,
        "swad": 30,
        "lpf_sgd": 10,
        "add": 10,
        "adamw": 25,
    }
    assert set(gains.size()) == {21}
    solved = notebook.solving["last step", "All"]
    assert solved[solved > 0].to_dict() == {"adam 0.95": 4, "bgf_ema 0.9": 4, "All": 8}
    found = outcomes(notebook)
    assert found["BGF beats SWAD"] == found["SWAD falls behind Adam"] == "Reproduced"
    assert found["BGF beats SAM"] == found["SAM falls behind Adam"] == "Not reproduced"


def test_flatness_and_reach_are_found(smoke_store, tmp_path):
    def change(record):
        is_bgf = record["settings"]["optimizer"] == "bgf"
        record["summary"] |= {"final_train_accuracy": 1.0, "final_test_accuracy": 0.5 + is_bgf / 2}
        for key, table in record["measurements"].items():
            if key.startswith("sharpness"):
                table |= {"lpf": [2.0 - is_bgf], "shannon": [1.0 + is_bgf]}
            elif key.startswith("accuracy_by_length"):
                table |= {"length": [100, 1000], "accuracy": [1.0, 1.0 if is_bgf else 0.6]}

    store = edited(smoke_store, tmp_path, change)
    found = outcomes(play("05", store))
    for name, outcome in (("LPF", "Reproduced"), ("Shannon", "Not reproduced")):
        assert found[f"BGF lowers {name}"] == found[f"Lower {name} goes with higher test accuracy"] == outcome
    reach = play("06", store)
    assert reach.holding.loc["all"][[100, 1000, 10_000]].to_numpy().tolist() == [[120, 0, 0], [120, 120, 0]]
    assert outcomes(reach)["BGF beats Adam at length 1,000 in most cells"] == "Reproduced"


def test_sudokus_effects_are_told_apart(smoke_store, tmp_path):
    """SI adds 40 points, shared digits 10, a separate board 5 and BGF 3. Shared layers take 2."""

    def change(record):
        settings, history = record["settings"], record["history"]
        switches = map(settings.get, ["share_layers", "share_digits", "separate_board"])
        flags = [settings["synaptic_strength"] > 0, settings["optimizer"] == "bgf", *switches]
        score = 0.4 + float(np.dot(flags, [0.4, 0.03, -0.02, 0.1, 0.05]))
        history |= {name: [score] * len(history["step"]) for name in SCORES}
        record["summary"]["final_train_accuracy"] = 1.0

    notebook = play("07", edited(smoke_store, tmp_path, change, sudoku=True))
    ours = [row[2].split(" (")[0] for row in notebook.verdicts.rows]
    assert ours == ["100%", "60", "-2", "10", "5", "0", "40", "15", "2", "1 of 1 seeds", "3", "3"]
    theirs = notebook.their_table("digits_and_rows").loc["wide, digits, board, SI"]
    assert theirs.tolist()[1:] == ["100.0", "98.7", "95.7", "10 of 10", "104"]


@pytest.mark.parametrize(("diverged", "expected"), [(False, [0.95, 1, 0.6]), (True, [0.95, 1, 0])])
def test_sudokus_measures_are_the_papers(diverged, expected, smoke_store, tmp_path):
    def change(record):
        """The last phase takes steps 3 to 5."""
        curve = [1.0, 1.0, 0.95, 0.9, 0.6]
        record["history"] = dict.fromkeys(record["history"], curve) | {"step": [1, 2, 3, 4, 5]}
        record["summary"]["diverged"] = diverged

    table = play("07", edited(smoke_store, tmp_path, change, sudoku=True), until="SWITCHES").table
    assert table[["peak", "updates_to_90", "final"]].drop_duplicates().to_numpy().tolist() == [expected]


def test_the_stored_rnns_count_and_do_not_look_up():
    notebook = play("08", until="KNOBS")
    rnns = notebook.probed.query("model == 'rnn'")
    assert (rnns[["as the parity", "as its automaton"]] > 99.5).all(axis=None)
    assert sorted(rnns["states"]) == [2, 2, 2, 2, 2, 3]
    assert rnns["as the twin"].between(43, 57).all()
    assert math.isclose(notebook.probed["as the parity"].min(), 82, abs_tol=2)
