import math

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from helpers import ON_CPU, PAPER, QUICK, edited, verdict_rows

import bgflab
from bgflab import runs, studies, sudoku
from bgflab.analysis.curriculum import measures
from bgflab.plots import sudoku_boards
from bgflab.reports import SudokuGeneralisation
from bgflab.runs.identity import run_id
from bgflab.studies.stored import StoredRuns
from bgflab.studies.study import Scale, Study
from bgflab.studies.sudoku_oodg import SPLITS, WINNER
from bgflab.training.curriculum.exams import SCORES
from bgflab.training.packing import pack

SWITCHES = ["share_layers", "share_digits", "separate_board"]


def test_the_paper_scale_has_ten_seeds_of_every_published_row():
    specs = studies.find("sudoku_oodg").at("paper").specs
    ours = pd.DataFrame(spec.settings for spec in specs).query("optimizer == 'adam'")
    ours = ours.assign(wide=ours["hidden_size"] == 252, synaptic=ours["synaptic_strength"] == 0.15)
    keys = ["held_out", "wide", *SWITCHES, "synaptic"]
    seeds = ours.groupby(keys).size()
    for name in ("sudoku_tables_2_3_6", "sudoku_table_7"):
        rows = pd.read_csv(PAPER / f"{name}.csv")[keys].astype(dict.fromkeys(keys[1:], bool))
        assert {seeds[row] for row in rows.itertuples(index=False)} == {10}
    assert (ours["synaptic"] != (ours["lr_decay"] < 1)).all()
    assert ours[["board_size", "steps", "batch_size", "lr"]].drop_duplicates().to_numpy().tolist() == [
        [6, 120_000, 192, 1e-4]
    ]
    assert len(pack(specs, "cpu")) == 13 * 10


@pytest.mark.slow
def test_every_variant_trains_at_the_papers_model_size():
    moment = {"full_house_steps": 1, "can_contain_steps": 1, "hidden_single_steps": 1}
    for first, *_ in pack(studies.find("sudoku_oodg").at("paper").specs, "cpu"):
        if first.protocol.seed == 0:
            settings = first.settings | moment | {"steps": 3, "batch_size": 4, "test_examples": 4}
            assert (
                bgflab.train(**settings, **ON_CPU).history["train_loss"].between(1, 6).tolist() == [True] * 3
            )


def history_of(held_out):
    """Phases of 10 and 20 steps, then an evaluation every 10."""
    table = pd.DataFrame({"step": [10, *range(30, 31 + 10 * len(held_out), 10)]})
    return table.assign(**dict.fromkeys(SCORES, (0.8, 0.7, *held_out)))


def test_the_measures_of_a_run_are_the_papers():
    found = measures(history_of([0.2, 0.89, 0.9, 1, 0, 0, 0, 0, 0.5, 0.7]), (10, 20, 100))
    names = [
        "peak",
        "updates_to_90",
        "final",
        "full_house_learned",
        "can_contain_learned",
        "can_contain_kept",
    ]
    assert [found[name] for name in names] == pytest.approx([1, 30, 0.6, 0.8, 0.7, 0.6])


@pytest.mark.parametrize(("curve", "peak"), [([], 0), ([0.5] * 9, 0.5)])
def test_a_run_that_diverged_ends_at_nothing(curve, peak):
    found = measures(history_of(curve), (10, 20, 100))
    assert (found["peak"], found["final"]) == (peak, 0)
    assert math.isnan(found["updates_to_90"])


@pytest.fixture(scope="module")
def report(smoke_store, tmp_path_factory):
    """SI adds 40 points, shared digits 10, a separate board 5 and BGF 3. Shared layers take 2."""

    def change(record):
        settings, history = record["settings"], record["history"]
        flags = [
            settings["synaptic_strength"] > 0,
            settings["optimizer"] == "bgf",
            *map(settings.get, SWITCHES),
        ]
        score = 0.4 + sum(
            flag * gain for flag, gain in zip(flags, [0.4, 0.03, -0.02, 0.1, 0.05], strict=True)
        )
        count = len(history["step"])
        history |= {name: [score] * count for name in SCORES}
        record["summary"]["final_train_accuracy"] = 1.0

    store = edited(smoke_store, tmp_path_factory.mktemp("planted"), change, sudoku=True)
    return SudokuGeneralisation(store, "smoke", PAPER)


