"""The sum of the last `window` gradients, at a fixed cost per step and with no subtraction.

A running sum that subtracts the oldest gradient keeps that gradient's rounding error for good, and BGF's
normalisation would blow the residue up to full size. So the queue is a ring in two halves. While one half
fills, its first slot accumulates the half's total, and the other half is turned, one slot per step, into sums
from each slot to the half's end. The window is then the sum of at most three slots.

Each queue has shape (window, *gradient shape), and its count says how many gradients it has received.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def _locate(window: int, index: int) -> tuple[int, range, range]:
    """The slot of the index-th gradient, the half that it lies in, and the other half."""
    slot, middle = index % window, (window + 1) // 2
    first, second = range(middle), range(middle, window)
    return (slot, first, second) if slot < middle else (slot, second, first)


def push(queues: Sequence[Tensor], counts: Sequence[int], gradients: Sequence[Tensor]) -> None:
    slots, sums, addends = [], [], []
    for queue, count, gradient in zip(queues, counts, gradients, strict=True):
        slot, half, other = _locate(len(queue), count)
        slots.append(queue[slot])
        if slot > half.start:
            sums.append(queue[half.start])
            addends.append(gradient)
        unconverted = other.stop - 2 - (slot - half.start)
        if unconverted > other.start:
            sums.append(queue[unconverted])
            addends.append(queue[unconverted + 1])
    if torch.is_grad_enabled():
        # A differentiable step. Autograd cannot follow the multi-tensor forms through views of one queue.
        for place, gradient in zip(slots, gradients, strict=True):
            place.copy_(gradient)
        for total, addend in zip(sums, addends, strict=True):
            total.add_(addend)
        return
    torch._foreach_copy_(slots, list(gradients))
    if sums:
        torch._foreach_add_(sums, addends)


def totals(queues: Sequence[Tensor], counts: Sequence[int]) -> list[Tensor]:
    """The sum of each full queue, as a new tensor."""
    newest, older, oldest = [], [], {}
    for index, (queue, count) in enumerate(zip(queues, counts, strict=True)):
        slot, half, other = _locate(len(queue), count - 1)
        newest.append(queue[half.start])
        older.append(queue[other.start] if other else torch.zeros_like(queue[0]))
        if slot + 1 < half.stop:
            oldest[index] = queue[slot + 1]
    sums = list(torch._foreach_add(newest, older))
    if oldest:
        torch._foreach_add_([sums[index] for index in oldest], list(oldest.values()))
    return sums
