"""SWAD's rule for which stretch of training to average, and that average in bounded memory.

A tensor's state holds `open`, the mean of the segment under way; `recent`, a ring of the last segments, which
the rule may still leave out; and `settled`, the mean of the older ones that it has taken in.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bgflab.optim._norms import precise


class Valley(NamedTuple):
    segments: range
    """Indices of the segments to average."""
    has_started: bool
    has_ended: bool


def find_valley(losses: Sequence[float], start_patience: int, end_patience: int, tolerance: float) -> Valley:
    count = len(losses)
    starts = (
        i for i in range(count - start_patience + 1) if losses[i] <= min(losses[i : i + start_patience])
    )
    start = next(starts, None)
    if start is None:
        return Valley(range(max(count - 1, 0), count), has_started=False, has_ended=False)
    threshold = (1 + tolerance) * fmean(losses[start : start + start_patience])
    for stop in range(start + max(start_patience - end_patience, 1), count - end_patience + 1):
        if min(losses[stop : stop + end_patience]) > threshold:
            return Valley(range(start, stop), has_started=True, has_ended=True)
    return Valley(range(start, count), has_started=True, has_ended=False)


def new_state(weight: Tensor, ring_size: int) -> dict[str, Any]:
    """As if the weight had always been what it is now."""
    now = weight.detach().to(precise(weight.dtype))
    return {"open": now.clone(), "settled": now.clone(), "recent": torch.stack([now] * ring_size)}


def close_segment(state: dict[str, Any], index: int, valley: Valley) -> None:
    """File the open segment as number `index`. `valley` takes its loss into account."""
    ring = state["recent"]
    leaving = index - len(ring)
    if leaving in valley.segments and valley.has_started:
        state["settled"].lerp_(ring[index % len(ring)], 1 / (leaving - valley.segments.start + 1))
    ring[index % len(ring)] = state["open"]


def average(state: dict[str, Any], segment_count: int, valley: Valley) -> Tensor:
    ring = state["recent"]
    recent = [index for index in valley.segments if index >= segment_count - len(ring)]
    total = state["settled"] * (len(valley.segments) - len(recent))
    for index in recent:
        total += ring[index % len(ring)]
    return total / len(valley.segments)
