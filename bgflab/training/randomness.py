"""Independent random streams, each a pure function of a seed and a purpose."""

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
