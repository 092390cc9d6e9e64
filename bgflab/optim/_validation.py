"""Refuses settings and parameters that an optimizer cannot work with."""

import math
import numbers
import os
from pathlib import Path
from typing import Any

import torch


def require_number(
    name: str, value: Any, low: float = 0, high: float = math.inf, *, ends: str = "[)"
) -> None:
    """`ends` says, in interval notation, whether the bounds themselves are allowed."""
    number = value.item() if isinstance(value, torch.Tensor) and value.numel() == 1 else value
    if isinstance(number, numbers.Real) and not isinstance(number, bool):
        at_an_end = (ends[0] == "[" and number == low) or (ends[1] == "]" and number == high)
        if low < float(number) < high or at_an_end:
            return
    raise ValueError(f"{name} must be a number in {ends[0]}{low}, {high}{ends[1]}, got {value!r}")


def require_count(name: str, value: Any, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, got {value!r}")


def require_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False, got {value!r}")


def require_unsharded(parameter: torch.Tensor) -> None:
    # Told by attributes, since importing torch.distributed's classes is slow.
    if hasattr(parameter, "placements") or any(
        getattr(parameter, mark, False) for mark in ("_is_flat_param", "_fsdp_flattened")
    ):
        raise ValueError(
            "sharded parameters (FSDP, DTensor) are not supported: each rank would take the norm of its own "
            "shard in place of the whole tensor's. Use DistributedDataParallel."
        )


def free_bytes(device: torch.device) -> float:
    """Memory that can still be allocated on `device`; infinite where that cannot be told."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type != "cpu":
        return math.inf
    limits = [math.inf]
    if "SC_PHYS_PAGES" in getattr(os, "sysconf_names", ()):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    available = [line for line in _lines("/proc/meminfo") if line.startswith("MemAvailable:")]
    limits += [int(line.split()[1]) * 1024 for line in available]
    limits += [int(line) for line in _lines("/sys/fs/cgroup/memory.max") if line.isdigit()]
    return min(limits)


def _lines(path: str) -> list[str]:
    try:
        return Path(path).read_text().splitlines()
    except OSError:
        return []
