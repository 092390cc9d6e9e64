"""Run ids, the store and the sweep's logic, with jobs run in this process."""

import errno
import json
import math
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import own_parts
import pandas as pd
import pytest
import torch
from helpers import ON_CPU, QUICK, ROOT, files_in, plan_for, results_in, sweep_here, tiny, weights_of

import bgflab
from bgflab import models, optim, runs
from bgflab.analysis import AccuracyByLength, GradientSpectra, Sharpness
from bgflab.runs import archive, files
from bgflab.runs.grid import describe
from bgflab.runs.identity import run_id, short_hash
from bgflab.runs.store import Store
from bgflab.training.methods import METHODS
from bgflab.training.protocol import Protocol

SMALL = {"hidden_size": 8, "optimizer": ["adam", "bgf"], "window": 3, "seed": [0, 1]}
LENGTHS = AccuracyByLength(lengths=(3, 9), examples=16)
SPECTRA = GradientSpectra(start=1, segment=5, coordinates=12)
FORMAT_1 = ROOT / "tests" / "data" / "format_1"


@pytest.mark.parametrize(
    "part", [{"model": name} for name in models.names()] + [{"optimizer": name} for name in METHODS.names()]
)
def test_every_setting_changes_the_id(part):
    settings = describe(task="MD", **part).settings
    ids = [run_id(describe(**settings))]
    special = {
        "schedule": "cosine",
        "answers": "autoregressive",
        "metrics": "exact_match",
        "betas": (0.9, 0.5),
        "precision": "bf16",
    }
    for change in (*special.items(), ("train_length", lambda step: 40 - (step == 7))):
        ids.append(run_id(describe(**settings | dict([change]))))
    for name, value in settings.items():
        if name not in (
            "task",
            "model",
            "optimizer",
            "confound",
            "confound_rate",
            "length_curriculum",
            *special,
        ):
            unset = 2048 if name == "position_range" else 0.5
            other = (
                {bool: True, type(None): unset, str: "test", float: 0.321}.get(type(value)) or 2 * value or 1
            )
            ids.append(run_id(describe(**settings | {name: other})))
    for confound, rate in (("length", 0), ("length", 0.5), ("label_cue", 0.5)):
        ids.append(run_id(describe(**settings | {"confound": confound, "confound_rate": rate})))
    assert len(set(ids)) == len(ids)


def test_spelling_and_explicit_defaults_do_not_change_the_id():
    spelt_out = describe(
        task="Missing Duplicate", model="RNN", optimizer="BGF", lr="5e-4", steps=1e5, max_grad_norm=1
    )
    assert run_id(spelt_out) == run_id(describe(task="MD"))


def test_ids_never_change():
    for key, settings in json.loads((FORMAT_1 / "ids.json").read_text()).items():
        assert run_id(describe(**settings)) == key


def test_a_changed_default_changes_no_id(monkeypatch):
    before = run_id(describe(task="MD", batch_size=128)), run_id(describe(task="MD", batch_size=64))
    monkeypatch.setattr(Protocol.model_fields["batch_size"], "default", 64)
    Protocol.model_rebuild(force=True)
    try:
        assert (run_id(describe(task="MD", batch_size=128)), run_id(describe(task="MD"))) == before
    finally:
        monkeypatch.undo()
        Protocol.model_rebuild(force=True)


def test_sudoku_defaults_to_its_papers_optimizer_and_rate():
    def chosen(**settings):
        found = describe(task="sudoku", **settings).settings
        return found["optimizer"], found.get("lr")

    assert chosen() == ("adam", 1e-4)
    assert chosen(optimizer="bgf") == ("bgf", 1e-4)
    assert chosen(optimizer_lr=0.1) == ("adam", 0.1)
    assert chosen(optimizer=torch.optim.SGD)[1] is None
    assert describe(task="MD").settings.items() >= {"optimizer": "bgf", "lr": 5e-4}.items()


