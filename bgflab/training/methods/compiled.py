"""BGF's filter, clipping and Adam through update.h, for a stack whose model has kernels too."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import byref, c_float, c_int64, c_void_p

import torch
from torch import Tensor

from bgflab.models.compiled.threads import each_run
from bgflab.optim import _window
from bgflab.training.layout import Layout

# Waking the threads takes about as long as a pass over so many weights.
_FLOATS_WORTH_WAKING = 500_000


def _each_row(rows: Tensor, action: Callable[[int], object]) -> None:
    each_run(len(rows), lambda _, run: action(run), in_threads=rows.numel() > _FLOATS_WORTH_WAKING)


class _Rows(ctypes.Structure):
    _fields_ = tuple(
        (name, c_int64)
        for name in ("gradients", "queue", "low", "of_gradients", "of_low", "sizes", "tensors")
    )


class CompiledFilter:
    """The passes over memory of the default kind of `StackedFilter`."""

    def __init__(self, library: ctypes.CDLL, gradients: Tensor, queue: Tensor, layout: Layout) -> None:
        self._library, self._gradients, self._queue = library, gradients, queue
        self._low = torch.empty_like(gradients)
        self._by_tensor = gradients.new_empty(2, len(gradients), len(layout.widths))
        self._sizes = (c_int64 * len(layout.widths))(*layout.widths)
        self._runs = [
            byref(_Rows(*(row.data_ptr() for row in rows), ctypes.addressof(self._sizes), len(self._sizes)))
            for rows in zip(gradients, queue[0], self._low, *self._by_tensor, strict=True)
        ]

    def push_and_average(self, count: int) -> Tensor:
        """Returns each tensor's norm in the gradients and in their mean: (2, runs, tensors)."""
        window, stride = len(self._queue), self._queue.stride(0)
        newest, total, unconverted = _window.writes(window, count)
        following = None if unconverted is None else unconverted + 1
        slots = (newest, total, unconverted, following, *_window.terms(window, count + 1))
        places = (c_int64 * len(slots))(*(-1 if slot is None else slot * stride for slot in slots))
        kernel, share = self._library.push_and_average, c_float(1 / window)
        _each_row(self._gradients, lambda run: kernel(self._runs[run], places, share))
        return self._by_tensor.sqrt()

    def mix(self, kept: Tensor, added: Tensor) -> None:
        torch.stack([kept, added], out=self._by_tensor)
        _each_row(self._gradients, lambda run: self._library.mix(self._runs[run]))


class AdamStep(ctypes.Structure):
    """A `norm_limit` of 0 is none."""

    _fields_ = tuple(
        (name, c_float)
        for name in (
            *("norm_limit", "decay", "gradient_share", "beta", "square_share"),
            *("epsilon", "correction", "rate"),
        )
    )


class CompiledAdam:
    def __init__(self, library: ctypes.CDLL, state: Sequence[Tensor]) -> None:
        """`state` is the weights, the gradients and the two moments."""
        self._state = state  # After Ctrl-C, threads may still be writing to it.
        self._kernel, self._width = library.clip_and_adam, c_int64(state[0].shape[1])
        self._runs = [[c_void_p(row.data_ptr()) for row in rows] for rows in zip(*state, strict=True)]

    def clip_and_step(self, steps: Sequence[AdamStep]) -> None:
        _each_row(self._state[0], lambda run: self._kernel(*self._runs[run], self._width, steps[run]))