def test_planted_effects_are_told_apart(report):
    ours = [row[2].split(" (")[0] for row in verdict_rows(report)]
    assert ours[:2] == ["100%", "By 60"]
    assert ours[2:] == [*(f"By {n}" for n in (-2, 10, 5, 0, 40, 15, 2)), "1 of 1 seeds", "By 3", "By 3"]


def test_the_papers_row_stands_beside_the_same_variant(report):
    row = report.ablation_table().loc[str(WINNER)]
    assert row["paper"].tolist()[1:] == [100, 98.7, 95.7, "10 of 10", 104]
    assert row["ours"].tolist() == [100, 95, 95, 95, "1 of 1", 1, "1 of 1", 95, 95]
    assert report.dimension_table().loc[str(WINNER)].tolist() == [99, 99.2, 97.4, 95, 95, 95]
    with pytest.raises(ValueError, match="digits_and_rows"):
        report.ablation_table("rows")


@pytest.mark.parametrize(("held_out", "variants"), list(zip(SPLITS, [13, 8, 8], strict=True)))
def test_every_split_renders_from_runs_that_learned_nothing(held_out, variants, smoke_store):
    report = SudokuGeneralisation(smoke_store, "smoke", PAPER)
    figure = report.curve_plot(held_out)
    figure.draw_without_rendering()
    plt.close(figure)
    assert len(figure.axes) == len(report.ablation_table(held_out)) == variants
    assert len(report.retention_table(held_out)) == variants
    assert "30 runs at smoke scale" in repr(report)


def test_a_seed_that_lacks_a_run_is_left_out_whole(tmp_path):
    grid = {"task": "PC", "optimizer": ["adam", "bgf"], "seed": [0, 1, 2], "hidden_size": 8, **QUICK}
    study = Study("seeds", {"laptop": Scale([grid])})
    bgflab.sweep(**grid, store=tmp_path, workers=1, **ON_CPU)
    files = {spec.protocol.seed: tmp_path / f"runs/{run_id(spec)}.json" for spec in study.at().specs}
    files[1].unlink()
    stored = StoredRuns(study, "laptop", tmp_path, finished_seeds=True)
    assert sorted(stored.records["seed"]) == [0, 0, 2, 2]
    assert "2 more runs are left out" in repr(stored)
    files[0].unlink()
    with pytest.raises(runs.StoreError, match="lacks 2 of 6 runs"):
        StoredRuns(study, "laptop", tmp_path, finished_seeds=True)


def test_a_board_marks_its_target_and_house():
    question = sudoku.question("1... ...2 ..4. .3..", "hidden_single", digit=2, cell=(1, 2), house="column")
    figure = sudoku_boards(question, *sudoku.sample("can_contain"))
    plt.close(figure)
    shaded = [tuple(patch.get_center()[::-1]) for patch in figure.axes[0].patches]
    assert shaded == [(2, 2), (3, 2), (4, 2), (1, 2)]
    digits = {text.get_position()[::-1]: text.get_text() for text in figure.axes[0].texts if text.get_text()}
    assert digits == {(1, 1): "1", (2, 4): "2", (3, 3): "4", (4, 2): "3"}
    assert len(figure.axes[1].patches) == 5
    with pytest.raises(ValueError, match="each as its own argument; got list"):
        sudoku_boards([question])


def test_status_finds_the_study_by_its_task_or_model(cli, smoke_store):
    for only in (("--task", "Sudoku"), ("--model", "sudoku-transformer")):
        lines = cli("status", "--store", smoke_store, "--scale", "smoke", *only).splitlines()
        assert lines == ["sudoku_oodg at smoke scale: 30 runs; 30 done, 0 running, 0 failed, 0 missing"]
