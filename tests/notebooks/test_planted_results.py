"""The notebooks' own analysis, on runs whose results are planted."""

import math

import numpy as np
import pandas as pd
import pytest
from helpers import PAPER, ROOT, edited, planted
from player import findings, outcomes, play

from bgflab import runs, studies
from bgflab.sudoku.exams import SCORES

TEST = ("final_test_accuracy", "best_test_accuracy")


def test_resistance_is_found_for_its_confound_alone(smoke_store, tmp_path):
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
    rows = notebook.verdicts.rows[2:]
    assert [row["effect"][:5] for row in rows] == ["+40.0"] * 4 + ["+0.0 "] * 2
    assert {row["verdict"] for row in rows} == {"Not tested"}


@pytest.fixture(scope="module")
def on_a_whole_queue(tmp_path_factory):
    """Only BGF generalises, in half the steps. A strong cue takes 4 times as long. SWAD does not fit."""

    def score(run):
        return 1 - run["seed"] % 3 / 1000 if run["optimizer"] == "bgf" else 0.5

    def more(run):
        steps = (
            (1000 + 10 * run["seed"])
            * (1 + (run["optimizer"] != "bgf"))
            * (1 + 3 * (run.get("confound_rate", 0) > 0.9))
        )
        fit = 0.6 if run["optimizer"] == "swad" else 1
        return {"best_test_accuracy": score(run), "final_train_accuracy": fit, "steps_to_90": steps}

    store = tmp_path_factory.mktemp("queue")
    planted("queue", store, score, "paper", more)
    return lambda number: play(number, edits=[('QUEUE = "../data/results"', f"QUEUE = {str(store)!r}")])


def test_the_cues_delay_and_bgfs_head_start_are_measured(on_a_whole_queue):
    slower, sooner = on_a_whole_queue("01").verdicts.rows[:2]
    assert (slower["effect"][:5], slower["paper"]) == ("+0.30", "+0.31 (Table A4)")
    assert (sooner["effect"][:5], sooner["paper"]) == ("+0.17", "+0.15 (Table A4)")


def test_the_chosen_cells_are_held_to_the_papers_gains_above_the_blind_guess(on_a_whole_queue):
    rows = on_a_whole_queue("03").verdicts.rows[:12]
    cells = ["+14.5" if "bucket_sort" in row["claim"] else "+49.9" for row in rows[:-1]]
    assert [row["effect"][:5] for row in rows] == [*cells, "+40.2"]
    # In the last cell the paper's gain lies wholly below the blind guess, so the question is our own.
    assert [row["verdict"] or row["finding"] for row in rows] == ["Reproduced"] * 10 + ["Yes", "Reproduced"]


def test_a_rival_that_does_not_fit_is_not_beaten(on_a_whole_queue):
    found = outcomes(on_a_whole_queue("04"))
    names = "SWAD", "LPF-SGD", "Adam with more momentum", "SAM"
    expected = ["Not tested", "Reproduced", "Reproduced", ""]
    assert [found[f"On the headline cell, BGF beats {name}"] for name in names] == expected


@pytest.mark.parametrize(
    ("late_gain", "rising", "expected"),
    [
        (0.4, "layers.0", ["1 of 1", "+"]),
        (0.4, "layers.1", ["1 of 1", "-"]),
        (0, "layers.0", ["0 of 1", "No splits"]),
    ],
)
def test_a_split_and_the_layer_that_shifts_are_found(late_gain, rising, expected):
    late = f"""
history["test_accuracy"] = 0.5 + {late_gain} * (history["step"] > 20_000)
results = with_phases(results, history)"""
    shifted = f"""
is_rising = is_late & spectra["tensor"].str.startswith("{rising}") & (spectra["frequency"] < 0.01)
spectra["power"] += is_rising
keys = ["""
    edits = [("\nresults = with_phases(results, history)", late), ("\nkeys = [", shifted)]
    for row, start in zip(play("02", edits=edits).verdicts.rows[-2:], expected, strict=True):
        assert row["effect"].startswith(start)


def test_an_advantage_is_found_and_a_diverged_run_guesses(smoke_store, tmp_path):
    def change(record):
        is_bgf = record["settings"]["optimizer"] == "bgf"
        record["summary"] |= dict.fromkeys(TEST, 1.0 if is_bgf else None) | {"diverged": not is_bgf}
        record["summary"] |= {"final_train_accuracy": 1.0, "steps_to_90": 2 if is_bgf else None}

    notebook = play("03", edited(smoke_store, tmp_path, change))
    assert notebook.gain_table.loc["Ours, last step"].tolist()[:4] == [120, 120, 0, 0]
    assert findings(notebook)["BGF raises test accuracy on average over the benchmark"] == "Yes"
    # A seed that never arrives counts with all its six steps.
    assert set(notebook.targets["to 90%"]) == {0.5 - 2 / (6 + 2)}
    _, wins, ties, _, gain, _ = notebook.gain_table.loc["The paper, as published"]
    assert (f"{(wins + ties) / 120:.1%}", gain[:4]) == ("93.3%", "+3.3")


