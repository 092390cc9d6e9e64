"""Decides which runs train together, and refuses runs that cannot fit in memory."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import torch

from bgflab._checks import InputError
from bgflab.optim._validation import free_bytes
from bgflab.runs.grid import family_of
from bgflab.training.cost import Cost
from bgflab.training.spec import RunSpec


class _Limits(NamedTuple):
    runs: int
    multiplications: float
    """Per step. Beyond this the device is busy anyway, and a larger stack only takes more memory."""
    bytes: float


# Constants, so that a stack's membership never depends on the machine's state.
_LIMITS = {"cpu": _Limits(12, 4e8, 2e9), "cuda": _Limits(64, 3e10, 8e9)}


def cost(spec: RunSpec) -> Cost:
    return family_of(spec).cost(spec)


def effort_per_step(spec: RunSpec) -> float:
    """Roughly proportional to time: the arithmetic, and an allowance for everything else."""
    return cost(spec).multiplications + 1e6


def effort(spec: RunSpec) -> float:
    return effort_per_step(spec) * spec.protocol.steps


def gains_from_threads(stack: Sequence[RunSpec]) -> bool:
    """For a small stack, more CPU threads only wait for each other, and very long on a busy machine."""
    return stack[0].has_own_parts or sum(cost(spec).multiplications for spec in stack) > 5e7


def require_room(specs: Iterable[RunSpec], device: torch.device, for_workers: bool) -> None:
    largest = max(specs, key=lambda spec: cost(spec).bytes)
    # Asking what is free opens a CUDA context, which would lock the workers out of an exclusive GPU.
    is_remote = for_workers and device.type == "cuda"
    free = (
        torch.cuda.get_device_properties(device.index or 0).total_memory if is_remote else free_bytes(device)
    )
    if (needed := cost(largest).bytes) > free:
        raise InputError(
            f"{largest} needs about {needed / 1e9:,.1f} GB on {device}, where {free / 1e9:,.1f} GB are free; "
            "lower its hidden_size, batch_size, lengths or window, or use ema"
        )


def pack(specs: Iterable[RunSpec], device_type: str, max_size: int | None = None) -> list[list[RunSpec]]:
    """Stacks of near-equal size, in the order in which their first runs were given."""
    groups: dict[Hashable, list[RunSpec]] = {}
    for spec in specs:
        groups.setdefault(spec.stack_key, []).append(spec)
    limits, stacks = _LIMITS[device_type], []
    for group in groups.values():
        multiplications, size = (max(column) for column in zip(*map(cost, group), strict=True))
        fitting = min(limits.runs, limits.multiplications // multiplications, limits.bytes // size)
        if group[0].own_steps:
            fitting = len(group)
        count = -(-len(group) // (max_size or max(1, int(fitting))))
        stacks += [group[len(group) * i // count : len(group) * (i + 1) // count] for i in range(count)]
    return stacks
