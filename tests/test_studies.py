import codecs
from collections import Counter

import pytest
import torch
from helpers import ROOT, edited

from bgflab import runs, studies
from bgflab.analysis import ExtremeLength, Sharpness
from bgflab.runs.identity import run_id
from bgflab.runs.plan import Plan
from bgflab.runs.store import Store
from bgflab.studies.cells import LAPTOP_RATES
from bgflab.studies.study import Scale, Study

CLEAN = """task = ["MD"]
model = ["rnn"]
optimizer = ["adam", "bgf"]
balance = [0.1, 0.3]
steps = [1000]
measure = ["sharpness"]
"""


def read(tmp_path, content, scale=None):
    (tmp_path / "mine.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    experiment = studies.find(str(tmp_path / "mine.toml")).at(scale)
    return [spec.settings for spec in experiment.specs], experiment.measurements


def test_a_setting_multiplies_only_the_runs_it_applies_to(tmp_path):
    found, _ = read(tmp_path, CLEAN)
    assert [(each["optimizer"], each.get("balance")) for each in found] == [
        ("adam", None),
        ("bgf", 0.1),
        ("bgf", 0.3),
    ]


@pytest.mark.parametrize(
    "variant",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace('["MD"]', '"Missing Duplicate"')
        .replace("[1000]", "1e3")
        .replace('["sharpness"]', '"sharpness"'),
        CLEAN.replace('["rnn"]', '["rnn", "RNN"]'),
    ],
)
def test_variants_read_like_the_clean_file(variant, tmp_path):
    assert read(tmp_path, variant) == read(tmp_path, CLEAN)


def test_grids_and_scales_override_in_order(tmp_path):
    content = """
        task = "PC"
        steps = 1
        max_grad_norm = "none"
        [[grid]]
        model = "rnn"
        [[grid]]
        model = "lstm"
        steps = 2
        [scale.smoke]
        steps = 3
        measure.accuracy_by_length.lengths = 7
    """
    plain, smoke = read(tmp_path, content), read(tmp_path, content, "smoke")
    assert [(each["steps"], each["max_grad_norm"]) for each in plain[0]] == [(1, None), (2, None)]
    assert [each["steps"] for each in smoke[0]] == [3, 3]
    assert (plain[1], smoke[1][0].lengths) == ((), (7,))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("seeds = [0, 1]", "did you mean 'seed'"),
        ("hiden_size = 64", "did you mean 'hidden_size'"),
        ("hidden_size = 1_000_000_000", "hidden_size should be less"),
        ("hidden_size = 60_000\nwindow = 100_000", "needs about"),
        ("batch_size = 1_000_000\ntrain_length = 100_000", "needs about"),
        ("steps = 1e15", "steps should be less"),
        (f"seed = {list(range(999))}\nlength_seed = {list(range(999))}", "998,001 runs"),
        ("steps = ", "not valid TOML"),
        ('measure = "sharpnes"', "did you mean 'sharpness'"),
        ('measurements = ["sharpness"]', "did you mean 'measure'"),
        ("[measure.sharpness]\nbaches = 1", "did you mean 'batches'"),
        ('steps = 50\nmeasure = "gradient_spectra"', "needs start + segment"),
        ("[[grids]]\nseed = 1", "did you mean 'grid'"),
        ("[scale.labtop]", "did you mean 'laptop'"),
        ('optimizer = "torch.optim:AdamW"\nbetas = [0.9, 0.99]', "AdamW(betas=0.9)"),
        ("[measure.accuracy_by_length]\nlengths = 1_000_000\nexamples = 1_000_000", "over the limit"),
        ('rho = 0.1\n[[grid]]\noptimizer = "adam"\n[[grid]]', "rho is not a setting"),
    ],
)
def test_a_bad_file_is_refused_before_any_work(line, message, tmp_path, cli):
    (tmp_path / "bad.toml").write_text(f'task = "MD"\n{line}')
    output = cli("sweep", tmp_path / "bad.toml", "--store", tmp_path / "store", status=2)
    assert message in output
    assert output.splitlines()[1:] == ["  steps ="] * ("TOML" in message)
    assert not (tmp_path / "store").exists()


def test_shared_settings_go_to_the_grids_that_can_use_them(tmp_path):
    grids = '[[grid]]\noptimizer = "adam"\n[[grid]]\noptimizer = "bgflab.optim:BGF"\nema = "none"'
    (tmp_path / "s.toml").write_text(f'task = "PC"\nbalance = [0.1, 0.3]\n{grids}')
    specs = studies.find(str(tmp_path / "s.toml")).at().specs
    assert [spec.settings.get("balance") for spec in specs] == [None, 0.1, 0.3]
    assert specs[1].settings["ema"] is None


def cells(experiment):
    return Counter(
        tuple(spec.settings[key] for key in ("task", "model", "optimizer")) for spec in experiment.specs
    )


def test_the_main_benchmark_has_the_papers_cells_at_every_scale():
    smoke, laptop, paper = map(studies.find("main-benchmark").at, ("smoke", "laptop", "paper"))
    table = [
        line.split(",")
        for line in (ROOT / "data/paper/table1_best_test_accuracy.csv").read_text().splitlines()[1:]
    ]
    expected = {(task, model, optimizer): 3 for task, model, *_ in table for optimizer in ("adam", "bgf")}
    assert cells(paper) == cells(laptop) == expected
    assert cells(smoke).keys() == expected.keys()
    assert len(paper.specs) == 720