def test_a_format_1_store_opens_and_its_checkpoint_resumes(tmp_path):
    store = shutil.copytree(FORMAT_1 / "store", tmp_path / "store")
    (row,) = runs.load(store).itertuples()
    scored = bgflab.evaluate(runs.load_model(store, row.run_id), 9, examples=16)
    assert scored["loss"][0] == pytest.approx(
        runs.load_measurement(store, "accuracy_by_length")["loss"][1], rel=1e-4
    )
    assert len(runs.load_history(store)) == 3
    assert row.confound_rate == 0

    plans = [plan_for(path, hidden_size=4, window=3, seed=1) for path in (store, tmp_path / "fresh")]
    assert plans[0].next_work(plans[0].run_ids).checkpoint_step == 7
    resumed, fresh = (
        sweep_here(plan) and runs.load_model(plan.store.root, plan.run_ids[0]) for plan in plans
    )
    torch.testing.assert_close(weights_of(resumed), weights_of(fresh))


def test_a_store_gives_back_what_was_trained(tmp_path):
    plan = plan_for(tmp_path, (LENGTHS, Sharpness(batches=2, draws=2), SPECTRA), **SMALL)
    sweep_here(plan)
    table, live = runs.load(tmp_path), bgflab.train_many("SM", **QUICK | SMALL | ON_CPU)
    assert list(table.columns[:7]) == ["run_id", "task", "model", "hidden_size", "optimizer", "seed", "steps"]
    assert table["torch_version"][0] == torch.__version__
    for row, run in zip(table.itertuples(), live, strict=True):
        assert (row.first_scale, row.optimizer, row.seed) == (
            "smoke",
            run.settings["optimizer"],
            run.settings["seed"],
        )
        assert (row.final_test_accuracy, row.final_train_accuracy) == (
            run.final_test_accuracy,
            run.final_train_accuracy,
        )
        assert torch.equal(weights_of(runs.load_model(tmp_path, row.run_id)), weights_of(run.model))
        pd.testing.assert_frame_equal(
            runs.load_history(tmp_path, row.run_id).drop(columns="run_id"), run.history
        )
        by_length = runs.load_measurement(tmp_path, "accuracy by length", row.run_id)
        assert by_length["accuracy"][1] == pytest.approx(run.final_test_accuracy, rel=1e-5)
    assert len(runs.load_measurement(tmp_path, "sharpness")) == 4
    assert set(runs.load_measurement(tmp_path, "gradient_spectra")["start"]) == {1, 6}


def test_finished_runs_are_skipped_and_stores_merge_by_copying(tmp_path):
    for name, seed in (("a", 0), ("b", 1)):
        sweep_here(plan_for(tmp_path / name, **SMALL | {"seed": seed}))
    shutil.copytree(tmp_path / "b", tmp_path / "a", dirs_exist_ok=True)
    assert sweep_here(plan_for(tmp_path / "a", **SMALL))[0] == []
    (job,), _ = sweep_here(plan_for(tmp_path / "a", **SMALL | {"seed": range(3)}))
    assert [spec.protocol.seed for spec in job.specs] == [2, 2]


@pytest.mark.parametrize(
    ("settings", "slices"),
    [
        *(
            ({"optimizer": name, "hidden_size": 8, "seed": [0, 1]}, 12)
            for name in ("adam", "sam", "lpf_sgd", "swad")
        ),
        ({"optimizer": ["bgf", "bgf_ema", "add"], "window": 5, "hidden_size": 8}, 12),
        ({"model": "transformer_sincos", **tiny("transformer")}, 12),
        ({"lr": [1e30, 1e-3], "hidden_size": 8}, 12),
        ({"task": own_parts.LastToken, "model": own_parts.GRU, "optimizer": own_parts.Signum}, 12),
        ({"optimizer": optim.BGF, "window": 3, "hidden_size": 8}, 12),
        ({"optimizer": own_parts.Forgetful, "hidden_size": 8}, 1),
    ],
)
def test_resuming_after_every_step_changes_nothing(settings, slices, tmp_path):
    jobs, failures = sweep_here(plan_for(tmp_path / "sliced", (SPECTRA,), **settings), checkpoint_every=0)
    assert (len(jobs), failures) == (slices, {})
    sweep_here(plan_for(tmp_path / "whole", (SPECTRA,), **settings))
    assert results_in(tmp_path / "sliced") == results_in(tmp_path / "whole")
    assert not list((tmp_path / "sliced" / "work" / "checkpoints").iterdir())


