"""`bgflab sweep` as real processes: killed, interrupted, run twice at once, sharded, and on Dask."""

import contextlib
import importlib
import random
import signal
import socket
import subprocess
import sys
import time

import distributed
import psutil
import pytest
from helpers import ON_CPU, QUICK, ROOT, results_in, run_command, start_command, wait_until, weights_of

import bgflab
from bgflab import runs
from bgflab.runs.store import Store

SWEEP = """
task = ["PC", "RS"]
optimizer = ["adam", "bgf"]
seed = [0, 1]
hidden_size = 16
window = 7
steps = 600
batch_size = 8
train_length = 8
test_length = 10
test_examples = 16

[[grid]]
model = "stack_rnn"

[[grid]]
model = "transformer_alibi"
num_layers = 1
num_heads = 2

[measure.gradient_spectra]
segment = 200
"""
RUNS = 16


@pytest.fixture(scope="module")
def sweep_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "small.toml"
    path.write_text(SWEEP)
    return path


@pytest.fixture(scope="module")
def undisturbed(sweep_file):
    run_command(
        "sweep", sweep_file, "--store", sweep_file.parent / "store", "--workers", 1, "--device", "cpu"
    )
    results = results_in(sweep_file.parent / "store")
    assert len(results) == RUNS
    return results


@pytest.fixture
def arguments(sweep_file, tmp_path):
    return "sweep", sweep_file, "--store", tmp_path, "--checkpoint-every", 0.1, "--device", "cpu"


def is_mid_run(store):
    return any(label["step"] for label in Store(store).checkpoint_labels().values())


def kill(process):
    """Only the sweep's own process: its workers have to notice by themselves."""
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.communicate(timeout=60)

    def is_gone(child):
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(is_gone, children)))


