"""Chooses the device to compute on."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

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


@contextmanager
def plain_modes(device: torch.device) -> Iterator[None]:
    """So that a result does not depend on the caller's autocast, inference mode or default device."""
    with ExitStack() as modes:
        modes.enter_context(torch.inference_mode(False))
        if torch.is_autocast_enabled(device.type):
            modes.enter_context(torch.autocast(device.type, enabled=False))
        # Examples and first weights are drawn on the CPU.
        if torch.get_default_device().type != "cpu":
            modes.enter_context(torch.device("cpu"))
        yield
