"""`bgflab.sweep`: a stored sweep from Python, which can take classes that exist only in a notebook."""

from typing import Any

import pandas as pd
import torch

from bgflab.analysis import measurements_from
from bgflab.runs.plan import Experiment, Plan
from bgflab.runs.store import Store
from bgflab.runs.sweep import Sweep
from bgflab.runs.tables import StorePath, load_runs
from bgflab.runs.workers import Placement
from bgflab.training.grid import DEFAULT_OPTIMIZER, describe_grid


def sweep(
    task: Any,
    model: Any = None,
    optimizer: Any = DEFAULT_OPTIMIZER,
    *,
    store: StorePath,
    measure: Any = (),
    workers: int | None = None,
    scheduler: str | None = None,
    device: str | torch.device = "auto",
    progress: bool = True,
    cuda_graphs: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Like `train_many`, but in worker processes and into `store`. Returns these runs' rows of `runs.load`.

    Runs that the store has are not trained again, and interrupted ones resume. `measure` is a list of
    measurements' names, or a dict from names to options. `scheduler` is the address of a Dask cluster.
    If runs fail, the others are finished and stored before a RuntimeError names the first.
    """
    specs = describe_grid(task=task, model=model, optimizer=optimizer, **settings)
    experiment = Experiment(specs, measurements_from(measure))
    run_ids = carry_out(
        experiment,
        store,
        workers=workers,
        scheduler=scheduler,
        device=device,
        progress=progress,
        cuda_graphs=cuda_graphs,
    )
    return load_runs(store, run_ids)


def carry_out(
    experiment: Experiment,
    store: StorePath,
    *,
    workers: int | None,
    scheduler: str | None,
    device: str | torch.device,
    progress: bool,
    cuda_graphs: bool,
) -> list[str]:
    """Returns the runs' ids."""
    placement = Placement.checked(experiment.specs, str(device), workers, scheduler, cuda_graphs)
    plan = Plan(experiment, Store(store), placement.device.type)
    running = Sweep(plan, str(device), cuda_graphs=cuda_graphs)
    running.run(placement.start_workers(), progress)
    for key, error in running.failures.items():
        count = f"{len(running.failures)} of {len(plan.run_ids)} runs failed"
        raise RuntimeError(f"{count}, and the others are stored. {plan.specs[key]}:\n{error}")
    return plan.run_ids
