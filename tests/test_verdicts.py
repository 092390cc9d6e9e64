"""The rule for verdicts, clause by clause."""

import math
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import planted

from bgflab import studies
from bgflab.analysis import mean_of, share_of
from bgflab.analysis.statistics import Estimate
from bgflab.studies import Duel, Verdicts
from bgflab.studies.duel import BEST, LAST
from bgflab.studies.study import filtered
from bgflab.studies.verdicts import COSTS

COUNTING = {"learned": True, "complete": True, "paper_size": True, "steps": 10}
NOISE = np.array([-0.01, 0, 0.01])


def cell(adam, bgf, task="a", **changed):
    sides = {"adam": adam, "bgf": bgf}
    rows = [
        {
            "task": task,
            "model": "rnn",
            "optimizer": name,
            "seed": seed,
            BEST: score,
            LAST: score,
            "blind": 0.5,
        }
        for name, scores in sides.items()
        for seed, score in enumerate(scores)
    ]
    return pd.DataFrame(rows).assign(**COUNTING | changed)


RUNS, PAPER = cell([0.5] * 3, 0.9 + NOISE), cell([0.5], [0.9])


def judged(runs, paper=PAPER):
    verdicts = Verdicts("label_cue")
    verdicts.add_duel("BGF wins", Duel(runs, "bgf", "adam"), paper, "Table 1")
    return verdicts


def outcome(runs, paper=PAPER):
    (row,) = judged(runs, paper).rows
    return row["verdict"], row["finding"]


@pytest.mark.parametrize(
    ("low", "high", "claimed", "expected"),
    [
        (0.1, 4, 3, "Reproduced"),
        (0.1, 1, math.nan, "Reproduced"),
        (0.1, 1, 3, "Reproduced, but smaller"),
        (-1, 1, 3, "Not reproduced"),
        (-1, 4, 3, "Inconclusive"),
        (-1, 1, math.nan, "Inconclusive"),
        (-2, -1, math.nan, "Not reproduced"),
        (math.nan, math.nan, 3, "Inconclusive"),
    ],
)
def test_the_interval_decides(low, high, claimed, expected):
    verdicts = Verdicts("label_cue")
    verdicts.add("", Estimate(0, 5, interval=lambda _: (low, high)), RUNS, paper="", claimed=claimed)
    assert verdicts.rows[0]["verdict"] == expected


def test_a_share_is_held_against_one_half_and_a_mean_against_zero():
    verdicts = Verdicts("label_cue")
    verdicts.add("Most", share_of([True] * 6 + [False] * 4), RUNS, paper="All")
    verdicts.add("Above", mean_of([1] * 6 + [0] * 4), RUNS, paper="+1")
    assert [row["verdict"] for row in verdicts.rows] == ["Inconclusive", "Reproduced"]
    assert repr(verdicts).endswith(
        "| Above | +1 | +0.6 (+0.2 to +1.0) over 10 seeds; 10 steps | **Reproduced** |"
    )


def test_small_models_give_a_finding_and_what_would_test_the_claim():
    assert outcome(RUNS) == ("Reproduced", "")
    assert outcome(RUNS.assign(paper_size=False)) == ("Not tested", "Yes")
    assert "`bgflab queue --row label_cue` (54 runs, about" in repr(judged(RUNS.assign(paper_size=False)))


@pytest.mark.parametrize("side", ["adam", "bgf"])
@pytest.mark.parametrize(
    ("column", "reason"), [("learned", "Too few runs fit"), ("complete", "Runs are missing")]
)
def test_both_sides_must_be_complete_and_learn(side, column, reason):
    runs = RUNS.assign(**{column: RUNS["optimizer"] != side})
    assert outcome(runs) == ("Not tested", "")
    assert judged(runs).rows[0]["ours"] == reason


@pytest.mark.parametrize("runs", [RUNS[:0], RUNS[:3]])
def test_a_side_without_runs_tests_nothing(runs):
    assert judged(runs).rows[0]["ours"] == "Runs are missing"


def test_a_claim_waits_for_all_of_its_cells_and_then_drops_the_unlearned():
    paper = pd.concat([PAPER, cell([0.5], [0.6], task="b")])
    (row,) = judged(RUNS, paper).rows
    assert (row["verdict"], row["paper"]) == ("Not tested", "+25.0 points (Table 1)")
    (row,) = judged(pd.concat([RUNS, cell([0.9] * 3, [0.5] * 3, "b", learned=False)]), paper).rows
    assert (row["verdict"], row["paper"]) == ("Reproduced", "+40.0 points (Table 1)")


