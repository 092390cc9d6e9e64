"""What a store does with files that are damaged, merged, or of an earlier format."""

import json
import re
import shutil

import pytest
import torch
from helpers import ROOT, files_in, plan_for, results_in, sweep_here, weights_of

from bgflab import runs
from bgflab.analysis import AccuracyByLength, Sharpness
from bgflab.runs.store import Store

DATA = ROOT / "tests" / "data"
LENGTHS, SHARPNESS = AccuracyByLength(lengths=(3, 9), examples=16), Sharpness(batches=2, draws=2)
SAMPLE = {"hidden_size": 4, "window": 3}


def sample(version, path):
    """Seed 0 is finished and has LENGTHS. Seed 1 has a checkpoint."""
    return shutil.copytree(DATA / f"format_{version}" / "store", path)


def read_all(store):
    runs.load_measurement(store, "accuracy_by_length")
    runs.load_model(store, runs.load(store)["run_id"][0])
    sweep_here(plan_for(store, **SAMPLE, seed=1))


@pytest.mark.parametrize("folder", ["runs", "measurements", "weights", "work/checkpoints"])
def test_a_changed_bit_anywhere_is_refused(folder, tmp_path):
    store = sample(2, tmp_path / "store")
    (file,) = (each for each in (store / folder).rglob("*") if each.is_file())
    whole = file.read_bytes()
    for place in [*range(0, 80, 3), *range(80, len(whole), len(whole) // 25)]:
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(runs.StoreError, match=re.escape(str(file))):
            read_all(store)
    assert len(Store(store).finished_ids()) == 1


@pytest.mark.parametrize("version", [1, 2])
def test_json_that_an_editor_or_git_laid_out_anew_still_opens(version, tmp_path):
    store = sample(version, tmp_path / "store")
    before = results_in(store)
    for file in store.rglob("*.json"):
        file.write_text(json.dumps(json.loads(file.read_text()), indent=2), newline="\r\n")
    assert results_in(store) == before


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "field",
    "settings model_settings own_parts summary provenance history settings/task settings/hidden_size "  # noqa: SIM905
    "summary/diverged summary/final_test_accuracy history/step provenance/hardware".split(),
)
def test_a_missing_field_is_named(version, field, tmp_path):
    store = sample(version, tmp_path / "store")
    (file,) = (store / "runs").iterdir()
    record, (owner, _, name) = json.loads(file.read_text()), field.rpartition("/")
    del (record[owner] if owner else record)[name]
    file.write_text(json.dumps(record))
    with pytest.raises(runs.StoreError, match=f"{re.escape(str(file))} is damaged"):
        runs.load(store)


def test_format_1_gives_what_format_2_gives_and_is_left_as_it_is(tmp_path):
    old, new = (sample(version, tmp_path / str(version)) for version in (1, 2))
    before = files_in(old / "runs")
    assert set(runs.load(old)) == set(runs.load(new))
    assert runs.load(old)["kernels"].isna().all()
    for store in (old, new):
        assert sweep_here(plan_for(store, (LENGTHS, SHARPNESS), **SAMPLE, seed=[0, 1]))[1] == {}
    assert files_in(old / "runs").items() > before.items()
    for key in Store(new).finished_ids():
        torch.testing.assert_close(*(weights_of(runs.load_model(store, key)) for store in (old, new)))
        for name in ("sharpness", "accuracy_by_length"):
            first, second = (runs.load_measurement(store, name, key)["loss"] for store in (old, new))
            assert list(first) == pytest.approx(list(second), rel=1e-4)


@pytest.fixture(params=["copying", "the command", "a zip file"])
def merge(request, cli):
    def merged(source, target):
        if request.param == "copying":
            return shutil.copytree(source, target, dirs_exist_ok=True)
        if request.param == "a zip file":
            source = shutil.make_archive(source, "zip", source.parent, source.name)
        return cli("merge", source, "--store", target)

    return merged


def test_a_merge_keeps_the_measurements_of_both_stores(merge, tmp_path):
    sweep_here(plan_for(tmp_path / "a", (LENGTHS,), **SAMPLE))
    sweep_here(plan_for(tmp_path / "b", (SHARPNESS,), **SAMPLE))
    sweep_here(plan_for(tmp_path / "b", (LENGTHS, SHARPNESS), **SAMPLE, seed=1))
    merge(tmp_path / "b", tmp_path / "a")
    assert sweep_here(plan_for(tmp_path / "a", (LENGTHS, SHARPNESS), **SAMPLE, seed=[0, 1]))[0] == []
    assert all(map(Store(tmp_path / "a").has_weights, Store(tmp_path / "a").finished_ids()))


def test_a_merge_never_mixes_two_trainings_of_one_run(merge, tmp_path):
    plan = plan_for(tmp_path / "a", (LENGTHS,), **SAMPLE)
    sweep_here(plan)
    (key,) = plan.run_ids
    other = plan.store.record(key) | {"measurements": {"sharpness": {"loss": [1.0]}}}
    other["history"]["train_loss"][-1] += 0.01
    Store(tmp_path / "b").save_record(other)
    own = plan.store.record(key)
    merge(tmp_path / "b", tmp_path / "a")
    assert (plan.store.record(key), plan.store.has_weights(key)) in ((own, True), (other, False))


def test_the_command_merges_format_1_and_names_what_is_no_store(cli, tmp_path):
    assert "1 runs added" in cli("merge", DATA / "format_1" / "store", "--store", tmp_path / "new")
    assert len(runs.load_measurement(tmp_path / "new", "accuracy_by_length")) == 2
    assert "1 there already" in cli("merge", DATA / "format_1" / "store", "--store", tmp_path / "new")
    (tmp_path / "cut.zip").write_bytes(b"PK")
    assert "cut.zip is damaged" in cli("merge", tmp_path / "cut.zip", "--store", tmp_path / "new", status=1)
    assert "no store or zip" in cli("merge", tmp_path / "none", "--store", tmp_path / "new", status=2)
    assert "no finished runs" in cli("merge", tmp_path, "--store", tmp_path / "new", status=1)


@pytest.mark.parametrize(("switch", "recorded"), [("0", False), ("1", True)])
def test_a_record_says_whether_the_kernels_made_it(switch, recorded, tmp_path, monkeypatch):
    monkeypatch.setenv("BGFLAB_COMPILE", switch)
    sweep_here(plan_for(tmp_path, hidden_size=16))
    assert list(runs.load(tmp_path)["kernels"]) == [recorded]
