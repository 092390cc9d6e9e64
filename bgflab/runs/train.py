"""`train` and `train_many`."""

from collections.abc import Sequence
from typing import Any

import torch

from bgflab._checks import InputError
from bgflab.runs.callbacks import checked_callbacks
from bgflab.runs.driving import Driver
from bgflab.runs.grid import describe, describe_grid
from bgflab.runs.packing import require_room
from bgflab.training.devices import choose_device
from bgflab.training.own_parts import require_buildable
from bgflab.training.result import Callbacks, Run
from bgflab.training.spec import RunSpec


def train(
    task: Any,
    model: Any = None,
    optimizer: Any = None,
    *,
    device: str | torch.device = "auto",
    progress: bool = True,
    cuda_graphs: bool = False,
    callbacks: Callbacks = (),
    **settings: Any,
) -> Run:
    """Train one model, by the paper's protocol unless `settings` say otherwise.

    Settings of the protocol, with their defaults: `steps=100_000`, `batch_size=128`, `train_length=40`,
    `test_length=100`, `test_examples=256`, `eval_every=100`, `max_grad_norm=1.0`, `seed=0`, `length_seed=0`,
    `min_length=1`, `schedule="constant"`, `warmup=0`, `accumulate=1`, `answers="blanks"`, `metrics=None`,
    `precision="float32"`.
    The model's settings (`hidden_size`, ...) and the optimizer's (`lr=5e-4`, `balance=0.2`, ...) go here too.

    `task`, `model` and `optimizer` are names, your own classes, or `"package.module:Name"`. The defaults
    are "rnn" and "bgf". The task "sudoku" has a model, a curriculum and settings of its own, and defaults to
    Adam at 1e-4; see `bgflab.sudoku`.

    `callbacks` are functions of `(step, scores, model)`, called at each evaluation. One that returns True
    stops the run. So does Ctrl-C, and the run so far is returned. `run.resume` goes on.

    On a CPU the same seed gives the same run. The global random state is left alone.
    """
    spec = describe(task=task, model=model, optimizer=optimizer, **settings)
    return train_specs([spec], device, progress, cuda_graphs, callbacks)[0]


def train_many(
    task: Any,
    model: Any = None,
    optimizer: Any = None,
    *,
    device: str | torch.device = "auto",
    progress: bool = True,
    cuda_graphs: bool = False,
    callbacks: Callbacks = (),
    **settings: Any,
) -> list[Run]:
    """Like `train`, for every combination of the arguments given as lists or ranges.

    Runs that differ only in seed, optimizer or its settings train together, which is much faster for small
    models. Results come ordered by task, model, optimizer and then seed.
    """
    specs = describe_grid(task=task, model=model, optimizer=optimizer, **settings)
    return train_specs(specs, device, progress, cuda_graphs, callbacks)


def checked_device(
    specs: Sequence[RunSpec], device: str | torch.device, cuda_graphs: bool, for_workers: bool = False
) -> torch.device:
    chosen = choose_device(device)
    if cuda_graphs and chosen.type != "cuda":
        raise InputError("cuda_graphs needs a CUDA device")
    if cuda_graphs and (other := next((spec for spec in specs if spec.protocol.answers != "blanks"), None)):
        raise InputError(f"cuda_graphs is not available for answers={other.protocol.answers!r}")
    require_room(specs, chosen, for_workers)
    return chosen


def train_specs(
    specs: Sequence[RunSpec],
    device: str | torch.device,
    progress: bool,
    cuda_graphs: bool,
    callbacks: Callbacks = (),
) -> list[Run]:
    chosen = checked_device(specs, device, cuda_graphs)
    if len(specs) > 1:
        require_buildable(specs)
    return Driver(chosen, cuda_graphs, progress, checked_callbacks(callbacks)).runs(specs)