def test_every_confound_has_three_optimizers_six_rates_and_three_seeds():
    counts = cells(studies.find("spurious_correlations").at())
    with_one_answer = [cell for cell in counts if cell[0] not in ("bucket_sort", "reverse_string")]
    assert len(with_one_answer) == 3 * (7 + 3 * 2)
    assert Counter(counts.values()) == {2 * 6 * 3: len(with_one_answer), 6 * 3: 3 * 2}


@pytest.mark.parametrize(("name", "shared"), [("spurious_correlations", 13), ("optimizer_comparisons", 21)])
def test_studies_share_their_plain_runs_with_the_main_benchmark(name, shared):
    ours, main = (set(map(run_id, studies.find(each).at().specs)) for each in (name, "main_benchmark"))
    assert len(ours & main) == shared * 2 * 3


@pytest.mark.parametrize("scale", ["laptop", "paper"])
def test_runs_with_spectra_belong_to_no_other_study(scale):
    names = [name for name in studies.STUDIES.names() if scale in studies.find(name).scales]
    ids = {name: set(map(run_id, studies.find(name).at(scale).specs)) for name in names}
    assert ids.pop("train_test_splitting").isdisjoint(set.union(*ids.values()))


def test_parts_keep_their_own_measurements_and_stacks(tmp_path):
    parts = {
        "a": Scale([{"task": "PC", "seed": [0, 1]}], (Sharpness(),)),
        "b": Scale([{"task": "PC", "seed": 2}], (ExtremeLength(),)),
    }
    study = Study("parted", {"laptop": Scale([{"task": "PC", "seed": 3}], parts=parts)})
    plan = Plan(study.at(), Store(tmp_path), device_type="cuda")
    found = [(len(members), plan.next_work(members).measurements) for members in plan.packs]
    assert found == [(1, ()), (2, (Sharpness(),)), (1, (ExtremeLength(),))]
    assert [spec.protocol.seed for spec in study.at().part("b")] == [2]


def test_the_laptop_rates_are_the_pilots_winners():
    wanted = map(run_id, studies.find(str(ROOT / "data/pilot.toml")).at().specs)
    pilot = runs.load(ROOT / "data/results").set_index("run_id").loc[list(wanted)]
    pilot["fit"] = pilot["final_train_accuracy"].fillna(0)
    for model, rates in LAPTOP_RATES.items():
        family = pilot[pilot["model"].str.startswith(model.split("_")[0])]
        assert family.pivot_table("fit", "lr", "optimizer").idxmax().to_dict() == rates


@pytest.mark.parametrize("name", studies.STUDIES.names())
def test_every_study_runs_at_smoke_scale(name, smoke_store):
    wanted = set(map(run_id, studies.find(name).at("smoke").specs))
    table = runs.load(smoke_store).query("run_id in @wanted")
    assert len(table) == len(wanted)
    assert table["final_test_accuracy"].between(0, 1).all()
    if name == "main_benchmark":
        measured = table.merge(runs.load_measurement(smoke_store, "sharpness"))
        assert set(measured["model"]) == {"rnn", "lstm", "stack_rnn", "tape_rnn"}


def test_a_studys_table_has_its_shared_runs_and_builds_no_model(monkeypatch):
    monkeypatch.setattr(torch.nn.Module, "__init__", None)
    table = studies.load("optimizer_comparisons")
    assert (len(table), (table["first_study"] == "optimizer_comparisons").sum()) == (564, 438)
    assert table[["fitted", "solved", "blind"]].dtypes.tolist() == [bool, bool, float]


@pytest.mark.parametrize(
    ("curve", "final", "expected"),
    [([0.5] * 6, 0.97, True), ([0.97] * 5 + [0.5], 0.5, True), ([0.5] * 5 + [1], 0.89, False)],
)
def test_a_run_is_fitted_at_its_end_or_for_a_while(curve, final, expected, smoke_store, tmp_path):
    def change(record):
        record["history"] = dict.fromkeys(record["history"], curve)
        record["summary"]["final_train_accuracy"] = final

    store = edited(smoke_store, tmp_path, change)
    assert studies.load("paper_size_rnn", "smoke", store)["fitted"].tolist() == [expected] * 2


def test_the_short_lengths_of_a_curriculum_make_no_run_fitted(smoke_store, tmp_path):
    def change(record):
        record["history"] = dict.fromkeys(record["history"], [1.0] * 5 + [0.7])
        record["summary"]["final_train_accuracy"] = 0.7

    assert not studies.load("champions", "smoke", edited(smoke_store, tmp_path, change))["fitted"].any()


def test_missing_runs_give_the_command_that_makes_them(smoke_store, tmp_path):
    with pytest.raises(runs.StoreError, match="bgflab sweep quickstart --scale paper --store"):
        studies.load("quickstart", "paper", tmp_path)
    _, second = studies.load("quickstart", "smoke", smoke_store)["run_id"]
    Store(tmp_path).save_record(Store(smoke_store).record(second))
    with pytest.raises(runs.StoreError, match=r"lacks 1 of 2 runs.*partial=True"):
        studies.load("quickstart", "smoke", tmp_path)
    assert studies.load("quickstart", "smoke", tmp_path, partial=True)["run_id"].tolist() == [second]


def test_committed_results_stay_small():
    assert 0 < sum(file.stat().st_size for file in (ROOT / "data/results/runs").iterdir()) < 25e6


@pytest.mark.parametrize(
    ("setting", "scale", "message"),
    [("steps = 3000", "smoke", r"has no \[scale.smoke\]"), ('seed = "0-4"', None, "not a range, got '0-4'")],
)
def test_a_sweep_file_is_not_run_as_something_else(tmp_path, setting, scale, message):
    (path := tmp_path / "mine.toml").write_text(f'task = "PC"\n{setting}')
    with pytest.raises(ValueError, match=message):
        studies.load(str(path), scale, store=tmp_path)
