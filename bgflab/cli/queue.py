"""`bgflab queue`."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from bgflab._checks import InputError, Registry
from bgflab.cli.arguments import CudaGraphs, Device, listed
from bgflab.cli.sweeps import DryRun, StorePath, Workers


def queue(
    store: StorePath = Path("results"),
    minutes: Annotated[float, typer.Option(help="Checkpoint and stop after this long.")] = float("inf"),
    row: Annotated[list[str] | None, typer.Option(help="Only these rows.")] = None,
    scale: Annotated[
        str | None,
        typer.Option(help="laptop for a CPU's rows, paper for all, or smoke. By default by device."),
    ] = None,
    workers: Workers = None,
    dry_run: DryRun = False,
    estimate: Annotated[bool, typer.Option(help="First time a few steps, to say how long it takes.")] = True,
    device: Device = "auto",
    cuda_graphs: CudaGraphs = False,
) -> None:
    """Work through the project's runs at the paper's size, in order. The same command resumes."""
    start = time.monotonic()
    from bgflab.cli.sweeping import carry_out, duration, time_left
    from bgflab.runs.estimate import seconds_per_stack
    from bgflab.runs.identity import run_id
    from bgflab.runs.plan import Plan
    from bgflab.runs.store import Store
    from bgflab.runs.sweep import Sweep
    from bgflab.runs.workers import Placement
    from bgflab.studies.queue import STUDY
    from bgflab.training.devices import choose_device

    if not minutes > 0:
        raise InputError(f"minutes must be above 0, got {minutes}")
    experiment = STUDY.at(scale or ("paper" if choose_device(device).type == "cuda" else "laptop"))
    names = Registry[str]("row")
    for name in STUDY.scales[experiment.scale].parts:
        names.add(name, name)
    wanted = set(map(names.get, listed(row) or names.names()))
    rows = {name: experiment.part(name) for name in names.names() if name in wanted}
    experiment = replace(experiment, specs=[spec for specs in rows.values() for spec in specs])
    placement = Placement.checked(experiment.specs, device, workers, None, cuda_graphs)
    plan = Plan(experiment, Store(store), placement.device.type)

    stacks = seconds_per_stack(plan, placement.device, cuda_graphs) if estimate else {}
    left = {key: seconds / len(members) for members, seconds in stacks.items() for key in members}
    for name, specs in rows.items():
        run_ids = list(map(run_id, specs))
        done = sum(plan.status(key) == "done" for key in run_ids)
        seconds = sum(left.get(key, 0) for key in run_ids)
        work = f", {duration(seconds)} left for one worker" * bool(seconds)
        typer.echo(f"{name:20}{done:4} of {len(run_ids):3} runs done{work}")
    if estimate:
        typer.echo(time_left(stacks.values(), placement.count))
    if not dry_run:
        seconds_left = 60 * minutes - (time.monotonic() - start)
        with placement:
            carry_out(Sweep(plan, device, cuda_graphs=cuda_graphs), placement, seconds_left)