@pytest.mark.slow
def test_sigkill_and_other_worker_counts_change_nothing(arguments, undisturbed, tmp_path):
    for workers, moment in ((2, is_mid_run), (1, lambda store: Store(store).finished_ids())):
        process = start_command(*arguments, "--workers", workers)
        wait_until(lambda moment=moment: moment(tmp_path))
        kill(process)
        assert len(Store(tmp_path).finished_ids()) < RUNS
    run_command(*arguments, "--workers", 3)
    assert results_in(tmp_path) == undisturbed
    assert not list((tmp_path / "work" / "checkpoints").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_sigkill_at_random_moments(seed, arguments, undisturbed, tmp_path):
    rng = random.Random(seed)
    for _ in range(6):
        process = start_command(*arguments, "--workers", rng.randint(1, 3))
        time.sleep(rng.uniform(1, 7))
        kill(process)
    run_command(*arguments)
    assert results_in(tmp_path) == undisturbed


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_ctrl_c_or_sigterm_stops_mid_job_and_keeps_finished_runs(sent, status, tmp_path, cli):
    (tmp_path / "long.toml").write_text('task = "PC"\nhidden_size = 8\nsteps = [5, 100_000_000]')
    where = tmp_path / "long.toml", "--store", tmp_path / "store"
    process = start_command("sweep", *where, "--workers", 2)
    wait_until(lambda: Store(tmp_path / "store").finished_ids())
    assert "1 done, 1 running, 0 failed, 0 missing" in cli("status", *where)
    workers = psutil.Process(process.pid).children()
    for each in (process, *workers):
        each.send_signal(sent)
    output = process.communicate(timeout=60)[0]
    assert process.returncode == status
    assert "same command resumes" in output
    assert "Traceback" not in output
    assert "leaked" not in output
    assert "1 done, 0 running, 0 failed, 1 missing" in cli("status", *where)


@pytest.mark.slow
def test_a_worker_that_is_restarted_for_its_size_is_not_called_a_leak(monkeypatch, tmp_path):
    monkeypatch.setenv("LOKY_MAX_MEMORY_LEAK_SIZE", "-1e12")
    (tmp_path / "long.toml").write_text('task = "PC"\nmodel = "rnn"\nseed = [0, 1, 2]\nsteps = 400')
    where = tmp_path / "long.toml", "--store", tmp_path / "store"
    output = start_command("sweep", *where, "--workers", 1, "--stack-size", 1).communicate(timeout=300)[0]
    assert "3 done" in output
    assert "leak" not in output


@pytest.mark.slow
def test_two_sweeps_share_one_store(arguments, undisturbed, tmp_path):
    for process in [start_command(*arguments, "--workers", 1) for _ in range(2)]:
        assert f"{RUNS} done" in process.communicate(timeout=300)[0]
        assert process.returncode == 0
    assert results_in(tmp_path) == undisturbed


@pytest.mark.slow
def test_shards_split_the_work(arguments, undisturbed, tmp_path):
    run_command(*arguments, "--shard", "2/2")
    assert len(Store(tmp_path).finished_ids()) == RUNS // 2
    run_command(*arguments, "--shard", "1/2")
    assert results_in(tmp_path) == undisturbed


@pytest.mark.slow
def test_errors_and_dead_workers_fail_only_their_own_runs(tmp_path, cli):
    grid = 'optimizer = ["own_parts:Faulty", "adam"]\nfault = ["die", "raise"]'
    (tmp_path / "faulty.toml").write_text(f'task = "PC"\nhidden_size = 8\nsteps = 5\n{grid}')
    where = tmp_path / "faulty.toml", "--store", tmp_path / "store"
    output = run_command("sweep", *where, "--workers", 1, status=1, cwd=ROOT / "tests")
    assert "planted fault" in output
    assert "worker process died" in output
    assert "1 done, 0 running, 2 failed, 0 missing" in cli("status", *where)


AS_IN_A_NOTEBOOK = """
import sys, torch, bgflab

class Last(bgflab.tasks.Task):
    input_size = output_size = 2
    def answer(self, inputs):
        return inputs[:, -1:]

class Table(torch.nn.Embedding):
    def __init__(self, input_size, output_size):
        super().__init__(input_size, output_size)
    def forward(self, inputs):
        return super().forward(inputs[:, -1])

def descent(params):
    return torch.optim.SGD(params, RATE)

def sweep():
    options = {"store": sys.argv[1], "workers": 1, "device": "cpu", "measure": {"sharpness": {"batches": 1}}}
    return bgflab.sweep(Last, Table, descent, steps=50, seed=[0, 1], **options)

RATE = 1.0
first = sweep()
assert list(first["final_test_accuracy"]) == [1, 1]
assert sweep().equals(first)
RATE = 0.5
assert not set(sweep()["run_id"]) & set(first["run_id"])
"""


def test_a_sweep_from_python_takes_classes_that_have_no_file(tmp_path):
    subprocess.run([sys.executable, "-c", AS_IN_A_NOTEBOOK, tmp_path], check=True, timeout=300)
    assert len(runs.load_measurement(tmp_path, "sharpness")) == 4


def test_workers_train_the_code_in_memory_not_on_disk(tmp_path, monkeypatch):
    source = """
import functools, torch
RATE = 0.1
@functools.cache
def rate():
    return RATE
def make(params):
    return torch.optim.SGD(params, rate())
"""
    (tmp_path / "edited_method.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("edited_method")
    module.RATE = 0.5
    (tmp_path / "edited_method.py").write_text("raise ImportError")
    settings = {"task": "PC", "optimizer": module.make, "hidden_size": 4} | QUICK | ON_CPU
    (run_id,) = bgflab.sweep(store=tmp_path / "store", workers=1, **settings)["run_id"]
    stored, live = runs.load_model(tmp_path / "store", run_id), bgflab.train(**settings).model
    assert weights_of(stored).equal(weights_of(live))


def test_a_sweep_from_python_stores_the_rest_before_it_reports_a_failure(tmp_path):
    with pytest.raises(RuntimeError, match=r"(?s)1 of 2 runs failed.*planted fault"):
        bgflab.sweep("PC", "rnn", ["own_parts:Faulty", "adam"], store=tmp_path, workers=1, **QUICK | ON_CPU)
    assert list(runs.load(tmp_path)["optimizer"]) == ["adam"]


@pytest.mark.slow
def test_dask_survives_a_killed_worker(arguments, undisturbed, tmp_path, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address, elsewhere = f"tcp://127.0.0.1:{port}", tmp_path_factory.mktemp("cluster")
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--nthreads", "1", "--no-nanny", "--name"]
    with contextlib.ExitStack() as cleanup:
        processes = {}
        for name, command in {
            "": ["scheduler", "--port", str(port)],
            "a": [*worker, "a"],
            "b": [*worker, "b"],
        }.items():
            command = [sys.executable, "-m", "dask", *command, *local]
            processes[name] = cleanup.enter_context(
                subprocess.Popen(command, cwd=elsewhere, stderr=subprocess.DEVNULL)
            )
            cleanup.callback(processes[name].kill)
        client = cleanup.enter_context(distributed.Client(address, timeout=60, set_as_default=False))
        client.wait_for_workers(2, timeout=60)

        sweep = start_command(*arguments, "--scheduler", address)
        cleanup.callback(sweep.kill)
        wait_until(lambda: is_mid_run(tmp_path))
        busy = wait_until(lambda: [worker for worker, tasks in client.processing().items() if tasks])[0]
        processes[client.scheduler_info()["workers"][busy]["name"]].kill()
        assert len(Store(tmp_path).finished_ids()) < RUNS
        output = sweep.communicate(timeout=300)[0]
        assert sweep.returncode == 0, output
        assert len(client.nthreads()) == 1
    assert results_in(tmp_path) == undisturbed
