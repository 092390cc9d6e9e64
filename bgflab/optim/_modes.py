"""Changing weights safely under torch's autocast and inference modes, and beside running statistics."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from bgflab.optim._norms import precise


@contextmanager
def outside_inference_mode() -> Iterator[None]:
    """State that is made in inference mode could never be updated outside it."""
    is_recording = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
        yield


@contextmanager
def restoring(tensors: Sequence[Tensor]) -> Iterator[None]:
    """Puts the values back bit for bit, whatever happens inside.

    Autocast keeps its own copies of weights until its block ends, so they are dropped on the way in and out.
    """
    saved = [tensor.detach().clone() for tensor in tensors]
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        if saved:
            torch._foreach_copy_([tensor.detach() for tensor in tensors], saved)
        torch.clear_autocast_cache()


@contextmanager
def in_mode(model: nn.Module, training: bool) -> Iterator[None]:
    """Each layer goes back through `train`, which it may override, as one that merges an adapter does."""
    modes = {module: module.training for module in model.modules()}
    model.train(training)
    try:
        yield
    finally:
        for module, mode in modes.items():
            if module.training != mode:
                module.train(mode)


def _tracking_layers(model: nn.Module | None) -> list[Any]:
    layers = () if model is None else model.modules()
    return [layer for layer in layers if getattr(layer, "track_running_stats", False)]


def running_statistics(model: nn.Module | None) -> list[Tensor]:
    """The buffers that BatchNorm and its kin move in each forward pass."""
    return [buffer for layer in _tracking_layers(model) for buffer in layer.buffers(recurse=False)]


def passes_as_one(statistics: Sequence[Tensor], count: int) -> Iterator[int]:
    """Counts passes that each start from the same `statistics`. These end at the mean of the passes'."""
    totals = [
        torch.zeros_like(s, dtype=precise(s.dtype) if s.is_floating_point() else None) for s in statistics
    ]
    for index in range(count):
        with restoring(statistics):
            yield index
            for total, each in zip(totals, statistics, strict=True):
                total.add_(each)
    for total, each in zip(totals, statistics, strict=True):
        each.copy_(total / count if each.is_floating_point() else total // count)


@torch.no_grad()
def refit_statistics(model: nn.Module, batches: Iterable[Any]) -> None:
    """Makes the running statistics the mean of those that training would see in `batches`."""
    if not (layers := _tracking_layers(model)):
        return
    momenta = [each.momentum for each in layers]
    device, count = next(model.parameters()).device, 0
    try:
        with in_mode(model, training=True):
            for count, batch in enumerate(batches, start=1):
                for layer in layers:
                    layer.momentum = 1 / count
                model((batch[0] if isinstance(batch, list | tuple) else batch).to(device))
    finally:
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum
    if not count:
        raise ValueError("batches is empty, so the running statistics cannot be refitted")