def test_a_gain_below_the_blind_guess_is_none_on_either_side():
    runs, paper = cell([0.35] * 3, 0.39 + NOISE, blind=0.85), cell([0.74], [0.87], blind=0.85)
    (row,) = judged(runs, paper).rows
    assert row["paper"] == "+13.0 points, +2.0 above the blind guess (Table 1)"
    assert (row["ours"][:4], row["verdict"]) == ("+0.0", "Inconclusive")


def test_a_gains_interval_is_no_wider_than_the_room_above_the_blind_guess():
    gain = Duel(cell([0.5, 1, 0.5], [1, 0.5, 1]), "bgf", "adam").gain()
    assert (gain.low, gain.high) == (-50, 50)


def test_where_the_paper_has_no_gain_it_makes_no_claim():
    assert outcome(RUNS, cell([1], [1])) == ("", "Yes")


@pytest.mark.parametrize(
    ("seeds", "spread", "expected"), [(30, 0.01, "No difference"), (30, 0.2, "Unclear"), (9, 0.01, "Unclear")]
)
def test_no_difference_needs_a_narrow_interval_on_many_seeds(seeds, spread, expected):
    noise = np.resize([-spread, 0, spread], seeds)
    assert outcome(cell([0.75] * seeds, 0.75 + noise), None) == ("", expected)


def test_seeds_that_all_succeed_do_not_show_equality():
    assert outcome(cell([1] * 30, [1] * 30), None) == ("", "Unclear")


def test_a_family_is_corrected_and_apart_from_the_other():
    def first(others, **more):
        verdicts = Verdicts("label_cue")
        verdicts.add("Nine in ten", share_of([True] * 9 + [False]), RUNS, paper="All")
        for _ in range(others):
            verdicts.add("Half", share_of([True, False]), RUNS, **more)
        return verdicts.rows[0]["verdict"]

    assert [first(1, paper=""), first(2, paper=""), first(2)] == [
        "Reproduced",
        "Inconclusive once corrected",
        "Reproduced",
    ]


def test_a_correction_never_hides_a_shortfall():
    verdicts, gain = Verdicts("label_cue"), mean_of([9, 10, 11])
    for _ in range(3):
        verdicts.add("", gain, RUNS, paper="", claimed=gain.high + 0.1)
    assert {row["verdict"] for row in verdicts.rows} == {"Reproduced, but smaller"}


def test_a_duel_refuses_two_settings_on_one_side():
    with pytest.raises(ValueError, match="several runs share task, model, optimizer and seed"):
        Duel(pd.concat([RUNS, RUNS]), "bgf", "adam")


def test_a_setting_is_learned_if_most_seeds_fit_and_complete_if_none_is_missing(tmp_path):
    fitting = {"adam": 15, "bgf": 16}
    planted("quickstart", tmp_path, lambda run: 0.5 + (run["seed"] < fitting[run["optimizer"]]) / 2, "paper")

    def marks():
        table = studies.load("quickstart", "paper", tmp_path, partial=True)
        return table, table.groupby("optimizer")[
            ["learned", "complete", "paper_size"]
        ].all().to_numpy().tolist()

    table, found = marks()
    assert found == [[False, True, True], [True, True, True]]
    last = table.query("optimizer == 'bgf'")["run_id"].iloc[-1]
    (tmp_path / "runs" / f"{last}.json").unlink()
    assert marks()[1] == [[False, True, True], [True, False, True]]


@pytest.mark.parametrize("name", ["main_benchmark", "sudoku_oodg", "fair_tuning", "quickstart"])
def test_only_paper_scale_has_the_papers_size(name):
    for scale in ("laptop", "paper"):
        assert {spec.has_papers_size for spec in studies.find(name).at(scale).specs} == {scale == "paper"}


@pytest.mark.parametrize("name", COSTS.index)
def test_each_command_makes_as_many_runs_as_its_cost_says(name):
    _, kind, *words = shlex.split(COSTS.loc[name, "command"])
    if kind == "queue":
        count = sum(len(studies.find("queue").at("laptop").part(row)) for row in words[1::2])
    else:
        options = dict(zip(words[1::2], words[2::2], strict=True))
        models = options["--model"].split(",") if "--model" in options else ()
        count = len(filtered(studies.find(words[0]).at(options["--scale"]), models=models).specs)
    assert count == COSTS.loc[name, "runs"]
