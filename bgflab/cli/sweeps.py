"""`bgflab sweep`, `bgflab status` and `bgflab merge`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from bgflab._checks import InputError, whole_number
from bgflab.cli.arguments import CudaGraphs, Device

_STUDY_HELP = "A study's name, or a sweep file."
Scale = Annotated[str | None, typer.Option(help="smoke, laptop (a study's default) or paper.")]
StorePath = Annotated[Path, typer.Option("--store", help="The directory of results.")]
Tasks = Annotated[list[str] | None, typer.Option("--task", help="Only these tasks.")]
Models = Annotated[list[str] | None, typer.Option("--model", help="Only these models.")]
Optimizers = Annotated[list[str] | None, typer.Option("--optimizer", help="Only these optimizers.")]
Seeds = Annotated[list[str] | None, typer.Option("--seed", help="Only these seeds.")]
Parts = Annotated[list[str] | None, typer.Option("--part", help="Only these parts of a study.")]
Workers = Annotated[int | None, typer.Option(help="Local processes; by default one per core or GPU.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Count the runs and estimate the time.")]


def sweep(
    study: Annotated[str, typer.Argument(help=_STUDY_HELP)],
    scale: Scale = None,
    store: StorePath = Path("results"),
    workers: Workers = None,
    task: Tasks = None,
    model: Models = None,
    optimizer: Optimizers = None,
    seed: Seeds = None,
    part: Parts = None,
    dry_run: DryRun = False,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Do only part I of N, counted from 1.")] = "1/1",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    weights: Annotated[bool, typer.Option(help="Keep each run's final weights.")] = True,
    keep_state: Annotated[
        bool, typer.Option("--keep-state", help="So that more steps can follow later.")
    ] = False,
    stack_size: Annotated[int | None, typer.Option(help="The most runs to train as one stack.")] = None,
    checkpoint_every: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="By default 60, or more for a large stack.")
    ] = None,
    device: Device = "auto",
    cuda_graphs: CudaGraphs = False,
) -> None:
    """Train a study's unfinished runs. Stop it at any time; the same command resumes it."""
    from bgflab.cli.sweeping import carry_out, stages_of, state_of, time_left
    from bgflab.runs.estimate import seconds_per_stack
    from bgflab.runs.plan import Plan
    from bgflab.runs.recognition import recognised
    from bgflab.runs.store import Store
    from bgflab.runs.sweep import Sweep
    from bgflab.runs.workers import Placement

    if not (parts := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", shard)):
        raise InputError(f"shard must look like 2/8, got {shard!r}")
    if checkpoint_every is not None and not checkpoint_every >= 0:
        raise InputError(f"checkpoint-every must be 0 or more seconds, got {checkpoint_every}")
    whole_number("stack-size", 1 if stack_size is None else stack_size)
    cluster, share = None if dry_run else scheduler, (int(parts[1]), int(parts[2]))
    for experiment in stages_of(study, scale, store, task, model, optimizer, seed, part):
        with Placement.checked(experiment.specs, device, workers, cluster, cuda_graphs) as placement:
            known = replace(experiment, specs=recognised(experiment.specs, [Store(store)], placement))
            plan = Plan(known, Store(store), placement.device.type, stack_size, share)
            typer.echo(state_of(plan))
            if dry_run:
                stacks = seconds_per_stack(plan, placement.device, cuda_graphs)
                typer.echo(time_left(stacks.values(), placement.count))
                continue
            running = Sweep(
                plan,
                device,
                checkpoint_every=checkpoint_every,
                keep_weights=weights,
                keep_state=keep_state,
                cuda_graphs=cuda_graphs,
            )
            carry_out(running, placement)
    number, count = experiment.stage
    if number < count:
        typer.echo(f"Once the store has all of stage {number}, this command chooses the next stage's runs.")


def status(
    study: Annotated[str | None, typer.Argument(help=f"{_STUDY_HELP} By default, all studies.")] = None,
    scale: Scale = None,
    store: StorePath = Path("results"),
    task: Tasks = None,
    model: Models = None,
    optimizer: Optimizers = None,
    seed: Seeds = None,
    part: Parts = None,
) -> None:
    """Count a study's runs that are done, running, failed and missing."""
    from bgflab.cli.sweeping import report_failures, stages_of, state_of
    from bgflab.runs.plan import Experiment, Plan
    from bgflab.runs.store import Store
    from bgflab.studies import STUDIES
    from bgflab.studies.api import as_stored
    from bgflab.studies.study import NoSuchRuns

    if not store.exists():
        typer.echo(f"There is no store at {store} yet.", err=True)
    experiments: list[Experiment] = []
    misses = []
    for name in [study] if study else STUDIES.names():
        try:
            experiments += stages_of(name, scale, store, task, model, optimizer, seed, part)
        except NoSuchRuns as miss:
            misses.append(miss)
    if not experiments:
        raise misses[0]
    for experiment in experiments:
        plan = Plan(as_stored(experiment, Store(store)), Store(store))
        typer.echo(state_of(plan))
        failed = (key for key in plan.run_ids if plan.status(key) == "failed")
        report_failures(plan, {key: plan.store.failure(key) or "unknown" for key in failed})


def merge(
    sources: Annotated[list[Path], typer.Argument(help="Stores, or zip files of stores.")],
    store: StorePath = Path("results"),
) -> None:
    """Add the finished runs of other stores, with their weights and measurements. Nothing is replaced."""
    from bgflab.runs import merging
    from bgflab.runs.store import Store

    for source in sources:
        counts = merging.merge(source, Store(store))
        left_out = f", {counts['different']} left out since the store has another training of them"
        typer.echo(
            f"{source}: {counts['new']} runs added, {counts['same']} there already"
            + left_out * bool(counts["different"])
        )
