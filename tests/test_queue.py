"""The queue of paper-size runs, and `make gpu`."""

import os
import re
import runpy
import subprocess
import sys
import sysconfig
import zipfile
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import ON_CPU, QUICK, ROOT, InProcess, plan_for, results_in, sweep_here, weights_of

import bgflab
from bgflab import runs, studies
from bgflab.analysis import UpdateSize
from bgflab.runs.estimate import seconds_per_stack
from bgflab.runs.identity import run_id
from bgflab.runs.plan import Plan
from bgflab.runs.store import Store
from bgflab.runs.sweep import Sweep
from bgflab.studies.queue import STUDY


def settings_of(study, part=None):
    experiment = studies.find(study).at("paper")
    return pd.DataFrame(spec.settings for spec in (experiment.part(part) if part else experiment.specs))


def test_paper_scale_has_the_authors_settings():
    tuned = pd.read_csv(Path(studies.__file__).with_name("tuned_settings.csv"))
    assert (len(tuned), tuned.groupby(["task", "model"]).ngroups) == (132, 44)
    ours = pd.concat([settings_of("main_benchmark"), settings_of("optimizer_comparisons")])
    ours = ours.query("steps == 100_000 and weight_decay == 0")
    both = tuned.merge(ours, on=["task", "model", "optimizer"], suffixes=("", "_ours"))
    assert both.groupby(["task", "model", "optimizer"]).ngroups == 132
    for name in ("lr", "balance"):
        assert both[name].equals(both[f"{name}_ours"])


def test_the_million_step_runs_share_one_rate_and_balance():
    long = settings_of("optimizer_comparisons").query("steps == 1_000_000")
    assert (set(long["lr"]), set(long["balance"].dropna())) == ({5e-4}, {0.05})


def test_the_rows_are_in_order_at_the_papers_size_and_cover_table_1():
    rows = {name: settings_of("queue", name) for name in STUDY.scales["paper"].parts}
    assert [len(row) for row in rows.values()] == [24, 100, 20, 80, 54, 6, 30, 300, 660]
    assert [set(row["steps"]) for row in rows.values()][:6] == [{n * 10_000} for n in (10, 1, 1, 1, 2, 10)]
    assert set(rows.pop("sudoku_tables")["hidden_size"]) == {90, 252}
    for row in rows.values():
        assert set(row["batch_size"]) == {128}
        assert set(row["hidden_size"]) <= {256, 64}
    table_1 = {run_id(spec) for name in rows if "table_1" in name for spec in STUDY.at("paper").part(name)}
    assert table_1 == set(map(run_id, studies.find("main_benchmark").at("paper").specs))


def test_new_seeds_have_lengths_of_their_own_which_optimizers_share():
    cpu = pd.DataFrame(spec.settings for spec in STUDY.at("laptop").specs)
    seeds = cpu.groupby(["task", "model", "seed"])["length_seed"]
    assert set(seeds.nunique()) == {1}
    assert seeds.first().is_unique


def test_every_shard_gets_every_kind_of_model(tmp_path):
    experiment, seen = studies.find("main_benchmark").at("paper"), Counter()
    for index in range(1, 9):
        plan = Plan(experiment, Store(tmp_path), "cuda", shard=(index, 8))
        assert len({plan.specs[key].architecture.name for key in plan.run_ids}) == 8
        seen.update(plan.run_ids)
    assert (len(seen), set(seen.values())) == (720, {1})


def test_the_estimate_times_each_shape_once_and_counts_the_steps_left(tmp_path, monkeypatch):
    timed = []
    monkeypatch.setattr("bgflab.runs.estimate._seconds_per_step", lambda specs, *_: timed.append(specs) or 2)
    plan = plan_for(tmp_path, hidden_size=[4, 8], length_seed=[0, 1], steps=[10, 30])
    assert sorted(seconds_per_stack(plan, torch.device("cpu"), False).values()) == [20] * 4 + [60] * 4
    assert len(timed) == 2


def test_a_sweep_out_of_time_checkpoints_and_later_ends_the_same(tmp_path):
    settings = {"hidden_size": [4, 8], "steps": 40}
    plan = plan_for(tmp_path / "cut", **settings)
    sweep, workers = Sweep(plan, "cpu", checkpoint_every=0), InProcess()
    sweep._seconds_left = lambda: 2.5 - len(workers.jobs)
    sweep.run(workers, progress=False)
    assert [label["step"] for label in plan.store.checkpoint_labels().values()] == [3]
    for name in ("cut", "whole"):
        sweep_here(plan_for(tmp_path / name, **settings))
    assert results_in(tmp_path / "cut") == results_in(tmp_path / "whole")


@pytest.mark.parametrize(
    ("every", "checkpoint_bytes", "seconds"),
    [(None, 10**6, [3, 60]), (None, 9 * 10**8, [300, 300]), (20, 9 * 10**8, [3, 20]), (600, 10, [3, 300])],
)
def test_a_large_stack_is_checkpointed_less_often_unless_told(every, checkpoint_bytes, seconds, tmp_path):
    """At the start of a sweep, and after 100 seconds of training."""
    sweep = Sweep(plan_for(tmp_path, hidden_size=4), "cpu", checkpoint_every=every)
    assert [sweep._slice_seconds(trained, checkpoint_bytes) for trained in (0, 100)] == seconds


