"""A stored run answers only for code and data that still behave as they did."""

import functools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ON_CPU, QUICK, InProcess, run_command
from own_parts import GRU, LastToken

import bgflab
from bgflab import runs
from bgflab.runs.workers import Placement


class FromFile(LastToken):
    def answer(self, inputs):
        return np.loadtxt("labels.txt", dtype=int)[inputs[:, -1:]]


class Shifted(LastToken):
    def __init__(self, shift):
        self.shift = shift

    def answer(self, inputs):
        return (inputs[:, -1:] + self.shift) % 3


class Scaled(GRU):
    def forward(self, inputs):
        return super().forward(inputs) * float(os.environ["KNOB"])


def sgd_from_environment(params):
    return torch.optim.SGD(params, float(os.environ["KNOB"]))


def late_decay(params):
    optimizer = torch.optim.SGD(params, 0.1)
    optimizer.decay_at = 10 * int(os.environ["KNOB"])
    return optimizer


@pytest.fixture
def workers(monkeypatch, tmp_path):
    here = InProcess()
    monkeypatch.setattr(Placement, "start_workers", lambda _: here)
    monkeypatch.chdir(tmp_path)
    return here


@pytest.fixture
def sweep(workers):
    return functools.partial(bgflab.sweep, store="store", **QUICK | ON_CPU)


def trainings(workers):
    return sum(not job.question for job in workers.jobs)


def test_a_changed_data_file_trains_anew_and_the_old_run_stays(sweep, workers):
    ids = []
    for labels in ("0 1 2", "2 1 0", "0 1 2"):
        Path("labels.txt").write_text(labels)
        ids.append(sweep(FromFile, hidden_size=4)["run_id"][0])
    assert ids[0] == ids[2] != ids[1]
    assert trainings(workers) == len(runs.load("store")) == 2
    runs.load_model("store", ids[0], task=FromFile)
    with pytest.raises(ValueError, match="gives other examples"):
        runs.load_model("store", ids[1], task=FromFile)


@pytest.mark.parametrize("parts", [(Scaled, "adam"), (GRU, sgd_from_environment), (GRU, late_decay)])
def test_what_the_code_reads_from_elsewhere_counts(parts, sweep, workers, monkeypatch):
    ids = []
    for value in "121":
        monkeypatch.setenv("KNOB", value)
        ids.append(sweep(LastToken, *parts)["run_id"][0])
    assert ids[0] == ids[2] != ids[1]
    assert trainings(workers) == 2


def test_a_run_without_a_trace_must_repeat_its_training(sweep, workers, monkeypatch):
    monkeypatch.setenv("KNOB", "1")
    first = sweep(LastToken, Scaled)["run_id"][0]
    shutil.rmtree("store/traces")
    assert (sweep(LastToken, Scaled)["run_id"][0], trainings(workers)) == (first, 1)
    monkeypatch.setenv("KNOB", "2")
    assert sweep(LastToken, Scaled)["run_id"][0] != first


def test_a_change_during_a_sweep_stores_nothing(sweep, workers, monkeypatch):
    submit = workers.submit

    def change_before_training(job):
        Path("labels.txt").write_text("0 1 2" if job.question else "2 1 0")
        return submit(job)

    Path("labels.txt").write_text("0 1 2")
    monkeypatch.setattr(workers, "submit", change_before_training)
    with pytest.raises(RuntimeError, match="examples and files changed during the sweep"):
        sweep(FromFile, hidden_size=4)
    assert runs.load("store").empty


def test_instances_are_told_apart(sweep):
    table = sweep([Shifted(0), Shifted(1)], hidden_size=4)
    assert table["task"].tolist() == ["Shifted(shift=0)", "Shifted(shift=1)"]
    runs.load_model("store", table["run_id"][1], task=Shifted(1))
    with pytest.raises(ValueError, match="gives other examples"):
        runs.load_model("store", table["run_id"][1], task=Shifted(0))


def test_a_model_loads_only_as_it_was_trained(sweep, monkeypatch):
    monkeypatch.setenv("KNOB", "1")
    key = sweep("PC", Scaled)["run_id"][0]
    runs.load_model("store", key, model=Scaled)
    with pytest.raises(ValueError, match="used the task parity_check, not even_pairs"):
        runs.load_model("store", key, model=Scaled, task="EP")
    monkeypatch.setenv("KNOB", "9")
    with pytest.raises(ValueError, match="does not score what"):
        runs.load_model("store", key, model=Scaled)


@pytest.mark.slow
def test_an_edit_to_a_module_that_is_imported_late_trains_anew(tmp_path):
    code = (
        "import torch\ndef sgd(params):\n    import knobs\n    return torch.optim.SGD(params, knobs.RATE)\n"
    )
    (tmp_path / "mine.py").write_text(code)
    (tmp_path / "f.toml").write_text('task = "PC"\nsteps = 2\nhidden_size = 4\noptimizer = "mine:sgd"')
    for rate in (0.5, 0.25, 0.5):
        (tmp_path / "knobs.py").write_text(f"RATE = {rate}")
        run_command("sweep", "f.toml", "--store", "store", "--workers", 1, cwd=tmp_path)
    assert sorted(runs.load(tmp_path / "store")["lr"]) == [0.25, 0.5]
