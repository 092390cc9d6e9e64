"""BGF's filter on rows of a stack. A test holds it equal to `optim.BGF`."""

from typing import NamedTuple

import torch
from torch import Tensor

from bgflab.optim import _window
from bgflab.training.layout import Layout


class FilterKind(NamedTuple):
    """What neighbouring rows must share to be filtered together."""

    window: int
    ema: float | None
    normalize: bool
    past_only: bool


class StackedFilter:
    """Rewrites `gradients`, some rows of a stack's, in place."""

    def __init__(self, kind: FilterKind, gradients: Tensor, balance: Tensor, layout: Layout) -> None:
        self._kind, self._gradients, self._balance, self._layout = kind, gradients, balance, layout
        self.history = gradients.new_zeros(kind.window if kind.ema is None else 1, *gradients.shape)

    def apply(self, steps_taken: int) -> None:
        is_warm = steps_taken >= self._kind.window
        low = self._low(steps_taken) if is_warm and self._kind.past_only else None
        self._record(steps_taken)
        if is_warm:
            self._mix(self._low(steps_taken + 1) if low is None else low)

    def _record(self, count: int) -> None:
        if self._kind.ema is None:
            _window.push([self.history], [count], [self._gradients])
        else:
            self.history[0].lerp_(self._gradients, 1 - self._kind.ema if count else 1)

    def _low(self, count: int) -> Tensor:
        if self._kind.ema is None:
            return _window.totals([self.history], [count])[0].mul_(1 / self._kind.window)
        return self.history[0].clone()

    def _mix(self, low: Tensor) -> None:
        gradients, balance, layout = self._gradients, self._balance, self._layout
        if not self._kind.normalize:
            gradients.addcmul_(low, balance)
            return
        low_norms = layout.norms(low)
        has_low = low_norms > 0
        layout.scale_(low, torch.where(has_low, balance * layout.norms(gradients) / low_norms, 0))
        layout.scale_(gradients, 1 - balance * has_low).add_(low)
