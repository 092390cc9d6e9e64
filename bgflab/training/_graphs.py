"""Replays part of a step as a CUDA graph, one per shape of its arguments.

A graph keeps every Python number and branch as it was captured. So what changes from step to step has to
reach the function as a tensor.
"""

import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class Graphed:
    """Calls `function`, which returns one tensor and changes those in `state`, and has no other effect."""

    def __init__(self, function: Callable[..., Tensor], state: Sequence[Tensor]) -> None:
        self._function, self._state = function, list(state)
        self._graphs: dict[tuple[torch.Size, ...], tuple[list[Tensor], Callable[[], Tensor]]] = {}
        self._pool: torch.cuda._POOL_HANDLE | None = None
        self._stream: torch.cuda.Stream | None = None
        self._has_failed = False

    def __call__(self, *arguments: Tensor) -> Tensor:
        key = tuple(argument.shape for argument in arguments)
        if key not in self._graphs and not self._has_failed:
            try:
                self._graphs[key] = self._checked_capture(arguments)
            except RuntimeError as error:
                warnings.warn(f"training goes on without CUDA graphs: {error}", RuntimeWarning, stacklevel=2)
                self._graphs, self._has_failed = {}, True
        if self._has_failed:
            return self._function(*arguments)
        slots, replay = self._graphs[key]
        torch._foreach_copy_(slots, arguments)
        return replay().clone()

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
            slots = [torch.zeros_like(argument) for argument in arguments]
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
            # Sharing a pool is safe in any order, since a graph's result is copied out before the next runs.
            self._pool = self._pool or torch.cuda.graph_pool_handle()
            # A pool hands freed memory back only to the stream that it came from.
            stream = self._stream = self._stream or torch.cuda.Stream()
            graph = torch.cuda.CUDAGraph()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                self._function(*slots)
            torch.cuda.current_stream().wait_stream(stream)
            with torch.cuda.graph(graph, pool=self._pool, stream=stream):
                result = self._function(*slots)

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay
