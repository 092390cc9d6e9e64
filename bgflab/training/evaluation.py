"""Loss and accuracy, in bounded memory at any length."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import pandas as pd
import torch
from torch import Tensor, nn

from bgflab import tasks
from bgflab._checks import InputError, whole_number
from bgflab.models.compiled import Runs, compiled_path
from bgflab.models.registry import fast_path
from bgflab.tasks import Batch
from bgflab.tasks.base import LONGEST, MOST_EXAMPLES, require_few_tokens
from bgflab.training.data import moved, sample_per_run
from bgflab.training.devices import plain_modes
from bgflab.training.own_tasks import task_for
from bgflab.training.randomness import Stream

_MOST_LENGTHS = 100_000
_FLOATS_PER_PASS = {"cpu": 2**25, "cuda": 2**28}


def scores(logits: Tensor, targets: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Per run, the mean cross-entropy over all positions, and the count of right scored positions."""
    by_class = logits.movedim(3, 1)
    loss = nn.functional.cross_entropy(by_class, targets, reduction="none").mean(dim=(1, 2))
    return loss, ((by_class.detach().max(dim=1).indices == targets) & mask).sum(dim=(1, 2))


@torch.no_grad()
def mean_scores(logits_of: Callable[[Tensor], Tensor], batch: Batch, floats_per_example: int) -> Tensor:
    """Loss and accuracy (2, runs), taking as many examples at a time as memory allows."""
    runs, examples = batch.inputs.shape[:2]
    budget = _FLOATS_PER_PASS.get(batch.inputs.device.type, _FLOATS_PER_PASS["cpu"])
    at_once = max(1, budget // (runs * floats_per_example))
    totals = []
    for inputs, targets, mask in zip(*(part.split(at_once, dim=1) for part in batch), strict=True):
        loss, correct = scores(logits_of(inputs), targets, mask)
        totals.append(torch.stack([loss.double() * inputs.shape[1], correct.double()]))
    loss, correct = torch.stack(totals).sum(dim=0)
    return torch.stack([loss / examples, correct / batch.mask.sum(dim=(1, 2))])


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def copy_of(model: nn.Module) -> nn.Module:
    """A copy whose parameters own their memory. A plain deep copy would take a whole stack's along."""
    copies = {id(p): nn.Parameter(p.detach().clone(), p.requires_grad) for p in model.parameters()}
    twin = copy.deepcopy(model, copies)
    for layer in twin.modules():
        if isinstance(layer, nn.RNNBase):
            layer.flatten_parameters()
    return twin


def score_model(model: nn.Module, batch: Batch) -> Tensor:
    """Loss and accuracy (2, 1) of one model on a batch with one row."""
    if compiled := compiled_path(model):
        return compiled.scores(batch, Runs([list(model.parameters())]))
    length = batch.inputs.shape[2]
    if (fast := fast_path(model)) is not None:
        weights = {name: parameter[None] for name, parameter in model.named_parameters()}
        floats = fast.floats_per_example(length, training=False)
        return mean_scores(lambda inputs: fast.logits(weights, inputs), batch, floats)
    # An unknown model's memory is guessed at 1,024 floats per token.
    answers = batch.targets.shape[2]
    with evaluating(model):
        return mean_scores(
            lambda inputs: module_logits(model, inputs, answers), batch, 1024 * (length + answers)
        )


def module_logits(model: Callable[[Tensor], Tensor], inputs: Tensor, answers: int) -> Tensor:
    """Any module's logits as a stack of one: (1, B, answers, classes) for inputs (1, B, n)."""
    logits = model(inputs[0])
    if isinstance(logits, Tensor) and logits.ndim == 2 and answers == 1:
        logits = logits[:, None]
    if not isinstance(logits, Tensor) or logits.ndim != 3 or logits.shape[:2] != (inputs.shape[1], answers):
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise InputError(
            f"{type(model).__name__} returned {found} for inputs of shape {tuple(inputs.shape[1:])}; "
            f"the task needs logits of shape ({inputs.shape[1]}, {answers}, classes)"
        )
    return logits[None]


def evaluate(
    model: nn.Module,
    lengths: int | Iterable[int],
    *,
    task: str | tasks.Task | None = None,
    examples: int = 256,
    seed: int = 0,
) -> pd.DataFrame:
    """A table of `length`, `loss` and per-token `accuracy`, on random examples and without dropout.

    `task` defaults to the one the model was built for. With a run's own seed, its test length gives that
    run's test examples. A model that has diverged scores NaN.
    """
    chosen = task_for(model, task)
    given = lengths if isinstance(lengths, Iterable) and not isinstance(lengths, str) else [lengths]
    checked = [
        whole_number("length", each, 1, LONGEST) for each in itertools.islice(given, _MOST_LENGTHS + 1)
    ]
    if not 0 < len(checked) <= _MOST_LENGTHS:
        raise InputError(f"lengths has over {_MOST_LENGTHS:,} values" if checked else "lengths is empty")
    examples, seed = (
        whole_number("examples", examples, 1, MOST_EXAMPLES),
        whole_number("seed", seed, minimum=0),
    )
    require_few_tokens(examples, max(checked))

    device = next(model.parameters(), torch.empty(0, device="cpu")).device
    rows = []
    with plain_modes(device):
        for length in checked:
            batch = moved(sample_per_run(chosen, examples, length, [seed], Stream.EVALUATION), device)
            rows.append((length, *score_model(model, batch)[:, 0].tolist()))
    table = pd.DataFrame(rows, columns=["length", "loss", "accuracy"])
    # Outputs that are not numbers still have a largest one, which would pass for an answer.
    return table.assign(accuracy=table["accuracy"].where(table["loss"].notna()))
