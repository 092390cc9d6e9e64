import pytest
from helpers import PAPER, edited, verdict_rows

from bgflab.reports.spurious import SpuriousCorrelations


@pytest.fixture(scope="module")
def report(smoke_store, tmp_path_factory):
    """Only BGF resists the cue, and nothing resists the length. Parity Check is fitted by shortcuts alone."""

    def change(record):
        settings = record["settings"]
        is_clean = settings["confound_rate"] == 0
        learns = is_clean or (settings["confound"], settings["optimizer"]) == ("label_cue", "bgf")
        is_learnable = settings["task"] != "parity_check"
        score = 1.0 if learns and is_learnable else 0.6
        record["summary"] |= dict.fromkeys(("final_test_accuracy", "best_test_accuracy"), score) | {
            "final_train_accuracy": 0.6 if is_clean and not is_learnable else 1.0,
            "steps_to_90": 3 if score == 1 else None,
        }

    return SpuriousCorrelations(edited(smoke_store, tmp_path_factory.mktemp("cued"), change), "smoke", PAPER)


def test_a_cell_that_only_a_shortcut_fits_is_left_out_of_the_means(report):
    assert report.mean_table().loc["Ours, last step"].to_numpy().tolist() == [
        [100, *[60] * 5],
        [100] * 6,
        [100, *[60] * 5],
    ]
    assert report.solved_table()["0"].tolist() == ["14 of 14"] * 3 + ["12 of 12"] * 3


def test_the_clean_runs_are_the_length_confounds_control(report):
    table = report.cell_table("length").loc["EP, RNN", "BGF"]
    assert table["best accuracy"].tolist() == [100, *[60] * 5]
    assert table["steps to 90%"].tolist() == ["3", *["never"] * 5]


def test_planted_resistance_is_reproduced_for_its_confound_alone(report):
    found = [row[-1] == "**Reproduced**" for row in verdict_rows(report)]
    assert found[:7] == [True, True, True, True, False, True, True]
    assert found[7:] == [True, False, False, False, False, True, False]
    assert [each[:5] for each in report.gain_table().loc["0.8"]] == ["+3.7", "+40.0", "+40.0"]


def test_an_unknown_confound_is_named(report):
    with pytest.raises(ValueError, match=r"'cue'.*label_cue"):
        report.mean_table("cue")
