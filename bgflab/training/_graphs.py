"""Replays part of a step as a CUDA graph, one per shape of its arguments.

A graph keeps every Python number and branch as it was captured. So what changes from step to step has to
reach the function as a tensor.
"""

import gc
import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor


@contextmanager
def _no_collection() -> Iterator[None]:
    """To free an earlier run's graph would spoil a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@dataclass
class _Memory:
    """Graphs can share it in any order, since a graph's result is copied out before the next runs."""

    pool: "torch.cuda._POOL_HANDLE | None" = None
    stream: torch.cuda.Stream | None = None
    """A pool hands freed memory back only to the stream that it came from."""


class Graphed:
    """Calls `function`, which returns one tensor and changes those in `state`, and has no other effect."""

    def __init__(
        self,
        function: Callable[..., Tensor],
        state: Sequence[Tensor],
        shares_memory_with: "Graphed | None" = None,
        eager_calls: int = 0,
    ) -> None:
        """A shape is captured once it has had `eager_calls`."""
        self._function, self._state, self._eager_calls = function, list(state), eager_calls
        self._memory: _Memory = shares_memory_with._memory if shares_memory_with else _Memory()
        self._graphs: dict[Hashable, tuple[list[Tensor], Callable[[], Tensor]]] = {}
        self._calls: Counter[Hashable] = Counter()
        self._buffers: dict[int, Tensor] = {}
        self._has_failed = False

    def __call__(self, *arguments: Tensor) -> Tensor:
        key = tuple(argument.shape for argument in arguments)
        if key not in self._graphs:
            self._calls[key] += 1
            if self._has_failed or self._calls[key] <= self._eager_calls or not self._add(key, arguments):
                return self._function(*arguments)
        slots, replay = self._graphs[key]
        torch._foreach_copy_(slots, arguments)
        return replay().clone()

    def _add(self, key: Hashable, arguments: Sequence[Tensor]) -> bool:
        try:
            self._graphs[key] = self._checked_capture(arguments)
        except RuntimeError as error:
            warnings.warn(f"training goes on without CUDA graphs: {error}", RuntimeWarning, stacklevel=3)
            self._graphs, self._has_failed = {}, True
        return not self._has_failed

    def _slot(self, index: int, argument: Tensor) -> Tensor:
        """Shapes share a buffer, since dropout's draws for all lengths would take gigabytes."""
        if index not in self._buffers or len(self._buffers[index]) < argument.numel():
            self._buffers[index] = argument.new_empty(argument.numel())
        return self._buffers[index][: argument.numel()].view(argument.shape).zero_()

    def _checked_capture(self, arguments: Sequence[Tensor]) -> tuple[list[Tensor], Callable[[], Tensor]]:
        """Leaves the state as it found it."""
        # Copies wait on the host, since BGF's window may fill most of the device.
        before = [each.to("cpu", copy=True) for each in self._state]

        def restore() -> None:
            for each, saved in zip(self._state, before, strict=True):
                each.copy_(saved)

        try:
            expected = [each.to("cpu", copy=True) for each in (self._function(*arguments), *self._state)]
            # Captured on zeros, so that a graph which ignores its arguments fails the check.
            slots = list(itertools.starmap(self._slot, enumerate(arguments)))
            replay = self._capture(slots)
            torch._foreach_copy_(slots, list(arguments))
            restore()
            for found, wanted in zip((replay(), *self._state), expected, strict=True):
                if not torch.allclose(found.cpu(), wanted, rtol=1e-3, atol=1e-5, equal_nan=True):
                    raise RuntimeError("a graph's first replay differs from eager execution")
        finally:
            restore()
        return slots, replay

    def _capture(self, slots: list[Tensor]) -> Callable[[], Tensor]:
        with torch.cuda.device(slots[0].device):
            memory, graph = self._memory, torch.cuda.CUDAGraph()
            memory.pool = memory.pool or torch.cuda.graph_pool_handle()
            stream = memory.stream = memory.stream or torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                self._function(*slots)
            torch.cuda.current_stream().wait_stream(stream)
            # Other threads, such as a loader's, may go on using the device.
            with _no_collection(), torch.cuda.graph(graph, memory.pool, stream, "thread_local"):
                result = self._function(*slots)

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay
