"""What the live experiments must show on any machine, and each of the "Things to try"."""

import re
import shlex
import textwrap

import pandas as pd
import pytest
from helpers import run_command
from player import NOTEBOOKS, cells_of, play

import bgflab

STORED_HALF = ("QUEUE = ", "STORE, SCALE")


def live(number, until=STORED_HALF):
    return play(number, skip=(), until=until)


@pytest.mark.slow
def test_bgf_solves_more_seeds_than_adam():
    notebook = live("00")
    solved = (
        (notebook.live_results.set_index("optimizer")["best_test_accuracy"] >= 0.9).groupby(level=0).sum()
    )
    assert solved["bgf"] > solved["adam"]
    assert notebook.agreeing == 300


@pytest.mark.slow
def test_a_reliable_cue_fools_adam():
    adam = live("01").tests["random"].mean().xs("adam", level="optimizer")
    assert adam[0.995] < adam[0] - 0.15


@pytest.mark.slow
def test_a_low_rate_leaves_more_slow_power():
    power = live("02").slowest["power"]
    assert power["adam at 0.0001"] > 1.2 * power["adam at 0.01"]


@pytest.mark.slow
def test_the_live_cell_learns():
    assert live("03").live_results["final_train_accuracy"].mean() > 0.7


@pytest.mark.slow
def test_sam_fits_better_at_the_usual_radius():
    notebook = live("04")
    fits = {run.settings["optimizer"]: run.final_train_accuracy for run in notebook.live}
    assert fits["adam"] > 0.9
    assert notebook.gentle.final_train_accuracy > fits["sam"]


@pytest.mark.slow
def test_rescaling_changes_lpf_alone():
    spread = pd.DataFrame(live("05").measured).T.agg(lambda values: values.max() / values.min())
    assert spread["lpf"] > 2
    assert (spread.drop("lpf") - 1).abs().max() < 0.01


@pytest.mark.slow
def test_the_reversers_fit_and_fade():
    medians = live("06").medians.loc["reverse_string"]
    assert medians[10] > 0.9
    assert medians[1000] < 0.6


@pytest.mark.slow
def test_the_penalty_protects_and_only_the_wide_model_knows_new_digits():
    notebook = live("07")
    errors = {c: (fit - notebook.wave)[notebook.left].square().mean() for c, fit in notebook.fits.items()}
    assert errors[30] < errors[0]
    assert notebook.shares["small"].loc["box", 1] > 0.8 > notebook.shares["small"].loc["box", 3]
    assert notebook.shares["wide"][[3, 4]].mean(axis=None) > 0.9


@pytest.mark.slow
def test_the_long_runs_are_stored_and_the_new_task_trains(tmp_path):
    notebook = play("09", edits=[('Path("results")', f"Path({str(tmp_path)!r})")], skip=())
    assert notebook.comparison.runs["is_baseline"].all()
    assert notebook.by_rate.runs["is_baseline"].all()
    assert notebook.parity.table["median_seed"].round(1).tolist() == [0, 1]
    assert notebook.contest.runs["is_baseline"].all()
    assert not notebook.models.runs["diverged"].any()
    assert len((tmp_path / "lion.csv").read_text().splitlines()) == 1 + 3


@pytest.mark.slow
def test_the_live_sorter_sorts_and_the_equation_is_solved():
    notebook = live("10")
    assert bgflab.evaluate(notebook.run.model, 100, examples=16)["scaled_accuracy"].item() > 0.9
    assert notebook.solver(notebook.question.inputs).argmax() == notebook.question.targets


def suggestions(number):
    text = cells_of(number)[-1].source.partition("## Things to try")[2]
    return re.split(r"\n- ", text.rpartition("\n\n")[0])[1:]


def snippets(suggestion):
    """The blocks of code in a suggestion, or else its spans."""
    blocks = re.findall(r"```python\n(.*?)```", suggestion, re.DOTALL)
    return [textwrap.dedent(each).strip() for each in blocks] or re.findall(r"`([^`]+)`", suggestion)


RUN = "{0}"
RESCALING = """    for tensor in (twin.cell.input.weight, twin.cell.input.bias, twin.cell.recurrent.bias):
        tensor *= a
    twin.readout.weight /= a"""
BOARD = ". 3 | . .\n. . | 1 3\n3 . | . 1\n. . | 3 ."
# For each suggestion, the ways to follow it: code to run at the end, or edits. {0} is its first snippet.
FOLLOWED = {
    "00": [[{'"lr": 5e-4': "{0}"}], [{'"bgf"], seed': '"bgf", {0}, {1}, {2}], seed'}], []],
    "01": [
        [{"1_500": "6_000"}],
        [{'{"confound": "label_cue"': '{{"confound": {0}'}],
        [{'"batch_size": 32': '"{0}": 64'}],
    ],
    "02": [
        [{'"lstm", {0},': '"lstm", {1},', "rates = [1e-4, 1e-3, 1e-2]": "{2}"}],
        [{"lr=rates": "lr=rates, {0}"}],
        [{'"steps": 1_100': "{0}", "slowest = ": "{1}\nslowest = "}],
    ],
    "03": [[{"lr=[1e-3,": "lr=[{0}, 1e-3,"}], [{'many("missing_duplicate"': "many({0}"}], []],
    "04": [
        [{'"lpf_sgd"]': '"lpf_sgd", {0}]'}, {'"eval_every": 50': '"eval_every": 50, {2}'}],
        [{'"reverse_string"': "{0}"}],
        [{"balance=0.2": "{0}"}],
    ],
    "05": [
        [{"twin, **small": "twin, {0}, **small"}],
        [{'"rnn", "adam"': '"rnn", {0}'}],
        [{RESCALING: "    twin.readout.weight *= a\n    twin.readout.bias *= a"}],
    ],
    "06": [
        [{"memory_size=16": "memory_size=16, {0}"}],
        [{'"parity_check", "rnn"': '"parity_check", {0}'}, {'"parity_check", "rnn"': '"parity_check", {1}'}],
        [RUN],
    ],
    "07": [
        [{BOARD: "1234\n3412\n....\n...."}, {BOARD: "....\n" * 4}, {BOARD: "1234\n3412\n2143\n4321"}],
        [{"[sudoku.ask(model, question)": "[sudoku.ask(model, question, {0})"}],
        [{"[sudoku.ask(model, question)": "[sudoku.ask({0}, question, {1})"}],
        [RUN],
        [RUN],
    ],
    "08": [[{'"1" + word[1:]': "{0}"}], [{'"1" + word[1:]': "{1}"}], [RUN], [RUN]],
    "09": [
        [{"optimizers, baselines": "optimizers, {0}, baselines"}],
        [{'"bgf", Lion]': '"bgf", Lion, {1}]'}, {'"bgf", Lion]': '"bgf", (Lion, {{"lr": 1e-3}})]'}],
        [{"input_size, output_size = 2, 3": "{1}", '"rnn", GatedUnit]': '"rnn", GatedUnit, {2}]'}],
        [{'compare("parity_check"': "compare({0}"}],
        [{'"grokfast"}': '"grokfast", {0}}}'}],
    ],
    "10": [[{'"seed": 0}': '"seed": 0, {0}}}'}], [RUN]],
}
WAYS = [
    pytest.param(number, place, way, id=f"{number}-{place}")
    for number, each in FOLLOWED.items()
    for place, ways in enumerate(each)
    for way in ways
]


@pytest.mark.parametrize("number", NOTEBOOKS)
def test_every_suggestion_is_followed_here(number):
    assert len(suggestions(number)) == len(FOLLOWED[number])


@pytest.mark.slow
@pytest.mark.parametrize(("number", "place", "way"), WAYS)
def test_a_suggestion_works_as_written(number, place, way, smoke_store, tmp_path, capsys):
    """With fewer steps, but for the spectra's segments."""
    parts = snippets(suggestions(number)[place])
    options = {"skip": (), "until": STORED_HALF, "steps": None if number == "02" else 100}
    if isinstance(way, str):
        options["then"], edits = way.format(*parts), []
    else:
        edits = [(old.replace("{0}", "".join(parts[:1])), new.format(*parts)) for old, new in way.items()]
    if number == "09":
        options |= {"until": None, "store": smoke_store}
        edits.append(('Path("results")', f"Path({str(tmp_path)!r})"))
    play(number, edits=edits, **options)
    assert "nan" not in capsys.readouterr().out.split()


@pytest.mark.slow
def test_the_suggested_sweep_can_be_estimated(tmp_path):
    command, flag = snippets(suggestions("03")[2])
    assert " 6 runs; 0 done" in run_command(*shlex.split(command)[1:], flag, cwd=tmp_path)