def test_the_benchmark_can_be_redrawn_for_some_models():
    line = "results = results.query(\"model in ['rnn', 'lstm']\")"
    shown = 'results[[*CELL, "optimizer", "seed"'
    notebook = play("03", edits=[(shown, f"{line}\n{shown}")], skip=("live",))
    assert notebook.gain_table["cells"].tolist() == [30, 27, 12, 12]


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
        score += 0.02 * (settings["optimizer"] == "sam" and settings["model"] == "lstm")
        score += 0.25 * (settings["optimizer"] == "adam" and settings["momentum"] == 0.95)
        record["summary"] |= dict.fromkeys(TEST, round(score, 2)) | {"final_train_accuracy": 1.0}

    notebook = play("04", edited(smoke_store, tmp_path, change))
    gains = notebook.gains.query("view == 'Ours, last step'").groupby("rival")["gain"]
    expected = {"adam": 10, "sam": -10, "swad": 30, "lpf_sgd": 10, "add": 10, "adamw": 25}
    assert gains.median().to_dict() == expected
    assert set(gains.size()) == {21}
    solved = notebook.solving["last step", "All"]
    assert solved[solved > 0].to_dict() == {"adam 0.95": 4, "bgf_ema 0.9": 4, "All": 8}
    found = findings(notebook)
    assert [found[f"Across tasks and models, BGF beats {name}"] for name in ("SWAD", "SAM")] == ["Yes", "No"]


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
    found = findings(play("05", store))
    for name, finding in (("LPF", "Yes"), ("Shannon", "No")):
        assert found[f"Across the benchmark, BGF lowers {name}"] == finding
        assert found[f"Lower {name} goes with higher test accuracy"] == finding
    reach = play("06", store)
    assert reach.holding.loc["all"][[100, 1000, 10_000]].to_numpy().tolist() == [[120, 0, 0], [120, 120, 0]]
    assert findings(reach)["BGF beats Adam at length 1,000 in most cells"] == "Yes"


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
    ours = [row["effect"].split(" (")[0] for row in notebook.verdicts.rows if "4×4" not in row["claim"]]
    assert ours == ["60", "-2", "10", "5", "40", "15", "2", "1 of 1 seeds", "3", "3"]
    theirs = notebook.their_table(notebook.paper.query("held_out == 'digits_and_rows'"))
    assert theirs.loc["wide, digits, board, SI"].tolist()[1:] == ["100.0", "98.7", "95.7", "10 of 10", "104"]


def test_the_wide_winners_verdicts_count_each_reading_of_the_first_word(smoke_store):
    store = ROOT / "data" / "results"
    table = studies.load("sudoku_paper_width", store=store, partial=True)
    table = table.query("part == 'winner' and held_out == 'digits_and_rows'")
    ends = runs.load_history(store, table["run_id"]).query("step > 7_900").groupby("run_id").mean()
    counts = (ends[["test_prompted_accuracy", "test_accuracy"]] >= 0.9).sum()
    rows = [row for row in play("07", smoke_store).verdicts.rows if "4×4" in row["claim"]]
    assert [row["effect"].split(" (")[0] for row in rows] == [f"{each} of 10 seeds" for each in counts]


def test_a_wide_design_is_compared_with_the_winner_of_its_own_seed(smoke_store):
    store = ROOT / "data" / "results"
    table = studies.load("sudoku_paper_width", store=store, partial=True).set_index("run_id")
    table = table.query("held_out == 'digits_and_rows' and seed == 24")
    ends = runs.load_history(store, table.index).query("step > 7_900").groupby("run_id").mean()
    decay, winner = (
        100 * ends.loc[table.query(which).index, "test_accuracy"].item()
        for which in ("synaptic_strength == 0", "part == 'winner'")
    )
    gains = play("07", smoke_store).gains["whole text"]
    assert gains["wide, digits, board, decay", 24] == pytest.approx(decay - winner)


@pytest.mark.parametrize(("diverged", "expected"), [(False, [0.95, 1, 0.6]), (True, [0.95, 1, 0])])
def test_sudokus_measures_are_the_papers(diverged, expected, smoke_store, tmp_path):
    def change(record):
        """The last phase takes steps 3 to 5."""
        curve = [1.0, 1.0, 0.95, 0.9, 0.6]
        record["history"] = dict.fromkeys(record["history"], curve) | {"step": [1, 2, 3, 4, 5]}
        record["summary"]["diverged"] = diverged

    table = play("07", edited(smoke_store, tmp_path, change, sudoku=True), until="table = our").table
    assert table[["peak", "updates_to_90", "final"]].drop_duplicates().to_numpy().tolist() == [expected]


def test_the_solvers_of_the_papers_size_count_and_ignore_the_tape():
    found = play("08", until="STORE, SCALE").full_size
    assert found["model"].tolist() == ["rnn"] * 5 + ["tape_rnn"]
    assert found["as the twin"].between(43, 57).all()
    assert ((found["as the parity"] - found["accuracy"]).abs() < 3).all()
    assert found["with another's memory"].iloc[-1] > 99.5


def test_the_stored_rnns_count_and_do_not_look_up():
    notebook = play("08", until="KNOBS")
    rnns = notebook.probed.query("model == 'rnn'")
    assert (rnns[["as the parity", "as its automaton"]] > 99.5).all(axis=None)
    assert sorted(rnns["states"]) == [2, 2, 2, 2, 2, 3]
    assert rnns["as the twin"].between(43, 57).all()
    assert math.isclose(notebook.probed["as the parity"].min(), 82, abs_tol=2)
