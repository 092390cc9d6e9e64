"""Chooses the device to compute on."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from bgflab._checks import InputError, unknown


def choose_device(name: str | torch.device = "auto") -> torch.device:
    typed = str(name).strip().lower()
    if typed == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, colon, index = typed.partition(":")
    if kind not in ("cpu", "cuda") or (colon and not index.isdecimal()):
        raise unknown("device", name, ["auto", "cpu", "cuda", "cuda:0"])
    if kind == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError(f"device {typed!r} was asked for, but CUDA is not available; use 'cpu' or 'auto'")
    if index and int(index) >= torch.cuda.device_count():
        raise InputError(f"device {typed!r} was asked for, but there are {torch.cuda.device_count()} GPUs")
    return torch.device(typed)


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def single_threaded() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
