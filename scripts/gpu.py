"""`make gpu`: one call's worth of work on a rented GPU, with the Python that runs this and no network."""

import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from typing import Annotated, Literal

import psutil
import torch
import typer

from bgflab._checks import InputError
from bgflab.runs.identity import run_id
from bgflab.runs.merging import copy_runs
from bgflab.runs.store import Store
from bgflab.runs.sweep import GRACE_SECONDS
from bgflab.studies.queue import STUDY

ROOT = Path(__file__).parent.parent
ARCHIVE_BYTES = 15_000_000
TEST_SECONDS, CHECK_SECONDS = 170, 280
GPU_TESTS = [
    "test_cuda.py",
    "test_gpu_rules.py",
    "test_precision.py",
    "optim/test_on_cuda.py",
    "sudoku/test_curriculum.py",
]
_MEBIBYTES_PER_WORKER = 10_000


def run(arguments: list[str], log: Path, seconds: float) -> bool:
    """Shows the output and keeps it in `log`. False if the command failed or its time ran out."""
    command = [sys.executable, "-u", "-m", *arguments]
    process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    tee = subprocess.Popen(["tee", log], stdin=process.stdout)
    try:
        process.wait(max(seconds, 0))
    except subprocess.TimeoutExpired:
        # As Ctrl-C, after which pytest reports what it has and a sweep stores what has arrived.
        process.send_signal(signal.SIGINT)
        try:
            process.wait(8)
        except subprocess.TimeoutExpired:
            process.kill()
        typer.echo(f"{arguments[0]} was stopped after {seconds:.0f} seconds.")
    tee.wait()
    return process.wait() == 0


def check(logs: Path, has_gpu: bool, start: float) -> bool:
    """A rehearsal runs the same tests on the pretended device, and takes quick timings."""
    marked = ["-m", "gpu"] if has_gpu else ["-m", "not slow", "-k", "cuda or gpu"]
    tests = ["pytest", "-q", "--tb=short", "-o", "addopts=", *marked, *(f"tests/{n}" for n in GPU_TESTS)]
    passed = run(tests, logs / "tests.log", TEST_SECONDS)
    parts = ["steps", "cells", "optimizer", "train", "kernels"] if has_gpu else ["steps"]
    bench = ["bgflab", "bench", *parts, "--seconds", "1" if has_gpu else "0.01"]
    return run(bench, logs / "bench.log", start + CHECK_SECONDS - time.monotonic()) and passed


def workers_to_fill_the_gpus() -> int:
    """Small stacks wait on launches more than on the GPU, so several share one that allows it."""
    query = ["nvidia-smi", "--query-gpu=compute_mode,memory.total", "--format=csv,noheader,nounits"]
    mode, memory = subprocess.check_output(query, text=True).splitlines()[0].split(", ")
    each = int(memory) // _MEBIBYTES_PER_WORKER if mode == "Default" and memory.isdecimal() else 1
    gpus = torch.cuda.device_count()
    return gpus * max(1, min(each, (psutil.cpu_count() or 1) // (2 * gpus)))


def write_archive(path: Path, store: Store, run_ids: list[str], logs: Path) -> None:
    """All logs and runs, then as many weights as fit, in the order of `run_ids`."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:

        def add(files: list[Path]) -> bool:
            directory = 200 * (len(archive.filelist) + len(files))
            used = sum(each.compress_size for each in archive.filelist) + directory
            if used + sum(file.stat().st_size for file in files) > ARCHIVE_BYTES:
                return False
            for file in files:
                archive.write(file, file.relative_to(store.root.parent))
            return True

        for log in [*logs.glob("*.log"), *sorted(store.root.glob("failures/*.json"))[:20]]:
            add([log])
        kept = [
            key
            for key in run_ids
            if add([store.root / f"runs/{key}.json", *store.root.glob(f"measurements/{key}/*.json")])
        ]
        weights = sum(
            add([store.root / f"weights/{key}.safetensors"]) for key in kept if store.has_weights(key)
        )
    typer.echo(f"{path} has the logs, {len(kept)} of {len(run_ids)} new runs, and the weights of {weights}.")
    if kept:
        typer.echo(f"Add them with: bgflab merge {path.name} --store data/results")


def main(
    step: Annotated[
        Literal["next", "check", "queue"], typer.Option(help="next is check until that has passed.")
    ] = "next",
    minutes: Annotated[float, typer.Option(min=0.1, help="The whole of a call to the queue.")] = 9,
    workers: Annotated[int | None, typer.Option(min=1)] = None,
    out: Annotated[Path, typer.Option(help="Where to leave the archive.")] = ROOT / "results/gpu",
    work: Annotated[Path, typer.Option(help="Kept from call to call.")] = ROOT / "results/gpu/work",
    results: Annotated[Path, typer.Option(help="Runs not to train again.")] = ROOT / "data/results",
    rehearse: Annotated[bool, typer.Option(help="Go through it all on the CPU, with tiny runs.")] = False,
) -> None:
    start = time.monotonic() - (time.time() - psutil.Process().create_time())
    if not rehearse and not torch.cuda.device_count():
        raise InputError("this Python's torch sees no GPU; to rehearse on the CPU, pass REHEARSE=1")
    os.environ["TQDM_DISABLE"] = "1"
    work = work.resolve() / ("rehearsal" if rehearse else "gpu")
    logs, checked, store, known = work / "logs", work / "checked", Store(work / "store"), Store(results)
    for folder in (logs, out):
        folder.mkdir(parents=True, exist_ok=True)
    scale = "smoke" if rehearse else "paper"
    queued = list(map(run_id, STUDY.at(scale).specs))

    if step == "check" or (step == "next" and not checked.exists()):
        checked.unlink(missing_ok=True)
        if succeeded := check(logs, not rehearse, start):
            checked.touch()
    else:
        missing = (key for key in queued if known.is_finished(key) and not store.is_finished(key))
        copy_runs(known, store, missing, weights=False)
        # What is left once the last checkpoints and the archive have had their time.
        seconds = start + 60 * minutes - time.monotonic() - 15
        count = workers or (1 if rehearse else workers_to_fill_the_gpus())
        queue = ["bgflab", "queue", f"--store={store.root}", f"--scale={scale}", f"--workers={count}"]
        limits = [f"--minutes={max(seconds - GRACE_SECONDS, 1) / 60}", "--no-estimate"]
        device = f"--device={'cpu' if rehearse else 'cuda'}"
        succeeded = run([*queue, *limits, device], logs / "queue.log", seconds)

    new = [key for key in dict.fromkeys(queued) if store.is_finished(key) and not known.is_finished(key)]
    write_archive(out / f"bgflab-{time.strftime('%Y%m%d-%H%M%S')}.zip", store, new, logs)
    raise typer.Exit(0 if succeeded else 1)


if __name__ == "__main__":
    try:
        typer.run(main)
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
