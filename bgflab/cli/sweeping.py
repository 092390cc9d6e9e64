"""What the commands that sweep share. They import it only when they run."""

import math
import signal
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import typer

from bgflab import studies
from bgflab._checks import InputError
from bgflab.cli.arguments import listed
from bgflab.runs.plan import Experiment, Plan
from bgflab.runs.sweep import Sweep
from bgflab.runs.workers import Placement
from bgflab.studies.study import NoSuchRuns, filtered

_STATES = ("done", "running", "failed", "missing")


def stages_of(study: str, scale: str | None, store: Path, *filters: list[str] | None) -> Iterator[Experiment]:
    """Those that the filters leave any runs of. Each is chosen only when it is asked for."""
    tasks, models, optimizers, seeds, parts = map(listed, filters)
    for seed in seeds:
        if not seed.isdecimal():
            raise InputError(f"seed must be a whole number, got {seed!r}")
    misses, is_found = [], False
    for stage in studies.find(study).stages(scale, store):
        try:
            chosen = filtered(stage, tasks, models, optimizers, [int(seed) for seed in seeds], parts)
        except NoSuchRuns as miss:
            misses.append(miss)
        else:
            is_found = True
            yield chosen
    if not is_found:
        raise misses[0]


def state_of(plan: Plan) -> str:
    counts = Counter(map(plan.status, plan.run_ids))
    number, count = plan.experiment.stage
    name = f"{plan.experiment.study} at {plan.experiment.scale} scale"
    name += f", stage {number} of {count}" * (count > 1)
    return f"{name}: {len(plan.run_ids)} runs; " + ", ".join(f"{counts[state]} {state}" for state in _STATES)


def report_failures(plan: Plan, failures: dict[str, str]) -> None:
    for key, error in failures.items():
        typer.echo(f"failed: {plan.specs[key]} ({key}): {error.strip().splitlines()[-1]}", err=True)
    if failures:
        typer.echo(f"Details are in {plan.store.root / 'failures'}. The next sweep tries again.", err=True)


def carry_out(running: Sweep, placement: Placement, seconds: float = math.inf) -> None:
    workers, status = placement.workers, 128 + signal.SIGINT

    def as_ctrl_c(*_: object) -> None:
        nonlocal status
        status = 128 + signal.SIGTERM
        signal.raise_signal(signal.SIGINT)

    # Cluster schedulers and containers stop a job this way.
    previous = signal.signal(signal.SIGTERM, as_ctrl_c)
    try:
        running.run(workers, seconds=seconds)
    except KeyboardInterrupt:
        typer.echo("Stopped. Finished runs are stored, and the same command resumes the rest.", err=True)
        raise typer.Exit(status) from None
    finally:
        signal.signal(signal.SIGTERM, previous)
    typer.echo(state_of(running.plan))
    report_failures(running.plan, running.failures)
    if running.failures:
        raise typer.Exit(1)


def duration(seconds: float) -> str:
    units = ((86_400, "days"), (3_600, "hours"), (60, "minutes"))
    size, unit = next((pair for pair in units if seconds >= 2 * pair[0]), (1, "seconds"))
    return f"{seconds / size:.1f} {unit}"


def time_left(stacks: Collection[float], workers: int) -> str:
    return (
        f"{len(stacks)} stacks to train: roughly {duration(max([sum(stacks) / workers, *stacks]))} with "
        f"{workers} worker{'s' * (workers > 1)} on this machine, measurements aside"
    )
