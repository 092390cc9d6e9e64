"""`train` and `train_many`."""

import math
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch

from bgflab._checks import InputError
from bgflab.runs.grid import describe, describe_grid, trainer_for
from bgflab.runs.packing import gains_from_threads, pack, require_room
from bgflab.training.devices import choose_device, plain_modes, single_threaded
from bgflab.training.progress import progress_bar
from bgflab.training.result import CURVES, Run
from bgflab.training.spec import RunSpec
from bgflab.training.trainer import Trainer


def train(
    task: Any,
    model: Any = None,
    optimizer: Any = None,
    *,
    device: str | torch.device = "auto",
    progress: bool = True,
    cuda_graphs: bool = False,
    **settings: Any,
) -> Run:
    """Train one model, by the paper's protocol unless `settings` say otherwise.

    Settings of the protocol, with their defaults: `steps=100_000`, `batch_size=128`, `train_length=40`,
    `test_length=100`, `test_examples=256`, `eval_every=100`, `max_grad_norm=1.0`, `seed=0`, `length_seed=0`.
    The model's settings (`hidden_size`, ...) and the optimizer's (`lr=5e-4`, `balance=0.2`, ...) go here too.

    `task`, `model` and `optimizer` are names, your own classes, or `"package.module:Name"`. The defaults
    are "rnn" and "bgf". The task "sudoku" has a model, a curriculum and settings of its own, and defaults to
    Adam at 1e-4; see `bgflab.sudoku`.

    On a CPU the same seed gives the same run. The global random state is left alone.
    """
    spec = describe(task=task, model=model, optimizer=optimizer, **settings)
    return train_specs([spec], device, progress, cuda_graphs)[0]


def train_many(
    task: Any,
    model: Any = None,
    optimizer: Any = None,
    *,
    device: str | torch.device = "auto",
    progress: bool = True,
    cuda_graphs: bool = False,
    **settings: Any,
) -> list[Run]:
    """Like `train`, for every combination of the arguments given as lists or ranges.

    Runs that differ only in seed, optimizer or its settings train together, which is much faster for small
    models. Results come ordered by task, model, optimizer and then seed.
    """
    specs = describe_grid(task=task, model=model, optimizer=optimizer, **settings)
    return train_specs(specs, device, progress, cuda_graphs)


def checked_device(
    specs: Sequence[RunSpec], device: str | torch.device, cuda_graphs: bool, for_workers: bool = False
) -> torch.device:
    chosen = choose_device(device)
    if cuda_graphs and chosen.type != "cuda":
        raise InputError("cuda_graphs needs a CUDA device")
    if cuda_graphs and (other := next((spec for spec in specs if not spec.has_lengths), None)):
        raise InputError(f"cuda_graphs is not available for {other.task.name}")
    require_room(specs, chosen, for_workers)
    return chosen


def train_specs(
    specs: Sequence[RunSpec], device: str | torch.device, progress: bool, cuda_graphs: bool
) -> list[Run]:
    chosen = checked_device(specs, device, cuda_graphs)
    stacks = pack(specs, chosen.type)
    finished: dict[RunSpec, Run] = {}
    with progress_bar(sum(stack[0].protocol.steps for stack in stacks), progress, unit="step") as bar:
        for stack in stacks:
            with plain_modes(chosen), nullcontext() if gains_from_threads(stack) else single_threaded():
                finished.update(
                    zip(stack, _finish(trainer_for(stack, chosen, cuda_graphs), bar), strict=True)
                )
    for spec, run in finished.items():
        if run.diverged:
            warnings.warn(
                f"{spec} diverged at step {run.diverged_at}; try a lower lr", RuntimeWarning, stacklevel=3
            )
    return [finished[spec] for spec in specs]


def _finish(trainer: Trainer, bar: Any) -> list[Run]:
    while not trainer.is_done:
        before = trainer.step
        trainer.advance()
        if trainer.step % trainer.protocol.eval_every == 0:
            latest = [history[-1][CURVES.index("test_accuracy")] for history in trainer.histories if history]
            shown = " ".join(f"{each:.2f}" for each in latest if not math.isnan(each))
            bar.set_postfix_str(shown and f"test accuracy {shown}", refresh=False)
        bar.update(trainer.step - before)
    bar.update(trainer.protocol.steps - trainer.step)
    return trainer.results()
