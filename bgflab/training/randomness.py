"""Independent random streams, each a pure function of a seed and a purpose."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np
import torch


class Stream(IntEnum):
    """Stored results depend on these numbers."""

    WEIGHTS = 1
    DATA = 2
    LENGTHS = 3
    DROPOUT = 4
    EVALUATION = 5
    METHOD = 6
    VALIDATION = 7
    MEASUREMENT = 8


def generator(seed: int, stream: Stream, *place: int, device: torch.device | str = "cpu") -> torch.Generator:
    (state,) = np.random.SeedSequence(seed, spawn_key=(int(stream), *place)).generate_state(1, np.uint64)
    return torch.Generator(device).manual_seed(int(state))


_GLOBAL_STATE = threading.RLock()


@contextmanager
def as_global(source: torch.Generator, device: torch.device) -> Iterator[None]:
    """Seeds the global generators of torch, NumPy and Python for users' code, and then puts them back."""
    seed, gpus = source.initial_seed(), [device] if device.type == "cuda" else []
    with _GLOBAL_STATE, torch.random.fork_rng(devices=gpus):
        numpy_state, python_state = np.random.get_state(), random.getstate()  # noqa: NPY002
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)  # noqa: NPY002
            random.setstate(python_state)
