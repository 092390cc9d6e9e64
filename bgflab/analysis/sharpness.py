"""The paper's three measures of sharpness, on batches from the training distribution."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from statistics import fmean
from typing import ClassVar

import pandas as pd
import torch
from pydantic import Field
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from bgflab.models.compiled import WEIGHTS_FOR_THREADS
from bgflab.runs.measurement import Measurement, Table
from bgflab.tasks import Batch, Task
from bgflab.tasks.base import MaskedBatch
from bgflab.training.copying import copy_of
from bgflab.training.data import moved, sample_per_run
from bgflab.training.devices import plain_modes, single_threaded
from bgflab.training.own_tasks import task_for
from bgflab.training.protocol import Protocol
from bgflab.training.randomness import Stream, generator
from bgflab.training.scoring import evaluating, module_logits, predicted, score_model
from bgflab.training.spec import RunSpec

_EXAMPLES_PER_PASS = 128


class Sharpness(Measurement):
    name: ClassVar[str] = "sharpness"
    batches: int = Field(default=100, ge=1, le=10**4)
    draws: int = Field(default=100, ge=1, le=10**6)
    noise: float = Field(default=0.01, ge=0)

    def take(self, model: nn.Module, spec: RunSpec) -> Table:
        return {name: [value] for name, value in self.of(model, spec.training_task, spec.protocol).items()}

    def of(self, model: nn.Module, task: Task, protocol: Protocol) -> dict[str, float]:
        source, seeds = generator(protocol.seed, Stream.MEASUREMENT), [protocol.seed]
        lengths = torch.randint(
            protocol.min_length, protocol.train_length + 1, (self.batches,), generator=source
        ).tolist()
        drawn = (
            sample_per_run(task, protocol.batch_size, n, seeds, Stream.MEASUREMENT, i)
            for i, n in enumerate(lengths)
        )
        batches = [moved(batch, next(model.parameters()).device) for batch in drawn]
        merged = list(_merged(batches, max(1, _EXAMPLES_PER_PASS // protocol.batch_size)))
        sizes = [batch.inputs.shape[1] for batch in merged]
        found = zip(*(along_the_weights(model, batch) for batch in merged), strict=True)
        loss, curvature, entropy = (fmean(values, sizes) for values in found)
        lpf = noisy_loss(model, batches, self.draws, self.noise, source)
        return {"loss": loss, "lpf": lpf, "fisher_rao": curvature, "shannon": entropy}


def measure_sharpness(
    model: nn.Module,
    *,
    task: str | Task | None = None,
    batches: int = 100,
    draws: int = 100,
    noise: float = 0.01,
    batch_size: int = 128,
    train_length: int = 40,
    seed: int = 0,
) -> "pd.Series[float]":
    """The `sharpness` measurement of any model: its `loss`, `lpf`, `fisher_rao` and `shannon`.

    `task` defaults to the one the model was built for.
    """
    chosen = task_for(model, task)
    options = Sharpness.checked({"batches": batches, "draws": draws, "noise": noise}, Sharpness.name)
    protocol = Protocol.checked(
        {"batch_size": batch_size, "train_length": train_length, "seed": seed}, Sharpness.name
    )
    is_small = sum(parameter.numel() for parameter in model.parameters()) <= WEIGHTS_FOR_THREADS
    with (
        plain_modes(next(model.parameters()).device),
        evaluating(model),
        single_threaded() if is_small else nullcontext(),
    ):
        return pd.Series(options.of(model, chosen, protocol))


def _merged(batches: Sequence[Batch], at_most: int) -> Iterator[Batch]:
    """Batches of one shape joined, since a small one takes nearly as long as a large one."""
    by_shape = defaultdict(list)
    for batch in batches:
        by_shape[batch.inputs.shape, batch.targets.shape].append(batch)
    for alike in by_shape.values():
        for start in range(0, len(alike), at_most):
            yield alike[0].like(
                torch.cat(parts, dim=1) for parts in zip(*alike[start : start + at_most], strict=True)
            )


@torch.no_grad()
def noisy_loss(
    model: nn.Module, batches: Sequence[Batch], draws: int, noise: float, source: torch.Generator
) -> float:
    """The mean loss under Gaussian weight noise. Each draw is scored on the next batch in turn."""
    noisy, losses = copy_of(model), []
    for draw in range(draws):
        for target, weight in zip(noisy.parameters(), model.parameters(), strict=True):
            target.copy_(weight + noise * torch.randn(weight.shape, generator=source).to(weight.device))
        losses.append(score_model(noisy, batches[draw % len(batches)])[0].item())
    return fmean(losses)


@torch.enable_grad()
def along_the_weights(model: nn.Module, batch: Batch) -> tuple[float, float, float]:
    """The loss, θᵀHθ and the softmax entropy in nats. θᵀHθ is the second derivative of loss(sθ) at s = 1."""
    scale = torch.ones((), device=batch.inputs.device, requires_grad=True)
    scaled = {name: parameter.detach() * scale for name, parameter in model.named_parameters()}
    with _twice_differentiable():
        logits = module_logits(model, batch, scaled)
        (loss,) = predicted(logits, batch).loss
        (slope,) = torch.autograd.grad(loss, scale, create_graph=True)
        (curvature,) = torch.autograd.grad(slope, scale)
    entropy = torch.special.entr(logits.detach().softmax(dim=-1)).sum(dim=-1)
    if isinstance(batch, MaskedBatch):
        entropy = entropy[batch.mask]
    return loss.item(), curvature.item(), entropy.mean().item() if entropy.numel() else 0.0


@contextmanager
def _twice_differentiable() -> Iterator[None]:
    """Fused recurrent and attention kernels, which a user's model may call, have no second derivative."""
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        torch.backends.cudnn.flags(enabled=False),
        sdpa_kernel(SDPBackend.MATH),
    ):
        yield
