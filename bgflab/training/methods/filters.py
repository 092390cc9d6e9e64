"""BGF's filter on rows of a stack. A test holds it equal to `optim.BGF`."""

from ctypes import CDLL
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from bgflab.optim import _window
from bgflab.training.layout import Layout
from bgflab.training.methods.compiled import CompiledFilter


class FilterKind(NamedTuple):
    """What neighbouring rows must share to be filtered together."""

    window: int
    ema: float | None
    normalize: bool
    past_only: bool


class _Ring:
    """`optim._window` for a count that is a tensor: it looks its slots up, where the other branches."""

    def __init__(self, queue: Tensor) -> None:
        self._queue, window = queue, len(queue)
        plans = [(*_window.writes(window, count), *_window.terms(window, count)) for count in range(window)]
        self._slots = torch.tensor([[slot or 0 for slot in plan] for plan in plans]).to(queue.device)
        self._is_used = torch.tensor([[slot is not None for slot in plan] for plan in plans]).to(queue)

    def _plan(self, count: Tensor) -> tuple[Tensor, Tensor]:
        row = count.view(1) % len(self._queue)
        return self._slots.index_select(0, row)[0], self._is_used.index_select(0, row).view(-1, 1, 1)

    def push(self, count: Tensor, gradients: Tensor) -> None:
        queue, (slots, is_used) = self._queue, self._plan(count)
        slot, total, unconverted = slots[:3].split(1)
        queue.index_copy_(0, slot, gradients[None])
        following = queue.index_select(0, (unconverted + 1) % len(queue))
        for place, addend, flag in ((total, gradients, is_used[1]), (unconverted, following, is_used[2])):
            queue.index_copy_(0, place, queue.index_select(0, place).addcmul_(addend, flag))

    def total(self, count: Tensor) -> Tensor:
        slots, is_used = self._plan(count)
        return self._queue.index_select(0, slots[3:]).mul_(is_used[3:]).sum(dim=0)


class StackedFilter:
    """Rewrites `gradients`, some rows of a stack's, in place."""

    def __init__(
        self, kind: FilterKind, gradients: Tensor, balance: Tensor, layout: Layout, library: CDLL | None
    ) -> None:
        self.kind, self._gradients, self._balance, self._layout = kind, gradients, balance, layout
        self.history = gradients.new_zeros(kind.window if kind.ema is None else 1, *gradients.shape)
        is_default = kind.ema is None and kind.normalize and not kind.past_only
        self._compiled = (
            CompiledFilter(library, gradients, self.history, layout) if library and is_default else None
        )

    @cached_property
    def _ring(self) -> _Ring:
        return _Ring(self.history)

    def apply(self, steps_taken: int | Tensor) -> None:
        """A tensor, which a CUDA graph needs, must be past the warm-up."""
        is_warm = isinstance(steps_taken, Tensor) or steps_taken >= self.kind.window
        if self._compiled and is_warm:
            self._compiled.mix(*self._factors(*self._compiled.push_and_average(int(steps_taken))))
            return
        low = self._low(steps_taken) if is_warm and self.kind.past_only else None
        self._record(steps_taken)
        if is_warm:
            self._mix(self._low(steps_taken + 1) if low is None else low)

    def _record(self, count: int | Tensor) -> None:
        if self.kind.ema is not None:
            is_first = isinstance(count, int) and not count
            self.history[0].lerp_(self._gradients, 1 if is_first else 1 - self.kind.ema)
        elif isinstance(count, Tensor):
            self._ring.push(count, self._gradients)
        else:
            _window.push([self.history], [count], [self._gradients])

    def _low(self, count: int | Tensor) -> Tensor:
        if self.kind.ema is not None:
            return self.history[0].clone()
        total = (
            self._ring.total(count)
            if isinstance(count, Tensor)
            else _window.totals([self.history], [count])[0]
        )
        return total.mul_(1 / self.kind.window)

    def _mix(self, low: Tensor) -> None:
        gradients, balance, layout = self._gradients, self._balance, self._layout
        if not self.kind.normalize:
            gradients.addcmul_(low, balance)
            return
        kept, added = self._factors(layout.norms(gradients), layout.norms(low))
        layout.scale_(gradients, kept).add_(layout.scale_(low, added))

    def _factors(self, norms: Tensor, low_norms: Tensor) -> tuple[Tensor, Tensor]:
        """For each tensor of the gradients, and of their low frequencies."""
        has_low = low_norms > 0
        return 1 - self._balance * has_low, torch.where(has_low, self._balance * norms / low_norms, 0)