def test_a_resumed_stack_trains_for_as_long_as_its_checkpoint_calls_for(tmp_path, monkeypatch):
    sweep, workers = Sweep(plan_for(tmp_path, hidden_size=4), "cpu", checkpoint_every=0), InProcess()
    sweep._seconds_left = lambda: 0.5 - len(workers.jobs)
    sweep.run(workers, progress=False)
    monkeypatch.setattr("bgflab.runs.sweep._CHECKPOINT_BYTES_PER_SECOND", 1)
    (job,), _ = sweep_here(plan_for(tmp_path, hidden_size=4))
    assert job.seconds == len(job.checkpoint) > 60


def test_update_size_is_the_distance_that_the_weights_moved(tmp_path):
    sweep_here(plan_for(tmp_path, (UpdateSize(segment=2),), hidden_size=4, steps=5), checkpoint_every=0)
    table = runs.load_measurement(tmp_path, "update_size")
    second, third, fourth = (
        weights_of(bgflab.train("SM", hidden_size=4, **QUICK | ON_CPU | {"steps": n}).model)
        for n in (2, 3, 4)
    )
    assert list(table["step"]) == [2, 4, 5]
    path, line = (third - second).norm() + (fourth - third).norm(), (fourth - second).norm()
    assert list(table.loc[1, ["size", "drift"]]) == pytest.approx(
        [path.item() / 2, line.item() / 2], rel=1e-3
    )


def test_the_command_says_what_is_left_and_resumes(cli, tmp_path):
    command = ["queue", "--scale", "smoke", "--row", "Table 1 recurrent", "--store", tmp_path, "--workers", 1]
    assert re.search(r"table_1_recurrent +0 of +1 runs done, .* left", cli(*command))
    assert re.search(r"1 of +1 runs done\n0 stacks", cli(*command, "--dry-run"))
    assert "did you mean 'label_cue'" in cli("queue", "--row", "cue", status=2)
    assert "above 0" in cli("queue", "--minutes", 0, status=2)


def test_an_archive_drops_weights_and_then_runs_to_stay_in_its_limit(tmp_path):
    plan = plan_for(tmp_path / "store", hidden_size=64, seed=range(6))
    sweep_here(plan)
    write = runpy.run_path(ROOT / "scripts" / "gpu.py")["write_archive"]
    kept = []
    for limit in (10**6, 70_000, 4_000):
        write.__globals__["ARCHIVE_BYTES"] = limit
        write(tmp_path / "out.zip", plan.store, plan.run_ids, tmp_path)
        assert (tmp_path / "out.zip").stat().st_size < limit
        kept.append(
            Counter(Path(name).parent.name for name in zipfile.ZipFile(tmp_path / "out.zip").namelist())
        )
    assert kept[0] == {"runs": 6, "weights": 6}
    assert kept[1]["runs"] == 6 > kept[1]["weights"] > 0
    assert 6 > kept[2]["runs"] > 0 == kept[2]["weights"]


def test_make_gpu_names_every_file_with_gpu_tests():
    marked = {
        path for path in (ROOT / "tests").rglob("test_*.py") if re.search(r"mark\.gpu", path.read_text())
    }
    assert marked == {ROOT / "tests" / name for name in runpy.run_path(ROOT / "scripts/gpu.py")["GPU_TESTS"]}


def test_the_checkout_is_small_enough_to_carry():
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")
    assert sum((ROOT / name).stat().st_size for name in names if (ROOT / name).is_file()) < 50e6


def test_make_gpu_uses_only_the_wheels_of_its_own_python(tmp_path):
    files = {
        ".wheels/3.10/pydantic.py": "raise ImportError",
        f".wheels/{sysconfig.get_python_version()}/carried.py": "print('found')",
        "scripts/gpu.py": "import pydantic, carried",
    }
    for name, code in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(code)
    command = ["make", "--silent", "--file", ROOT / "Makefile", "gpu", f"PYTHON={sys.executable}"]
    assert "found" in subprocess.check_output(command, cwd=tmp_path, text=True).split()


@pytest.mark.slow
def test_make_gpu_checks_then_trains_and_its_archive_merges(cli, tmp_path):
    def call(number):
        flags = f"GPU_FLAGS=--work {tmp_path / 'work'} --results {tmp_path / 'results'}"
        command = ["make", "gpu", "REHEARSE=1", f"PYTHON={sys.executable}", flags]
        subprocess.run(command, cwd=ROOT, env=os.environ | {"OUT": str(tmp_path / number)}, check=True)
        (archive,) = (tmp_path / number).iterdir()
        return archive

    assert " passed" in zipfile.Path(call("1"), "logs/tests.log").read_text()
    cli("merge", call("2"), "--store", tmp_path / "results")
    plan = Plan(STUDY.at("smoke"), Store(tmp_path / "results"))
    assert set(map(plan.status, plan.run_ids)) == {"done"}
    assert not [name for name in zipfile.ZipFile(call("3")).namelist() if name.startswith("store")]
