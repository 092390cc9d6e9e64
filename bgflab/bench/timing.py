"""Timing that holds up on a shared machine."""

import time
from collections.abc import Callable
from statistics import median

import torch

from bgflab.training.devices import synchronize

_ROUNDS = 7


def once(action: Callable[[], object], device: torch.device) -> float:
    synchronize(device)
    start = time.perf_counter()
    action()
    synchronize(device)
    return time.perf_counter() - start


def seconds_per_call(
    actions: list[Callable[[], object]], device: torch.device, seconds: float
) -> list[float]:
    """Medians over rounds in which the actions take turns, so that a slow spell hits them alike."""
    repeats = []
    for action in actions:
        action()
        repeats.append(max(1, round(seconds / _ROUNDS / once(action, device))))

    def mean(action: Callable[[], object], count: int) -> float:
        return once(lambda: [action() is None for _ in range(count)], device) / count

    rounds = [list(map(mean, actions, repeats)) for _ in range(_ROUNDS)]
    return [median(times) for times in zip(*rounds, strict=True)]


def matrix_rate(device: torch.device, seconds: float) -> float:
    """Multiply-adds per second in float32, at the most favourable of a few sizes."""
    rates = []
    for size in (128, 256, 512) if device.type == "cpu" else (4096,):
        a, b, out = torch.ones(3, size, size, device=device)
        product = lambda a=a, b=b, out=out: torch.mm(a, b, out=out)  # noqa: E731
        rates.append(size**3 / seconds_per_call([product], device, seconds / 3)[0])
    return max(rates)
