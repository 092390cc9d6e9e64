import ctypes
import os
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import Future
from pathlib import Path

import cloudpickle
import pytest
import torch

import bgflab
from bgflab import studies
from bgflab.models.compiled import library
from bgflab.runs.grid import describe_grid
from bgflab.runs.identity import run_id
from bgflab.runs.job import run_job
from bgflab.runs.plan import Experiment, Plan
from bgflab.runs.store import Store
from bgflab.runs.sweep import Sweep
from bgflab.runs.workers import Workers
from bgflab.training.result import CURVES, SUMMARY

ROOT = Path(__file__).parent.parent
PAPER = ROOT / "data" / "paper"
REFERENCE = ROOT / "tests" / "data" / "reference"
COMPILER = shlex.split(os.environ.get("CXX") or "c++")
needs_compiler = pytest.mark.skipif(not shutil.which(COMPILER[0]), reason="needs a compiler")


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def tiny(model):
    """Settings that make any model quick."""
    if model.startswith("transformer"):
        return {"hidden_size": 16, "num_layers": 2, "num_heads": 4}
    return {"hidden_size": 16}


QUICK = {
    "steps": 12,
    "eval_every": 4,
    "batch_size": 8,
    "train_length": 6,
    "test_length": 9,
    "test_examples": 16,
}
CPU = torch.device("cpu")
ON_CPU = {"device": "cpu", "progress": False}


def weights_of(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


class InProcess(Workers):
    def __init__(self):
        self.jobs = []

    def capacity(self):
        return 1

    def submit(self, job):
        self.jobs.append(job)
        future = Future()
        future.set_result(run_job(cloudpickle.dumps(job)))
        return future

    def close(self):
        pass


def plan_for(store, measurements=(), **settings):
    specs = describe_grid(**{"task": "SM"} | QUICK | settings)
    return Plan(Experiment(specs, measurements, "test", "smoke"), Store(store))


def sweep_here(plan, **options):
    """Returns the jobs that were run, and the failures."""
    workers, sweep = InProcess(), Sweep(plan, "cpu", **options)
    sweep.run(workers, progress=False)
    return workers.jobs, sweep.failures


def results_in(path):
    """Everything in a store that must not depend on how the sweep went."""
    store, results = Store(path), {}
    for key in store.finished_ids():
        record = store.record(key)
        del record["summary"]["wall_time"], record["provenance"]
        results[key] = record, store.weights(key)
    return results


def edited(source, target, change, sudoku=False):
    """A copy of a store's records. Either Sudoku's or all the others are passed through `change`."""
    for key in Store(source).finished_ids():
        record = Store(source).record(key)
        if (record["settings"]["task"] == "sudoku") == sudoku:
            change(record)
        Store(target).save_record(record)
    return target


def planted(name, path, score, scale="smoke", more=None):
    """Fills a store without training, with `score(settings)` as each run's accuracy. Returns the stages.

    `more(settings)` adds to a run's summary.
    """
    store, stages = Store(path), []
    for stage in studies.find(name).stages(scale, path):
        stages.append([spec.settings for spec in stage.specs])
        for spec, settings in zip(stage.specs, stages[-1], strict=True):
            accuracy = score(settings)
            summary = dict.fromkeys(("final_test_accuracy", "final_train_accuracy"), accuracy)
            summary |= more(settings) if more else {}
            record = {
                "run_id": run_id(spec),
                "settings": settings,
                "model_settings": [],
                "own_parts": {},
                "summary": dict.fromkeys(SUMMARY) | summary | {"diverged": accuracy is None, "wall_time": 1},
                "provenance": {"hardware": "none"},
                "history": {name: [accuracy] for name in CURVES} | {"step": [1]},
            }
            store.save_record(record)
    return stages


def files_in(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file() and file.suffix != ".lock"}


def start_command(*arguments, **options):
    command = [sys.executable, "-m", "bgflab", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def run_command(*arguments, status=0, **options):
    process = start_command(*arguments, **options)
    output = process.communicate(timeout=600)[0]
    assert process.returncode == status, output
    return output


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return value


def quick(task="SM", model="rnn", optimizer="bgf", train=bgflab.train, **settings):
    sizes = tiny(model) if isinstance(model, str) else {}
    window = {"window": 3} if optimizer in ("bgf", "bgf_ema", "add") else {}
    return train(task, model, optimizer, **QUICK | ON_CPU | sizes | window | settings)


def assert_same_run(first, second):
    assert torch.equal(weights_of(first.model), weights_of(second.model))
    assert first.history.equals(second.history)
    assert first.summary | {"wall_time": 0} == second.summary | {"wall_time": 0}


def built_from(code, directory):
    """C++ that includes the kernels' headers."""
    source = directory / "code.cpp"
    source.write_text(code)
    command = [*COMPILER, *library._FLAGS, library._FOR_THIS_CPU]
    built = source.with_suffix(".so")
    subprocess.run([*command, "-shared", f"-I{library._SOURCES}", source, "-o", built], check=True)
    return ctypes.CDLL(str(built))
