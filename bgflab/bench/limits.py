"""Memory at the largest sizes, time at the longest inputs, and the size of store that loads quickly."""

import functools
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cloudpickle
import pandas as pd
import psutil
import torch

from bgflab import models, runs
from bgflab.bench.timing import once
from bgflab.runs.grid import describe
from bgflab.runs.job import Job, run_job
from bgflab.runs.store import Store
from bgflab.training.evaluation import evaluate
from bgflab.training.lengths import LengthTrainer

# Its answers are twice as long as its inputs, so it needs the most memory.
_LONGEST_TASK = "duplicate_string"


def _train_at_paper_size(model: str, device: torch.device) -> None:
    """Steps at the longest training length, with an evaluation among them, on a block of drawn batches."""
    trainer = LengthTrainer([describe(task=_LONGEST_TASK, model=model)], device)
    batches = [trainer.data.batch(step) for step in range(500)]
    longest = max(batches, key=lambda batch: batch.inputs.shape[2])
    trainer.taken = 98
    for _ in range(3):
        trainer.learn_from(longest)


def _evaluate_at_1000(model: str, device: torch.device) -> None:
    # A Transformer's pass holds a few examples at this length, so more would only repeat the peak.
    examples = 8 if model.startswith("transformer") else 256
    evaluate(models.build(model, _LONGEST_TASK).to(device), 1000, examples=examples)


def _peak_gigabytes(action: Callable[[str, torch.device], None], model: str, device: torch.device) -> float:
    torch.set_num_threads(1)
    action(model, device)
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device) / 1e9
    # On Linux, getrusage would count the parent's peak too.
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e9
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def memory(device: torch.device, seconds: float) -> pd.DataFrame:
    """Peak gigabytes of a new process, on Duplicate String at the paper's size"""

    def peak(action: Callable[[str, torch.device], None], model: str) -> float:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_peak_gigabytes, action, model, device).result()

    rows = [
        (model, peak(_train_at_paper_size, model), peak(_evaluate_at_1000, model)) for model in models.names()
    ]
    return pd.DataFrame(rows, columns=["model", "training", "length 1,000"]).assign(limit=2.0)


def long_inputs(device: torch.device, seconds: float) -> pd.DataFrame:
    """Seconds to evaluate 256 examples of Missing Duplicate at the paper's size"""
    rows = []
    for name in ("rnn", "lstm", "stack_rnn", "tape_rnn"):
        model = models.build(name, "missing_duplicate").to(device)
        _, short, long = (once(functools.partial(evaluate, model, n), device) for n in (100, 1_000, 10_000))
        rows.append({"model": name, "length 1,000": short, "length 10,000": long, "ratio": long / short})
    return pd.DataFrame(rows)


def store_loading(device: torch.device, seconds: float) -> pd.DataFrame:
    """Seconds for `runs.load` on 10,000 copies of one run's record"""
    rows = []
    for points in (100, 1000):
        spec = describe(
            task="PC", hidden_size=4, batch_size=7, steps=points, eval_every=1, test_length=2, train_length=3
        )
        outcomes = run_job(cloudpickle.dumps(Job((spec,), (), "cpu", seconds=float("inf"))))
        assert isinstance(outcomes, list)
        assert outcomes[0].record is not None
        with tempfile.TemporaryDirectory() as directory:
            store = Store(directory)
            store.save_record(outcomes[0].record | {"run_id": "0" * 16})
            (first,) = (store.root / "runs").iterdir()
            for index in range(1, 10_000):
                first.with_stem(f"{index:016x}").write_bytes(first.read_bytes())
            rows.append(
                {"points per curve": points, "seconds": once(functools.partial(runs.load, directory), device)}
            )
    return pd.DataFrame(rows)
