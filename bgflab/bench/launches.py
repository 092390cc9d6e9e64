"""How many kernels a step asks a GPU to launch."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from bgflab.bench.throughput import CELL, LENGTH, TARGETS, TASK
from bgflab.models.registry import fast_path
from bgflab.runs.grid import describe_grid
from bgflab.training.data import moved, sample_per_run
from bgflab.training.randomness import Stream
from bgflab.training.stack import FastStack


class _Counter(TorchDispatchMode):
    """Views and empty tensors launch nothing. Anything else is at least one kernel."""

    count = 0

    def __torch_dispatch__(self, operation: Any, _classes: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not (operation.is_view or "empty" in operation.__name__ or "view" in operation.__name__)
        return operation(*args, **kwargs or {})


def _operations(action: Callable[..., object], *arguments: Any) -> int:
    counter = _Counter()
    with counter, torch.no_grad():
        action(*arguments)
    return counter.count


def _launches(action: Callable[..., object], *arguments: Any) -> int:
    with torch.no_grad():
        action(*arguments)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            action(*arguments)
            torch.cuda.synchronize()
    return sum(event.count for event in profile.key_averages() if event.device_time_total)


def kernel_counts(device: torch.device, seconds: float) -> pd.DataFrame:
    """A GPU's kernels, or else PyTorch's operations, in a step of six stacked runs at length 20"""
    count, rows = _launches if device.type == "cuda" else _operations, []
    for model in TARGETS:
        specs = describe_grid(task=TASK, model=model, **CELL)
        models = [spec.build_model().to(device) for spec in specs]
        seeds = [spec.protocol.seed for spec in specs]
        fast, protocol = fast_path(models[0]), specs[0].protocol
        assert fast is not None
        fast.few_kernels = True
        stack = FastStack(models, seeds, fast, cuda_graphs=False)
        updater = specs[0].method.updater(stack, [spec.setup for spec in specs])
        batch = moved(sample_per_run(specs[0].task, protocol.batch_size, LENGTH, seeds, Stream.DATA), device)
        passes, update = (count(each, batch, 110) for each in (updater.compute_gradients, updater.update))
        rows.append({"model": model, "forward and backward": passes, "filter, clipping and Adam": update})
    return pd.DataFrame(rows)
