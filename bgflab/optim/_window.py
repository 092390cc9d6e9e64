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


def writes(window: int, count: int) -> tuple[int, int | None, int | None]:
    """The next gradient's slot, the total that it joins, and the slot that takes in the one after it."""
    slot, half, other = _locate(window, count)
    unconverted = other.stop - 2 - (slot - half.start)
    return slot, half.start if slot > half.start else None, unconverted if unconverted > other.start else None


def terms(window: int, count: int) -> tuple[int, int | None, int | None]:
    """The slots that add up to a full queue's sum."""
    slot, half, other = _locate(window, count - 1)
    return half.start, other.start if other else None, slot + 1 if slot + 1 < half.stop else None


def push(queues: Sequence[Tensor], counts: Sequence[int], gradients: Sequence[Tensor]) -> None:
    slots, sums, addends = [], [], []
    for queue, count, gradient in zip(queues, counts, gradients, strict=True):
        slot, total, unconverted = writes(len(queue), count)
        slots.append(queue[slot])
        if total is not None:
            sums.append(queue[total])
            addends.append(gradient)
        if unconverted is not None:
            sums.append(queue[unconverted])
            addends.append(queue[unconverted + 1])
    if torch.is_grad_enabled():
        # A differentiable step. Autograd cannot follow the multi-tensor forms through views of one queue.
        for place, gradient in zip(slots, gradients, strict=True):
            place.copy_(gradient)
        for place, addend in zip(sums, addends, strict=True):
            place.add_(addend)
        return
    torch._foreach_copy_(slots, list(gradients))
    if sums:
        torch._foreach_add_(sums, addends)


def totals(queues: Sequence[Tensor], counts: Sequence[int]) -> list[Tensor]:
    """The sum of each full queue, as a new tensor."""
    newest, older, oldest = [], [], {}
    for index, (queue, count) in enumerate(zip(queues, counts, strict=True)):
        first, second, third = terms(len(queue), count)
        newest.append(queue[first])
        older.append(torch.zeros_like(queue[0]) if second is None else queue[second])
        if third is not None:
            oldest[index] = queue[third]
    sums = list(torch._foreach_add(newest, older))
    if oldest:
        torch._foreach_add_([sums[index] for index in oldest], list(oldest.values()))
    return sums