@pytest.mark.parametrize("checkpoint_every", [0, 60])
def test_a_disk_that_fills_at_any_write_damages_nothing(checkpoint_every, tmp_path, monkeypatch):
    """It also stands for a kill between any two writes: the stack must come back with the same members."""
    settings = SMALL | {"steps": 4}
    sweep_here(plan_for(tmp_path / "whole", **settings))
    writes = 9 + 3 * (checkpoint_every == 0)
    for failing in range(writes):
        store, outcomes = tmp_path / str(failing), iter([False] * failing + [True])

        def fsync(descriptor, outcomes=outcomes):
            if next(outcomes):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            with pytest.raises(runs.StoreError, match=f"cannot write {re.escape(str(store))}.*No space left"):
                sweep_here(plan_for(store, **settings), checkpoint_every=checkpoint_every)
        assert not list(store.rglob("*.tmp"))
        jobs, _ = sweep_here(plan_for(store, **settings))
        assert [len(job.specs) for job in jobs] == [4]
        assert results_in(store) == results_in(tmp_path / "whole")


def truncated(content):
    return content[: len(content) * 9 // 10]


def newer(content):
    return content.replace(b'"format":1', b'"format":9').replace(rb"\"format\": 1", rb"\"format\": 9")


@pytest.mark.parametrize(
    ("spoil", "reason"), [(truncated, "damaged"), (lambda _: b"", "damaged"), (newer, "format 9")]
)
@pytest.mark.parametrize("folder", ["runs", "weights", "work/checkpoints"])
def test_an_unreadable_file_is_named_and_nothing_is_touched(folder, spoil, reason, tmp_path):
    store = shutil.copytree(FORMAT_1 / "store", tmp_path / "store")
    (file,) = (store / folder).iterdir()
    file.write_bytes(spoil(file.read_bytes()))
    before = files_in(store)
    with pytest.raises(runs.StoreError, match=f"{re.escape(str(file))}.*{reason}"):
        sweep_here(plan_for(store, (Sharpness(),), hidden_size=4, window=3, seed=0))
    assert files_in(store) == before
    if folder != "work/checkpoints":
        with pytest.raises(runs.StoreError, match=re.escape(str(file))):
            runs.load_model(store, runs.load(store)["run_id"][0])


def test_a_failed_run_is_recorded_and_tried_again(tmp_path, monkeypatch):
    plan = plan_for(tmp_path, hidden_size=8, optimizer=[own_parts.Faulty, "adam"])
    assert list(sweep_here(plan)[1]) == plan.run_ids[:1]
    assert [plan.status(key) for key in plan.run_ids] == ["failed", "done"]
    assert "planted fault" in plan.store.failure(plan.run_ids[0])
    monkeypatch.setenv("FAULT_IS_MENDED", "yes")
    assert sweep_here(plan)[1] == {}
    assert plan.store.failure(plan.run_ids[0]) is None


def test_a_diverged_run_is_a_result(tmp_path):
    plan = plan_for(tmp_path, (LENGTHS,), hidden_size=8, lr=1e30)
    assert sweep_here(plan)[1] == {}
    (row,) = runs.load(tmp_path).itertuples()
    assert row.diverged
    assert math.isnan(row.final_test_accuracy)
    assert plan.status(row.run_id) == "done"


def test_a_measurement_added_later_is_taken_from_the_weights(tmp_path):
    sweep_here(plan_for(tmp_path / "later", **SMALL))
    jobs, _ = sweep_here(plan_for(tmp_path / "later", (LENGTHS,), **SMALL))
    assert all(job.weights for job in jobs)
    sweep_here(plan_for(tmp_path / "at once", (LENGTHS,), **SMALL))
    assert results_in(tmp_path / "later") == results_in(tmp_path / "at once")


@pytest.mark.parametrize(
    ("measurement", "reason"), [(LENGTHS, "needs its weights"), (SPECTRA, "during training")]
)
def test_a_measurement_that_can_no_longer_be_taken_says_so(measurement, reason, tmp_path):
    sweep_here(plan_for(tmp_path, hidden_size=8), keep_weights=False)
    before = files_in(tmp_path / "runs")
    ((key, error),) = sweep_here(plan_for(tmp_path, (measurement,), hidden_size=8))[1].items()
    assert reason in error
    assert files_in(tmp_path / "runs") == before
    with pytest.raises(runs.StoreError, match="does not keep the weights"):
        runs.load_model(tmp_path, key)


def test_a_failing_measurement_does_not_lose_the_run(tmp_path, monkeypatch):
    plan = plan_for(tmp_path, (LENGTHS,), hidden_size=8)
    with monkeypatch.context() as patch:
        patch.setattr(AccuracyByLength, "take", lambda *_: 1 / 0)
        assert len(sweep_here(plan, keep_weights=False)[1]) == 1
    (job,), failures = sweep_here(plan)
    assert job.weights
    assert not failures


def test_loading_never_imports_what_a_store_names(tmp_path):
    plan = plan_for(tmp_path, task="PC", model=own_parts.GRU, width=5)
    sweep_here(plan)
    with pytest.raises(ValueError, match="own model, own_parts:GRU"):
        runs.load_model(tmp_path, plan.run_ids[0])
    assert runs.load_model(tmp_path, plan.run_ids[0], model=own_parts.GRU).gru.hidden_size == 5

    record = plan.store.record(plan.run_ids[0])
    plan.store.save_record(record | {"own_parts": {}})
    with pytest.raises(ValueError, match="own model"):
        runs.load_model(tmp_path, plan.run_ids[0])


def test_a_setting_that_was_an_object_is_asked_for_again(tmp_path):
    def model(input_size, output_size, kind):
        return kind(input_size, output_size)

    plan = plan_for(tmp_path, task="PC", model=model, kind=own_parts.GRU)
    sweep_here(plan)
    with pytest.raises(ValueError, match="pass it as kind="):
        runs.load_model(tmp_path, plan.run_ids[0], model=model)
    assert isinstance(
        runs.load_model(tmp_path, plan.run_ids[0], model=model, kind=own_parts.GRU), own_parts.GRU
    )


def test_empty_missing_and_cluttered_stores(tmp_path):
    files.write_bytes(tmp_path / "runs" / f".{short_hash(0)}.json.123.tmp", b"{")
    assert runs.load(tmp_path).empty
    assert "final_test_accuracy" in runs.load(tmp_path)
    with pytest.raises(runs.StoreError, match="no store at"):
        runs.load(tmp_path / "elsewhere")
    with pytest.raises(ValueError, match="not a run id"):
        Store(tmp_path).record("../../secret")


def test_checkpoints_can_be_listed_while_another_sweep_replaces_and_removes_them(tmp_path):
    store, key = Store(tmp_path), "a" * 16
    large, small = labels = [{"runs": [], "probes": [], "step": size} for size in (9000, 1)]
    contents = [archive.pack(torch.zeros(label["step"], dtype=torch.bfloat16), label) for label in labels]

    def churn():
        for _ in range(300):
            for content in contents:
                store.save_checkpoint(key, content)
            store.remove_checkpoint(key)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(churn)
        while not writer.done():
            assert store.checkpoint_labels() in ({}, {key: large}, {key: small})
        writer.result()
    store.save_checkpoint(key, contents[0])
    assert store.checkpoint_labels() == {key: large}
