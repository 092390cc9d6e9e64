"""A matrix that is applied at every time step, and the sum of its gradient over the steps."""

import torch
from torch import Tensor

STEPS_PER_PRODUCT = 32


class Dense:
    """y = W x, for (runs, features, batch). A short x stands for the first features, before zeros.

    With `few_kernels`, one product sums many steps' gradients. Otherwise each is added while it is in cache.
    """

    def __init__(self, weight: Tensor, few_kernels: bool) -> None:
        self.weight, self._few_kernels = weight, few_kernels

    def __call__(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        inputs = x.shape[1]
        weight = self.weight if inputs == self.weight.shape[2] else self.weight[:, :, :inputs]
        return torch.bmm(weight, x, out=out)

    def start_backward(self, gradient_for: slice = slice(None)) -> None:
        self.transposed = self.weight[:, :, gradient_for].mT
        if not self._few_kernels:
            self.transposed = self.transposed.contiguous()
        # BLAS is fastest when the result's rows are long and of a round length, which the inputs are not.
        self._by_input = self.weight.shape[1] >= 16
        self._sum: Tensor | None = None
        self._waiting: list[tuple[Tensor, Tensor]] = []

    def accumulate(self, x: Tensor, d_output: Tensor) -> None:
        """Neither may change before `gradient` is called."""
        if x.shape[1] < self.weight.shape[2]:
            self.gradient()[:, : d_output.shape[1], : x.shape[1]].add_(torch.bmm(d_output, x.mT))
            return
        self._waiting.append((x, d_output) if self._by_input else (d_output, x))
        if len(self._waiting) == (STEPS_PER_PRODUCT if self._few_kernels else 1):
            self._add_waiting()

    def _add_waiting(self) -> None:
        left, right = (
            each[0] if len(each) == 1 else torch.cat(each, dim=2) for each in zip(*self._waiting, strict=True)
        )
        self._sum = torch.bmm(left, right.mT) if self._sum is None else self._sum.baddbmm_(left, right.mT)
        self._waiting.clear()

    def gradient(self) -> Tensor:
        if self._waiting:
            self._add_waiting()
        if self._sum is None:
            self._sum = torch.zeros_like(self.weight.mT if self._by_input else self.weight)
        return self._sum.mT if self._by_input else self._sum
